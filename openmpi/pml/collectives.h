/* Recording every collective, whichever component runs it. */
#pragma once

#include "state.h"

#include "ompi/mca/coll/coll.h"

/* Call it before MPI_COMM_WORLD gets its collectives. */
void record_collectives(void);
/* How many the rank has begun on a communicator. */
uint64_t count_collectives(const ompi_communicator_t *comm);
/* Tells a module, which may be null, that its communicator is being destroyed. It may be told more than once. */
void disable_module(mca_coll_base_module_t *module, ompi_communicator_t *comm);
