/* The beginning and the end of a communicator, as far as its requests and messages are concerned. */
#pragma once

#include "state.h"

/* Says why a process of another job cannot be reached, and returns the error. */
int refuse_other_job(void);
/* Gives a communicator a group in the library. */
int add_comm(ompi_communicator_t *comm);
/* Retires that group, if it has one. Open MPI may then reuse the id at once. */
int del_comm(ompi_communicator_t *comm);

#define USE_THE_SITE_MODE "use `--mca pml_shmfifo_enable on` in place of `--mca pml shmfifo`"
