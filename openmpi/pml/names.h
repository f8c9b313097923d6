/* The library's contexts, tags and ranks, as an MPI programmer knows them. */
#pragma once

#include "state.h"

typedef char text[SHMFIFO_TEXT_ROOM];

/* How the names of Open MPI's files start, and those of ours and of mpi4py. */
extern const char *const mpi_libraries[];

/* Adds to a text. One that grows too long ends in dots. */
__attribute__((format(printf, 2, 3))) void append(text to, const char *format, ...);
/* Adds a communicator's name, or else its size and members. In `prose`, it says what that names. */
void append_communicator(text to, const ompi_communicator_t *comm, bool prose);
/* What Open MPI sends a message at this address for, or null if it is the program's own. */
const char *purpose_of(shmfifo_address address);
/* Adds the members of a group, as `shmfifo_call` lists ranks. */
void append_members(text to, ompi_group_t *group);
/* Between these two, no communicator is destroyed. It gives the one that has this context, or null. */
void begin_naming(void);
void end_naming(void);
ompi_communicator_t *communicator_of(uint32_t context);
void label_address(void *unused, shmfifo_address address, shmfifo_label *label);
/* Returns once no thread is naming a communicator that has left Open MPI's table. */
void outwait_naming(void);
