/* The beginning and the end of a communicator, as far as its requests and messages are concerned. */
#ifndef SHMFIFO_PML_COMMUNICATOR_H
#define SHMFIFO_PML_COMMUNICATOR_H

#include "pml.h"

/* communicator.c */

/* Makes sure that MPI_Comm_free leaves a new communicator to the requests that still hold it. */
int protect_references(ompi_communicator_t *comm);

/* leaving.c */

/* Has MPI_Finalize begin by waiting until all ranks have called it. */
int meet_in_finalize(ompi_communicator_t *self);
/* Does that waiting, unless it has been done. */
void meet_other_ranks(void);

/* retirement.c */

/* Farewells go in the internal context, where all of Open MPI's tags are negative. */
enum { FAREWELL_TAG = 0 };

/* Keeps the id of a communicator that is being destroyed from reuse, while messages may come for it. */
void retire(ompi_communicator_t *comm);
/* Call it with each new communicator. It lets all those ids be reused if ids are getting short. */
void make_way_for(const ompi_communicator_t *comm);
/* Discards what the program sends on a communicator that has been revoked, so that its senders can go on. */
void discard_while_revoked(const ompi_communicator_t *comm);
/* Stops waiting for such messages. The endpoint must still be open. */
void drop_all_retired(void);

#endif
