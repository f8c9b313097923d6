/* Sends one message of more than 4 GiB, and one of more than 2 GiB with gaps at its receiver. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if OMPI_MAJOR_VERSION < 6
#define MPI_Get_elements_c MPI_Get_elements_x
#endif

enum { BLOCK = 1 << 17 };

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* The words of the message lie `stride` apart in each block of the receiver's. */
static void transfer(int rank, int blocks, size_t stride) {
    MPI_Datatype block, spaced;
    MPI_Type_contiguous(BLOCK, MPI_UINT64_T, &block);
    MPI_Type_create_resized(block, 0, (rank ? stride : BLOCK) * sizeof(uint64_t), &spaced);
    MPI_Type_commit(&spaced);
    /* The sender's untouched pages are all one page of zeros, which halves the memory and the time. */
    uint64_t *words = calloc(blocks * stride, sizeof *words);
    require(words != NULL, "memory");
    if (rank == 0) {
        for (size_t i = 0; i < (size_t)blocks; i++) words[i * BLOCK + i] = i + 1;
        MPI_Send(words, blocks, spaced, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Status status;
        MPI_Count count;
        MPI_Probe(0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_elements_c(&status, MPI_BYTE, &count);
        require(count == (MPI_Count)blocks * BLOCK * 8, "the probe's size");
        MPI_Recv(words, blocks, spaced, 0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_elements_c(&status, MPI_UINT64_T, &count);
        require(count == (MPI_Count)blocks * BLOCK, "the receive's size");
        for (size_t i = 0; i < (size_t)blocks; i++)
            for (size_t j = 0; j < stride; j++) require(words[i * stride + j] == (j == i ? i + 1 : 0), "the payload");
    }
    free(words);
    MPI_Type_free(&spaced);
    MPI_Type_free(&block);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    transfer(rank, 4097, BLOCK);
    transfer(rank, 2049, BLOCK + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
