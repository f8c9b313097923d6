/* Probes, matched probes, and the receiving of what those have claimed. */
#pragma once

#include "state.h"

void offer_probes(mca_pml_base_module_t *module);
