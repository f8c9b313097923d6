/* The PML's calls when each must be looked at: there is a host with communicators of its own, or an
 * accelerator whose buffers we cannot reach. */
#pragma once

#include "host.h"

/* Puts the PML's calls that move messages into Open MPI's table. */
void install_calls(const mca_pml_base_module_t *calls);
/* Has each call go to us or to the host by its communicator, and refuse a buffer that we cannot reach. */
void start_routing(void);
