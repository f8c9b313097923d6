/* Open MPI's requests: their life from start to completion.
 *
 * Each run of a request is submitted to the library with the record inside the request. Whichever thread
 * gets that record back completes the request, so no list and no lock is needed here. The
 * thread that starts a run writes the request before it submits it, and the one that completes it afterwards. */
#pragma once

#include "data.h"
#include "mistakes.h"

#include "ompi/mca/coll/base/coll_base_util.h"

#include <pthread.h>

typedef struct request {
    /* Open MPI takes the request of any collective to have these fields, and keeps its datatypes there. */
    union {
        ompi_request_t ompi;
        ompi_coll_base_nbc_request_t collective;
    };
    /* Its address and room are set for every request, and its buffer only for a contiguous receive. */
    shmfifo_operation operation;
    /* HELD_BY_USER until it is freed, plus one for each run that has not been completed. */
    volatile int32_t holders;
    bool is_receive, is_collective;
    /* Whether it sends a buffered send's copy, which is in `extra`. */
    bool is_copy;
    /* A buffered send's room in the attached buffer, or else something that `end_extra` frees. */
    void *extra;
    void (*end_extra)(void *);
    struct request *next_spare;
    /* A *plain* receive is contiguous and is started once, so it needs none of this. Its type is null. */
    data user;
    mca_pml_base_send_mode_t mode;
} request;

enum {
    HELD_BY_USER = 1 << 16,
    /* Beyond this many, the requests of a burst go back to the allocator. */
    MOST_SPARES = 1024,
    /* Open MPI does not say whether its callbacks have work. Each takes a step in each round, and the
     * longest chain of steps that need no message, in MPI_Comm_idup, has a few dozen. */
    ROUNDS_TO_SETTLE = 256,
};

/* The requests that the program, or a collective, has given to a wait. */
typedef struct {
    size_t count;
    ompi_request_t **handles;
} request_array;

/* What a send or a receive is for. The peer is one of the communicator's, or MPI_ANY_SOURCE. A collective has
 * this tag, and in place of its bytes its number on the communicator, or zero. */
enum { COLLECTIVE_TAG = MPI_ANY_TAG - 1 };
typedef struct {
    ompi_communicator_t *comm;
    int peer, tag;
    bool is_send;
    size_t bytes;
} envelope;

/* A call on a window. It is a collective if it has a `group`, and else may want the `lock` on its `target`, or on all if that is -1. */
typedef struct {
    const struct ompi_win_t *win;
    uint64_t group, lock;
    int target;
} window_call;

/* What each thread keeps for itself. No other thread touches it. */
typedef struct {
    /* Requests for reuse. Each looks like a plain receive under way, so that it takes little to start one. */
    request *spares;
    size_t spare_count;
    /* What the thread is in, each of which may be null: a wait, a blocking collective on `comm`, a call on a window,
     * and a send, a receive or a probe that has been routed. */
    const request_array *awaited;
    ompi_communicator_t *comm;
    const window_call *window;
    const envelope *message;
    /* One more than the id of the communicator of its last nonblocking collective. */
    uint32_t last_started;
    /* For the summary: when its collective began, and `pml.collectives` at that time. */
    uint64_t began_at, collectives_before;
} thread_state;

extern thread_state only_thread;
thread_state *state_of_this_thread(void);
static inline thread_state *own_state(void) { return pml.has_threads ? state_of_this_thread() : &only_thread; }

static inline request *take_spare(thread_state *own) {
    request *spare = own->spares;
    if (OPAL_LIKELY(spare != NULL)) own->spares = spare->next_spare, own->spare_count--;
    return spare;
}

static inline void give_spare(thread_state *own, request *spare) {
    spare->next_spare = own->spares, own->spares = spare, own->spare_count++;
}

static inline volatile int32_t *references(ompi_communicator_t *comm) { return &((opal_object_t *)comm)->obj_reference_count; }

/* Whether a tag is that of a nonblocking collective, or of another that runs on callbacks. */
static inline bool is_background_tag(int tag) {
    return tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE && tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END;
}

static inline bool is_pending(const ompi_request_t *any) {
    return !REQUEST_COMPLETE(any) && any->req_state != OMPI_REQUEST_INACTIVE;
}

static inline request *as_ours(ompi_request_t *any) { return any->req_type == OMPI_REQUEST_PML ? (request *)any : NULL; }

static inline request *owner_of(shmfifo_operation *operation) { return (request *)((char *)operation - offsetof(request, operation)); }

/* Gives the user a request that was started, or frees one that was not. */
static inline int hand_over(request *made, int error, ompi_request_t **handle) {
    *handle = &made->ompi;
    if (OPAL_UNLIKELY(error != OMPI_SUCCESS)) ompi_request_free(handle);
    return error;
}

/* Describes the result of a receive into so much `room`, and returns its MPI error. As with ob1, a message that was cut
 * short has its whole length in the status. */
static inline int describe_receipt(ompi_status_public_t *status, const ompi_communicator_t *comm, shmfifo_code code,
                                   const shmfifo_status *message, size_t room) {
    if (code != SHMFIFO_ERROR_TRUNCATED) require(code);
    describe(status, comm, *message);
    if (OPAL_LIKELY(code != SHMFIFO_ERROR_TRUNCATED)) return MPI_SUCCESS;
    explain_truncation(comm, group_of(comm)->member_of_rank[message->rank], message->tag, message->len, room);
    return MPI_ERR_TRUNCATE;
}

/* The MPI error for a collective's result. The library has warned of members that disagree, and the job goes on
 * wherever it would over ob1. */
static inline int error_of_collective(shmfifo_code code) {
    if (code != SHMFIFO_ERROR_TRUNCATED && code != SHMFIFO_ERROR_MISMATCH) require(code);
    return code == SHMFIFO_ERROR_TRUNCATED ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

/* A buffered send of up to this many bytes needs no attached room, as with ob1. */
extern size_t short_send_limit;

/* Lets calls overlap from now on. */
void admit_threads(void);
request *new_request(ompi_communicator_t *comm, data user, shmfifo_address address, bool persistent);
request *new_collective(ompi_communicator_t *comm, shmfifo_address address);
int free_request(ompi_request_t **handle);
/* Each takes the data from `user`, and a claimed message may be null. */
int start_send(request *send);
int start_receive(request *receive, shmfifo_message *claimed);
int pml_start(size_t count, ompi_request_t **handles);
/* Begins a run of a request with what the library has started for it. */
int submit(request *run, shmfifo_request *started);
/* Completes the requests of a batch, and of any that another thread has set aside. It returns how many. */
int complete_batch(shmfifo_operation *first);
/* Completes the requests that have ended, after a poll if told to make `progress`. It returns how many,
 * plus one if that poll moved anything. */
int complete_ended(bool progress);
/* Notes the requests that the program has left under way, as leaks. */
void note_unfinished_requests(void);
void drop_all_requests(void);
