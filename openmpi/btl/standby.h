/* The BTL under `pml_shmfifo_enable`. In a job that spans machines it is *on standby*: it reaches no
 * peer, unless the PML starts it before the host adds any. */
#pragma once

#include "../common/common.h"

/* Whether it is on standby, and would send at once whatever a BTL with this eager limit does. */
bool can_btl_stand_in(const shmfifo_config *config, size_t other_limit);
/* Returns a fault. Long messages go through `*messages`, which is not read until the first of them,
 * nor once Open MPI has removed its peers in MPI_Finalize. */
const char *start_btl(shmfifo_segment *segment, const shmfifo_config *config, shmfifo_endpoint *const *messages);
/* Leaves the segment, if the BTL has one. */
void stop_btl(void);
