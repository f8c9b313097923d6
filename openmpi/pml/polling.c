#include "polling.h"

#include "counters.h"
#include "wait.h"

/* The waits and tests that do the work: Open MPI's in a rank that polls, and otherwise ours. */
static ompi_request_fns_t inner;

/* Makes a call with the thread known to be after these requests. */
#define AWAITING(count, handles, call)                     \
    ({                                                     \
        thread_state *own = own_state();                   \
        const request_array *outer = own->awaited;         \
        const request_array whole = {count, handles};      \
        own->awaited = &whole;                             \
        int result = call;                                 \
        own->awaited = outer;                              \
        result;                                            \
    })

/* Open MPI's tests look before they poll, so alone they would miss what is ready to end. */
static inline void catch_up(void) {
    if (!shmfifo_is_quiet(pml.idle_check)) complete_ended(true);
}

/* The same for a test, which `has_ended` something or not. */
#define TESTING(count, handles, has_ended, call)           \
    ({                                                     \
        catch_up();                                        \
        int error = AWAITING(count, handles, call);        \
        if (has_ended) note_move();                        \
        error;                                             \
    })

static int test_one(ompi_request_t **handle, int *completed, ompi_status_public_t *status) {
    return TESTING(1, handle, *completed, stock.req_test(handle, completed, status));
}

static int test_all(size_t count, ompi_request_t **handles, int *completed, ompi_status_public_t *statuses) {
    return TESTING(count, handles, *completed, stock.req_test_all(count, handles, completed, statuses));
}

static int test_any(size_t count, ompi_request_t **handles, int *index, int *completed, ompi_status_public_t *status) {
    return TESTING(count, handles, *index != MPI_UNDEFINED, stock.req_test_any(count, handles, index, completed, status));
}

static int test_some(size_t count, ompi_request_t **handles, int *completed, int *indices, ompi_status_public_t *statuses) {
    return TESTING(count, handles, *completed > 0, stock.req_test_some(count, handles, completed, indices, statuses));
}

/* The same for a wait, which the summary counts as one for the peer of `first`. */
#define TIMED(count, handles, first, call)                                                           \
    ({                                                                                               \
        uint64_t since = begin_wait(own_state());                                                    \
        envelope on;                                                                                 \
        struct peer_counters *peer = since && (first) && find_envelope(first, &on) ? counters_of(on) : NULL; \
        int error = AWAITING(count, handles, call);                                                  \
        if (since) count_wait(since, peer);                                                          \
        note_move(), error;                                                                          \
    })

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) { return TIMED(1, handle, *handle, inner.req_wait(handle, status)); }

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    if (OPAL_LIKELY(!begin_wait(own_state()))) return TIMED(count, handles, (ompi_request_t *)NULL, inner.req_wait_all(count, handles, statuses));
    /* One request at a time, so that the time goes to the peers that are late. */
    int result = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t *status = statuses == MPI_STATUSES_IGNORE ? statuses : &statuses[i];
        if (result == OMPI_SUCCESS) result = TIMED(count, handles, handles[i], inner.req_wait_all(1, &handles[i], status));
        else if (status) status->MPI_ERROR = MPI_ERR_PENDING;
    }
    return result;
}

static int wait_any(size_t count, ompi_request_t **handles, int *index, ompi_status_public_t *status) {
    return TIMED(count, handles, count == 1 ? *handles : NULL, inner.req_wait_any(count, handles, index, status));
}

static int wait_some(size_t count, ompi_request_t **handles, int *completed, int *indices, ompi_status_public_t *statuses) {
    return TIMED(count, handles, count == 1 ? *handles : NULL, inner.req_wait_some(count, handles, completed, indices, statuses));
}

void observe_waits(void) {
    if (ompi_request_functions.req_wait == wait_one) return;
    inner = ompi_request_functions;
    ompi_request_functions.req_wait = wait_one, ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_any = wait_any, ompi_request_functions.req_wait_some = wait_some;
}

void start_polling(void) {
    pml.is_polling = true, inner = stock;
    ompi_request_functions = (ompi_request_fns_t){
        .req_test = test_one, .req_test_all = test_all, .req_test_any = test_any, .req_test_some = test_some,
        .req_wait = wait_one, .req_wait_all = wait_all, .req_wait_any = wait_any, .req_wait_some = wait_some,
    };
}

#ifdef HAS_PARTITIONED_SENDS

static mca_part_base_module_t partitions;

static int psend_init(const void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return partitions.part_psend_init(base, parts, count, type, peer, tag, comm, info, handle);
}

static int precv_init(void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return partitions.part_precv_init(base, parts, count, type, peer, tag, comm, info, handle);
}

void poll_once_partitions_are_used(void) {
    partitions = mca_part;
    mca_part.part_psend_init = psend_init;
    mca_part.part_precv_init = precv_init;
}

#else

void poll_once_partitions_are_used(void) {}

#endif
