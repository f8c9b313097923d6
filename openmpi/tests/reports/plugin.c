/* A plugin whose constructor calls MPI, and so waits with the dynamic linker's lock. */
#include <mpi.h>

__attribute__((constructor)) static void start(void) {
    static volatile int has_started;
    MPI_Barrier(MPI_COMM_WORLD); /* start */
    has_started++;
}
