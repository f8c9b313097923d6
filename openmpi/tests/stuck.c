/* Usage: stuck cycle|flood|barrier, on three or more ranks. None ever ends. */
#include <mpi.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char message[2500];
    int rank, done = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1 && !strcmp(argv[1], "flood")) {
        /* Rank 1 polls for tag 2, while the others send it tag 1. */
        for (int i = 0; rank != 1 && i < 20000; i++)
            MPI_Send(message, sizeof message, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
        while (rank != 1) pause();
        MPI_Irecv(message, sizeof message, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &request);
    } else {
        if (argc > 1 && !strcmp(argv[1], "barrier") && rank != 1) MPI_Barrier(MPI_COMM_WORLD);
        /* Ranks 1 and 2 poll for each other, and the rest for rank 1. */
        MPI_Irecv(message, sizeof message, MPI_BYTE, rank == 1 ? 2 : 1, 40 + rank, MPI_COMM_WORLD, &request);
    }
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
