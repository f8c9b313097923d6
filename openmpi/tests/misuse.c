/* Usage: misuse NAME, on two ranks. Each is a program that cannot simply finish, or does so oddly. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char large[1 << 20];

int main(int argc, char **argv) {
    int rank, value = 0, index;
    MPI_Request request;
    MPI_Status status;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "recv")) {
        MPI_Recv(&value, 1, MPI_INT, !rank, 41, MPI_COMM_WORLD, &status);
    } else if (!strcmp(name, "wait")) {
        MPI_Irecv(&value, 1, MPI_INT, !rank, 41, MPI_COMM_WORLD, &request);
        if (rank) MPI_Wait(&request, &status);
        else MPI_Waitany(1, &request, &index, &status);
    } else if (!strcmp(name, "barrier")) {
        if (rank) MPI_Barrier(MPI_COMM_WORLD);
        else MPI_Ssend(&value, 1, MPI_INT, 1, 41, MPI_COMM_WORLD);
    } else if (!strcmp(name, "cancel-send")) {
        MPI_Isend(large, sizeof large, MPI_BYTE, !rank, 41, MPI_COMM_WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &value);
        printf("cancelled %d\n", value);
    } else if (!strcmp(name, "leftovers")) {
        MPI_Irecv(&value, 1, MPI_INT, !rank, 41, MPI_COMM_WORLD, &request);
        MPI_Isend(large, sizeof large, MPI_BYTE, !rank, 42, MPI_COMM_WORLD, &request);
    } else if (!strcmp(name, "too-late")) {
        /* Across two hosts, with no barrier in MPI_Finalize. The last send finds its connection closed. */
        if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 2, 41, MPI_COMM_WORLD, &status);
        if (rank == 2) {
            MPI_Ssend(&value, 1, MPI_INT, 0, 41, MPI_COMM_WORLD);
            sleep(1);
            MPI_Isend(&value, 1, MPI_INT, 0, 41, MPI_COMM_WORLD, &request);
        }
    } else if (!strcmp(name, "freed-communicator")) {
        for (int round = 1; round <= 2; round++) {
            MPI_Comm copy;
            MPI_Comm_dup(MPI_COMM_WORLD, &copy);
            if (!rank) MPI_Send(&round, 1, MPI_INT, 1, 41, copy);
            else if (round == 2) MPI_Recv(&value, 1, MPI_INT, 0, 41, copy, &status);
            MPI_Barrier(MPI_COMM_WORLD);
            MPI_Comm_free(&copy);
        }
        if (rank) printf("got %d\n", value);
    } else if (!strcmp(name, "unreceived")) {
        if (!rank) sleep(1);
        for (int n = 0; n < 5000 && !rank; n++) MPI_Send(&n, 1, MPI_INT, 1, 41, MPI_COMM_WORLD);
    } else if (!strcmp(name, "last-words")) {
        /* On three ranks. Rank 1 holds the pool's only fragment, so rank 2's bytes go in pieces. */
        /* Rank 0 waits too, until the others have stopped polling in MPI_Init. */
        usleep(rank ? 1500000 : 500000);
        if (rank) MPI_Recv(large, sizeof large, MPI_BYTE, 0, 41, MPI_COMM_WORLD, &status);
        for (int to = 1; to < 3 && !rank; to++) MPI_Send(large, 900, MPI_BYTE, to, 41, MPI_COMM_WORLD);
    } else if (!strcmp(name, "late")) {
        clock_t start = clock();
        if (rank) sleep(1);
        MPI_Barrier(MPI_COMM_WORLD);
        if (!rank) printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    } else {
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Finalize();
}
