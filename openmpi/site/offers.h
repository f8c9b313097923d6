/* How the ranks of one machine agree to use shmfifo, or to go on without it. */
#pragma once

#include "host.h"

/* Tells the other local ranks whether this one can use shmfifo. It must come before the exchange in
 * MPI_Init. A rank that is not `willing` has a job that shmfifo is not for, which needs no warning.
 * It returns whether the rank is still willing. */
bool make_offer(bool is_willing);
/* After the exchange, starts the PML and perhaps the BTL if every local rank can, and says whether it did. */
bool start_if_all_agree(void);
