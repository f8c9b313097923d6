/* Flow control for the communicators that the host carries, from the sender's side alone.
 *
 * The host completes a short send at once, and its receiver keeps it without limit. So a sender counts
 * what it sends to each peer, and each time that fills a *window* it sends the message as a *marker*:
 * a copy, in synchronous mode, whose end tells it that the receiver has matched that message. The
 * program's send completes once this marker or the one before it has been matched. A receiver that
 * keeps up therefore never delays its sender, and one that lags has at most two windows of its messages.
 *
 * The program may rely on buffering, which only the receiver could know. So a send that has waited
 * long completes anyway, and the window grows. */
#define _GNU_SOURCE
#include "site.h"

#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "opal/runtime/opal_progress.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    /* What the host keeps for a message besides its bytes. */
    OVERHEAD = 512,
    WINDOWS_PER_BUDGET = 8,
    LEAST_WINDOW = 64 << 10,
    GROWTH = 8,
    /* How much sooner a sender goes on if there is a sign that its receiver waits for it. */
    HASTE = 40,
    /* No header of ob1 is longer. */
    HEADER_ROOM = 64,
    /* Hosts other than ob1 do not tell their eager limit. UCX's and libfabric's are above this. */
    ASSUMED_EAGER_LIMIT = 8000,
};

/* Seconds. A longer pause between two looks means that the sender was not waiting in MPI. */
static const double LONGEST_STEP = 0.1;
static const double BRIEF_WAIT = 0.001;

/* The sends to one peer. Threads may lose counts from `charged`. */
typedef struct pace {
    size_t charged;
    /* The size from which the host's own sends wait for their receive, or zero until it is needed. */
    size_t eager_below;
    /* The last marker that was sent, and the last that is known to be matched, counting from one. */
    uint64_t sent, matched;
} pace;

typedef struct marker {
    /* What the program waits for. */
    ompi_request_t gate;
    ompi_request_t *send;
    struct marker *next;
    int peer;
    uint64_t number;
    bool is_open;
    size_t window;
    double waited, looked_at, probed_at;
    /* The program and the queue. */
    volatile int32_t holders;
    char bytes[];
} marker;

static size_t window;
static double patience;
static bool has_warned, is_stopped;

/* Any thread adds to `fresh`. Only the one that has set `is_tending` touches the queue. A send may be
 * made from inside the tending, by a callback, so neither ever waits for the other. */
static marker *fresh, *first, **end = &first;
static bool is_tending;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELAXED)

static double now(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.tv_sec + clock.tv_nsec / 1e9;
}

static size_t find_eager_limit(ompi_communicator_t *comm, int peer) {
    if (!is_host_ob1()) return ASSUMED_EAGER_LIMIT;
    mca_bml_base_endpoint_t *ways = mca_bml_base_get_endpoint(ompi_comm_peer_lookup(comm, peer));
    size_t least = ways && ways->btl_eager.arr_size ? SIZE_MAX : 0;
    for (size_t i = 0; least && i < ways->btl_eager.arr_size; i++)
        if (ways->btl_eager.bml_btls[i].btl->btl_eager_limit < least) least = ways->btl_eager.bml_btls[i].btl->btl_eager_limit;
    return least > HEADER_ROOM ? least - HEADER_ROOM : 0;
}

bool is_marker_due(data user, int peer, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    if (!state_of(comm) || !state_of(comm)->paces || mode != MCA_PML_BASE_SEND_STANDARD || peer == comm->c_my_rank)
        return false;
    pace *to = &state_of(comm)->paces[peer];
    if (OPAL_UNLIKELY(!LOAD(to->eager_below))) STORE(to->eager_below, find_eager_limit(comm, peer) + 1);
    if (size_of(user) >= LOAD(to->eager_below)) return false;
    size_t charged = LOAD(to->charged) + size_of(user) + OVERHEAD;
    /* A send from inside the tending could not wait for its gate. The next one will be due instead. */
    bool is_due = charged >= LOAD(window) && !is_stopped && !LOAD(is_tending);
    STORE(to->charged, is_due ? 0 : charged);
    return is_due;
}

static void let_go(marker *held) {
    /* The release pairs with the acquire of whoever lets go last. */
    if (__atomic_sub_fetch(&held->holders, 1, __ATOMIC_ACQ_REL) > 0) return;
    OBJ_RELEASE(held->gate.req_mpi_object.comm);
    OMPI_REQUEST_FINI(&held->gate);
    OBJ_DESTRUCT(&held->gate);
    free(held);
}

static int free_gate(ompi_request_t **handle) {
    let_go((marker *)*handle);
    *handle = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* The message has left, so it is too late to cancel it. */
static int ignore_cancel(ompi_request_t *handle, int flag) {
    (void)handle, (void)flag;
    return OMPI_SUCCESS;
}

static void open_gate(marker *held) {
    if (held->is_open) return;
    held->is_open = true;
    ompi_request_complete(&held->gate, true);
}

int send_marker(data user, int peer, int tag, ompi_communicator_t *comm, ompi_request_t **handle) {
    size_t size = size_of(user);
    marker *made = malloc(sizeof *made + size);
    if (!made) return OMPI_ERR_OUT_OF_RESOURCE;
    *made = (marker){.peer = peer, .window = LOAD(window), .holders = 2};
    if (size) pack(user, made->bytes);
    int error = host.pml_isend(made->bytes, size, MPI_PACKED, peer, tag, MCA_PML_BASE_SEND_SYNCHRONOUS, comm, &made->send);
    if (error != OMPI_SUCCESS) return free(made), error;

    OBJ_CONSTRUCT(&made->gate, ompi_request_t);
    OMPI_REQUEST_INIT(&made->gate, false);
    made->gate.req_type = OMPI_REQUEST_PML;
    made->gate.req_state = OMPI_REQUEST_ACTIVE;
    made->gate.req_complete = REQUEST_PENDING;
    made->gate.req_status = ompi_status_empty;
    made->gate.req_free = free_gate;
    made->gate.req_cancel = ignore_cancel;
    made->gate.req_mpi_object.comm = comm;
    OBJ_RETAIN(comm);
    pace *to = &state_of(comm)->paces[peer];
    made->number = __atomic_add_fetch(&to->sent, 1, __ATOMIC_RELAXED);
    if (LOAD(to->matched) + 1 >= made->number) open_gate(made);
    *handle = &made->gate;
    made->next = LOAD(fresh);
    /* Pairs with the acquire in `take_fresh`. */
    while (!__atomic_compare_exchange_n(&fresh, &made->next, made, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return OMPI_SUCCESS;
}

static bool holds_message(int peer, int tag, ompi_communicator_t *comm) {
    int found = false;
    host.pml_iprobe(peer, tag, comm, &found, MPI_STATUS_IGNORE);
    return found;
}

/* Ranks that all send before they receive hold each other's messages. A sender may also hold one
 * that shows its receiver to be in a collective that needs every rank. */
static bool seems_awaited(const marker *held) {
    static const int collectives[] = {MCA_COLL_BASE_TAG_BARRIER, MCA_COLL_BASE_TAG_ALLREDUCE,
                                      MCA_COLL_BASE_TAG_ALLGATHER, MCA_COLL_BASE_TAG_ALLTOALL};
    ompi_communicator_t *comm = held->gate.req_mpi_object.comm;
    bool is_awaited = holds_message(MPI_ANY_SOURCE, MPI_ANY_TAG, comm);
    for (size_t i = 0; i < sizeof collectives / sizeof *collectives; i++)
        is_awaited = is_awaited || holds_message(held->peer, collectives[i], comm);
    return is_awaited;
}

static bool has_waited_enough(marker *held) {
    double time = now(), step = held->looked_at ? time - held->looked_at : 0;
    held->looked_at = time;
    held->waited += step < LONGEST_STEP ? step : LONGEST_STEP;
    /* The receiver may need this CPU. */
    if (held->waited > BRIEF_WAIT) sched_yield();
    if (held->waited >= patience) return true;
    if (held->waited - held->probed_at < patience / HASTE) return false;
    held->probed_at = held->waited;
    return seems_awaited(held);
}

static void widen(const marker *held) {
    STORE(window, held->window <= SIZE_MAX / 2 / GROWTH ? held->window * GROWTH : SIZE_MAX / 2);
    if (has_warned) return;
    has_warned = true;
    ompi_group_t *group = held->gate.req_mpi_object.comm->c_remote_group;
    fprintf(stderr, "shmfifo: warning: rank %u has waited %.1f s for rank %u to receive its earlier messages, and "
            "goes on sending, so that rank's memory may grow. If the program relies on buffering, post its receives "
            "first, or raise pml_shmfifo_budget. If the receiver is only slow, raise pml_shmfifo_stall_timeout\n",
            OPAL_PROC_MY_NAME.vpid, held->waited, ompi_group_get_proc_name(group, held->peer).vpid);
}

/* Opens the gate if it is time, and says whether the marker has ended. */
static bool visit(marker *held) {
    pace *to = &state_of(held->gate.req_mpi_object.comm)->paces[held->peer];
    bool has_ended = REQUEST_COMPLETE(held->send);
    if (has_ended && held->number > LOAD(to->matched)) STORE(to->matched, held->number);
    if (held->is_open) return has_ended;
    if (has_ended) held->gate.req_status.MPI_ERROR = held->send->req_status.MPI_ERROR;
    bool may_go = LOAD(to->matched) + 1 >= held->number || held->window != LOAD(window);
    if (!may_go && (may_go = has_waited_enough(held))) widen(held);
    if (may_go) open_gate(held);
    return has_ended;
}

static void enqueue(marker *held) {
    held->next = NULL;
    *end = held;
    end = &held->next;
}

static void take_fresh(void) {
    /* Pairs with the release in `send_marker`. */
    for (marker *taken = __atomic_exchange_n(&fresh, NULL, __ATOMIC_ACQUIRE), *next; taken; taken = next) {
        next = taken->next;
        enqueue(taken);
    }
}

static void visit_first(void) {
    marker *held = first;
    STORE(first, held->next);
    if (!held->next) end = &first;
    if (!visit(held)) return enqueue(held);
    ompi_request_free(&held->send);
    let_go(held);
}

/* Each call looks at one marker, so that polling costs the same however many peers have one. */
static int tend(void) {
    if (OPAL_LIKELY(!LOAD(fresh) && !LOAD(first))) return 0;
    /* Pairs with the release below. */
    if (__atomic_exchange_n(&is_tending, true, __ATOMIC_ACQUIRE)) return 0;
    if (LOAD(fresh)) take_fresh();
    if (first) visit_first();
    __atomic_store_n(&is_tending, false, __ATOMIC_RELEASE);
    return 0;
}

static bool has_other_job(ompi_group_t *group) {
    for (int peer = 0; peer < ompi_group_size(group); peer++)
        if (ompi_group_get_proc_name(group, peer).jobid != OPAL_PROC_MY_NAME.jobid) return true;
    return false;
}

int add_paces(ompi_communicator_t *comm) {
    /* MPI_Comm_free may destroy an intercommunicator that a marker still holds: see ../pml/communicator.c.
     * Another job may end before its marker is answered. A marker's bytes are not converted. */
    if (OMPI_COMM_IS_INTER(comm) || has_other_job(comm->c_remote_group) || OPAL_ENABLE_HETEROGENEOUS_SUPPORT)
        return OMPI_SUCCESS;
    comm_state *state = calloc(1, sizeof *state + ompi_comm_size(comm) * sizeof(pace));
    if (!state) return OMPI_ERR_OUT_OF_RESOURCE;
    state->paces = (pace *)(state + 1);
    set_state(comm, state);
    return opal_progress_register(tend);
}

void start_pacing(const shmfifo_config *config) {
    char value[64];
    size_t budget = size_in(config, "budget");
    window = budget / WINDOWS_PER_BUDGET > LEAST_WINDOW ? budget / WINDOWS_PER_BUDGET : LEAST_WINDOW;
    require(shmfifo_config_get(config, "stall_timeout", value, sizeof value));
    /* It is in seconds, with a point whatever the program's locale. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    patience = strtod_l(value, NULL, plain);
    freelocale(plain);
}

/* Markers that were never received stay, since the host may still read their bytes. */
void stop_pacing(void) {
    is_stopped = true;
    opal_progress_unregister(tend);
}
