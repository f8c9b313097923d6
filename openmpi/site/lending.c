/* The receiver's side of pacing between machines: deciding when a sender that is held back may go on.
 *
 * The rules are those of paced lending on one machine. A sender that works between its sends goes on
 * at once, and so does one for which this rank seems to do nothing but wait. All others together get
 * half a budget a second, or an eighth of that while this rank is busy. */
#include "lending.h"

#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/runtime/params.h"
#include "opal/runtime/opal_progress.h"

#include <stdlib.h>

#define KEY "shmfifo.lends"

enum {
    /* Microseconds: the least time that shows this rank to be idle, and the most CPU time for each poll
     * of a rank that only waits. */
    LEAST_WATCHED = 5000,
    CPU_FOR_A_POLL = 80,
    SLOWING = 8,
    LEAST_TRICKLE = 1 << 20,
};

doings lately;

static ompi_request_t *standing;
static question asked;
static bool is_lending, is_answering;
static uint64_t polls, trickle, fair_part;

/* How this rank spent the last few milliseconds before a question. Only the answering thread touches it. */
static struct {
    int64_t at, cpu;
    uint64_t polls, sends, receives;
    bool is_busy, is_receiving, only_waits;
    /* The bytes of the trickle that no sender has had yet. */
    uint64_t saved;
} seen;

/* Whether no rank can finish a collective with this tag before all have begun it. */
static bool needs_every_rank(int tag) {
    return tag < MPI_ANY_TAG && tag != MCA_COLL_BASE_TAG_BCAST && tag != MCA_COLL_BASE_TAG_REDUCE &&
           tag != MCA_COLL_BASE_TAG_GATHER && tag != MCA_COLL_BASE_TAG_GATHERV && tag != MCA_COLL_BASE_TAG_SCATTER &&
           tag != MCA_COLL_BASE_TAG_SCATTERV && tag != MCA_COLL_BASE_TAG_SCAN && tag != MCA_COLL_BASE_TAG_EXSCAN;
}

void note_wanted(int peer, int tag, ompi_communicator_t *comm, bool is_receive) {
    bool is_for_all = needs_every_rank(tag) && ompi_comm_size(comm) == (int)ompi_process_info.num_procs;
    uint32_t whom = is_for_all ? EVERY_RANK
                    : peer == MPI_ANY_SOURCE ? ANY_RANK
                                             : world_rank_in(comm->c_remote_group, peer) + 1;
    uint32_t at = LOAD(lately.next);
    if (is_receive) COUNT(lately.receives), STORE(lately.is_held, false);
    else STORE(lately.probed, whom);
    if (LOAD(lately.wanted[at]) == whom) return;
    /* The collective is over, or else is not all that the rank waits for. */
    if (LOAD(lately.wanted[at]) == EVERY_RANK) forget_wanted();
    STORE(lately.wanted[(at + 1) % REMEMBERED], whom);
    STORE(lately.next, (at + 1) % REMEMBERED);
}

static bool is_wanted(uint32_t whom) {
    bool is_so = false;
    for (int i = 0; i < REMEMBERED; i++) is_so |= LOAD(lately.wanted[i]) == whom;
    return is_so;
}

static void look_at_self(uint32_t asker) {
    int64_t now = micros_on(CLOCK_MONOTONIC), passed = now - seen.at;
    uint64_t sends = LOAD(lately.sends), receives = LOAD(lately.receives), polled = LOAD(polls) - seen.polls;
    /* A receive settles at once that the rank is busy, so the wait that may follow is timed from here. */
    if (passed < LEAST_WATCHED && receives == seen.receives) return;
    int64_t cpu = micros_on(CLOCK_PROCESS_CPUTIME_ID);
    seen.is_receiving = receives != seen.receives;
    seen.is_busy = seen.is_receiving || sends != seen.sends;
    seen.only_waits = !seen.is_busy && polled > 2 && cpu - seen.cpu <= CPU_FOR_A_POLL * (int64_t)polled;
    bool is_slow = (seen.is_busy && LOAD(lately.probed) != asker) || asked.unreceived >= fair_part;
    /* What nobody has asked for is not saved up beyond one loan. */
    if (seen.saved < asked.wanted && passed < 1000000) seen.saved += trickle / 1000 * passed / 1000 / (is_slow ? SLOWING : 1);
    seen.at = now, seen.cpu = cpu, seen.polls += polled, seen.sends = sends, seen.receives = receives;
}

static answer decide(uint32_t asker) {
    if (!asked.wanted) return WAIT;
    look_at_self(asker);
    bool is_awaited = is_wanted(asker) || is_wanted(EVERY_RANK) || LOAD(lately.is_held);
    if (seen.only_waits && is_awaited && !asked.is_in_collective) return TAKE_DOUBLE;
    bool is_being_received = seen.is_receiving && (is_wanted(asker) || is_wanted(ANY_RANK));
    if (asked.is_working && !is_being_received && asked.unreceived < fair_part) return TAKE_DOUBLE;
    if (seen.saved < asked.wanted) return WAIT;
    seen.saved -= asked.wanted;
    return TAKE_ONE_WINDOW;
}

static void listen_for_question(void) {
    if (host.pml_irecv(&asked, sizeof asked, MPI_BYTE, MPI_ANY_SOURCE, QUESTION_TAG, MPI_COMM_WORLD, &standing) != OMPI_SUCCESS)
        fail("Open MPI's own PML cannot post a receive");
}

static void answer_questions(void) {
    static const answer answers[] = {WAIT, TAKE_ONE_WINDOW, TAKE_DOUBLE};
    if (!standing) listen_for_question();
    while (REQUEST_COMPLETE(standing)) {
        opal_atomic_rmb();
        int asker = standing->req_status.MPI_SOURCE;
        ompi_request_t *send;
        if (host.pml_isend(&answers[decide(asker + 1)], sizeof(answer), MPI_BYTE, asker, ANSWER_TAG,
                           MCA_PML_BASE_SEND_STANDARD, MPI_COMM_WORLD, &send) == OMPI_SUCCESS)
            ompi_request_free(&send);
        ompi_request_free(&standing);
        listen_for_question();
    }
}

static int serve(void) {
    COUNT(polls);
    /* The acquire pairs with the release below. A host's call may run this again from within. */
    if (ompi_mpi_state < OMPI_MPI_STATE_INIT_COMPLETED || __atomic_exchange_n(&is_answering, true, __ATOMIC_ACQUIRE)) return 0;
    answer_questions();
    __atomic_store_n(&is_answering, false, __ATOMIC_RELEASE);
    return 0;
}

void offer_lending(void) {
    /* Without the barrier in MPI_Finalize, a question could come after its receiver has gone. */
    if (!spans_machines() || ompi_async_mpi_finalize || !pml_parameters.config) return;
    size_t budget = size_in(pml_parameters.config, "budget");
    /* The host keeps a message in up to twice the bytes that it is charged. */
    trickle = budget / 2 > LEAST_TRICKLE ? budget / 2 : LEAST_TRICKLE;
    fair_part = size_in(pml_parameters.config, "loan_ceiling") / 2 / local.ranks / ompi_process_info.num_procs;
    int code;
    OPAL_MODEX_SEND_VALUE(code, TO_THE_JOB, KEY, (char *)"yes", TEXT_VALUE);
    is_lending = code == OPAL_SUCCESS && opal_progress_register(serve) == OPAL_SUCCESS;
}

bool answers_questions(opal_vpid_t vpid) {
    opal_process_name_t rank = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = vpid};
    char *said = NULL;
    int code;
    /* The host has fetched what that rank published, in order to send to it. */
    OPAL_MODEX_RECV_VALUE_OPTIONAL(code, KEY, &rank, &said, TEXT_VALUE);
    free(said);
    return is_lending && code == OPAL_SUCCESS;
}

void stop_lending(void) {
    if (!is_lending) return;
    is_lending = false;
    opal_progress_unregister(serve);
    if (!standing) return;
    ompi_request_cancel(standing);
    while (!REQUEST_COMPLETE(standing)) opal_progress();
    ompi_request_free(&standing);
}
