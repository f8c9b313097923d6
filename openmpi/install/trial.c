/* The job that proves an installation: two ranks exchange short and long messages and a sum, on a new communicator. */
#include <mpi.h>
#include <stdio.h>

enum { LONGEST = 1 << 18 };
static int out[LONGEST], in[LONGEST];

int main(int argc, char **argv) {
    int rank, ranks, wrong = 0;
    MPI_Comm comm;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int count = 1; count <= LONGEST; count *= 8) {
        MPI_Status status;
        for (int i = 0; i < count; i++) out[i] = count + 2 * i + rank;
        MPI_Sendrecv(out, count, MPI_INT, next, 7, in, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        wrong += status.MPI_SOURCE != previous || status.MPI_TAG != 7;
        for (int i = 0; i < count; i++) wrong += in[i] != count + 2 * i + previous;
    }
    int sums[] = {1, wrong};
    MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_INT, MPI_SUM, comm);
    if (rank == 0) printf("%d ranks, %d wrong\n", sums[0], sums[1]);
    MPI_Comm_free(&comm);
    MPI_Finalize();
}
