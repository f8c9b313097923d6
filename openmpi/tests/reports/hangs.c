/* Usage: hangs CASE [ARGUMENT], on an even number of ranks from four. Jobs that stand still with no cycle that one machine
 * could prove, and jobs that only seem to. A comment after a call is the name by which the tests know its line. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC optimize("no-optimize-sibling-calls")

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
#define OWN_FUNCTION __attribute__((noipa)) static

static int rank, last, held_up_us;
static const char *argument;
static int numbers[64];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void work(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static void vanish(void) {
    for (;;) sleep(100); /* vanish */
}

OWN_FUNCTION int total(int value, MPI_Comm comm) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comm); /* total */
    return value;
}

/* These never end. */

OWN_FUNCTION void absent(void) {
    MPI_Barrier(WORLD); /* last_call */
    if (rank == 0) printf("%f\n", now()), fflush(stdout);
    if (rank == last) vanish();
    total(1, WORLD); /* absent */
}

static void be_held_up(int signal) { (void)signal, usleep(held_up_us); }

/* Soon after it begins to wait, rank 1 does not run for the given seconds, as in a crowd on few CPUs. */
OWN_FUNCTION void starved(void) {
    MPI_Barrier(WORLD);
    if (rank == 1) held_up_us = atof(argument) * 1e6, signal(SIGALRM, be_held_up), ualarm(100000, 0);
    absent();
}

OWN_FUNCTION void astray(void) {
    MPI_Request requests[2];
    if (rank < last) return (void)total(1, WORLD); /* astray */
    for (int i = 0; i < 2; i++) MPI_Irecv(&numbers[i], 1, MPI_INT, i, 7 + i, WORLD, &requests[i]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* receives */
}

OWN_FUNCTION void grid(void) {
    MPI_Comm across, down;
    MPI_Comm_split(WORLD, rank / 2, 0, &across), MPI_Comm_split(WORLD, rank % 2, 0, &down);
    total(1, rank % 3 ? down : across); /* grid */
}

/* The root of a short broadcast does not wait, so the ranks hang only in a later collective. */
OWN_FUNCTION void parted(void) {
    for (int i = 0; i < 20; i++) total(1, WORLD);
    if (rank == last) MPI_Bcast(numbers, 2, MPI_INT, last, WORLD); /* extra */
    if (rank == last) vanish();
    MPI_Scan(numbers, numbers + 1, 1, MPI_INT, MPI_SUM, WORLD); /* scan */
    MPI_Barrier(WORLD);
}

static MPI_Win open_window(void) {
    void *base;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &base, &window);
    return window;
}

OWN_FUNCTION void locked(void) {
    MPI_Win window = open_window();
    MPI_Win_set_name(window, "counter");
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window); /* holder */
    MPI_Barrier(WORLD);
    if (rank == 1) vanish();
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window); /* locker */
    MPI_Get(numbers, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    MPI_Win_unlock(1, window);
}

OWN_FUNCTION void fenced(void) {
    MPI_Win window = open_window();
    if (rank == last) vanish();
    MPI_Win_fence(0, window); /* fenced */
}

OWN_FUNCTION void filed(void) {
    MPI_File file;
    MPI_File_open(WORLD, argument, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    if (rank == last) vanish();
    MPI_File_close(&file); /* filed */
}

OWN_FUNCTION void overlapped(void) {
    MPI_Request requests[3];
    if (rank == last) vanish();
    for (int i = 0; i < 3; i++) MPI_Ibarrier(WORLD, &requests[i]);
    MPI_Wait(&requests[0], NO_STATUS);
}

static void halt(int signal) { (void)signal, raise(SIGSTOP); }

OWN_FUNCTION void halted(void) {
    if (rank == last) signal(SIGALRM, halt), ualarm(100000, 0), MPI_Recv(numbers, 1, MPI_INT, 0, 0, WORLD, NO_STATUS);
    if (rank == 0) vanish();
    total(1, WORLD);
}

/* The file is a pipe that nobody writes. */
OWN_FUNCTION void piped(void) {
    MPI_File file;
    if (rank == last) MPI_File_open(MPI_COMM_SELF, argument, MPI_MODE_RDONLY, MPI_INFO_NULL, &file); /* piped */
    total(1, WORLD);
}

/* One half of the ranks is as silent as a machine that has crashed. */
OWN_FUNCTION void frozen(void) {
    int first_half = !strcmp(argument, "first");
    MPI_Barrier(WORLD), usleep(300000);
    if ((rank <= last / 2) == first_half) raise(SIGSTOP);
    total(1, WORLD); /* frozen */
}

/* Open MPI ends these. */

OWN_FUNCTION void too_long(void) {
    if (rank == 0) MPI_Send(numbers, 9, MPI_INT, last, 3, WORLD);
    if (rank == last) MPI_Recv(numbers, 5, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, NO_STATUS); /* too_long */
}

/* A rank that saw its connection close would abort too, and mpirun of Open MPI 5 may hang over two aborts. */
static void cut_short(void) { too_long(), vanish(); }

OWN_FUNCTION void hoard(void) {
    MPI_Comm kept;
    for (int i = 0; i < 40000 && rank == 0; i++) MPI_Comm_dup(MPI_COMM_SELF, &kept); /* hoard */
    for (int i = 0; i < 25600 && rank == 0; i++) MPI_Comm_split(MPI_COMM_SELF, 0, 0, &kept);
}

/* These finish. Each lasts for as many seconds as its argument says. */

static void forgiven(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    too_long();
}

static void checkpoints(void) {
    for (int i = 0; i < 2; i++) {
        if (rank == last) work(atof(argument));
        total(1, WORLD);
    }
}

static void all_work(void) {
    usleep(atof(argument) * 1e6 / 2);
    int found;
    for (int i = 0; i < atof(argument) * 50; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, NO_STATUS), work(0.01);
    total(1, WORLD);
}

/* In the rest, only the last two ranks move. With this, neither ever waits for the other. */
static void trickle(void) {
    if (rank == 0) printf("%f\n", now()), fflush(stdout);
    for (int i = 0; i < atof(argument) * 10 && rank >= last - 1; i++) {
        if (rank == last) MPI_Send(numbers, 1, MPI_INT, last - 1, 0, WORLD);
        usleep(100000);
        if (rank != last) MPI_Recv(numbers, 1, MPI_INT, last, 0, WORLD, NO_STATUS);
    }
    total(1, WORLD);
}

static void backlog(void) {
    for (int i = 0; i < atof(argument) * 10 && rank >= last - 1; i++) {
        if (rank == last) MPI_Send(numbers, 1, MPI_INT, last - 1, 0, WORLD);
        else usleep(100000), MPI_Recv(numbers, 1, MPI_INT, last, 0, WORLD, NO_STATUS);
    }
    total(1, WORLD);
}

static void one_sided(void) {
    MPI_Win window = open_window();
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < atof(argument) * 10 && rank == last; i++)
        usleep(100000), MPI_Put(numbers, 1, MPI_INT, last - 1, 0, 1, MPI_INT, window);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
}

static int describe(void *unused, MPI_Status *status) { return (void)unused, MPI_Status_set_cancelled(status, 0); }
static int release(void *unused) { return (void)unused, MPI_SUCCESS; }
static int cancel(void *unused, int is_complete) { return (void)unused, (void)is_complete, MPI_SUCCESS; }

static void own_requests(void) {
    for (int i = 0; i < atof(argument) * 10 && rank == last; i++) {
        MPI_Request request;
        MPI_Grequest_start(describe, release, cancel, NULL, &request), usleep(100000);
        MPI_Grequest_complete(request), MPI_Wait(&request, NO_STATUS);
    }
    total(1, WORLD);
}

/* For the summary: every rank waits for the last, which sends them the most. */
static void lopsided(void) {
    static char bytes[1 << 20];
    MPI_Request requests[2];
    if (rank == last) usleep(300000);
    for (int to = 0; to < last && rank == last; to++) MPI_Send(bytes, sizeof bytes >> to, MPI_BYTE, to, 0, WORLD);
    if (rank == 0) MPI_Irecv(numbers, 1, MPI_INT, 1, 0, WORLD, &requests[0]), MPI_Irecv(bytes, sizeof bytes, MPI_BYTE, last, 0, WORLD, &requests[1]);
    if (rank == 1) MPI_Send(numbers, 1, MPI_INT, 0, 0, WORLD);
    if (rank == 0) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    else if (rank < last) MPI_Recv(bytes, sizeof bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, NO_STATUS);
    if (rank == 2) usleep(300000);
    total(1, WORLD), MPI_Scan(numbers, numbers + 1, 1, MPI_INT, MPI_SUM, WORLD);
}

#define CASE(name) if (!strcmp(argv[1], #name)) name(), known = 1;

int main(int argc, char **argv) {
    int known = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &last), last--, argument = argv[2];
    CASE(absent) CASE(astray) CASE(grid) CASE(parted) CASE(locked) CASE(fenced) CASE(filed) CASE(piped) CASE(frozen) /* main */
    CASE(overlapped) CASE(halted) CASE(own_requests) CASE(cut_short) CASE(hoard) CASE(forgiven) CASE(checkpoints)
    CASE(all_work) CASE(trickle) CASE(backlog) CASE(one_sided) CASE(lopsided) CASE(starved)
    return MPI_Finalize() || !known;
}
