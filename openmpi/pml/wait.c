/* These do the waiting, in the library. For all but the commonest requests, Open MPI's own functions are
 * called once there is nothing left to wait for, to fill in statuses and free requests. */
#include "wait.h"

#include "progress.h"
#include "recorder.h"

#include <sched.h>

ompi_request_fns_t stock;

/* A wait for any of some requests, or for all. */
typedef struct {
    size_t count;
    ompi_request_t **handles;
    bool wants_all;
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

static int advance(void *user, bool before_sleep) {
    goal *wait = user;
    size_t left = wait->count;
    int found = SHMFIFO_IDLE;
    complete_ended(false);
    if (is_reached(wait, before_sleep)) return SHMFIFO_DONE;
    if (before_sleep || wait->has_foreign || has_engine_work()) {
        found = run_engine(before_sleep);
        if (is_reached(wait, false)) return SHMFIFO_DONE;
    }
    return wait->count < left ? SHMFIFO_MOVED : found;
}

/* Waits for the last `count` of some requests, and returns the goal's `ended`. */
static ompi_request_t **await(request_array whole, size_t count, bool wants_all) {
    goal wait = {.count = count, .handles = whole.handles + whole.count - count, .wants_all = wants_all};
    thread_state *own = own_state();
    const request_array *outer = own->awaited;
    own->awaited = &whole;
    bool is_over = is_reached(&wait, true);
    if (!is_over && !wait.has_outside) require(shmfifo_wait_with(pml.endpoint, advance, &wait));
    /* Nothing would wake this rank when a thread or a device ends such a request. */
    while (!is_over && wait.has_outside) opal_progress(), is_over = is_reached(&wait, true);
    own->awaited = outer;
    /* The library does not see the end of a request of I/O, or of the program's own. */
    note_move(), opal_atomic_rmb();
    return wait.ended;
}

/* Gives up a reference to a communicator, unless that would destroy it. */
static inline bool release_unless_last(ompi_communicator_t *comm, bool threads) {
    if (!threads) return OPAL_LIKELY(--*(int32_t *)references(comm)) || (*references(comm) = 1, false);
    int32_t count = *references(comm);
    return count > 1 && opal_atomic_compare_exchange_strong_32(references(comm), &count, count - 1);
}

/* Where a wait for several requests has got to. `stride` is zero if their statuses all go to one place. */
typedef struct {
    ompi_request_t **next, **end;
    ompi_status_public_t *status;
    size_t stride;
} cursor;

static inline void step_over(cursor *at) {
    at->next++;
    at->status = (ompi_status_public_t *)((char *)at->status + at->stride);
}

/* Ends the waits for the sends at the front that needed no request. */
static inline void finish_sent(cursor *at) {
    const ompi_status_public_t empty = ompi_request_empty.req_status;
    for (; at->next != at->end && *at->next == &ompi_request_empty; step_over(at))
        *at->status = empty, *at->next = MPI_REQUEST_NULL;
}

/* Describes a plain receive that is the first of a batch, unless anything else must hear of its end. That
 * leaves it looking as a spare must. */
static inline bool describe_plain(request *receive, const shmfifo_operation *ended, ompi_status_public_t *status, bool threads) {
    if (ended != &receive->operation || receive->ompi.req_f_to_c_index != MPI_UNDEFINED ||
        (ended->has_failed | (uintptr_t)receive->user.type | (uintptr_t)receive->ompi.req_complete_cb))
        return false;
    ompi_communicator_t *comm = receive->ompi.req_mpi_object.comm;
    int source = group_of(comm)->member_of_rank[ended->rank];
    if (!release_unless_last(comm, threads)) return false;
    status->MPI_SOURCE = source, status->_cancelled = false, status->_ucount = ended->len, status->MPI_TAG = ended->tag;
    return true;
}

/* Ends the waits for the plain receives at the front that come next in a batch, and returns the rest of it. */
__attribute__((always_inline)) static inline shmfifo_operation *
finish_plain(thread_state *own, bool threads, cursor *at, shmfifo_operation *ended) {
    request *spares = own->spares;
    ompi_request_t **first = at->next, **end = at->end, *const null = MPI_REQUEST_NULL;
    if ((size_t)(end - first) > MOST_SPARES - own->spare_count) end = first + (MOST_SPARES - own->spare_count);
    for (; at->next != end; ended = ended->next, step_over(at)) {
        request *receive = (request *)*at->next;
        if (!describe_plain(receive, ended, at->status, threads)) break;
        at->status->MPI_ERROR = MPI_SUCCESS;
        *at->next = null;
        receive->next_spare = spares, spares = receive;
    }
    own->spares = spares, own->spare_count += at->next - first;
    return ended;
}

/* Describes a request of ours that has been completed without an error, and frees it unless it is persistent. */
static void finish_complete(ompi_request_t **handle, ompi_status_public_t *status) {
    *status = (*handle)->req_status;
    if ((*handle)->req_persistent) (*handle)->req_state = OMPI_REQUEST_INACTIVE;
    else free_request(handle);
}

/* Blocks in the library for a request of ours, and takes a batch. False if the general way must go on. */
static inline bool block_for(request *ours, shmfifo_operation **ended) {
    if (pml.failures || !may_block()) return false;
    shmfifo_code code = shmfifo_wait_ended(pml.endpoint, &ours->operation, ended);
    require(code);
    /* Another thread has taken it, and has yet to complete it. */
    if (OPAL_UNLIKELY(!*ended) && is_pending(&ours->ompi)) sched_yield();
    return code == SHMFIFO_OK;
}

/* Ends the waits for requests from the front, until one is another component's, has failed or needs Open
 * MPI's engine. It returns how many are left. */
static size_t finish_front(const request_array *whole, ompi_status_public_t *statuses) {
    ompi_status_public_t ignored;
    cursor at = {whole->handles, whole->handles + whole->count, statuses ?: &ignored, statuses ? sizeof ignored : 0};
    thread_state *own = own_state();
    const request_array *outer = own->awaited;
    own->awaited = whole;
    for (finish_sent(&at); at.next != at.end; finish_sent(&at)) {
        ompi_request_t *any = *at.next;
        if (!as_ours(any) || any->req_state == OMPI_REQUEST_INACTIVE) break;
        if (REQUEST_COMPLETE(any)) {
            opal_atomic_rmb();
            if (has_failed(any)) break;
            finish_complete(at.next, at.status), step_over(&at);
            continue;
        }
        shmfifo_operation *ended;
        if (!block_for(as_ours(any), &ended)) break;
        ended = pml.has_threads ? finish_plain(own, true, &at, ended) : finish_plain(own, false, &at, ended);
        if (ended || pml.has_threads) complete_batch(ended);
    }
    own->awaited = outer;
    return at.end - at.next;
}

__attribute__((noinline)) static int wait_for_any_kind(ompi_request_t **handle, ompi_status_public_t *status) {
    const request_array one = {1, handle};
    /* MPI_Wait leaves this field as it was. */
    int error = status ? status->MPI_ERROR : 0;
    if (finish_front(&one, status)) return await(one, 1, true), stock.req_wait(handle, status);
    if (status) status->MPI_ERROR = error;
    return OMPI_SUCCESS;
}

/* All that follows a message's arrival adds to the latency, so a lone plain receive skips the loops. */
static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    request *ours = as_ours(*handle);
    shmfifo_operation *ended;
    ompi_status_public_t ignored;
    if (pml.has_threads || !ours || !is_pending(*handle)) return wait_for_any_kind(handle, status);
    const request_array one = {1, handle}, *outer = only_thread.awaited;
    only_thread.awaited = &one;
    bool has_waited = block_for(ours, &ended);
    only_thread.awaited = outer;
    if (!has_waited) return wait_for_any_kind(handle, status);
    bool is_over = only_thread.spare_count < MOST_SPARES && describe_plain(ours, ended, status ?: &ignored, false);
    if (is_over) ended = ended->next, *handle = MPI_REQUEST_NULL, give_spare(&only_thread, ours);
    if (OPAL_UNLIKELY(ended != NULL)) complete_batch(ended);
    return is_over ? OMPI_SUCCESS : wait_for_any_kind(handle, status);
}

int wait_and_free(request *started, ompi_status_public_t *status) {
    ompi_request_t *handle = &started->ompi;
    int error = wait_one(&handle, status);
    /* Open MPI leaves a request that has failed for its error handler. */
    if (handle != MPI_REQUEST_NULL) ompi_request_free(&handle);
    return error;
}

/* Reports on each request as MPI_Waitall does. Open MPI's own way hides a persistent request's error,
 * and with threads it hangs if a request has failed already. */
static int report_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    int result = OMPI_SUCCESS;
    note_move();
    for (size_t i = 0; i < count; i++) {
        ompi_status_public_t *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
        int error = is_pending(handles[i]) ? MPI_ERR_PENDING : stock.req_wait(&handles[i], status);
        if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = error;
        if (error != MPI_SUCCESS) result = MPI_ERR_IN_STATUS;
    }
    return result;
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    const request_array whole = {count, handles};
    size_t left = finish_front(&whole, statuses), done = count - left;
    if (!left) return OMPI_SUCCESS;
    await(whole, left, true);
    return report_all(left, handles + done, statuses == MPI_STATUSES_IGNORE ? statuses : statuses + done);
}

static int wait_any(size_t count, ompi_request_t **handles, int *index, ompi_status_public_t *status) {
    complete_ended(false);
    ompi_request_t **ended = await((request_array){count, handles}, count, false);
    if (!ended) return stock.req_wait_any(count, handles, index, status);
    *index = ended - handles;
    return stock.req_wait(ended, status);
}

/* Programs expect these to tell of all that has arrived, not only of what earlier calls took in. */
static int wait_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    await((request_array){count, handles}, count, false);
    pml_progress();
    return stock.req_wait_some(count, handles, completed, indices, statuses);
}

/* One poll. It says whether it ran Open MPI's engine, as it does if it `must`. */
static inline bool poll_all(bool must) {
    if (!must && shmfifo_is_quiet(pml.idle_check)) return false;
    return run_engine_if_due(must) || (complete_ended(true), false);
}

__attribute__((noinline)) static int test_fully(ompi_request_t **handle, int *completed, ompi_status_public_t *status) {
    if (is_pending(*handle)) poll_all(!as_ours(*handle));
    return (*completed = !is_pending(*handle)) ? wait_one(handle, status) : OMPI_SUCCESS;
}

static int test_one(ompi_request_t **handle, int *completed, ompi_status_public_t *status) {
    bool is_vain = as_ours(*handle) && !REQUEST_COMPLETE(*handle) && shmfifo_is_quiet(pml.idle_check);
    return OPAL_LIKELY(is_vain) ? (*completed = false, OMPI_SUCCESS) : test_fully(handle, completed, status);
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

static int test_any(size_t count, ompi_request_t **handles, int *index, int *completed, ompi_status_public_t *status) {
    goal look = {.count = count, .handles = handles};
    /* The poll comes first, so that the requests need only one pass. */
    bool has_run = poll_all(false);
    *index = MPI_UNDEFINED;
    if (!(*completed = is_reached(&look, true))) {
        if (look.has_foreign && !has_run) opal_progress();
        return OMPI_SUCCESS;
    }
    if (!look.ended) return stock.req_test_any(count, handles, index, completed, status);
    note_move(), opal_atomic_rmb();
    *index = look.ended - handles;
    return stock.req_wait(look.ended, status);
}

static int test_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    complete_ended(true);
    int error = stock.req_test_some(count, handles, completed, indices, statuses);
    if (*completed > 0) note_move();
    return error;
}

void replace_waits(void) {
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
