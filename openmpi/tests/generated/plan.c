/* Drawing a plan from a seed. */
#include "plan.h"

#define ONE_OF(...) ((const int[]){__VA_ARGS__}[below(COUNT(((const int[]){__VA_ARGS__})))])

enum { KIB = 1 << 10, MIB = 1 << 20, MS = 1000, MOST_THREADS_IN_JOB = 8 };

/* The longest standard send that each host buffers any number of, for a receiver that is in MPI. */
static const int HOST_BUFFERS[] = {[OB1] = 4000, [UCX] = 250000, [OFI] = 16000};
enum { OB1_TCP_BUFFERS = 60000 };

static uint64_t state;

uint64_t mix(uint64_t first, uint64_t second) {
    uint64_t value = (first ^ first >> 29) * 6364136223846793005u + second + 1;
    value = (value ^ value >> 32) * 6364136223846793005u;
    return value ^ value >> 31;
}

static int below(int bound) { return (state = mix(state, 0)) % bound; }

static int least(int first, int second) { return first < second ? first : second; }

/* Sizes lie on both sides of the eager limits of shmfifo and the hosts. */
static int draw_size(int most) {
    int size = ONE_OF(0, 8, 8, 200, 1000, 2 * KIB, 4000, 4000, 4 * KIB, 8 * KIB, 16000, 32 * KIB, 60000, 64 * KIB,
                      100000, 250000, 256 * KIB, MIB, LONGEST);
    size += size % KIB == 0 && size && size < LONGEST ? ONE_OF(-8, 0, 8) : 0;
    return least(size, most);
}

/* As many messages as make up the volume, where a short one counts for about what it costs. */
static int count_for(int volume, int size) { return 1 + volume / (size + 500); }

/* A rank that tests seldom may take a few gaps for each wait, and for each 32 KiB. */
static void keep_short(struct step *step, int waits_in_round) {
    if (step->habit < WORKS_BETWEEN_TESTS) return;
    int gaps = 100 * MS / step->gap / waits_in_round;
    step->size = least(step->size, (1 + gaps) * 32 * KIB);
    step->count = least(step->count, 1 + gaps / (1 + step->size / (32 * KIB)));
}

static bool is_local(const struct plan *plan, const struct step *step) { return plan->machines == 1 || step->scope == MACHINE; }

/* A size that the host buffers for every pair in the step, and often the greatest. */
static int buffered_size(const struct plan *plan, const struct step *step) {
    int most = HOST_BUFFERS[plan->host];
    if (!is_local(plan, step)) most = plan->host == OB1 && plan->ranks == 2 ? OB1_TCP_BUFFERS : 4000;
    return below(2) ? most : draw_size(most);
}

static bool has_windows(const struct plan *plan, const struct step *step) {
    /* Stock Open MPI 4.1 gives one file name to the windows that two groups on a machine make side by side. */
    if (step->scope == PARITY && plan->machines == 1) return false;
    /* It also has no windows over TCP for threads. */
    return plan->level != MPI_THREAD_MULTIPLE || (plan->host == OB1 && is_local(plan, step));
}

static void draw_details(const struct plan *plan, struct step *step) {
    /* TCP is slower than shared memory. */
    int scale = plan->machines > 1 || plan->host == OFI ? 4 : 1;
    /* Where threads compete for the CPUs, a round of stock Open MPI can take milliseconds. */
    bool is_threaded = plan->threads + plan->has_listener > 1;
    int rounds = (is_threaded ? 400 : 4000) / scale;
    int volume = ONE_OF(1, 12, 24, 64) * MIB / scale, ranks = plan->ranks;
    switch (step->kind) {
    case RING:
        step->count = least(count_for(volume / ranks, step->size), rounds / ranks);
        keep_short(step, ranks);
        break;
    case EXCHANGE:
        step->count = least(count_for(volume / ranks, step->size), 200);
        step->send = ONE_OF(IMMEDIATE, IMMEDIATE, SYNCHRONOUS, PERSISTENT, BUFFERED);
        keep_short(step, 1);
        break;
    case STREAM:
        step->variant = ONE_OF(IN_RANK_ORDER, IN_RANK_ORDER, IN_ROTATION, FROM_ANY_SOURCE, AFTER_POLLING);
        step->send = ONE_OF(STANDARD, STANDARD, STANDARD, BUFFERED);
        if (below(2)) step->size = ONE_OF(1000, 2000, 4000);
        step->count = count_for(volume * (step->send == STANDARD ? 2 : 1) / ranks, step->size);
        if (is_threaded) step->count = least(step->count, 1000 / (ranks - 1));
        /* The root tests by its habit only before it receives. */
        if (step->variant == AFTER_POLLING) step->work = ONE_OF(100, 200) * MS;
        break;
    case HANDOVER:
        step->count = least(ONE_OF(1, 8, 50), count_for(8 * MIB, step->size));
        step->send = ONE_OF(STANDARD, IMMEDIATE, IMMEDIATE, PERSISTENT, BUFFERED);
        step->work = ONE_OF(40, 80) * MS;
        break;
    case MARKER:
    case HEAD_ON:
        step->variant = below(MARKERS);
        step->send = step->kind == HEAD_ON ? ONE_OF(STANDARD, STANDARD, BUFFERED) : ONE_OF(STANDARD, IMMEDIATE, BUFFERED);
        if (step->send == STANDARD) step->size = buffered_size(plan, step);
        if (step->send == BUFFERED && plan->host == OB1 && plan->machines == 1 && plan->threads == 1 && !below(3))
            step->send = SHORT_OF_ROOM, step->size = 8;
        step->count = least(count_for(least(volume, 24 * MIB), step->size), is_threaded ? 2500 : 10000);
        /* The marker may have to wait behind all the other messages. */
        if (step->kind == MARKER) step->gap = least(step->gap, 300);
        break;
    case COLLECTIVE:
        step->variant = below(COLLECTIVES);
        step->count = least(count_for(volume / ranks / 2, step->size), rounds / 2 / ranks);
        keep_short(step, ranks);
        break;
    case WINDOW:
        step->variant = below(WINDOWS);
        /* Stock Open MPI 5 hangs in these locks when UCX carries them over TCP. */
        if (plan->host == UCX && !is_local(plan, step)) step->variant = ONE_OF(ALLOCATED_FENCE, CREATED_FENCE);
        step->size = least(step->size, 256 * KIB);
        step->count = least(count_for(volume / ranks, step->size), rounds / ONE_OF(10, 100));
        keep_short(step, 4 * ranks);
        break;
    case CHURN:
        step->count = rounds / ONE_OF(20, 100);
        step->size = least(step->size, 60000);
        break;
    default:
        step->count = 10;
        step->size = ONE_OF(16, 200, 4000);
    }
}

static struct step draw_step(const struct plan *plan) {
    struct step step = {0};
    step.scope = plan->ranks < 4 ? below(MACHINE) : plan->machines > 1 && below(3) == 0 ? MACHINE : below(SCOPES);
    /* MPI leaves open what a truncated receive gives, and shmfifo follows ob1. */
    do step.kind = ONE_OF(RING, RING, EXCHANGE, EXCHANGE, STREAM, STREAM, STREAM, STREAM, HANDOVER, HANDOVER, MARKER,
                          MARKER, HEAD_ON, COLLECTIVE, COLLECTIVE, COLLECTIVE, WINDOW, WINDOW, CHURN, TRUNCATION);
    while ((step.kind == WINDOW && !has_windows(plan, &step)) || (step.kind == TRUNCATION && plan->host != OB1));
    step.habit = below(3) ? below(HABITS) : BLOCKS;
    step.send = ONE_OF(STANDARD, STANDARD, IMMEDIATE, SYNCHRONOUS, PERSISTENT, BUFFERED);
    step.receive = below(2) ? below(RECEIVES) : PLAIN;
    step.size = draw_size(LONGEST);
    step.root = below(plan->ranks);
    step.work = ONE_OF(0, 0, 20, 100) * MS;
    step.gap = ONE_OF(50, 300, 2 * MS);
    step.late_rank = below(plan->ranks);
    step.lateness = ONE_OF(0, 0, 0, 0, 0, 0, 5, 30, 200) * MS;
    step.ends_in_barrier = below(2);
    draw_details(plan, &step);
    return step;
}

bool is_unsafe(const struct step *step) {
    return (step->kind == MARKER || step->kind == HEAD_ON) && (step->send == STANDARD || step->send == SHORT_OF_ROOM);
}

struct plan draw_plan(uint64_t seed) {
    /* Any twenty seeds in a row have every host on one machine and on two. */
    static const enum host hosts[] = {OB1, OB1, OB1, OB1, UCX, UCX, OFI, OB1, OB1, UCX};
    struct plan plan = {.host = hosts[seed % 10], .machines = seed % 10 < 7 ? 1 : 2};
    if (seed % 20 == 18) plan.host = OFI;
    state = mix(seed, seed);
    plan.ranks = plan.machines == 1 ? ONE_OF(2, 2, 2, 3, 4, MOST_RANKS) : ONE_OF(2, 4, 4);
    plan.level = ONE_OF(MPI_THREAD_SINGLE, MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                        MPI_THREAD_MULTIPLE, MPI_THREAD_MULTIPLE);
    plan.threads = plan.level == MPI_THREAD_MULTIPLE ? 1 + below(MOST_THREADS) : 1;
    plan.has_listener = plan.level == MPI_THREAD_MULTIPLE && below(2);
    /* With more threads than this on two CPUs, stock Open MPI 4.1 can take half a minute. */
    if (plan.ranks * (plan.threads + plan.has_listener) > MOST_THREADS_IN_JOB) plan.threads = 1;
    if (plan.ranks * (plan.threads + plan.has_listener) > MOST_THREADS_IN_JOB) plan.has_listener = false;
    plan.work_is_busy = plan.ranks * (plan.threads + plan.has_listener) <= 2;
    /* Plans are short, so that the other steps do not hide a slow one. */
    plan.steps = ONE_OF(1, 1, 2, 2, 3, MOST_STEPS);
    for (int thread = 0; thread < plan.threads; thread++)
        for (int i = 0; i < plan.steps; i++) plan.step[thread][i] = draw_step(&plan);
    plan.has_standing_receive = !plan.has_listener && below(3) == 0;
    plan.listening_scope = plan.machines > 1 ? ONE_OF(REVERSED, MACHINE, MACHINE) : REVERSED;
    return plan;
}
