/* Usage: mistakes single|multiple CASE. Each case hangs or leaves something behind.
 * A comment after a call is the name by which the tests know its line. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
#define OWN_FUNCTION __attribute__((noinline)) static void

static int rank, ranks, next, previous, value;
static char bytes[10 << 20];

/* Its ranks are in the opposite order. */
static MPI_Comm backwards(const char *name) {
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, ranks - rank, &comm);
    if (name) MPI_Comm_set_name(comm, name);
    return comm;
}

/* The optimizer makes this call a jump, which leaves no frame. */
OWN_FUNCTION meet(void) {
    MPI_Barrier(WORLD); /* meet */
}

OWN_FUNCTION other_tag(void) {
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 12, WORLD);
    else MPI_Recv(&value, 1, MPI_INT, 0, 21, WORLD, NO_STATUS); /* other_tag */
    meet();
    value++;
}

OWN_FUNCTION other_communicator(void) {
    MPI_Comm rows = backwards("rows");
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 0, 4, rows);
    else MPI_Recv(&value, 1, MPI_INT, 0, 4, WORLD, NO_STATUS); /* other_communicator */
}

/* On three ranks. The receiver takes the sender's number in the world for its number here. */
OWN_FUNCTION other_source(void) {
    MPI_Comm comm = backwards(NULL);
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 4, comm);
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 4, comm, NO_STATUS); /* other_source */
}

OWN_FUNCTION other_collective(void) {
    if (rank == 0) MPI_Barrier(WORLD); /* barrier */
    else MPI_Bcast(&value, 1, MPI_INT, 0, WORLD); /* bcast */
}

OWN_FUNCTION other_root(void) {
    MPI_Bcast(&value, 1, MPI_INT, next, WORLD); /* other_root */
}

OWN_FUNCTION one_skips(void) {
    if (rank != 1) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD); /* one_skips */
}

/* A receive that the wait was not given stands by, and must not be blamed. */
OWN_FUNCTION some_left(void) {
    MPI_Request standing, requests[4];
    int got[5];
    MPI_Irecv(&got[4], 1, MPI_INT, next, 99, WORLD, &standing);
    for (int tag = 0; tag < 4; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, next, tag, WORLD, &requests[tag]);
    for (int tag = 0; tag < 4; tag += 2) MPI_Send(&value, 1, MPI_INT, previous, tag, WORLD);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE); /* some_left */
}

OWN_FUNCTION ring(void) {
    MPI_Recv(&value, 1, MPI_INT, previous, 3, WORLD, NO_STATUS); /* ring */
}

OWN_FUNCTION pairs(void) {
    MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 3, WORLD, NO_STATUS); /* pairs */
}

OWN_FUNCTION large_sends_first(void) {
    MPI_Send(bytes, sizeof bytes, MPI_BYTE, next, 0, WORLD);
    MPI_Recv(bytes, sizeof bytes, MPI_BYTE, previous, 0, WORLD, NO_STATUS);
}

OWN_FUNCTION many_sends_first(void) {
    for (int i = 0; i < 400; i++) MPI_Send(bytes, 50000, MPI_BYTE, next, 0, WORLD);
    for (int i = 0; i < 400; i++) MPI_Recv(bytes, 50000, MPI_BYTE, previous, 0, WORLD, NO_STATUS);
}

/* On three ranks. The others wait for any rank, and so for each other once it has gone. */
OWN_FUNCTION one_exits(void) {
    if (rank == 2) _exit(0);
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, NO_STATUS);
}

OWN_FUNCTION last_exits(void) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == ranks - 1) _exit(0);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
}

OWN_FUNCTION unreceived(void) {
    MPI_Comm rows = backwards("rows");
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 0, 31, rows);
    MPI_Barrier(WORLD);
    MPI_Comm_free(&rows);
    for (int i = 0; rank == 0 && i < 2; i++) MPI_Send(&value, 1, MPI_INT, ranks - 1, 32, WORLD);
}

OWN_FUNCTION unfinished(void) {
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, next, 33, WORLD, &request);
}

/* This one is correct. */
OWN_FUNCTION freed_requests(void) {
    MPI_Request request;
    MPI_Isend(bytes, 1 << 20, MPI_BYTE, next, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(bytes + (1 << 20), 1 << 20, MPI_BYTE, previous, 0, WORLD, NO_STATUS);
    MPI_Recv_init(&value, 1, MPI_INT, previous, 0, WORLD, &request);
}

static int linger(MPI_Comm comm, int key, void *attribute, void *extra) {
    (void)comm, (void)key, (void)attribute, (void)extra;
    return usleep(600000);
}

/* So is this one. The last rank takes long over the part of MPI_Finalize that destroys communicators. */
OWN_FUNCTION slow_to_finalize(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, linger, &key, NULL);
    if (rank == ranks - 1) MPI_Comm_set_attr(WORLD, key, NULL);
}

/* It keeps the pointer in a register, where a report can find which function has jumped to MPI. */
__attribute__((noipa)) static void run_case(void (*run)(void), int level) {
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    run();
    value++;
}

int main(int argc, char **argv) {
    void (*run)(void) = NULL;
#define CASE(name) if (argc == 3 && !strcmp(argv[2], #name)) run = name
    CASE(other_tag);
    CASE(other_communicator);
    CASE(other_source);
    CASE(other_collective);
    CASE(other_root);
    CASE(one_skips);
    CASE(some_left);
    CASE(ring);
    CASE(pairs);
    CASE(large_sends_first);
    CASE(many_sends_first);
    CASE(one_exits);
    CASE(last_exits);
    CASE(unreceived);
    CASE(unfinished);
    CASE(freed_requests);
    CASE(slow_to_finalize);
    if (!run) return 2;
    run_case(run, strcmp(argv[1], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    MPI_Finalize(); /* finalize */
}
