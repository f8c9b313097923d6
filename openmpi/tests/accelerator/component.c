/* An accelerator component for Open MPI 5, with only what messages need: see device.h. */
#include "device.h"

#include "opal_config.h"

#include "opal/constants.h"
#include "opal/mca/accelerator/accelerator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *device;

static bool is_on_device(const void *address) { return (uintptr_t)address - (uintptr_t)device < DEVICE_BYTES; }
static void *reach(const void *address) { return (char *)address + (is_on_device(address) ? DEVICE_BYTES : 0); }

static int check_addr(const void *address, int *id, uint64_t *flags) {
    *id = *flags = 0;
    return is_on_device(address);
}

static int copy(int to_id, int from_id, void *to, const void *from, size_t size, opal_accelerator_transfer_type_t type) {
    (void)to_id, (void)from_id, (void)type;
    memmove(reach(to), reach(from), size);
    return OPAL_SUCCESS;
}

/* Without streams, ob1 makes only blocking copies. */
static int create_stream(int id, opal_accelerator_stream_t **stream) {
    (void)id, (void)stream;
    return OPAL_ERR_NOT_IMPLEMENTED;
}

static opal_accelerator_base_module_t *init(void) {
    static opal_accelerator_base_module_t module = {
        .check_addr = check_addr, .mem_copy = copy, .mem_move = copy, .create_stream = create_stream};
    const char *address = getenv("MOCK_DEVICE");
    return address && sscanf(address, "%p", &device) == 1 ? &module : NULL;
}

static void finalize(opal_accelerator_base_module_t *module) { (void)module; }

opal_accelerator_base_component_t mca_accelerator_mock_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "mock"},
    .accelerator_init = init,
    .accelerator_finalize = finalize,
};
