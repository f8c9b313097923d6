/* Open MPI's requests, each around one of the library's: their life from start to completion. */
#include "background.h"
#include "plain.h"

#include <stdlib.h>

request_lists requests = {
    .active = {.previous = &requests.active, .next = &requests.active},
    .notified = &requests.active,
};

size_t short_send_limit = 4096;
/* How many short buffered sends hold attached room. */
static volatile int32_t short_copies;

static inline request *oldest(void) {
    return requests.active.next == &requests.active ? NULL : requests.active.next;
}

static int free_request(ompi_request_t **handle);
static int cancel_request(ompi_request_t *handle, int flag);

static request *allocate(void) {
    request *fresh = malloc(sizeof *fresh);
    if (!fresh) fail("out of memory for a request");
    OBJ_CONSTRUCT(&fresh->ompi, ompi_request_t);
    fresh->ompi.req_type = OMPI_REQUEST_PML;
    fresh->ompi.req_start = pml_start;
    fresh->ompi.req_free = free_request;
    fresh->ompi.req_cancel = cancel_request;
    fresh->extra = NULL;
    return fresh;
}

static void deallocate(request *old) {
    old->ompi.req_state = OMPI_REQUEST_INVALID;
    OBJ_DESTRUCT(&old->ompi);
    free(old);
}

request *new_request(ompi_communicator_t *comm, data user, shmfifo_address address, bool persistent) {
    lock();
    request **spares = &requests.spares[requests.spares[ANY] ? ANY : PLAIN], *fresh = *spares;
    if (fresh) *spares = fresh->next, requests.spare_count--;
    unlock();
    if (OPAL_UNLIKELY(!fresh)) fresh = allocate();

    OMPI_REQUEST_INIT(&fresh->ompi, persistent);
    fresh->ompi.req_status = ompi_status_empty;
    fresh->ompi.req_mpi_object.comm = comm;
    fresh->user = user;
    fresh->address = address;
    fresh->mode = MCA_PML_BASE_SEND_STANDARD;
    fresh->size = size_of(user);
    fresh->is_plain = fresh->is_receive = fresh->is_active = fresh->is_copy = false;
    fresh->holders = 1;
    /* The user may free either first, and the communicator's contexts must not be reused. */
    OBJ_RETAIN(comm);
    OMPI_DATATYPE_RETAIN(user.type);
    return fresh;
}

/* Leaves a spare request as a plain receive is while it is active. */
static void make_plain(request *spare) {
    OMPI_REQUEST_INIT(&spare->ompi, false);
    spare->ompi.req_state = OMPI_REQUEST_ACTIVE;
    spare->ompi.req_status = ompi_status_empty;
    spare->is_plain = spare->is_receive = spare->is_active = true;
    spare->is_background = false;
    spare->holders = 2;
}

static inline void let_go(request *held) {
    if (add_to(&held->holders, -1) > 0) return;
    OMPI_REQUEST_FINI(&held->ompi);
    if (!held->is_plain) OMPI_DATATYPE_RELEASE(held->user.type);
    OBJ_RELEASE(held->ompi.req_mpi_object.comm);
    lock();
    bool is_kept = requests.spare_count < MOST_SPARES;
    if (is_kept) {
        if (held->is_receive) make_plain(held);
        request **spares = &requests.spares[held->is_receive ? PLAIN : ANY];
        held->next = *spares, *spares = held, requests.spare_count++;
    }
    unlock();
    if (!is_kept) deallocate(held);
}

static inline void begin_run(request *run) {
    run->ompi.req_state = OMPI_REQUEST_ACTIVE;
    run->ompi.req_complete = REQUEST_PENDING;
    run->ompi.req_status.MPI_ERROR = MPI_SUCCESS;
    run->ompi.req_status._cancelled = false;
}

static inline void activate(request *started) {
    begin_run(started);
    add_to(&started->holders, 1);
    lock();
    started->is_active = true;
    started->is_background = is_background_tag(started->address.tag);
    requests.in_background += started->is_background;
    pml.events++;
    enlist(started);
    unlock();
}

/* The caller has the lock. */
static inline void deactivate(request *ended) {
    ended->is_active = false;
    requests.in_background -= ended->is_background;
    delist(ended);
}

static void free_extra(request *ended) {
    if (ended->is_copy) RETURN_ATTACHED(ended->ompi.req_mpi_object.comm, ended->extra);
    else free_parts(ended->extra);
    if (ended->is_copy && ended->size <= short_send_limit) add_to(&short_copies, -1);
    ended->extra = NULL;
}

__attribute__((noinline)) static void complete(request *ended, shmfifo_code code, const shmfifo_status *message) {
    ompi_status_public_t *status = &ended->ompi.req_status;
    /* A request that the program has left behind may outlast its peer. */
    if (OPAL_UNLIKELY(code == SHMFIFO_ERROR_CANCELLED || (code == SHMFIFO_ERROR_PEER_CLOSED && is_finalizing()))) {
        *status = ompi_status_empty;
        status->_cancelled = true;
    } else {
        status->MPI_ERROR = describe_receipt(status, ended->ompi.req_mpi_object.comm, code, message);
    }
    if (ended->extra) free_extra(ended);
    bool has_failed = status->MPI_ERROR != MPI_SUCCESS;
    ompi_request_complete(&ended->ompi, true);
    /* A wait looks at its requests again when it sees these change, so they come afterwards. */
    if (OPAL_UNLIKELY(has_failed)) add_to(&pml.failures, 1);
    add_to(&pml.completions, 1);
    pml.events++;
    let_go(ended);
}

/* Completes an active request if it has ended. The caller has the lock, which is then dropped for a
 * while, so that the list may change. */
static bool complete_if_ended(request *active) {
    shmfifo_status message;
    shmfifo_code code = shmfifo_check(&active->operation, &message);
    if (code == SHMFIFO_AGAIN) return false;
    deactivate(active);
    unlock();
    complete(active, code, &message);
    lock();
    return true;
}

void conclude_briefly(request *any, shmfifo_code code, const shmfifo_status *message) {
    if (code != SHMFIFO_AGAIN) deactivate(any);
    unlock();
    if (code != SHMFIFO_AGAIN) complete(any, code, message);
}

void test_request(request *any) {
    shmfifo_status message;
    lock();
    conclude_briefly(any, any->is_active ? shmfifo_test(&any->operation, &message) : SHMFIFO_AGAIN, &message);
}

void block_on(request *any) {
    shmfifo_status message;
    if (has_threads()) conclude_briefly(any, await_briefly(any, &message), &message);
    else if (any->is_active) conclude(any, await_operation(any, &message), &message);
}

void conclude(request *active, shmfifo_code code, const shmfifo_status *message) {
    /* It was passed over while it was awaited. */
    if (code == SHMFIFO_AGAIN) return require(shmfifo_notify(&active->operation, (uintptr_t)active));
    deactivate(active);
    complete(active, code, message);
}

/* A request joins the completion queue here and not as it starts, since most are waited for at once. */
static inline void enqueue_active(void) {
    while (requests.notified->next != &requests.active) {
        request *next = requests.notified = requests.notified->next;
        if (next != requests.awaited) require(shmfifo_notify(&next->operation, (uintptr_t)next));
    }
}

static inline bool complete_word(uint64_t word) {
    return word != (uintptr_t)requests.awaited && complete_if_ended((request *)(uintptr_t)word);
}

int complete_ended(void) {
    int completed = 0;
    lock();
    enqueue_active();
    for (uint64_t word; oldest() && shmfifo_next_completion(pml.endpoint, false, &word) == SHMFIFO_OK;)
        completed += complete_word(word);
    unlock();
    return completed;
}

void test_requests(void) {
    uint64_t word;
    lock();
    enqueue_active();
    shmfifo_code code = shmfifo_test_completion(pml.endpoint, &word);
    if (code == SHMFIFO_OK) complete_word(word);
    unlock();
    if (OPAL_LIKELY(code == SHMFIFO_AGAIN)) return;
    require(code);
    pml_progress();
}

/* Ends a run that has needed no operation. */
static int complete_at_once(request *send) {
    begin_run(send);
    return ompi_request_complete(&send->ompi, true);
}

/* Makes a send that the library has begun active. A small one has ended already. */
static int follow_send(request *send) {
    pml.sends++;
    activate(send);
    lock();
    if (send->is_active) complete_if_ended(send);
    unlock();
    return OMPI_SUCCESS;
}

void adopt_send(request *send, const shmfifo_request *operation) {
    send->operation = *operation;
    activate(send);
}

static void *take_attached_room(ompi_communicator_t *comm, size_t len) {
    void *room = TAKE_ATTACHED(comm, len);
    if (room) return room;
    /* Sends that have ended may still hold some. */
    complete_ended();
    /* A long send can count on the room that short ones have borrowed. */
    while (!(room = TAKE_ATTACHED(comm, len)) && len > short_send_limit && short_copies) OUT_OF_TURN(opal_progress());
    return room;
}

/* The user's request completes at once, and one of our own sends a copy from the attached buffer. */
static int start_copy(request *send, void *room) {
    if (send->size) pack(send->user, room);
    request *copy = new_request(send->ompi.req_mpi_object.comm, send->user, send->address, false);
    copy->is_copy = true;
    copy->extra = room;
    if (copy->size <= short_send_limit) add_to(&short_copies, 1);
    require(shmfifo_isend(pml.endpoint, copy->address, room, copy->size, false, &copy->operation));
    follow_send(copy);
    free_request(&(ompi_request_t *){&copy->ompi});
    return complete_at_once(send);
}

int start_send(request *send) {
    bool is_synchronous = send->mode == MCA_PML_BASE_SEND_SYNCHRONOUS, has_gaps = !is_contiguous(send->user);
    const void *bytes = start_of(send->user);
    if (!is_synchronous && !has_gaps && shmfifo_try_send(pml.endpoint, send->address, bytes, send->size) == SHMFIFO_OK) {
        pml.sends++;
        return complete_at_once(send);
    }
    if (send->mode == MCA_PML_BASE_SEND_BUFFERED) {
        void *room = take_attached_room(send->ompi.req_mpi_object.comm, send->size ?: 1);
        if (room) return start_copy(send, room);
        /* A short one goes on as a standard send, which waits for room as ob1's would. */
        if (send->size > short_send_limit) return OMPI_ERR_BUFFER;
    }
    if (has_gaps) {
        if (!(send->extra = new_parts(send->user, false))) return OMPI_ERR_OUT_OF_RESOURCE;
        require(shmfifo_isend_parts(pml.endpoint, send->address, send->extra, is_synchronous, &send->operation));
    } else {
        require(shmfifo_isend(pml.endpoint, send->address, bytes, send->size, is_synchronous, &send->operation));
    }
    return follow_send(send);
}

int start_receive(request *receive, shmfifo_message *claimed) {
    shmfifo_request *operation = &receive->operation;
    receive->is_receive = true;
    if (is_contiguous(receive->user)) {
        void *buffer = start_of(receive->user);
        require(claimed ? shmfifo_irecv_claimed(claimed, buffer, receive->size, operation)
                        : shmfifo_irecv(pml.endpoint, receive->address, buffer, receive->size, operation));
    } else {
        if (!(receive->extra = new_parts(receive->user, true))) return OMPI_ERR_OUT_OF_RESOURCE;
        require(claimed ? shmfifo_irecv_claimed_parts(claimed, receive->extra, operation)
                        : shmfifo_irecv_parts(pml.endpoint, receive->address, receive->extra, operation));
    }
    activate(receive);
    return OMPI_SUCCESS;
}

int pml_start(size_t count, ompi_request_t **handles) {
    for (size_t i = 0; i < count; i++) {
        request *next = handles[i] ? as_ours(handles[i]) : NULL;
        if (!next) continue;
        if (next->is_active) return OMPI_ERR_REQUEST;
        int error = IN_TURN(next->is_receive ? start_receive(next, NULL) : start_send(next));
        if (error != OMPI_SUCCESS) return error;
    }
    return OMPI_SUCCESS;
}

HOT static int free_request(ompi_request_t **handle) {
    request *freed = (request *)*handle;
    *handle = MPI_REQUEST_NULL;
    lock();
    if (OPAL_UNLIKELY(freed->is_active) && !freed->is_background) {
        freed->is_background = true;
        requests.in_background++;
    }
    unlock();
    let_go(freed);
    return OMPI_SUCCESS;
}

static int cancel(request *doomed) {
    lock();
    if (doomed->is_active) {
        require(shmfifo_cancel(&doomed->operation));
        /* A send to ourselves needs only our own answer, so its fate can be known at once. */
        require(shmfifo_progress(pml.endpoint));
        complete_if_ended(doomed);
    }
    unlock();
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *handle, int flag) {
    (void)flag;
    return IN_TURN(cancel((request *)handle));
}

void drop_all_requests(void) {
    /* Their communicators are gone, so those still active cannot be completed or let go. The
     * library counts them as leaked. */
    for (request *active; (active = oldest()); deactivate(active)) shmfifo_cancel(&active->operation);
    for (request **spares = &requests.spares[ANY]; spares <= &requests.spares[PLAIN]; spares++) {
        for (request *old; (old = *spares); requests.spare_count--) {
            *spares = old->next;
            deallocate(old);
        }
    }
}
