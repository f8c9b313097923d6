/* Usage: memcheck [padded], on two ranks, under valgrind. Messages go both ways, often enough for
 * every way of copying to have its trial. With `padded`, some hold uninitialised bytes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/memcheck.h>

enum { LEN = 1 << 20, SPARE = 64, ROUNDS = 24 };

static int rank;

/* Unless `is_set`, the sender leaves the bytes uninitialised, as it may a structure's padding. */
static void transfer(int sender, int len, int is_set) {
    char *bytes = malloc(len + SPARE), bits;
    if (rank == sender) {
        if (is_set) memset(bytes, 7, len);
        MPI_Send(bytes, len, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(bytes, len + SPARE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (is_set) (void)VALGRIND_CHECK_MEM_IS_DEFINED(bytes, len);
        /* What lies beyond the message is still uninitialised. */
        if (VALGRIND_GET_VBITS(bytes + len, &bits, 1) != 1 || !bits) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    free(bytes);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* Open MPI's start has reports of its own. */
    unsigned before = VALGRIND_COUNT_ERRORS;
    for (int round = 0; round < ROUNDS; round++) transfer(0, LEN, 1);
    for (int round = 0; round < ROUNDS; round++) transfer(1, LEN, argc == 1);
    for (int len = 1; len < LEN; len *= 3)
        for (int round = 0; round < 4 * ROUNDS; round++) transfer(round % 2, len, argc == 1 || round % 3);
    printf("%u errors\n", VALGRIND_COUNT_ERRORS - before);
    MPI_Finalize();
}
