/* MPI_Wait, MPI_Test and their kin, which the collectives use too.
 *
 * A wait blocks in the library while it may, and a test first takes in what has ended. Open MPI's
 * own function then does the rest: it polls for what is left, fills in statuses and frees requests. */
#include "background.h"
#include "plain.h"

#include "opal/runtime/opal_progress.h"

#include <stdlib.h>

static ompi_request_fns_t stock;

static inline void await(ompi_request_t *any) {
    while (!REQUEST_COMPLETE(any)) {
        /* Deciding may make progress, and so complete the request. */
        if (as_ours(any) && may_block() && as_ours(any)->is_active) block_on(as_ours(any));
        else opal_progress();
    }
}

int wait_and_free(request *started, ompi_status_public_t *status) {
    ompi_request_t *handle = &started->ompi;
    if (opal_using_threads()) ompi_request_wait_completion(handle);
    else await(handle);
    if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, handle->req_status, false);
    int error = handle->req_status.MPI_ERROR;
    ompi_request_free(&handle);
    return error;
}

/* Ends the wait for a send that is long gone or for a plain receive, and says whether it did. */
static inline bool finish_quickly(ompi_request_t **handle, ompi_status_public_t *status, bool blocks) {
    if (*handle == &ompi_request_empty) {
        if (status != MPI_STATUS_IGNORE) OMPI_COPY_STATUS(status, ompi_request_empty.req_status, false);
    } else if (!blocks || !as_ours(*handle) || !finish_plain(as_ours(*handle), status)) {
        return false;
    }
    *handle = MPI_REQUEST_NULL;
    return true;
}

static int wait_one(ompi_request_t **handle, ompi_status_public_t *status) {
    if (finish_quickly(handle, status, as_ours(*handle) && may_block())) return OMPI_SUCCESS;
    if (as_ours(*handle)) await(*handle);
    return stock.req_wait(handle, status);
}

static int wait_all(size_t count, ompi_request_t **handles, ompi_status_public_t *statuses) {
    /* No callback runs in this loop, so the answer holds. */
    for (bool blocks = may_block(); count && finish_quickly(handles, statuses, blocks); count--, handles++)
        if (statuses != MPI_STATUSES_IGNORE) statuses++->MPI_ERROR = MPI_SUCCESS;
    for (size_t i = 0; i < count; i++)
        if (as_ours(handles[i])) await(handles[i]);
    return count ? stock.req_wait_all(count, handles, statuses) : OMPI_SUCCESS;
}

/* Blocks until one of the requests is complete, if all that could be are ours. */
static void await_any(size_t count, ompi_request_t **handles) {
    if (!may_block()) return;
    size_t active = 0, found;
    for (size_t i = 0; i < count; i++) {
        if (handles[i]->req_state == OMPI_REQUEST_INACTIVE) continue;
        if (REQUEST_COMPLETE(handles[i]) || !as_ours(handles[i])) return;
        active++;
    }
    shmfifo_request **operations = active ? malloc(active * sizeof *operations) : NULL;
    if (!operations) return;
    for (size_t i = 0, next = 0; i < count; i++)
        if (handles[i]->req_state != OMPI_REQUEST_INACTIVE)
            operations[next++] = &as_ours(handles[i])->operation;
    require(shmfifo_wait_any(operations, active, &found));
    block_on((request *)((char *)operations[found] - offsetof(request, operation)));
    free(operations);
}

static int wait_any(size_t count, ompi_request_t **handles, int *index, ompi_status_public_t *status) {
    complete_ended();
    await_any(count, handles);
    return stock.req_wait_any(count, handles, index, status);
}

static int wait_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    complete_ended();
    await_any(count, handles);
    pml_progress();
    return stock.req_wait_some(count, handles, completed, indices, statuses);
}

/* Programs expect these to tell of all that has arrived, not only of what earlier calls took in. */
static int test_all(size_t count, ompi_request_t **handles, int *completed,
                    ompi_status_public_t *statuses) {
    pml_progress();
    return stock.req_test_all(count, handles, completed, statuses);
}

static int test_any(size_t count, ompi_request_t **handles, int *index, int *completed,
                    ompi_status_public_t *status) {
    pml_progress();
    return stock.req_test_any(count, handles, index, completed, status);
}

static int test_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    pml_progress();
    return stock.req_test_some(count, handles, completed, indices, statuses);
}

void replace_waits(void) {
    stock = ompi_request_functions;
    ompi_request_functions.req_test_all = test_all;
    ompi_request_functions.req_test_any = test_any;
    ompi_request_functions.req_test_some = test_some;
    ompi_request_functions.req_wait_any = wait_any;
    ompi_request_functions.req_wait_some = wait_some;
    /* Threads never block, and Open MPI's waits let all of them but one sleep. */
    if (opal_using_threads()) return;
    ompi_request_functions.req_wait = wait_one;
    ompi_request_functions.req_wait_all = wait_all;
}

void restore_waits(void) { ompi_request_functions = stock; }
