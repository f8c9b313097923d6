/* Preloaded, this makes the running Open MPI claim to be of another series. */
#include <mpi.h>
#include <stdio.h>

int PMPI_Get_library_version(char *version, int *len) {
    *len = sprintf(version, "Open MPI v5.0.7, package: none");
    return MPI_SUCCESS;
}
