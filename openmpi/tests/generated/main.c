/* An MPI program for every seed, each of which finishes over stock Open MPI. ../sweep.py runs and judges them.
 *   generated plan SEED    prints the plan, and needs no mpirun
 *   generated play SEED    plays it. Each rank prints its answer and time for each step, and then its totals */
#include "part.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

struct plan plan;

static player *const PLAYERS[KINDS] = {ring, exchange, stream, handover, marker, head_on, collective, window, churn, truncation};

static struct thread {
    pthread_t id;
    MPI_Comm comms[SCOPES];
    uint64_t answers[MOST_STEPS];
    double seconds[MOST_STEPS];
} threads[MOST_THREADS];

static int rank;
static MPI_Comm listened_to;

static void require(bool holds, const char *fault) {
    if (!holds) fprintf(stderr, "generated: %s\n", fault), exit(2);
}

static uint64_t play_step(const struct step *step, int number, MPI_Comm comm) {
    struct part part = {.step = step, .comm = comm, .data_tag = 2 * number, .marker_tag = 2 * number + 1};
    MPI_Comm_rank(comm, &part.rank);
    MPI_Comm_size(comm, &part.ranks);
    part.root = step->root % part.ranks;
    part.next = (part.rank + 1) % part.ranks;
    part.previous = (part.rank + part.ranks - 1) % part.ranks;
    part.sends = allocate(step->count * sizeof *part.sends);
    part.inbox = allocate(2 * step->size + 8);
    if (rank == step->late_rank) work(step->lateness);
    PLAYERS[step->kind](&part);
    finish_sends(&part);
    if (step->ends_in_barrier) MPI_Barrier(comm);
    free(part.sends), free(part.inbox);
    uint64_t answer = 0;
    for (int from = 0; from < part.ranks; from++) answer = mix(answer, part.heard[from]);
    return answer;
}

static void *play(void *argument) {
    struct thread *thread = argument;
    for (int i = 0; i < plan.steps; i++) {
        const struct step *step = &plan.step[thread - threads][i];
        double start = MPI_Wtime();
        thread->answers[i] = play_step(step, i, thread->comms[step->scope]);
        thread->seconds[i] = MPI_Wtime() - start;
    }
    return NULL;
}

static void *listen_for_the_end(void *unused) {
    MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, listened_to, MPI_STATUS_IGNORE);
    return unused;
}

static void announce_the_end(void) {
    int place, ranks;
    MPI_Comm_rank(listened_to, &place);
    MPI_Comm_size(listened_to, &ranks);
    MPI_Send(NULL, 0, MPI_BYTE, (place + 1) % ranks, 0, listened_to);
}

static MPI_Comm new_communicator(enum scope scope) {
    MPI_Comm comm;
    if (scope == WORLD) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    else if (scope == MACHINE) MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    else MPI_Comm_split(MPI_COMM_WORLD, scope == PARITY ? rank % 2 : 0, scope == REVERSED ? -rank : rank, &comm);
    return comm;
}

/* Only the communicators that the plan uses are made, since having one may change how a rank waits. */
static void make_communicators(int thread) {
    for (int i = 0; i < plan.steps; i++) {
        enum scope scope = plan.step[thread][i].scope;
        MPI_Comm *comm = &threads[thread].comms[scope];
        if (!*comm) *comm = scope == WORLD && thread == 0 ? MPI_COMM_WORLD : new_communicator(scope);
    }
}

/* There is room for all the plan's buffered sends at once, or for a hundred in a step that is short of room. */
static void attach_room(void) {
    int room = 0;
    for (int thread = 0; thread < plan.threads; thread++) {
        for (const struct step *step = plan.step[thread]; step < plan.step[thread] + plan.steps; step++) {
            int count = step->send == BUFFERED ? step->count : step->send == SHORT_OF_ROOM ? 100 : 0;
            if (step->kind <= HEAD_ON) room += count * (step->size + MPI_BSEND_OVERHEAD);
        }
    }
    if (room) MPI_Buffer_attach(allocate(room), room);
}

static void play_all(void) {
    pthread_t listener;
    MPI_Request standing;
    bool main_thread_plays = plan.level != MPI_THREAD_SERIALIZED;
    if (plan.has_standing_receive) MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, listened_to, &standing);
    if (plan.has_listener) require(pthread_create(&listener, NULL, listen_for_the_end, NULL) == 0, "no thread");
    for (int i = main_thread_plays; i < plan.threads; i++)
        require(pthread_create(&threads[i].id, NULL, play, &threads[i]) == 0, "no thread");
    if (main_thread_plays) play(&threads[0]);
    for (int i = main_thread_plays; i < plan.threads; i++) pthread_join(threads[i].id, NULL);
    if (plan.has_standing_receive) announce_the_end(), MPI_Wait(&standing, MPI_STATUS_IGNORE);
    if (plan.has_listener) announce_the_end(), pthread_join(listener, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
}

static long peak_kib(void) {
    char line[256];
    long peak = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak);
    require(peak, "cannot read the peak of memory");
    fclose(status);
    return peak;
}

int main(int argc, char **argv) {
    require(argc == 3 && (!strcmp(argv[1], "plan") || !strcmp(argv[1], "play")), "usage: generated plan|play SEED");
    plan = draw_plan(strtoull(argv[2], NULL, 10));
    if (!strcmp(argv[1], "plan")) return describe(&plan), 0;

    int level, ranks;
    prepare_payloads();
    MPI_Init_thread(&argc, &argv, plan.level, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(level >= plan.level && ranks == plan.ranks, "the job lacks the ranks or the thread level of its plan");
    for (int thread = 0; thread < plan.threads; thread++) make_communicators(thread);
    if (plan.has_listener || plan.has_standing_receive) listened_to = new_communicator(plan.listening_scope);
    attach_room();
    /* The hosts connect two ranks when they first talk, which takes a varying time. */
    for (int shift = 1; shift < ranks; shift++)
        MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + shift) % ranks, 0, NULL, 0, MPI_BYTE, (rank + ranks - shift) % ranks, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = MPI_Wtime();
    play_all();
    double seconds = MPI_Wtime() - start;
    MPI_Finalize();

    for (int thread = 0; thread < plan.threads; thread++)
        for (int i = 0; i < plan.steps; i++)
            printf("rank %d step %d.%d answer %016" PRIx64 " seconds %.6f\n", rank, thread, i, threads[thread].answers[i],
                   threads[thread].seconds[i]), fflush(stdout);
    printf("rank %d total seconds %.6f peak_kib %ld\n", rank, seconds, peak_kib());
    return 0;
}
