/* Usage: buffered FILE SIZE ROOM SECONDS, on two ranks.
 * Rank 0 attaches room for ROOM messages, makes many buffered sends of SIZE bytes, and creates FILE.
 * Rank 1 stays out of MPI until FILE exists or SECONDS have passed, says which, and receives. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGES = 3000 };

static void send_all(const char *file, char *message, int size, int room) {
    int bytes = room * (size + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(malloc(bytes), bytes);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Request request;
        memset(message, i, size);
        if (i % 2) {
            MPI_Bsend(message, size, MPI_BYTE, 1, i, MPI_COMM_WORLD);
        } else {
            MPI_Ibsend(message, size, MPI_BYTE, 1, i, MPI_COMM_WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
    }
    close(creat(file, 0600));
}

static void receive_all(const char *file, char *message, int size, int seconds) {
    for (int ms = 0; ms < 1000 * seconds && access(file, F_OK) != 0; ms++) usleep(1000);
    puts(access(file, F_OK) == 0 ? "ended early" : "waited");
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Status status;
        MPI_Recv(message, size, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (status.MPI_TAG != i) MPI_Abort(MPI_COMM_WORLD, 3);
        for (int at = 0; at < size; at++)
            if (message[at] != (char)i) MPI_Abort(MPI_COMM_WORLD, 4);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc != 5) MPI_Abort(MPI_COMM_WORLD, 2);
    int size = atoi(argv[2]);
    char *message = malloc(size + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    /* MPI_Finalize is left to deliver what is still buffered. */
    if (rank == 0) send_all(argv[1], message, size, atoi(argv[3]));
    else receive_all(argv[1], message, size, atoi(argv[4]));
    MPI_Finalize();
}
