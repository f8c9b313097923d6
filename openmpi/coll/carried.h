/* The collectives of a communicator that lies on one machine. */
#pragma once

#include "module.h"

void offer_carried(mca_coll_base_module_t *module);
