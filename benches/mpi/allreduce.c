/* COUNT checked allreduces of one number. With more ranks than CPUs, this shows how well a
 * transport gives up the CPU while it waits.
 * Build: mpicc -O2 allreduce.c -o allreduce. Run: mpirun -n P allreduce COUNT */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

static void fail(const char *why) {
    fprintf(stderr, "allreduce: %s\n", why);
    MPI_Abort(WORLD, 1);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    long count = argc == 2 ? atol(argv[1]) : 0;
    if (count < 1) fail("give the number of allreduces, as in `allreduce 10000`");
    MPI_Barrier(WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < count; i++) {
        long mine = i + rank, sum;
        MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
        if (sum != ranks * i + ranks * (ranks - 1) / 2) fail("a sum is wrong");
    }
    MPI_Barrier(WORLD);
    if (!rank) printf("allreduce ranks=%d count=%ld %.4f s\n", ranks, count, MPI_Wtime() - start);
    MPI_Finalize();
}
