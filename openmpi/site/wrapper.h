/* The site mode, which `pml_shmfifo_enable` turns on: wrapping the host, and dividing the communicators.
 *
 * We carry each communicator whose ranks are all of this job and on this machine, and the host carries
 * the others. Until the first of those appears, every call comes straight to us, as it does under
 * `--mca pml shmfifo`. From then on calls are routed, and the rank polls. */
#pragma once

#include "host.h"

/* The component's open and close hooks. Open MPI closes every PML but the winner as soon as it has one. */
int consider_the_job(void);
int stand_beside_the_winner(void);
