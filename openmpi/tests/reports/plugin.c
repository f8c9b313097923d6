/* A plugin whose constructor calls MPI, and so waits with the dynamic linker's lock. */
#include <mpi.h>

__attribute__((constructor)) static void start(void) {
    MPI_Barrier(MPI_COMM_WORLD); /* start */
    /* This keeps the frame, which a tail call would give up. */
    __asm__ volatile("");
}
