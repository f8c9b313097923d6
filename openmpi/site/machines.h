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

/* Says which machine this rank is on. It must come before the exchange in MPI_Init. */
void publish_machine(void);
/* Whether every rank of the job has said so. All get the same answer. */
bool learn_machines(void);
/* Whether all of a communicator's members are of this job. */
bool is_of_this_job(ompi_communicator_t *comm);
machines *find_machines(ompi_communicator_t *comm);
void free_machines(machines *all);
