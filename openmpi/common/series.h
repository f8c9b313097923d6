/* Everything that differs between Open MPI 4.1, 5.0 and 6.0. No other file tests the version. */
#ifndef SHMFIFO_OMPI_SERIES_H
#define SHMFIFO_OMPI_SERIES_H

#include "ompi_config.h"

/* Leaves out a header that we do not need, and that includes one that is not installed. */
#define _PERUSE_INTERNAL_H_
#include "ompi/communicator/communicator.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/btl.h"

#include <string.h>

#if OMPI_MAJOR_VERSION == 4

#include "ompi/mca/rte/rte.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/runtime/opal_params.h"

#define PML_VERSION MCA_PML_BASE_VERSION_2_0_0
#define COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#define TO_THIS_MACHINE OPAL_PMIX_LOCAL
#define TO_THE_JOB OPAL_PMIX_GLOBAL
#define LOCAL_PEERS_KEY OPAL_PMIX_LOCAL_PEERS
#define TEXT_VALUE OPAL_STRING
/* A communicator's place in Open MPI's table, which is the same in all its ranks. */
#define ID_OF(comm) ((comm)->c_contextid)
/* A convertor's flags: its buffer is an accelerator's, and the CPU can reach it all the same. */
enum { ON_ACCELERATOR = CONVERTOR_CUDA, UNIFIED_MEMORY = CONVERTOR_CUDA_UNIFIED };

/* The kind of accelerator whose buffers Open MPI takes, or "null". */
static inline const char *accelerator_name(void) { return opal_cuda_support ? "cuda" : "null"; }
static inline bool tolerates_faults(void) { return false; }
static inline bool is_of_a_session(const ompi_communicator_t *comm) { return (void)comm, false; }
static inline bool is_reserved_entry(const void *entry) { return (void)entry, false; }
/* Whether a rank on another machine can be asked for a key. The answer is an error if it has none. */
static inline bool may_have_published(opal_process_name_t rank, const char *key) { return (void)rank, (void)key, true; }

/* Hands a fragment that has arrived to its receiver. The BTL does so for one at a time. */
static inline void hand_up(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *from, uint8_t tag,
                           const void *bytes, size_t len) {
    (void)from;
    static mca_btl_base_segment_t segment;
    static mca_btl_base_descriptor_t arrival = {.des_segments = &segment, .des_segment_count = 1};
    const mca_btl_active_message_callback_t *receiver = &mca_btl_base_active_message_trigger[tag];
    segment.seg_addr.pval = (void *)bytes;
    segment.seg_len = len;
    receiver->cbfunc(module, tag, &arrival, receiver->cbdata);
}

#else

#include "ompi/mca/part/part.h"
#include "ompi/runtime/ompi_rte.h"
#include "ompi/runtime/params.h"
#include "opal/mca/accelerator/base/base.h"
#include "opal/mca/pmix/pmix-internal.h"

#define HAS_PARTITIONED_SENDS
#if OPAL_ENABLE_FT_MPI
#define HAS_REVOKING
#endif
#define PML_VERSION MCA_PML_BASE_VERSION_2_1_0
#if OMPI_MAJOR_VERSION == 5
#define COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#endif
#define TO_THIS_MACHINE PMIX_LOCAL
#define TO_THE_JOB PMIX_GLOBAL
#define LOCAL_PEERS_KEY PMIX_LOCAL_PEERS
#define TEXT_VALUE PMIX_STRING
#define ID_OF(comm) ((comm)->c_index)
enum { ON_ACCELERATOR = CONVERTOR_ACCELERATOR, UNIFIED_MEMORY = CONVERTOR_ACCELERATOR_UNIFIED };

static inline const char *accelerator_name(void) {
    return opal_accelerator_base_selected_component.base_version.mca_component_name;
}

static inline bool tolerates_faults(void) {
#if OPAL_ENABLE_FT_MPI
    return ompi_ftmpi_enabled;
#else
    return false;
#endif
}

/* Such a communicator may have another id in each rank, and may outlive MPI_Finalize. */
static inline bool is_of_a_session(const ompi_communicator_t *comm) {
    return !OMPI_COMM_IS_GLOBAL_INDEX(comm) || comm->instance != MPI_COMM_WORLD->instance;
}

/* An id that is being agreed on has this in the table of communicators. Before 5.0.4 it has the parent instead. */
#ifndef OMPI_COMM_SENTINEL
#define OMPI_COMM_SENTINEL 1
#endif
static inline bool is_reserved_entry(const void *entry) { return entry == (void *)OMPI_COMM_SENTINEL; }

/* This machine need not have the rank's keys even after the exchange in MPI_Init, and a plain request waits for ever
 * for one that is missing. A refresh fetches whatever there is, except in some releases of PMIx 4.2, which need the timeout. */
static inline bool may_have_published(opal_process_name_t rank, const char *key) {
    pmix_proc_t proc;
    pmix_info_t how[2];
    int seconds = 20;
    OPAL_PMIX_CONVERT_NAME(&proc, &rank);
    PMIX_INFO_LOAD(&how[0], PMIX_GET_REFRESH_CACHE, NULL, PMIX_BOOL);
    PMIX_INFO_LOAD(&how[1], PMIX_TIMEOUT, &seconds, PMIX_INT);
    pmix_value_t *value = NULL;
    bool is_found = PMIx_Get(&proc, key, how, 2, &value) == PMIX_SUCCESS;
    if (value) PMIX_VALUE_RELEASE(value);
    return is_found;
}

static inline void hand_up(mca_btl_base_module_t *module, struct mca_btl_base_endpoint_t *from, uint8_t tag,
                           const void *bytes, size_t len) {
    const mca_btl_active_message_callback_t *receiver = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)bytes, .seg_len = len};
    receiver->cbfunc(module, &(mca_btl_base_receive_descriptor_t){from, &segment, 1, tag, receiver->cbdata});
}

#endif

/* Whether the structures of our series' patch release `running` are those of the headers. */
static inline bool is_like_the_build(int running) {
    if (OMPI_MAJOR_VERSION == 4 || running == OMPI_RELEASE_VERSION) return true;
    /* ompi_communicator_t last changed in 5.0.7. */
    return OMPI_MAJOR_VERSION == 5 && running >= 7 && OMPI_RELEASE_VERSION >= 7;
}

/* 5.0.10 added a function near the end of a coll module, after all that we set. Our module leaves room for it,
 * so that one build serves earlier and later releases. */
enum { COLL_MODULE_GROWTH = OMPI_MAJOR_VERSION == 5 ? sizeof(void *) : 0 };

/* Later patch releases of 5.0 have dropped this flag, but what is built on them may run on earlier ones. */
#ifndef OMPI_COMM_EXTRA_RETAIN
#define OMPI_COMM_EXTRA_RETAIN (OMPI_MAJOR_VERSION == 5 ? 0x4000 : 0)
#endif

/* When HAN of Open MPI 4.1 cannot serve a call, it makes that call again from the top. */
static inline bool may_call_back(const void *coll_module) {
    return OMPI_MAJOR_VERSION < 5 && !strcmp(((const opal_object_t *)coll_module)->obj_class->cls_name, "mca_coll_han_module_t");
}

/* Two types in the calls on windows. */
#if OMPI_MAJOR_VERSION < 6
typedef int item_count, window_unit;
#else
typedef size_t item_count;
typedef ptrdiff_t window_unit;
#endif

/* Room in the buffer that is attached for a communicator's buffered sends. */
#if OMPI_MAJOR_VERSION < 6
#define TAKE_ATTACHED(comm, len) ((void)(comm), mca_pml_base_bsend_request_alloc_buf(len))
#define RETURN_ATTACHED(comm, room) ((void)(comm), mca_pml_base_bsend_request_free(room))
#else
#define TAKE_ATTACHED mca_pml_base_bsend_request_alloc_buf
#define RETURN_ATTACHED mca_pml_base_bsend_request_free
#endif

#endif
