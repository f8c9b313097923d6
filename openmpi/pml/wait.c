/* MPI_Wait, MPI_Test and their kin, which the collectives use too.
 *
 * These do the waiting, in the library. Open MPI's own functions are called once there is nothing left
 * to wait for, to fill in statuses and free requests. */
#include "background.h"
#include "plain.h"
#include "words.h"

ompi_request_fns_t stock;

/* A wait for any of some requests, or for all. */
typedef struct {
    size_t count;
    ompi_request_t **handles;
    bool wants_all;
    /* All that the wait was given, for a report. */
    const request_array *whole;
    bool is_noted;
    /* In a wait for any, the first that has ended. It stays null if none is active. */
    ompi_request_t **ended;
    /* Whether the last look met a request that is not ours, and one that no message of ours ends. */
    bool has_foreign, has_outside;
    /* `pml.completions` at the last look, and `pml.failures` at the last search for a failure. */
    int32_t completions, failures;
} goal;

static bool has_failed(const ompi_request_t *any) {
    return any->req_state != OMPI_REQUEST_INACTIVE && REQUEST_COMPLETE(any) &&
           any->req_status.MPI_ERROR != MPI_SUCCESS;
}

/* A wait for all drops the requests at its front as they end. It is also over once one has failed. */
static bool is_reached(goal *wait, bool is_thorough) {
    int32_t completions = pml.completions, failures = pml.failures;
    if (!is_thorough && !wait->has_foreign && completions == wait->completions) return false;
    opal_atomic_rmb();
    wait->completions = completions;
    if (wait->wants_all) {
        while (wait->count && !is_pending(*wait->handles) && !has_failed(*wait->handles))
            wait->count--, wait->handles++;
        if (!is_thorough && failures == wait->failures) return !wait->count || has_failed(*wait->handles);
        wait->failures = failures;
    }
    bool has_pending = false;
    for (size_t i = 0; i < wait->count; i++) {
        const ompi_request_t *any = wait->handles[i];
        if (any->req_state == OMPI_REQUEST_INACTIVE) continue;
        if (REQUEST_COMPLETE(any)) {
            if (wait->wants_all && !has_failed(any)) continue;
            wait->ended = &wait->handles[i];
            return true;
        }
        has_pending = true;
        if (any->req_type == OMPI_REQUEST_PML) continue;
        wait->has_foreign = true;
        wait->has_outside |= any->req_type != OMPI_REQUEST_COLL && any->req_type != OMPI_REQUEST_COMM;
    }
    return !has_pending;
}

static int advance(void *user, bool before_nap) {
    goal *wait = user;
    size_t left = wait->count;
    int found = SHMFIFO_IDLE;
    complete_ended();
    if (is_reached(wait, before_nap)) return SHMFIFO_DONE;
    if (before_nap || wait->has_foreign || is_engine_due()) {
        found = run_engine(before_nap);
        if (is_reached(wait, false)) return SHMFIFO_DONE;
    }
    if (!wait->is_noted) long_awaited = wait->whole, wait->is_noted = true;
    return wait->count < left ? SHMFIFO_MOVED : found;
}

/* Waits for the last `count` requests, and returns the goal's `ended`. */
static ompi_request_t **await_rest(const request_array *whole, size_t count, bool wants_all) {
    goal wait = {.count = count, .handles = whole->handles + whole->count - count, .wants_all = wants_all, .whole = whole};
    bool is_over = is_reached(&wait, true);
    if (!is_over && !wait.has_outside) require(shmfifo_wait_with(pml.endpoint, advance, &wait));
    /* Nothing would wake this rank when a thread or a device ends such a request. */
    while (!is_over && wait.has_outside) opal_progress(), is_over = is_reached(&wait, true);
    if (wait.is_noted) long_awaited = NULL;
    opal_atomic_rmb();
    return wait.ended;
}

static ompi_request_t **await(size_t count, ompi_request_t **handles, bool wants_all) {
    return await_rest(&(request_array){count, handles}, count, wants_all);
}

/* Blocks for a request of ours, if that is allowed and MPI_Waitall does not give up. */
static inline void try_to_block(ompi_request_t *any) {
    if (as_ours(any) && is_pending(any) && may_block()) block_on(as_ours(any));
}

int wait_and_free(request *started, ompi_status_public_t *status) {
    ompi_request_t *handle = &started->ompi;
    try_to_block(handle);
    if (OPAL_UNLIKELY(pml.takes_turns)) OUT_OF_TURN(ompi_request_wait_completion(handle));
    else await(1, &handle, true);
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, handle->req_status, false);
    int error = handle->req_status.MPI_ERROR;
    ompi_request_free(&handle);
    return error;
}

/* Ends the wait for a send that is long gone or for a plain receive, and says whether it did. */
__attribute__((always_inline)) static inline bool
finish_quickly(ompi_request_t **handle, ompi_status_public_t *status, bool blocks, bool threads) {
    if (*handle == &ompi_request_empty) {
        if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, ompi_request_empty.req_status, false);
    } else if (!blocks || !as_ours(*handle) || !finish_plain(as_ours(*handle), status, threads)) {
        return false;
    }
    *handle = MPI_REQUEST_NULL;
    return true;
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    bool blocks = as_ours(*handle) && may_block();
    if (has_threads() ? finish_quickly(handle, status, blocks, true) : finish_quickly(handle, status, blocks, false))
        return OMPI_SUCCESS;
    try_to_block(*handle);
    await(1, handle, true);
    return stock.req_wait(handle, status);
}

/* Reports on each request as MPI_Waitall does. Open MPI's own way hides a persistent request's error,
 * and with threads it hangs if a request has failed already. */
static int report_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    int result = OMPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
        int error = is_pending(handles[i]) ? MPI_ERR_PENDING : stock.req_wait(&handles[i], status);
        if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = error;
        if (error != MPI_SUCCESS) result = MPI_ERR_IN_STATUS;
    }
    return result;
}

__attribute__((always_inline)) static inline int
wait_for_each(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses, bool threads) {
    /* Blocking for each in turn could overlook the failure of a later one. So it is done only in a job
     * that has had no failure, and the first one ends it. */
    bool blocks = !pml.failures && may_block();
    const request_array whole = {count, handles};
    if (blocks && !threads) pml.waiting_for_all = whole;
    for (; count && finish_quickly(handles, statuses, blocks, threads); count--, handles++)
        if (statuses != MPI_STATUSES_IGNORE) statuses++->MPI_ERROR = MPI_SUCCESS;
    for (size_t i = 0; blocks && i < count && !pml.failures; i++) {
        try_to_block(handles[i]);
        /* Polling briefly for each of many would add up. */
        if (threads && is_pending(handles[i])) break;
    }
    if (blocks && !threads) pml.waiting_for_all.handles = NULL;
    if (!count) return OMPI_SUCCESS;
    await_rest(&whole, count, true);
    return report_all(count, handles, statuses);
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    return has_threads() ? wait_for_each(count, handles, statuses, true)
                         : wait_for_each(count, handles, statuses, false);
}

static int wait_any(size_t count, ompi_request_t **handles, int *index, ompi_status_public_t *status) {
    complete_ended();
    ompi_request_t **ended = await(count, handles, false);
    if (!ended) return stock.req_wait_any(count, handles, index, status);
    *index = ended - handles;
    return stock.req_wait(ended, status);
}

/* Programs expect these to tell of all that has arrived, not only of what earlier calls took in. */
static int wait_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    await(count, handles, false);
    pml_progress();
    return stock.req_wait_some(count, handles, completed, indices, statuses);
}

HOT static int test_one(ompi_request_t **handle, int *completed, ompi_status_public_t *status) {
    if (is_pending(*handle)) {
        if (!as_ours(*handle) || is_engine_due()) opal_progress();
        else test_request(as_ours(*handle));
    }
    if (!(*completed = !is_pending(*handle))) return OMPI_SUCCESS;
    opal_atomic_rmb();
    return finish_quickly(handle, status, false, false) ? OMPI_SUCCESS : stock.req_wait(handle, status);
}

/* One poll for several requests. It says whether it ran Open MPI's engine, as it does if it `must`. */
static bool poll_all(bool must) {
    bool runs_engine = must || is_engine_due();
    if (runs_engine) opal_progress();
    else test_requests();
    return runs_engine;
}

static int test_all(size_t count, ompi_request_t **handles, int *completed,
                    ompi_status_public_t *statuses) {
    size_t ended = 0;
    while (ended < count && !is_pending(handles[ended])) ended++;
    if (ended < count) poll_all(!as_ours(handles[ended]));
    while (ended < count && !is_pending(handles[ended])) ended++;
    *completed = ended == count;
    opal_atomic_rmb();
    return *completed ? report_all(count, handles, statuses) : OMPI_SUCCESS;
}

HOT static int test_any(size_t count, ompi_request_t **handles, int *index, int *completed,
                    ompi_status_public_t *status) {
    goal look = {.count = count, .handles = handles};
    /* The poll comes first, so that the requests need only one pass. */
    bool has_run = poll_all(false);
    *index = MPI_UNDEFINED;
    if (!(*completed = is_reached(&look, true))) {
        if (look.has_foreign && !has_run) opal_progress();
        return OMPI_SUCCESS;
    }
    if (!look.ended) return stock.req_test_any(count, handles, index, completed, status);
    opal_atomic_rmb();
    *index = look.ended - handles;
    return stock.req_wait(look.ended, status);
}

static int test_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    test_requests();
    return stock.req_test_some(count, handles, completed, indices, statuses);
}

void replace_waits(void) {
    pml.is_polling = false;
    stock = ompi_request_functions;
    ompi_request_functions.req_test = test_one;
    ompi_request_functions.req_test_all = test_all;
    ompi_request_functions.req_test_any = test_any;
    ompi_request_functions.req_test_some = test_some;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_wait_some = wait_some;
}
