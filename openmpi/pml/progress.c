#include "progress.h"

#include "leaving.h"

#include <unwind.h>

/* Enough to reach, from our callback, the function that called opal_progress. */
enum { FRAMES = 12 };

/* How many calls of `run_engine` are under way. It is kept only while there are no threads. */
static int depth;

static uint64_t activity(void) { return pml.sends + pml.collectives + pml.events; }

bool run_engine_if_due(bool must) {
    /* Threads may overwrite it for each other, which costs one more round. */
    static uint32_t ran_at;
    bool has_work = has_engine_work();
    if (!must && !has_work && !opal_progress_yield_when_idle && shmfifo_millis(pml.idle_check) == ran_at) return false;
    ran_at = shmfifo_millis(pml.idle_check);
    opal_progress();
    if (has_work) shmfifo_end_quiet(pml.idle_check);
    return true;
}

int run_engine(bool to_settle) {
    int idle = has_outside_work() ? SHMFIFO_SERVING : to_settle ? SHMFIFO_BLOCKED : SHMFIFO_IDLE;
    if (pml.has_threads) {
        /* What else has moved may be another thread's, which is no reason for this one to poll on. */
        opal_progress();
        return idle;
    }
    uint64_t before = activity();
    /* Unless it is serving, the library's wait gives up the CPU as it sees fit. */
    bool yields = opal_progress_set_yield_when_idle(false);
    if (idle == SHMFIFO_SERVING) opal_progress_set_yield_when_idle(yields);
    depth++;
    for (int round = 0; round < (idle == SHMFIFO_BLOCKED ? ROUNDS_TO_SETTLE : 1) && activity() == before; round++)
        opal_progress();
    depth--;
    opal_progress_set_yield_when_idle(yields);
    return activity() != before ? SHMFIFO_MOVED : idle;
}

int serve_blocking_call(void *unused, bool before_sleep) {
    (void)unused;
    if (pml.is_closing) return SHMFIFO_BLOCKED;
    /* The call waits for one thing, so it cannot prove a deadlock while others may end. */
    int found = run_engine(before_sleep && !pml.in_background);
    /* A wait for several requests blocks for each in turn, and must not overlook the failure of a later one. */
    const request_array *awaited = own_state()->awaited;
    return awaited && awaited->count > 1 && pml.failures ? SHMFIFO_DONE : found;
}

typedef struct {
    int frames_left;
    bool has_found;
} search;

static _Unwind_Reason_Code look_for_making(struct _Unwind_Context *frame, void *user) {
    search *state = user;
    uintptr_t function = _Unwind_GetRegionStart(frame);
    state->has_found = function == (uintptr_t)ompi_comm_nextcid || function == (uintptr_t)ompi_comm_activate;
    return state->has_found || --state->frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* Open MPI makes a communicator with the same requests for a blocking call as for MPI_Comm_idup, and
 * waits for them in a loop of its own. Only the stack shows that the caller cannot go on. The unwinder is
 * called directly, because `backtrace` and `dladdr` wait for any thread that is loading a library. */
static bool is_making_communicator(void) {
    search state = {.frames_left = FRAMES};
    _Unwind_Backtrace(look_for_making, &state);
    return state.has_found;
}

static int until_anything_moves(void *before, bool before_sleep) {
    int found = run_engine(before_sleep);
    return activity() != *(uint64_t *)before ? SHMFIFO_DONE : found;
}

/* Takes over a wait of Open MPI's own that has found nothing for a while, so that it can sleep and
 * prove a deadlock. The rounds before the first look at the stack may have been an earlier call's. Those
 * between the two looks show that this call needs a message, and so cannot end while we have it. */
static void note_idle_round(void) {
    static uint64_t seen, rounds;
    static bool was_making;
    if (seen != activity()) seen = activity(), rounds = 0;
    if (++rounds == ROUNDS_TO_SETTLE) was_making = is_making_communicator();
    else if (rounds == 2 * ROUNDS_TO_SETTLE && was_making && is_making_communicator())
        require(shmfifo_wait_with(pml.endpoint, until_anything_moves, &seen));
}

int pml_progress(void) {
    if (OPAL_UNLIKELY(!pml.endpoint || pml.is_closing)) return 0;
    if (OPAL_UNLIKELY(is_finalizing())) meet_other_ranks();
    uint64_t owed = __atomic_load_n(&pml.rounds_owed, __ATOMIC_RELAXED);
    if (owed) pml.rounds_owed = owed - 1;
    int events = shmfifo_is_quiet(pml.idle_check) ? 0 : complete_ended(true);
    if (OPAL_UNLIKELY(pml.in_background) && !depth && !pml.has_threads && !pml.is_polling) note_idle_round();
    return events;
}
