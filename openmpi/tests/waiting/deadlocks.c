/* Common mistakes. None of these cases ever ends. */
#include "cases.h"

static int value;

static void receive(int tag) { MPI_Recv(&value, 1, MPI_INT, peer, tag, WORLD, NO_STATUS); }

static void both_receive(void) { receive(1); }

static void wrong_tag(void) {
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 17, WORLD);
    else receive(71);
    MPI_Barrier(WORLD);
}

static void wrong_communicator(void) {
    MPI_Comm reversed;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 0, 1, reversed);
    else receive(1);
    MPI_Barrier(WORLD);
}

static void skipped_collective(void) {
    if (rank == 1) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Finalize();
    exit(0);
}

static void different_collectives(void) {
    if (rank == 0) MPI_Barrier(WORLD);
    else MPI_Bcast(&value, 1, MPI_INT, 0, WORLD);
}

static void different_roots(void) { MPI_Bcast(&value, 1, MPI_INT, peer, WORLD); }

static void forgotten_send(void) {
    MPI_Request requests[2];
    int got[2];
    for (int tag = 0; tag < 2; tag++) MPI_Irecv(&got[tag], 1, MPI_INT, peer, tag, WORLD, &requests[tag]);
    MPI_Send(&value, 1, MPI_INT, peer, 0, WORLD);
    finish(WAITALL, 2, requests);
}

static void peer_in_comm_dup(void) {
    MPI_Comm copy;
    if (rank == 0) receive(1);
    MPI_Comm_dup(WORLD, &copy);
}

static void both_test(void) {
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, peer, 1, WORLD, &request);
    finish(TEST, 1, &request);
}

static void one_tests(void) { rank == 0 ? both_test() : receive(1); }

static void one_probes(void) {
    for (int found = 0; rank == 0 && !found;) MPI_Iprobe(peer, 1, WORLD, &found, NO_STATUS);
    receive(1);
}

static void both_receive_with_window(void) { with_window(both_receive); }

const struct named_case DEADLOCKS[] = {
    CASE(both_receive), CASE(wrong_tag), CASE(wrong_communicator), CASE(skipped_collective),
    CASE(different_collectives), CASE(different_roots), CASE(forgotten_send), CASE(peer_in_comm_dup),
    CASE(both_test), CASE(one_tests), CASE(one_probes), CASE(both_receive_with_window), {0},
};
