/* The PML: MPI's point-to-point calls over shmfifo's message layer.
 *
 * Every call that waits does so in the library, which sleeps, lends and reports deadlocks, and which
 * runs Open MPI's progress engine meanwhile. background.h has the two ways in which it does. A rank
 * that also has another transport to serve *polls* instead, in Open MPI's own waits. */
#ifndef SHMFIFO_PML_H
#define SHMFIFO_PML_H

#include "../common/common.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/request/request.h"
#include "ompi/runtime/mpiruntime.h"

#include <sched.h>

/* On the way of every message: all that it calls is inlined, so that arguments stay in registers. */
#define HOT __attribute__((flatten))

/* The requests that the program, or a collective, has given to a wait. */
typedef struct {
    size_t count;
    ompi_request_t **handles;
} request_array;

typedef struct {
    shmfifo_endpoint *endpoint;
    /* The sends, the other signs that something has moved, and the polls. Threads may lose counts. */
    uint64_t sends, events, polls;
    /* How many requests have been completed, and how many of them with an error. */
    volatile int32_t completions, failures;
    /* The requests of an MPI_Waitall that is blocking for them one by one, or null handles. */
    request_array waiting_for_all;
    /* Whether calls can overlap. opal_using_threads() is also true under MPI_THREAD_FUNNELED. */
    bool has_threads;
    /* Whether threads have come after the endpoint was made for one, and so take turns: see polling.c. */
    bool takes_turns;
    /* Whether the rank has begun to poll, which it then does to the end. */
    bool is_polling;
    /* Whether the program has made its last call, MPI_Finalize. */
    bool is_leaving;
    /* Whether Open MPI has begun to close the components that its progress engine runs. */
    bool is_closing;
    /* What the site mode does first in MPI_Finalize, or null. */
    void (*before_leaving)(void);
} pml_state;

extern pml_state pml;

static inline bool has_threads(void) { return pml.has_threads; }

/* Whether the program has made its last call. From here on no communicator is made. */
static inline bool is_finalizing(void) {
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

/* What we keep for a communicator. */
typedef struct {
    /* Only one that the host PML carries has these: see ../site/pacing.c. */
    struct pace *paces;
    /* Only one that we carry has these: its peers, as ranks of the segment and back. */
    uint16_t *peer_of_rank;
    uint16_t rank_of_peer[];
} comm_state;

/* The PML's own field is the host's if there is one. This one is unused unless Open MPI was configured
 * with PERUSE, a tracing interface. */
_Static_assert(!OMPI_WANT_PERUSE, "shmfifo needs an Open MPI that was configured without --enable-peruse");
static inline comm_state *state_of(const ompi_communicator_t *comm) { return (comm_state *)comm->c_peruse_handles; }
static inline void set_state(ompi_communicator_t *comm, comm_state *state) { comm->c_peruse_handles = (void *)state; }
static inline bool is_carried(const ompi_communicator_t *comm) { return state_of(comm) && state_of(comm)->peer_of_rank; }

/* Each communicator has two contexts. Open MPI's own messages, whose tags are negative, go in the
 * second, where MPI_ANY_TAG cannot match them. */
static inline uint32_t context_of(const ompi_communicator_t *comm, bool internal) {
    return 2 * ID_OF(comm) + internal;
}

static inline bool is_internal(uint32_t context) { return context % 2; }

/* No communicator has this context. In it, ranks tell the first what they leave at MPI_Finalize. */
#define LEAKS_CONTEXT (SHMFIFO_ANY - 1)

static inline shmfifo_address address_of(const ompi_communicator_t *comm, int peer, int tag) {
    _Static_assert((uint32_t)MPI_ANY_TAG == SHMFIFO_ANY, "tags need no translation");
    uint32_t rank = peer == MPI_ANY_SOURCE ? SHMFIFO_ANY : state_of(comm)->rank_of_peer[peer];
    /* Given fields, GCC stores two and loads them as one word. Such a load waits for every earlier
     * store, and so for the last send's cache miss. */
    union {
        shmfifo_address address;
        uint64_t rank_and_tag;
    } both;
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the rank is the low half");
    both.rank_and_tag = rank | (uint64_t)(uint32_t)tag << 32;
    both.address.context = context_of(comm, tag < MPI_ANY_TAG);
    return both.address;
}

static inline void describe(ompi_status_public_t *status, const ompi_communicator_t *comm,
                            const shmfifo_status *message) {
    if (status == MPI_STATUS_IGNORE) return;
    status->MPI_SOURCE = state_of(comm)->peer_of_rank[message->rank];
    status->MPI_TAG = message->tag;
    status->_ucount = message->len;
    status->_cancelled = false;
}

/* Describes the result of a receive, and returns its MPI error. As with ob1, a message that was cut short
 * has its whole length in the status. */
static inline int describe_receipt(ompi_status_public_t *status, const ompi_communicator_t *comm,
                                   shmfifo_code code, const shmfifo_status *message) {
    bool is_cut = code == SHMFIFO_ERROR_TRUNCATED;
    if (!is_cut) require(code);
    describe(status, comm, message);
    return is_cut ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

/* data.c */

/* A user's buffer, as MPI gives it. */
typedef struct {
    void *base;
    size_t count;
    ompi_datatype_t *type;
} data;

static inline size_t size_of(data user) { return user.count * user.type->super.size; }

static inline bool is_contiguous(data user) {
    uint16_t flags = user.type->super.flags;
    return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
           (user.count == 1 && (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS)) || size_of(user) == 0;
}

/* Where contiguous data starts. The base may be MPI_BOTTOM, which is null. */
static inline void *start_of(data user) {
    return (void *)((uintptr_t)user.base + user.type->super.true_lb);
}

void pack(data user, void *to);
/* Whether it lies on an accelerator, where the CPU cannot reach it. */
bool is_out_of_reach(data user);
/* The source or the sink for one message with gaps, or null if there is no memory for it. */
shmfifo_parts *new_parts(data user, bool is_receive);
void free_parts(shmfifo_parts *parts);

/* request.c */

typedef struct request {
    ompi_request_t ompi;
    shmfifo_request operation;
    /* The bytes of `user`. */
    size_t size;
    struct request *previous, *next;
    /* Whether it is a plain receive, which has no `user`: see plain.h. */
    bool is_plain;
    bool is_receive;
    /* Whether it is in the list of active requests, which is while `operation` is not empty. */
    bool is_active;
    /* Whether it sends a buffered send's copy, which is in `extra`. */
    bool is_copy;
    /* Whether its end matters to somebody who will not wait for it. */
    bool is_background;
    /* One for the user, until it is freed, and one for each run that has not been completed. */
    volatile int32_t holders;
    /* A buffered send's room in the attached buffer, or the parts of data with gaps. */
    void *extra;
    data user;
    shmfifo_address address;
    mca_pml_base_send_mode_t mode;
} request;

enum { ANY, PLAIN };
/* Beyond this many, the requests of a burst go back to the allocator. */
enum { MOST_SPARES = 1024 };
enum { BRIEF_POLLS = 64 };

typedef struct {
    /* The active requests, as a ring through this one, which is no request. */
    request active;
    /* The last whose end the library will queue, as it will for all before it. It may be `active`. */
    request *notified;
    /* The one that a blocking call of the library has, which nothing else may touch. */
    request *awaited;
    /* How many are `is_background`. */
    size_t in_background;
    /* Requests kept for reuse: any, and those that are ready to be plain receives. */
    request *spares[2];
    size_t spare_count;
    /* With threads, this guards all of the above, and the `operation` and the flags of each active
     * request. It is never held across a callback or a sleep. */
    bool is_locked;
} request_lists;

extern request_lists requests;

/* Giving a mutex back takes an atomic instruction, which would wait for the last send's cache miss. */
static inline void lock(void) {
    if (!has_threads()) return;
    /* Pairs with the release in `unlock`. */
    while (OPAL_UNLIKELY(__atomic_exchange_n(&requests.is_locked, true, __ATOMIC_ACQUIRE))) sched_yield();
}

static inline void unlock(void) {
    /* Pairs with the acquire in `lock`. */
    if (has_threads()) __atomic_store_n(&requests.is_locked, false, __ATOMIC_RELEASE);
}

static inline int32_t add_to(volatile int32_t *count, int32_t more) {
    return has_threads() ? opal_atomic_add_fetch_32(count, more) : (*count += more);
}

static inline void enlist(request *started) {
    started->previous = requests.active.previous;
    started->next = &requests.active;
    requests.active.previous = started->previous->next = started;
}

static inline void delist(request *ended) {
    request *previous = ended->previous, *next = ended->next;
    if (OPAL_UNLIKELY(requests.notified == ended)) requests.notified = previous;
    previous->next = next;
    next->previous = previous;
}

/* Polls for a few microseconds, which ends most waits. With threads, a request cannot block in the
 * library, since another thread may cancel it. This returns with the lock. */
static inline shmfifo_code await_briefly(request *any, shmfifo_status *message) {
    for (int polls = 0;; polls++) {
        lock();
        if (!any->is_active) return SHMFIFO_AGAIN;
        shmfifo_code code = shmfifo_test(&any->operation, message);
        if (code != SHMFIFO_AGAIN || polls == BRIEF_POLLS) return code;
        unlock();
    }
}

/* Blocks in the library. There must be no threads. */
static inline shmfifo_code await_operation(request *active, shmfifo_status *message) {
    requests.awaited = active;
    shmfifo_code code = shmfifo_wait(&active->operation, message);
    requests.awaited = NULL;
    return code;
}

static inline bool is_pending(const ompi_request_t *any) {
    return any->req_state != OMPI_REQUEST_INACTIVE && !REQUEST_COMPLETE(any);
}

static inline request *as_ours(ompi_request_t *any) {
    return any->req_type == OMPI_REQUEST_PML ? (request *)any : NULL;
}

/* Gives the user a request that was started, or frees one that was not. */
static inline int hand_over(request *made, int error, ompi_request_t **handle) {
    *handle = &made->ompi;
    if (OPAL_UNLIKELY(error != OMPI_SUCCESS)) ompi_request_free(handle);
    return error;
}

/* A buffered send of up to this many bytes needs no attached room, as with ob1. */
extern size_t short_send_limit;

request *new_request(ompi_communicator_t *comm, data user, shmfifo_address address, bool persistent);
/* Each takes the data from `user`, and a claimed message may be null. */
int start_send(request *send);
int start_receive(request *receive, shmfifo_message *claimed);
int pml_start(size_t count, ompi_request_t **handles);
/* Hands over a plain send of contiguous data that the library has begun. */
void adopt_send(request *send, const shmfifo_request *operation);
/* Completes the requests that have ended, and counts them. */
int complete_ended(void);
/* Polls the library once, and completes this request if it has ended. */
void test_request(request *any);
/* The same for all requests. */
void test_requests(void);
/* Waits for a request to end, and completes it. It gives up soon if there are threads, and else only
 * if MPI_Waitall does. */
void block_on(request *any);
/* Acts on the result of `await_operation`. */
void conclude(request *active, shmfifo_code code, const shmfifo_status *message);
/* The same for `await_briefly`. It gives the lock back. */
void conclude_briefly(request *any, shmfifo_code code, const shmfifo_status *message);
void drop_all_requests(void);

/* wait.c */
/* Open MPI's own waits and tests. */
extern ompi_request_fns_t stock;
void replace_waits(void);
/* Waits for a request that the user never sees, frees it, and returns its MPI error. */
int wait_and_free(request *started, ompi_status_public_t *status);

/* component.c */
extern parameters pml_parameters;
/* The calls for the communicators that we carry. */
extern mca_pml_base_module_t direct;
/* Each returns a fault. */
const char *prepare_pml(void);
const char *start_pml(shmfifo_segment *segment);
void stop_pml(void);

/* polling.c */
/* Gives the waits back to Open MPI, for good. */
void start_polling(void);
void poll_once_partitions_are_used(void);
/* Lets other threads poll from now on, though the endpoint was made for one. The rank must be polling. */
void admit_late_threads(void);
/* Once they are admitted, each use of the endpoint lies between these. They nest. */
void begin_turn(void);
void end_turn(void);

#define IN_TURN(call)                                  \
    ({                                                 \
        bool takes_turn = OPAL_UNLIKELY(pml.takes_turns); \
        if (takes_turn) begin_turn();                  \
        int result = (call);                           \
        if (takes_turn) end_turn();                    \
        result;                                        \
    })

/* The same around a wait inside a turn, so that other threads can poll meanwhile. */
#define OUT_OF_TURN(call) ({ int depth = leave_turns(); (call); retake_turns(depth); })
int leave_turns(void);
void retake_turns(int depth);

/* transfer.c and probe.c */
void offer_transfers(mca_pml_base_module_t *module);
void offer_probes(mca_pml_base_module_t *module);

#endif
