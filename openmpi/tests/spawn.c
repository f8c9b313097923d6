/* Starts two more of itself in a job of their own, and counts the processes of both jobs. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, count = 1;
    MPI_Comm others, all;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(others, is_child, &all);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_rank(all, &rank);
    if (rank == 0) printf("%d processes\n", count);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
    MPI_Finalize();
}
