/* Sends and receives. Contiguous data takes the short way, with no request where none is needed. */
#pragma once

#include "state.h"

void offer_transfers(mca_pml_base_module_t *module);
