/* Usage: waiting single|funneled|serialized|multiple CASE[=N]...
 * Runs the cases in turn, and prints "CASE FIGURE" as each ends. */
#include "cases.h"

int rank, ranks, peer, level, argument;
double figure;

void failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "rank %d: %s:%d: %s is false\n", rank, file, line, condition);
    MPI_Abort(WORLD, 1);
}

int *zeroes(int count) { return calloc(count + 1, sizeof(int)); }

int *numbers(int count, int seed) {
    int *made = zeroes(count);
    for (int i = 0; i < count; i++) made[i] = 31 * i + seed + 1;
    return made;
}

void expect(int *got, int count, int seed) {
    for (int i = 0; i < count; i++) CHECK(got[i] == 31 * i + seed + 1);
    CHECK(got[count] == 0);
    free(got);
}

void send_numbers(int count, int seed, int to, int tag, MPI_Comm comm) {
    int *data = numbers(count, seed);
    MPI_Send(data, count, MPI_INT, to, tag, comm);
    free(data);
}

void receive_numbers(int count, int seed, int from, int tag, MPI_Comm comm) {
    int *data = zeroes(count);
    MPI_Recv(data, count, MPI_INT, from, tag, comm, NO_STATUS);
    expect(data, count, seed);
}

void send_backlog(int to) {
    for (int n = 0; n < BACKLOG; n++) send_numbers(SHORT, n, to, BACKLOG_TAG, WORLD);
}

void receive_backlog(int from) {
    for (int n = 0; n < BACKLOG; n++) receive_numbers(SHORT, n, from, BACKLOG_TAG, WORLD);
}

void sleep_ms(int milliseconds) { usleep(1000 * milliseconds); }

pthread_t start_thread(void *(*work)(void *), intptr_t number) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, (void *)number) == 0);
    return thread;
}

void with_window(void (*work)(void)) {
    MPI_Win window;
    void *base;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &window);
    work();
    MPI_Win_free(&window);
}

void finish(enum call call, int count, MPI_Request *requests) {
    int indices[count + 1], index, done;
    for (int left = count; left > 0; left -= done) {
        MPI_Request *next = &requests[count - left];
        done = 1;
        switch (call) {
        case WAIT: MPI_Wait(next, NO_STATUS); break;
        case TEST: MPI_Test(next, &done, NO_STATUS); break;
        case WAITALL: MPI_Waitall(count, requests, MPI_STATUSES_IGNORE), done = count; break;
        case TESTALL: MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE), done = done ? count : 0; break;
        case WAITANY: MPI_Waitany(count, requests, &index, NO_STATUS); break;
        case TESTANY: MPI_Testany(count, requests, &index, &done, NO_STATUS); break;
        case WAITSOME: MPI_Waitsome(count, requests, &done, indices, MPI_STATUSES_IGNORE); break;
        default: MPI_Testsome(count, requests, &done, indices, MPI_STATUSES_IGNORE);
        }
        CHECK(done >= 0);
    }
}

static int level_named(const char *name) {
    static const char *const names[] = {
        [MPI_THREAD_SINGLE] = "single",
        [MPI_THREAD_FUNNELED] = "funneled",
        [MPI_THREAD_SERIALIZED] = "serialized",
        [MPI_THREAD_MULTIPLE] = "multiple",
    };
    for (int i = 0; i < COUNT(names); i++)
        if (!strcmp(name, names[i])) return i;
    return -1;
}

static const struct named_case *case_named(const char *word) {
    const struct named_case *tables[] = {BUFFERING, PATIENCE, REQUESTS, DEADLOCKS, SEEDED};
    size_t length = strcspn(word, "=");
    for (int i = 0; i < COUNT(tables); i++)
        for (const struct named_case *entry = tables[i]; entry->name; entry++)
            if (strlen(entry->name) == length && !strncmp(word, entry->name, length)) return entry;
    return NULL;
}

int main(int argc, char **argv) {
    int wanted = argc > 2 ? level_named(argv[1]) : -1;
    if (wanted < 0) return fputs("usage: waiting single|funneled|serialized|multiple CASE[=N]...\n", stderr), 2;
    MPI_Init_thread(&argc, &argv, wanted, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(level == wanted);
    peer = rank ^ 1;
    for (int i = 2; i < argc; i++) {
        const struct named_case *chosen = case_named(argv[i]);
        const char *equals = strchr(argv[i], '=');
        CHECK(chosen != NULL);
        argument = equals ? atoi(equals + 1) : 0;
        figure = 0;
        chosen->run();
        MPI_Allreduce(MPI_IN_PLACE, &figure, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        if (rank == 0) printf("%s %g\n", argv[i], figure), fflush(stdout);
    }
    MPI_Finalize();
}
