/* Preloaded, this makes the running Open MPI claim to be the release that OTHER_RELEASE names, or 3.1.6. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int PMPI_Get_library_version(char *version, int *len) {
    *len = sprintf(version, "Open MPI v%s, package: none", getenv("OTHER_RELEASE") ?: "3.1.6");
    return MPI_SUCCESS;
}
