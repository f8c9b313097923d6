! Rank 0 receives through the module mpi, while rank 1 is in a barrier through mpi_f08.
subroutine take_edge()
  use mpi
  implicit none
  integer :: edge, error
  call MPI_Recv(edge, 1, MPI_INTEGER, 1, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! take_edge
end subroutine

program halo
  use mpi_f08
  implicit none
  integer :: rank
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 0) call take_edge()
  call MPI_Barrier(MPI_COMM_WORLD) ! barrier
  call MPI_Finalize()
end program
