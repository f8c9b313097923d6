/* The site mode, which `pml_shmfifo_enable` turns on: shmfifo beside the PML that Open MPI has chosen.
 *
 * That PML is the *host*. We carry each communicator whose ranks are all of this job and on this
 * machine, and the host carries the others. Until the first of those appears, every call comes straight
 * to us, as it does under `--mca pml shmfifo`. From then on calls are routed, and the rank polls. */
#ifndef SHMFIFO_SITE_H
#define SHMFIFO_SITE_H

#include "../pml/pml.h"

/* host.c */

extern mca_pml_base_module_t host;

/* The component's open and close hooks. Open MPI closes every PML but the winner as soon as it has one. */
int consider_the_job(void);
int stand_beside_the_winner(void);
bool is_host_ob1(void);

/* offers.c */

/* Tells the other local ranks whether this one can use shmfifo. It must come before the exchange in
 * MPI_Init. A rank that is not `willing` has a job that shmfifo is not for, which needs no warning.
 * It returns whether the rank is still willing. */
bool make_offer(bool is_willing);
/* After the exchange, starts the PML and perhaps the BTL if every local rank can, and says whether it did. */
bool start_if_all_agree(void);

/* router.c */

/* Puts the PML's calls that move messages into Open MPI's table. */
void install_calls(const mca_pml_base_module_t *calls);
/* Has each call go to us or to the host by its communicator, and refuse a buffer that we cannot reach. */
void start_routing(void);

/* pacing.c */

void start_pacing(void);
/* Each is for a communicator that the host carries. */
int add_paces(ompi_communicator_t *comm);
/* Counts a send, and says whether it must go through `send_marker`. */
bool is_marker_due(data user, int peer, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int send_marker(data user, int peer, int tag, ompi_communicator_t *comm, ompi_request_t **handle);
/* Waits for what that gave, in a blocking send, and frees it. */
int wait_at_gate(ompi_request_t **handle);
/* Call it after any other send, so that the time in that does not count as the program's work. */
void note_inside_mpi(void);

#endif
