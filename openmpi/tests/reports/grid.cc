// Two ranks that both receive first, in C++.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace solver {
struct Grid {
    int rank, edge;
    __attribute__((noipa)) void exchange(int tag) {
        MPI_Recv(&edge, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // exchange
        MPI_Send(&edge, 1, MPI_INT, 1 - rank, tag, MPI_COMM_WORLD);
    }
};
}

int main(int argc, char **argv) {
    solver::Grid grid{};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &grid.rank);
    grid.exchange(5);
    MPI_Finalize();
}
