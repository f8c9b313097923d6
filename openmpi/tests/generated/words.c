/* A plan in words. The driver reads the first line, to start the job. */
#include "plan.h"

#include <stdio.h>

static const char *const HOST_WORDS[] = {"ob1", "ucx", "ofi"};
static const char *const LEVEL_WORDS[] = {"single", "funneled", "serialized", "multiple"};
static const char *const SCOPE_WORDS[] = {"all ranks", "all ranks in reverse", "each machine", "odd and even ranks"};
static const char *const HABIT_WORDS[] = {"block", "block for some", "spin on tests", "work between tests", "sleep between tests"};
static const char *const SEND_WORDS[] = {"MPI_Send", "MPI_Isend", "MPI_Issend", "MPI_Send_init", "MPI_Bsend",
                                         "MPI_Bsend with little room"};
static const char *const RECEIVE_WORDS[] = {"plainly", "with any tag", "after a probe", "after a matched probe", "with gaps"};
static const char *const STREAM_WORDS[] = {"in rank order", "in rotation", "from any source",
                                           "in rank order, after it has polled for something else"};
static const char *const COLLECTIVE_WORDS[] = {"barrier", "bcast", "reduce", "allreduce", "gather", "allgather", "alltoall", "scan"};
static const char *const WINDOW_WORDS[] = {"fences on an allocated", "fences on a created", "locks on an allocated", "locks on a created"};

static void describe_kind(const struct step *step) {
    switch (step->kind) {
    case RING: printf("a message goes round a ring"); break;
    case EXCHANGE: printf("each rank starts sends of mixed sizes to mixed peers, works, and receives"); break;
    case STREAM: printf("ranks stream to the root, which takes them %s", STREAM_WORDS[step->variant]); break;
    case HANDOVER: printf("the root sends and then works outside MPI, and the next rank receives and then works"); break;
    case MARKER:
        printf("the root sends data and then a marker, and the next rank waits for the marker first%s",
               step->variant == CHATTING ? ", talking to a third rank if there is one" : "");
        break;
    case HEAD_ON: printf("every rank sends to the next before it receives"); break;
    case COLLECTIVE: printf("%s %s", step->habit == BLOCKS ? "blocking" : "nonblocking", COLLECTIVE_WORDS[step->variant]); break;
    case WINDOW: printf("%s window", WINDOW_WORDS[step->variant]); break;
    case CHURN: printf("communicators are made, used once and freed"); break;
    default: printf("the root receives into too little room");
    }
}

static void describe_step(const struct step *step) {
    printf("among %s, ", SCOPE_WORDS[step->scope]);
    describe_kind(step);
    printf("%s\n    %d times %d bytes, root %d", is_unsafe(step) ? " (unsafe)" : "", step->count, step->size, step->root);
    if (step->kind <= HEAD_ON) printf(", sent by %s", SEND_WORDS[step->send]);
    if (step->kind <= HEAD_ON && step->kind != EXCHANGE) printf(", received %s", RECEIVE_WORDS[step->receive]);
    printf("; ranks %s", HABIT_WORDS[step->habit]);
    if (step->habit >= WORKS_BETWEEN_TESTS) printf(" for %d us", step->gap);
    if (step->work) printf("; %d ms of work", step->work / 1000);
    if (step->lateness) printf("; rank %d is %d ms late", step->late_rank, step->lateness / 1000);
    puts(step->ends_in_barrier ? "; then a barrier" : "");
}

void describe(const struct plan *plan) {
    bool is_safe = true;
    for (int thread = 0; thread < plan->threads; thread++)
        for (int i = 0; i < plan->steps; i++) is_safe &= !is_unsafe(&plan->step[thread][i]);
    printf("host=%s machines=%d ranks=%d level=%s threads=%d listeners=%d work=%s safe=%s\n", HOST_WORDS[plan->host],
           plan->machines, plan->ranks, LEVEL_WORDS[plan->level], plan->threads, plan->has_listener,
           plan->work_is_busy ? "busy" : "sleep", is_safe ? "yes" : "no");
    if (plan->has_listener || plan->has_standing_receive)
        printf("  throughout: among %s, %s for a message that comes at the end\n", SCOPE_WORDS[plan->listening_scope],
               plan->has_listener ? "a thread waits" : "a receive is posted");
    for (int thread = 0; thread < plan->threads; thread++) {
        for (int i = 0; i < plan->steps; i++) {
            printf("  step %d.%d: ", thread, i);
            describe_step(&plan->step[thread][i]);
        }
    }
}
