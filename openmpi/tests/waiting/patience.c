/* Safe programs in which a rank has a long time to wait. */
#include <time.h>

#include "cases.h"

enum { RESULT_TAG = 2, SECOND_RESULT_TAG };

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* On 3 ranks. Rank 1 floods rank 0, which first wants two results that rank 2 computes. */
static void flood(void (*await_results)(void)) {
    if (rank == 0) await_results(), receive_backlog(1);
    if (rank == 1) send_backlog(0);
    if (rank == 2) {
        for (double end = seconds(CLOCK_MONOTONIC) + 0.3; seconds(CLOCK_MONOTONIC) < end;) continue;
        for (int tag = RESULT_TAG; tag <= SECOND_RESULT_TAG; tag++) send_numbers(SHORT, tag, 0, tag, WORLD);
    }
}

static void *receive_result(void *tag) {
    receive_numbers(SHORT, (intptr_t)tag, ranks - 1, (intptr_t)tag, WORLD);
    return NULL;
}

static void by_blocking(void) {
    receive_result((void *)RESULT_TAG);
    receive_result((void *)SECOND_RESULT_TAG);
}

static void by_wildcard(void) {
    receive_numbers(SHORT, RESULT_TAG, MPI_ANY_SOURCE, RESULT_TAG, WORLD);
    receive_result((void *)SECOND_RESULT_TAG);
}

static void by_testing(void) {
    MPI_Request request;
    int *data = zeroes(SHORT);
    MPI_Irecv(data, SHORT, MPI_INT, 2, RESULT_TAG, WORLD, &request);
    finish(TEST, 1, &request);
    expect(data, SHORT, RESULT_TAG);
    receive_result((void *)SECOND_RESULT_TAG);
}

static void by_probing(void) {
    for (int found = 0; !found;) MPI_Iprobe(2, RESULT_TAG, WORLD, &found, NO_STATUS);
    by_blocking();
}

static void by_threads(void) {
    pthread_t thread = start_thread(receive_result, SECOND_RESULT_TAG);
    receive_result((void *)RESULT_TAG);
    pthread_join(thread, NULL);
}

static void flood_blocked(void) { flood(by_blocking); }
static void flood_wildcard(void) { flood(by_wildcard); }
static void flood_testing(void) { flood(by_testing); }
static void flood_probing(void) { flood(by_probing); }
static void flood_threads(void) { flood(by_threads); }

static void *start_the_token(void *milliseconds) {
    sleep_ms((intptr_t)milliseconds);
    send_numbers(SHORT, 1, 1, RESULT_TAG, WORLD);
    return NULL;
}

/* On any number of ranks. Each main thread waits for its neighbour, until a timer of N ms on rank 0 sends. */
static void timer_breaks_ring(void) {
    pthread_t timer = rank == 0 ? start_thread(start_the_token, argument) : pthread_self();
    int next = (rank + 1) % ranks;
    receive_numbers(SHORT, rank, (rank + ranks - 1) % ranks, RESULT_TAG, WORLD);
    if (rank == 0) pthread_join(timer, NULL);
    else send_numbers(SHORT, next, next, RESULT_TAG, WORLD);
}

/* The figure is the share of a CPU that rank 0 uses while rank 1 sleeps for half a second. */
static void idle(void (*meet)(void)) {
    MPI_Barrier(WORLD);
    double used = seconds(CLOCK_PROCESS_CPUTIME_ID), start = seconds(CLOCK_MONOTONIC);
    if (rank == 1) sleep_ms(500);
    meet();
    if (rank == 0) figure = (seconds(CLOCK_PROCESS_CPUTIME_ID) - used) / (seconds(CLOCK_MONOTONIC) - start);
}

static void meet_in_receives(void (*await_results)(void)) {
    if (rank == 0) return await_results();
    for (int tag = RESULT_TAG; tag <= SECOND_RESULT_TAG; tag++) send_numbers(SHORT, tag, 0, tag, WORLD);
}

static void meet_in_one_thread(void) { meet_in_receives(by_blocking); }
static void meet_in_two_threads(void) { meet_in_receives(by_threads); }

static void meet_in_ibarrier(void) {
    MPI_Request request;
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, NO_STATUS);
}

static void idle_in_receive(void) { idle(meet_in_one_thread); }
static void idle_in_threads(void) { idle(meet_in_two_threads); }
static void idle_in_ibarrier(void) { idle(meet_in_ibarrier); }

/* Files in the working directory order the ranks without a call that would make progress. */
static void leave_mark(const char *name) {
    FILE *file = fopen(name, "w");
    CHECK(file && fclose(file) == 0);
}

static void take_mark(const char *name) {
    while (unlink(name) != 0) sleep_ms(1);
}

/* The figure is how many calls rank 1 needs to see a message behind 1,000 others, all sent while it was away. */
static void late(bool probes) {
    enum { AHEAD = 1000 };
    static MPI_Request requests[AHEAD + 1];
    static int values[AHEAD + 1];
    if (rank == 0) {
        take_mark("away");
        for (int n = 0; n <= AHEAD; n++) {
            values[n] = n + 1;
            MPI_Isend(&values[n], 1, MPI_INT, 1, n < AHEAD ? BACKLOG_TAG : RESULT_TAG, WORLD, &requests[n]);
        }
        leave_mark("sent");
        return finish(WAITALL, AHEAD + 1, requests);
    }
    int *last = zeroes(1);
    if (!probes) MPI_Irecv(last, 1, MPI_INT, 0, RESULT_TAG, WORLD, requests);
    leave_mark("away");
    take_mark("sent");
    for (int seen = 0; !seen; figure++) {
        if (probes) MPI_Iprobe(0, RESULT_TAG, WORLD, &seen, NO_STATUS);
        else MPI_Test(requests, &seen, NO_STATUS);
    }
    if (probes) MPI_Recv(last, 1, MPI_INT, 0, RESULT_TAG, WORLD, NO_STATUS);
    expect(last, 1, AHEAD);
    for (int n = 0; n < AHEAD; n++) receive_numbers(1, n, 0, BACKLOG_TAG, WORLD);
}

static void late_probe(void) { late(true); }
static void late_test(void) { late(false); }

const struct named_case PATIENCE[] = {
    CASE(flood_blocked), CASE(flood_wildcard), CASE(flood_testing), CASE(flood_probing), CASE(flood_threads),
    CASE(timer_breaks_ring), CASE(idle_in_receive), CASE(idle_in_threads),
    CASE(idle_in_ibarrier), CASE(late_probe), CASE(late_test), {0},
};
