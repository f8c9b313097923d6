/* Which machine each rank is on, for the collectives of communicators that span several. */
#pragma once

#include "../pml/state.h"

/* A communicator's members, machine by machine. */
typedef struct machines {
    /* How many machines there are, which is this one, and the most members that one has. */
    int count, own, most;
    /* The members in that order, and where each machine's begin. One more start marks the end. */
    int *members, *starts;
    /* Each member's machine, and its place in `members`. */
    int *machine_of, *place_of;
    /* Those on this machine. */
    shmfifo_group group;
} machines;

/* Whether Open MPI has opened the coll component in this process. */
extern bool has_coll_component;
/* For each rank of the job, the first rank on its machine. */
extern opal_vpid_t *first_on_machine;

/* The port of this machine's watchdog, if this rank has opened one and not yet started that. */
extern shmfifo_listener *listener;

/* A machine's first rank lists its ranks, and opens that port. That must come before the exchange in MPI_Init. */
void publish_machine(void);
/* Allocates `first_on_machine`. A machine's first rank also fills it and gets true, if every machine has a list. */
bool learn_machines(void);
/* Starts the watchdog if all machines have such a port, and otherwise closes it. */
void start_watchdog_of_machines(bool do_all_listen);
/* Whether all of a communicator's members are of this job. */
bool is_of_this_job(ompi_communicator_t *comm);
machines *find_machines(ompi_communicator_t *comm);
void free_machines(machines *all);
