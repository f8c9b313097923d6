/* The collectives of a communicator that spans machines. */
#pragma once

#include "module.h"

void offer_spanning(mca_coll_base_module_t *module);
/* Each machine's first rank gets the flags that all have set, after `learn_machines`. */
int agree_among_machines(int flags);
