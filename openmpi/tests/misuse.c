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
