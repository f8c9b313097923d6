/* Checked alltoalls of 8 B, 512 B and 32 KiB for each pair of ranks. It prints each size's median time.
 * Build: mpicc -O2 alltoall.c -o alltoall. Run: mpirun -n P alltoall */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

enum { SAMPLES = 7, LONGEST = 32 << 10, LINE = 64 };

static int rank, ranks;

static void fail(const char *why) {
    fprintf(stderr, "alltoall: %s\n", why);
    MPI_Abort(WORLD, 1);
}

static char byte_for(int from, int to, int step) {
    return (char)(from * 7 + to * 13 + step);
}

static void exchange(char *out, char *in, size_t size, int step) {
    for (int peer = 0; peer < ranks; peer++) memset(out + peer * size, byte_for(rank, peer, step), size);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        for (size_t at = 0; at < size; at += LINE)
            if (in[peer * size + at] != byte_for(peer, rank, step)) fail("a byte is wrong");
}

static int compare(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    char *out = malloc((size_t)ranks * LONGEST), *in = malloc((size_t)ranks * LONGEST);
    if (!out || !in) fail("out of memory");
    for (size_t size = 8; size <= LONGEST; size *= 64) {
        int steps = size < LONGEST ? 20 : 3;
        double times[SAMPLES];
        exchange(out, in, size, -1);
        for (int sample = 0; sample < SAMPLES; sample++) {
            MPI_Barrier(WORLD);
            double start = MPI_Wtime();
            for (int step = 0; step < steps; step++) exchange(out, in, size, step);
            MPI_Barrier(WORLD);
            times[sample] = (MPI_Wtime() - start) / steps;
        }
        qsort(times, SAMPLES, sizeof *times, compare);
        if (!rank) printf("alltoall ranks=%d bytes=%zu %.3f ms\n", ranks, size, times[SAMPLES / 2] * 1e3);
    }
    MPI_Finalize();
}
