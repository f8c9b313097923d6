/* The collectives of a communicator that spans machines. */
#pragma once

#include "module.h"

void offer_spanning(mca_coll_base_module_t *module);
/* Finds out with all the job's ranks whether each machine's have a file. It is for MPI_Init. */
bool do_all_machines_run(void);
