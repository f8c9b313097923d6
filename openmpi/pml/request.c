#include "request.h"

#include "leaks.h"

#include "opal/runtime/opal_progress.h"

#include <stdatomic.h>
#include <stdlib.h>

thread_state only_thread;
size_t short_send_limit = 4096;
/* How many short buffered sends hold attached room. */
static volatile int32_t short_copies;

/* Open MPI's destructor for a request frees nothing, and is gone if a thread ends after MPI_Finalize. */
static void free_spares(thread_state *own) {
    while (own->spares) free(take_spare(own));
}

static void end_thread(void *own) { free_spares(own), free(own); }

static pthread_key_t thread_key;

__attribute__((constructor)) static void make_thread_key(void) {
    if (pthread_key_create(&thread_key, end_thread) != 0) abort();
}

thread_state *state_of_this_thread(void) {
    thread_state *own = pthread_getspecific(thread_key);
    if (OPAL_UNLIKELY(!own) && (!(own = calloc(1, sizeof *own)) || pthread_setspecific(thread_key, own)))
        fail("out of memory for a thread's requests");
    return own;
}

void admit_threads(void) {
    if (pml.has_threads) return;
    require(shmfifo_admit_threads(pml.endpoint));
    pml.has_threads = true;
    free_spares(&only_thread);
}

static int cancel_request(ompi_request_t *handle, int flag) {
    (void)flag;
    if (!is_pending(handle) || ((request *)handle)->is_collective) return OMPI_SUCCESS;
    require(shmfifo_cancel_operation(pml.endpoint, &((request *)handle)->operation));
    /* A send to ourselves needs only our own answer, so its fate can be known at once. */
    complete_ended(true);
    return OMPI_SUCCESS;
}

static request *allocate(void) {
    request *fresh = malloc(sizeof *fresh);
    if (!fresh) fail("out of memory for a request");
    OBJ_CONSTRUCT(&fresh->ompi, ompi_request_t);
    fresh->ompi.req_type = OMPI_REQUEST_PML;
    fresh->ompi.req_start = pml_start;
    fresh->ompi.req_free = free_request;
    fresh->ompi.req_cancel = cancel_request;
    fresh->extra = NULL;
    fresh->is_collective = false;
    return fresh;
}

request *new_request(ompi_communicator_t *comm, data user, shmfifo_address address, bool persistent) {
    request *fresh = take_spare(own_state()) ?: allocate();
    OMPI_REQUEST_INIT(&fresh->ompi, persistent);
    fresh->ompi.req_status = ompi_status_empty;
    fresh->ompi.req_mpi_object.comm = comm;
    fresh->user = user;
    fresh->operation.address = address;
    fresh->operation.room = size_of(user);
    fresh->mode = MCA_PML_BASE_SEND_STANDARD;
    fresh->is_receive = fresh->is_copy = false;
    fresh->end_extra = free_parts;
    fresh->holders = HELD_BY_USER;
    /* The user may free either first, and the communicator's contexts must not be reused. */
    OBJ_RETAIN(comm);
    OMPI_DATATYPE_RETAIN(user.type);
    return fresh;
}

request *new_collective(ompi_communicator_t *comm, shmfifo_address address) {
    request *fresh = new_request(comm, (data){NULL, 0, MPI_BYTE}, address, false);
    memset(&fresh->ompi + 1, 0, sizeof fresh->collective - sizeof fresh->ompi);
    fresh->is_collective = true;
    return fresh;
}

static void recycle(request *old) {
    thread_state *own = own_state();
    OMPI_REQUEST_FINI(&old->ompi);
    if (old->user.type) OMPI_DATATYPE_RELEASE(old->user.type);
    OBJ_RELEASE(old->ompi.req_mpi_object.comm);
    if (own->spare_count >= MOST_SPARES) return free(old);
    OMPI_REQUEST_INIT(&old->ompi, false);
    old->ompi.req_state = OMPI_REQUEST_ACTIVE;
    old->ompi.req_status = ompi_status_empty;
    old->user.type = NULL, old->is_receive = true, old->is_collective = false;
    old->holders = HELD_BY_USER + 1;
    give_spare(own, old);
}

int free_request(ompi_request_t **handle) {
    request *freed = (request *)*handle;
    *handle = MPI_REQUEST_NULL;
    if (add_to(&freed->holders, -HELD_BY_USER) == 0) recycle(freed);
    else add_to(&pml.in_background, 1);
    return OMPI_SUCCESS;
}

static inline void begin_run(request *run) {
    run->ompi.req_state = OMPI_REQUEST_ACTIVE;
    run->ompi.req_complete = REQUEST_PENDING;
    run->ompi.req_status.MPI_ERROR = MPI_SUCCESS;
    run->ompi.req_status._cancelled = false;
}

/* It must come before the library has the run, since another thread may then complete it. */
static inline void activate(request *run) {
    begin_run(run);
    add_to(&run->holders, 1);
    if (is_background_tag(run->operation.address.tag)) add_to(&pml.in_background, 1);
    pml.events++;
}

int submit(request *run, shmfifo_request *started) {
    activate(run);
    require(shmfifo_submit(started, &run->operation));
    return OMPI_SUCCESS;
}

static void free_extra(request *ended) {
    if (ended->is_copy) RETURN_ATTACHED(ended->ompi.req_mpi_object.comm, ended->extra);
    else ended->end_extra(ended->extra);
    if (ended->is_copy && ended->operation.room <= short_send_limit) add_to(&short_copies, -1);
    ended->extra = NULL;
}

static void complete(shmfifo_operation *operation) {
    request *ended = owner_of(operation);
    ompi_status_public_t *status = &ended->ompi.req_status;
    shmfifo_status message = {operation->rank, operation->tag, operation->len};
    shmfifo_code code = operation->has_failed ? shmfifo_operation_result(operation, &message) : SHMFIFO_OK;
    /* A request that the program has left behind may outlast its peer. */
    if (OPAL_UNLIKELY(code == SHMFIFO_ERROR_CANCELLED || (code == SHMFIFO_ERROR_PEER_CLOSED && is_finalizing()))) {
        *status = ompi_status_empty;
        status->_cancelled = true;
    } else if (ended->is_collective) {
        status->MPI_ERROR = error_of_collective(code);
    } else {
        status->MPI_ERROR = describe_receipt(status, ended->ompi.req_mpi_object.comm, code, &message, operation->room);
    }
    if (ended->extra) free_extra(ended);
    /* Its collective goes on only in Open MPI's engine, and may have no request under way until then. */
    if (is_background_tag(ended->operation.address.tag)) pml.rounds_owed = ROUNDS_TO_SETTLE, add_to(&pml.in_background, -1);
    bool has_failed = status->MPI_ERROR != MPI_SUCCESS;
    ompi_request_complete(&ended->ompi, true);
    /* A wait looks at its requests again when it sees these change, so they come afterwards. */
    if (OPAL_UNLIKELY(has_failed)) add_to(&pml.failures, 1);
    add_to(&pml.completions, 1);
    pml.events++;
    if (add_to(&ended->holders, -1) == 0) add_to(&pml.in_background, -1), recycle(ended);
}

int complete_batch(shmfifo_operation *first) {
    /* A request's callback may run the program's code, which may wait for another thread. That thread may be
     * waiting for a request further on in the batch, so the rest are left here meanwhile, for any thread to take. */
    static shmfifo_operation *_Atomic set_aside;
    int count = 0;
    for (; first || (set_aside && (first = atomic_exchange(&set_aside, NULL))); count++) {
        shmfifo_operation *ended = first;
        first = ended->next;
        if (first && pml.has_threads && owner_of(ended)->ompi.req_complete_cb) {
            shmfifo_operation *none = NULL;
            if (!atomic_compare_exchange_strong(&set_aside, &none, first)) count += complete_batch(first);
            first = NULL;
        }
        complete(ended);
    }
    return count;
}

int complete_ended(bool progress) {
    shmfifo_operation *ended;
    shmfifo_code code = shmfifo_take_ended(pml.endpoint, progress, &ended);
    require(code);
    int events = progress && code == SHMFIFO_OK;
    if (events) pml.events++;
    return ended || pml.has_threads ? events + complete_batch(ended) : events;
}

/* Ends a run that needs no more of the library. */
static int complete_at_once(request *send) {
    if (send->extra) free_extra(send);
    begin_run(send);
    return ompi_request_complete(&send->ompi, true);
}

/* Begins a run with a send that the library has started. A small one has ended already. */
static int follow_send(request *send, shmfifo_request *started) {
    pml.sends++;
    shmfifo_code code = shmfifo_check(started, NULL);
    require(code);
    return code == SHMFIFO_OK ? complete_at_once(send) : submit(send, started);
}

static void *take_attached_room(ompi_communicator_t *comm, size_t len) {
    void *room = TAKE_ATTACHED(comm, len);
    if (room) return room;
    /* Sends that have ended may still hold some. */
    complete_ended(false);
    /* A long send can count on the room that short ones have borrowed. */
    while (!(room = TAKE_ATTACHED(comm, len)) && len > short_send_limit && short_copies) opal_progress();
    return room;
}

/* The user's request completes at once, and one of our own sends a copy from the attached buffer. */
static int start_copy(request *send, void *room, size_t size) {
    shmfifo_request started;
    if (size) pack(send->user, room);
    request *copy = new_request(send->ompi.req_mpi_object.comm, send->user, send->operation.address, false);
    copy->is_copy = true;
    copy->extra = room;
    if (size <= short_send_limit) add_to(&short_copies, 1);
    require(shmfifo_isend(pml.endpoint, copy->operation.address, room, size, false, &started));
    follow_send(copy, &started);
    free_request(&(ompi_request_t *){&copy->ompi});
    return complete_at_once(send);
}

int start_send(request *send) {
    bool is_synchronous = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS, has_gaps = !is_contiguous(send->user);
    const void *bytes = start_of(send->user);
    size_t size = size_of(send->user);
    if (!is_synchronous && !has_gaps && shmfifo_try_send(pml.endpoint, send->operation.address, bytes, size) == SHMFIFO_OK) {
        pml.sends++;
        return complete_at_once(send);
    }
    if (send->mode == MCA_PML_BASE_SEND_BUFFERED) {
        void *room = take_attached_room(send->ompi.req_mpi_object.comm, size ?: 1);
        if (room) return start_copy(send, room, size);
        /* A short one goes on as a standard send, which waits for room as ob1's would. */
        if (size > short_send_limit) return OMPI_ERR_BUFFER;
    }
    shmfifo_request started;
    if (has_gaps && !(send->extra = new_parts(send->user, false))) return OMPI_ERR_OUT_OF_RESOURCE;
    require(has_gaps ? shmfifo_isend_parts(pml.endpoint, send->operation.address, send->extra, is_synchronous, &started)
                     : shmfifo_isend(pml.endpoint, send->operation.address, bytes, size, is_synchronous, &started));
    return follow_send(send, &started);
}

int start_receive(request *receive, shmfifo_message *claimed) {
    shmfifo_request started;
    data user = receive->user;
    receive->is_receive = true;
    if (!is_contiguous(user)) {
        if (!(receive->extra = new_parts(user, true))) return OMPI_ERR_OUT_OF_RESOURCE;
        require(claimed ? shmfifo_irecv_claimed_parts(claimed, receive->extra, &started)
                        : shmfifo_irecv_parts(pml.endpoint, receive->operation.address, receive->extra, &started));
    } else if (claimed) {
        require(shmfifo_irecv_claimed(claimed, start_of(user), size_of(user), &started));
    } else {
        activate(receive);
        receive->operation.buffer = start_of(user);
        require(shmfifo_submit_recv(pml.endpoint, &receive->operation));
        return OMPI_SUCCESS;
    }
    return submit(receive, &started);
}

int pml_start(size_t count, ompi_request_t **handles) {
    for (size_t i = 0; i < count; i++) {
        request *next = handles[i] ? as_ours(handles[i]) : NULL;
        if (!next) continue;
        if (!REQUEST_COMPLETE(&next->ompi)) return OMPI_ERR_REQUEST;
        int error = next->is_receive ? start_receive(next, NULL) : start_send(next);
        if (error != OMPI_SUCCESS) return error;
    }
    return OMPI_SUCCESS;
}

static void note_if_unfinished(shmfifo_operation *operation) {
    const request *run = owner_of(operation);
    /* Open MPI's own have callbacks or the tags of collectives. */
    if (run->holders > HELD_BY_USER && !run->ompi.req_complete_cb && !run->is_collective && !is_background_tag(operation->address.tag))
        note_unfinished(run->ompi.req_mpi_object.comm, operation->address, run->is_receive);
}

void note_unfinished_requests(void) {
    shmfifo_operation *ended, *each;
    require(shmfifo_take_ended(pml.endpoint, false, &ended));
    for (each = ended; each; each = each->next) note_if_unfinished(each);
    while (shmfifo_next_operation(pml.endpoint, &each), each) note_if_unfinished(each);
    complete_batch(ended);
}

void drop_all_requests(void) {
    /* Their communicators are gone, so those still under way cannot be completed. The library counts them as leaked. */
    for (shmfifo_operation *each = NULL; shmfifo_next_operation(pml.endpoint, &each), each;)
        shmfifo_cancel_operation(pml.endpoint, each);
    free_spares(own_state());
}
