/* The collectives of a communicator that spans machines. */
#pragma once

#include "module.h"

void offer_spanning(mca_coll_base_module_t *module);
/* Each machine's first rank finds out with the others whether all have a file, after `learn_machines`. */
bool do_all_machines_run(void);
