/* Open MPI's header for operations includes this one, which it does not install, for one conversion. */
#pragma once

#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))
