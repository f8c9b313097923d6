/* Messages that were never received and requests that were never finished, in one warning for the job. */
#pragma once

#include "state.h"

extern bool wants_leak_warning;

/* Only MPI_Finalize calls these. A communicator that has been destroyed is null. */
void note_unreceived(const ompi_communicator_t *comm, shmfifo_address from);
void note_unfinished(const ompi_communicator_t *comm, shmfifo_address other, bool is_receive);
/* Has the first rank print one warning for the job, if any rank has noted something. */
void warn_of_leaks(void);
