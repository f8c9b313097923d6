/* The host completes a short send at once, and its receiver keeps it without limit. So a sender counts
 * what it sends to each peer, and each time that fills a *window* it sends the message as a *marker*:
 * a copy, in synchronous mode, whose end tells it that the receiver has matched that message. The
 * program waits at a *gate*, which opens once the marker before this one has been matched. A receiver that
 * keeps up therefore never delays its sender, and one that lags has at most two windows of its messages.
 *
 * The program may rely on buffering, which only the receiver can judge. So a sender that is held back
 * asks it for a loan: see lending.h. The host sends in order, so once the question that follows a marker
 * has left, the marker has too, and needs no more of this rank's calls. No gate opens before that. */
#include "pacing.h"

#include "lending.h"
#include "machines.h"

#include "../pml/progress.h"

#include "ompi/mca/bml/base/base.h"
#include "opal/runtime/opal_progress.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    /* What the host keeps for a message besides its bytes. */
    OVERHEAD = 512,
    WINDOWS_PER_BUDGET = 8,
    LEAST_WINDOW = 64 << 10,
    /* Hosts other than ob1 do not tell their eager limit. UCX's and libfabric's are above this. */
    ASSUMED_EAGER_LIMIT = 8000,
    /* A sender that fills its window at fewer bytes than this for each microsecond outside MPI is working. */
    WORKING_RATE = 128,
    /* Microseconds: the bounds of the pause between two questions. */
    SHORTEST_PAUSE = 2000,
    LONGEST_PAUSE = 100000,
    /* The silence that shows a receiver to be outside MPI. It then takes nothing in, so the host's own limits
     * hold its senders back. One that has refused a loan is more likely to be behind with its reading. */
    SILENCE = 100000,
    SILENCE_AFTER_REFUSAL = 500000,
    /* A blocking send that has been held for this long sleeps for so long between its polls. */
    PATIENCE = 10000,
    SHORT_SLEEP = 200,
    /* While no gate is closed, one poll in this many looks at the markers. */
    POLLS_PER_VISIT = 64,
};

/* The sends to one peer. Threads may lose counts from `charged`. */
typedef struct pace {
    size_t charged;
    /* One more than the size from which the host's own sends wait for their receive, or zero until it is needed. */
    size_t eager_below;
    /* Markers count from one. These are the last that was sent, the last that is known to be matched, and the
     * last that a loan lets through. */
    uint64_t sent, matched, lent;
    /* What `worked` and the count of receives were at the last marker. */
    uint64_t worked, receives;
    /* Whether it has left a question unanswered, and whether it has refused one since it last caught up. */
    bool is_away, has_refused;
} pace;

typedef struct marker {
    /* What the program waits for. */
    ompi_request_t gate;
    /* The host's requests, until each has ended. */
    ompi_request_t *send, *asking, *answering;
    question asked;
    answer reply;
    struct marker *next;
    pace *to;
    int world_rank;
    uint64_t number;
    bool has_left, is_refused, is_open, only_sends;
    int64_t held_since, asked_at;
    /* The program and the queue. */
    volatile int32_t holders;
    char bytes[];
} marker;

static size_t window;
static bool is_stopped;
/* The microseconds that this rank has spent outside MPI before its sends, as the coarse clock samples them,
 * and when it was last inside. */
static uint64_t worked;
static int64_t inside_at;

/* Any thread adds to `fresh`. Only the one that has set `is_tending` touches the queue. A send may be
 * made from inside the tending, by a callback, so neither ever waits for the other. */
static marker *fresh, *first, **end = &first;
static bool is_tending, has_business;

static size_t find_eager_limit(ompi_communicator_t *comm, int peer) {
    if (!is_host_ob1()) return ASSUMED_EAGER_LIMIT;
    mca_bml_base_endpoint_t *ways = mca_bml_base_get_endpoint(ompi_comm_peer_lookup(comm, peer));
    size_t least = ways && ways->btl_eager.arr_size ? SIZE_MAX : 0;
    for (size_t i = 0; least && i < ways->btl_eager.arr_size; i++) {
        const mca_btl_base_module_t *way = ways->btl_eager.bml_btls[i].btl;
        if (way->btl_eager_limit < least) least = way->btl_eager_limit;
    }
    return least > HEADER_ROOM ? least - HEADER_ROOM : 0;
}

void note_inside_mpi(void) { STORE(inside_at, micros_on(CLOCK_MONOTONIC_COARSE)); }

bool is_marker_due(data user, int peer, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    COUNT(lately.sends);
    if (!state_of(comm) || !state_of(comm)->paces || mode != MCA_PML_BASE_SEND_STANDARD || peer == comm->c_my_rank)
        return false;
    pace *to = &state_of(comm)->paces[peer];
    if (OPAL_UNLIKELY(!LOAD(to->eager_below))) STORE(to->eager_below, find_eager_limit(comm, peer) + 1);
    if (size_of(user) + 1 >= LOAD(to->eager_below)) return false;
    int64_t outside = micros_on(CLOCK_MONOTONIC_COARSE) - LOAD(inside_at);
    if (outside > 0) STORE(worked, LOAD(worked) + outside);
    size_t charged = LOAD(to->charged) + size_of(user) + OVERHEAD;
    /* A send from inside the tending could not wait for its gate. The next one will be due instead. */
    bool is_due = charged >= window && !is_stopped && !LOAD(is_tending);
    STORE(to->charged, is_due ? 0 : charged);
    if (!is_due || LOAD(to->sent) || answers_questions(world_rank_in(comm->c_remote_group, peer))) return is_due;
    /* A receiver that runs without shmfifo could never let its sender go on, so no send to it counts. */
    STORE(to->eager_below, 1), STORE(to->charged, 0);
    return false;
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

static uint64_t last_allowed(const pace *to) {
    return LOAD(to->matched) + 1 > LOAD(to->lent) ? LOAD(to->matched) + 1 : LOAD(to->lent);
}

/* Only the first marker that is held back asks for a loan. */
static void ask(marker *held, int64_t now) {
    held->asked.wanted = held->number == last_allowed(held->to) + 1 ? window : 0;
    held->asked.unreceived = (held->number - LOAD(held->to->matched)) * window;
    held->asked_at = now;
    if (host.pml_irecv(&held->reply, sizeof(answer), MPI_BYTE, held->world_rank, ANSWER_TAG, MPI_COMM_WORLD,
                       &held->answering) != OMPI_SUCCESS ||
        host.pml_isend(&held->asked, sizeof(question), MPI_BYTE, held->world_rank, QUESTION_TAG,
                       MCA_PML_BASE_SEND_STANDARD, MPI_COMM_WORLD, &held->asking) != OMPI_SUCCESS)
        fail("Open MPI's own PML cannot send to rank %d", held->world_rank);
}

/* Frees a request of the host's if it has ended, and says whether it did so now. */
static bool has_just_ended(ompi_request_t **request) {
    if (!*request || !REQUEST_COMPLETE(*request)) return false;
    opal_atomic_rmb();
    ompi_request_free(request);
    *request = NULL;
    return true;
}

static void open_gate_if_allowed(marker *held) {
    held->has_left |= has_just_ended(&held->asking);
    bool is_allowed = held->number <= last_allowed(held->to) || LOAD(held->to->is_away) || is_stopped;
    if (held->is_open || !held->has_left || !is_allowed) return;
    if (held->number > last_allowed(held->to)) STORE(held->to->lent, held->number);
    held->is_open = true;
    STORE(lately.is_held, false);
    ompi_request_complete(&held->gate, true);
}

int send_marker(data user, int peer, int tag, ompi_communicator_t *comm, ompi_request_t **handle) {
    size_t size = size_of(user);
    marker *made = malloc(sizeof *made + size);
    if (!made) return OMPI_ERR_OUT_OF_RESOURCE;
    pace *to = &state_of(comm)->paces[peer];
    *made = (marker){.to = to, .world_rank = world_rank_in(comm->c_remote_group, peer), .holders = 2};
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
    made->number = __atomic_add_fetch(&to->sent, 1, __ATOMIC_RELAXED);
    made->asked.is_working = (LOAD(worked) - LOAD(to->worked)) * WORKING_RATE >= window;
    made->asked.is_in_collective = tag < MPI_ANY_TAG;
    made->only_sends = LOAD(lately.receives) == LOAD(to->receives);
    STORE(to->worked, LOAD(worked)), STORE(to->receives, LOAD(lately.receives));
    ask(made, made->held_since = micros_on(CLOCK_MONOTONIC));
    /* Any other gate opens only after a poll, which may bring word that the receiver is back. */
    if (made->number <= last_allowed(to)) open_gate_if_allowed(made);
    *handle = &made->gate;
    made->next = LOAD(fresh);
    /* Pairs with the acquire in `take_fresh`. */
    while (!__atomic_compare_exchange_n(&fresh, &made->next, made, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    note_inside_mpi();
    return OMPI_SUCCESS;
}

int wait_at_gate(ompi_request_t **handle) {
    const marker *held = (marker *)*handle;
    while (!REQUEST_COMPLETE(*handle)) {
        opal_progress();
        /* The receiver may need this CPU, and has said that it has no use for more messages yet. */
        bool may_sleep = LOAD(held->is_refused) && !handles_in(&ompi_mpi_windows) && !pml.in_background;
        if (may_sleep && micros_on(CLOCK_MONOTONIC) - LOAD(held->held_since) > PATIENCE) usleep(SHORT_SLEEP);
    }
    return ompi_request_wait(handle, MPI_STATUS_IGNORE);
}

static void take_answer(marker *held, int64_t now) {
    pace *to = held->to;
    STORE(to->is_away, false);
    bool is_refused = held->reply == WAIT && held->asked.wanted;
    /* The time for which the receiver was away says nothing of how long it will go on refusing. */
    if (is_refused && !held->is_refused) STORE(held->held_since, now);
    STORE(held->is_refused, is_refused);
    to->has_refused |= held->is_refused;
    uint64_t more = held->reply == TAKE_DOUBLE ? held->asked.unreceived / window : held->reply == TAKE_ONE_WINDOW;
    if (more && held->number - 1 + more > LOAD(to->lent)) STORE(to->lent, held->number - 1 + more);
}

/* Takes a marker as far as it can go, and says whether it still needs this rank's attention. */
static bool visit(marker *held, int64_t now) {
    pace *to = held->to;
    if (held->send && REQUEST_COMPLETE(held->send) && !held->is_open)
        held->gate.req_status.MPI_ERROR = held->send->req_status.MPI_ERROR;
    if (has_just_ended(&held->send) && held->number > LOAD(to->matched)) STORE(to->matched, held->number);
    if (has_just_ended(&held->answering)) take_answer(held, now);
    to->has_refused &= LOAD(to->matched) < LOAD(to->sent);
    int64_t silence = to->has_refused ? SILENCE_AFTER_REFUSAL : SILENCE;
    if (held->answering && !held->is_open && now - held->asked_at > silence) STORE(to->is_away, true);
    open_gate_if_allowed(held);
    bool is_asking = held->asking || held->answering;
    if (!held->is_open && !is_asking && held->number == last_allowed(to) + 1) {
        int64_t pause = (now - held->held_since) / 4;
        pause = pause < SHORTEST_PAUSE ? SHORTEST_PAUSE : pause > LONGEST_PAUSE ? LONGEST_PAUSE : pause;
        if (now - held->asked_at >= pause) ask(held, now);
        STORE(lately.is_held, held->only_sends && LOAD(lately.receives) == LOAD(to->receives));
    }
    return !held->is_open || is_asking;
}

/* Moves the fresh markers to the end of the queue, oldest first. */
static void take_fresh(void) {
    marker *oldest = NULL;
    /* Pairs with the release in `send_marker`. */
    for (marker *taken = __atomic_exchange_n(&fresh, NULL, __ATOMIC_ACQUIRE), *next; taken; taken = next)
        next = taken->next, taken->next = oldest, oldest = taken;
    for (*end = oldest; *end;) end = &(*end)->next;
}

static void visit_all(void) {
    int64_t now = micros_on(CLOCK_MONOTONIC);
    bool is_needed = false;
    take_fresh();
    for (end = &first; *end;) {
        marker *held = *end;
        bool needs_more = visit(held, now);
        is_needed |= needs_more;
        if (needs_more || held->send) end = &held->next;
        else STORE(*end, held->next), let_go(held);
    }
    STORE(has_business, is_needed);
}

static int tend(void) {
    static unsigned polls;
    if (OPAL_LIKELY(!LOAD(fresh) && !LOAD(first))) return 0;
    note_inside_mpi();
    COUNT(polls);
    if (!LOAD(fresh) && !LOAD(has_business) && LOAD(polls) % POLLS_PER_VISIT) return 0;
    /* Pairs with the release below. */
    if (__atomic_exchange_n(&is_tending, true, __ATOMIC_ACQUIRE)) return 0;
    visit_all();
    __atomic_store_n(&is_tending, false, __ATOMIC_RELEASE);
    return 0;
}

int add_paces(ompi_communicator_t *comm) {
    /* MPI_Comm_free may destroy an intercommunicator that a marker still holds: see ../pml/communicator.c.
     * Another job may end before its marker is answered. A marker's bytes are not converted. */
    if (!spans_machines() || OMPI_COMM_IS_INTER(comm) || !is_of_this_job(comm) || OPAL_ENABLE_HETEROGENEOUS_SUPPORT)
        return OMPI_SUCCESS;
    comm_state *state = calloc(1, sizeof *state + ompi_comm_size(comm) * sizeof(pace));
    if (!state) return OMPI_ERR_OUT_OF_RESOURCE;
    state->paces = (pace *)(state + 1);
    set_state(comm, state);
    return opal_progress_register(tend);
}

void stop_pacing(void) {
    is_stopped = true;
    while (LOAD(fresh) || LOAD(has_business)) opal_progress();
    opal_progress_unregister(tend);
}

void start_pacing(void) {
    size_t budget = size_in(pml_parameters.config, "budget");
    window = budget / WINDOWS_PER_BUDGET > LEAST_WINDOW ? budget / WINDOWS_PER_BUDGET : LEAST_WINDOW;
}
