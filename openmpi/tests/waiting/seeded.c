/* Random safe programs, on 2 or more ranks. Every rank draws the same script from seed N, and plays its part.
 * A step needs only that all ranks reach it, and no buffering, so the script cannot deadlock. */
#include "cases.h"

enum { STEPS = 40, MOST_MESSAGES = 60, TAGS = 3, THREADS = 2 };

struct script {
    uint64_t state;
    MPI_Comm comm;
    /* It is MPI_WIN_NULL in some scripts, since an open window changes how a rank waits. */
    MPI_Win window;
    int additions;
    /* A nonblocking collective that stays under way across steps. */
    MPI_Request collective;
    int sum;
};

static int draw(struct script *script, int bound) {
    script->state = script->state * 6364136223846793005u + 1442695040888963407u;
    return (script->state >> 33) % bound;
}

struct message {
    int from, to, tag, count, seed;
    bool synchronous;
};

static struct message draw_message(struct script *script) {
    static const int counts[] = {0, 1, SHORT, SHORT, 700, 700, 5000, LONG};
    struct message message;
    message.from = draw(script, ranks);
    message.to = (message.from + 1 + draw(script, ranks - 1)) % ranks;
    message.tag = draw(script, TAGS);
    message.count = counts[draw(script, COUNT(counts))];
    message.seed = draw(script, 1 << 20);
    message.synchronous = draw(script, 4) == 0;
    return message;
}

static void one_message(struct script *script) {
    struct message m = draw_message(script);
    int way = draw(script, 5), found = 0;
    MPI_Comm comm = script->comm;
    MPI_Message claimed;
    if (rank == m.from) {
        int *data = numbers(m.count, m.seed);
        (m.synchronous ? MPI_Ssend : MPI_Send)(data, m.count, MPI_INT, m.to, m.tag, comm);
        free(data);
    }
    if (rank != m.to) return;
    int *data = zeroes(m.count);
    if (way == 1) MPI_Probe(m.from, m.tag, comm, NO_STATUS);
    while (way == 2 && !found) MPI_Iprobe(m.from, m.tag, comm, &found, NO_STATUS);
    if (way == 3) MPI_Mprobe(m.from, m.tag, comm, &claimed, NO_STATUS);
    while (way == 4 && !found) MPI_Improbe(m.from, m.tag, comm, &found, &claimed, NO_STATUS);
    if (way >= 3) MPI_Mrecv(data, m.count, MPI_INT, &claimed, NO_STATUS);
    else MPI_Recv(data, m.count, MPI_INT, m.from, m.tag, comm, NO_STATUS);
    expect(data, m.count, m.seed);
}

/* Sends start first, and a barrier may keep their receives back until the budget is spent. */
static void many_messages(struct script *script) {
    struct message messages[MOST_MESSAGES];
    MPI_Request requests[MOST_MESSAGES];
    int *data[MOST_MESSAGES] = {0}, count = 1 + draw(script, MOST_MESSAGES), started = 0;
    for (int i = 0; i < count; i++) {
        struct message m = messages[i] = draw_message(script);
        if (rank != m.from) continue;
        data[i] = numbers(m.count, m.seed);
        MPI_Request *request = &requests[started++];
        (m.synchronous ? MPI_Issend : MPI_Isend)(data[i], m.count, MPI_INT, m.to, m.tag, script->comm, request);
    }
    if (draw(script, 2)) MPI_Barrier(script->comm);
    for (int tag = 0; tag < TAGS; tag++) {
        for (int i = 0; i < count; i++) {
            struct message m = messages[i];
            if (rank != m.to || tag != m.tag) continue;
            data[i] = zeroes(m.count);
            MPI_Irecv(data[i], m.count, MPI_INT, m.from, tag, script->comm, &requests[started++]);
        }
    }
    finish((draw(script, CALLS) + rank) % CALLS, started, requests);
    for (int i = 0; i < count; i++)
        if (data[i]) expect(data[i], messages[i].count, messages[i].seed);
}

static void end_collective(struct script *script) {
    finish((draw(script, CALLS) + rank) % CALLS, 1, &script->collective);
    CHECK(script->sum == ranks * (ranks + 1) / 2);
}

static void nonblocking_collective(struct script *script) {
    if (script->collective != MPI_REQUEST_NULL) return end_collective(script);
    script->sum = rank + 1;
    MPI_Iallreduce(MPI_IN_PLACE, &script->sum, 1, MPI_INT, MPI_SUM, script->comm, &script->collective);
}

static void broadcast(struct script *script) {
    struct message m = draw_message(script);
    int *data = rank == m.from ? numbers(m.count, m.seed) : zeroes(m.count);
    MPI_Bcast(data, m.count, MPI_INT, m.from, script->comm);
    expect(data, m.count, m.seed);
}

static void add_in_window(struct script *script) {
    struct message m = draw_message(script);
    if (script->window == MPI_WIN_NULL) return;
    script->additions += rank == m.to;
    if (rank != m.from) return;
    MPI_Win_lock(m.synchronous ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, m.to, 0, script->window);
    MPI_Accumulate(&(int){1}, 1, MPI_INT, m.to, 0, 1, MPI_INT, MPI_SUM, script->window);
    MPI_Win_unlock(m.to, script->window);
}

static void one_rank_lags(struct script *script) {
    int laggard = draw(script, ranks), milliseconds = draw(script, 4) ? 2 : 30;
    if (rank == laggard) sleep_ms(milliseconds);
}

static void *play(void *state) {
    static void (*const steps[])(struct script *) = {
        one_message, one_message, one_message, many_messages, many_messages,
        nonblocking_collective, broadcast, add_in_window, one_rank_lags,
    };
    struct script *script = state;
    for (int step = 0; step < STEPS; step++) steps[draw(script, COUNT(steps))](script);
    if (script->collective != MPI_REQUEST_NULL) end_collective(script);
    return NULL;
}

static void seeded(void) {
    struct script scripts[THREADS];
    pthread_t threads[THREADS];
    int count = level == MPI_THREAD_MULTIPLE ? THREADS : 1, *totals[THREADS];
    for (int i = 0; i < count; i++) {
        scripts[i] = (struct script){.window = MPI_WIN_NULL, .collective = MPI_REQUEST_NULL};
        scripts[i].state = THREADS * argument + i;
        MPI_Comm_dup(WORLD, &scripts[i].comm);
        if (argument % 2 == 0) continue;
        MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &totals[i], &scripts[i].window);
        *totals[i] = 0;
    }
    MPI_Barrier(WORLD);
    if (level < MPI_THREAD_SERIALIZED) play(scripts);
    else {
        for (int i = 0; i < count; i++) threads[i] = start_thread(play, (intptr_t)&scripts[i]);
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&scripts[i].comm);
        if (scripts[i].window == MPI_WIN_NULL) continue;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, scripts[i].window);
        CHECK(*totals[i] == scripts[i].additions);
        MPI_Win_unlock(rank, scripts[i].window);
        MPI_Win_free(&scripts[i].window);
    }
}

const struct named_case SEEDED[] = {CASE(seeded), {0}};
