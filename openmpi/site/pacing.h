/* Flow control for the communicators that the host carries: the sender's side. */
#pragma once

#include "../pml/data.h"

void start_pacing(void);
/* Waits for the answers that are due, which the host would otherwise report as left over. Markers that
 * were never received stay, since the host may still read their bytes. */
void stop_pacing(void);
/* Each is for a communicator that the host carries. */
int add_paces(ompi_communicator_t *comm);
/* Counts a send, and says whether it must go through `send_marker`. */
bool is_marker_due(data user, int peer, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int send_marker(data user, int peer, int tag, ompi_communicator_t *comm, ompi_request_t **handle);
/* Waits for what that gave, in a blocking send, and frees it. */
int wait_at_gate(ompi_request_t **handle);
/* Call it after any other send, so that the time in that does not count as the program's work. */
void note_inside_mpi(void);
