/* Meeting the other ranks in MPI_Finalize. */
#pragma once

#include "state.h"

/* Has MPI_Finalize begin by waiting until all ranks have called it. */
int meet_in_finalize(ompi_communicator_t *self);
/* Does that waiting, unless it has been done. */
void meet_other_ranks(void);
