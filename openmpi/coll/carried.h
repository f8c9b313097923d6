/* The collectives of a communicator that lies on one machine. */
#pragma once

#include "module.h"

void offer_carried(mca_coll_base_module_t *module);

/* Whether any rank on this machine has threads. */
extern bool any_has_threads;
