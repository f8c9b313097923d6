/* What the loader calls, and the check that the running Open MPI lays out its structures as our headers do.
 *
 * Options such as CUDA support, debugging and heterogeneous jobs add fields within one release.
 * Each class records its structure's size, so we compare those that we allocate, embed or read. ompi_proc_t is left out:
 * it ends in one pointer for each kind of transport that configure found, and we read only the BML's, which is first. */
#include "entry.h"

#include "../common/common.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/base/coll_base_util.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"
#include "ompi/message/message.h"
#include "ompi/proc/proc.h"
#include "ompi/request/request.h"
#include "opal/mca/btl/base/base.h"

#include <stdio.h>

_Static_assert(OMPI_PROC_ENDPOINT_TAG_BML == 0, "its place must not depend on the transports");

#define LAYOUT(type) {#type, OBJ_CLASS(type), sizeof(type), 0}

static bool find_other_layout(char *difference, size_t room) {
    /* Parts come before what contains them, so that the first difference is the cause. */
    static const struct {
        const char *name;
        const opal_class_t *class;
        /* The running size may differ from ours by `slack`. */
        size_t size, slack;
    } layouts[] = {
        LAYOUT(opal_object_t),
        LAYOUT(opal_mutex_t),
        LAYOUT(opal_list_item_t),
        LAYOUT(opal_list_t),
        LAYOUT(opal_free_list_item_t),
        LAYOUT(opal_free_list_t),
        LAYOUT(opal_pointer_array_t),
        LAYOUT(opal_datatype_t),
        LAYOUT(opal_convertor_t),
        LAYOUT(opal_proc_t),
        LAYOUT(mca_btl_base_descriptor_t),
        LAYOUT(ompi_group_t),
        LAYOUT(ompi_datatype_t),
        LAYOUT(ompi_communicator_t),
        LAYOUT(ompi_request_t),
        LAYOUT(ompi_message_t),
        LAYOUT(mca_pml_base_send_request_t),
        {"mca_coll_base_module_t", OBJ_CLASS(mca_coll_base_module_t), sizeof(mca_coll_base_module_t), COLL_MODULE_GROWTH},
        LAYOUT(ompi_coll_base_nbc_request_t),
    };
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        size_t size = layouts[i].class->cls_sizeof;
        if (size <= layouts[i].size + layouts[i].slack && layouts[i].size <= size + layouts[i].slack) continue;
        snprintf(difference, room, "%s has %zu bytes here, and had %zu", layouts[i].name, size, layouts[i].size);
        return true;
    }
    return false;
}

const char *shmfifo_open_mpi_component(const char *framework, int release, void *room) {
    static char difference[128];
    if (!is_like_the_build(release)) {
        snprintf(difference, sizeof difference, "its structures may differ from those of v%d.%d.%d",
                 OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
        return difference;
    }
    if (find_other_layout(difference, sizeof difference)) return difference;
    _Static_assert(sizeof pml_component <= COMPONENT_ROOM && sizeof btl_component <= COMPONENT_ROOM, "too large");
    if (strcmp(framework, "pml") == 0) memcpy(room, &pml_component, sizeof pml_component);
    else if (strcmp(framework, "btl") == 0) memcpy(room, &btl_component, sizeof btl_component);
#ifdef COLL_VERSION
    else if (strcmp(framework, "coll") == 0) memcpy(room, &coll_component, sizeof coll_component);
#endif
    else return "it has no such component";
    mca_base_component_t *component = room;
    sscanf(shmfifo_version(), "%d.%d.%d", &component->mca_component_major_version, &component->mca_component_minor_version,
           &component->mca_component_release_version);
    return NULL;
}
