/* The library's contexts, tags and ranks, as an MPI programmer knows them. */
#pragma once

#include "state.h"

typedef char text[SHMFIFO_TEXT_ROOM];

/* Adds to a text. One that grows too long ends in dots. */
__attribute__((format(printf, 2, 3))) void append(text to, const char *format, ...);
/* Adds a communicator's name, or else its size and members. In `prose`, it says what that names. */
void append_communicator(text to, const ompi_communicator_t *comm, bool prose);
/* What Open MPI sends a message at this address for, or null if it is the program's own. */
const char *purpose_of(shmfifo_address address);
/* Adds an address as a call's arguments, such as "source 0, tag 1, MPI_COMM_WORLD". */
void append_arguments(text to, shmfifo_awaited awaited);
void label_address(void *unused, shmfifo_address address, shmfifo_label *label);
/* Returns once no thread is naming a communicator that has left Open MPI's table. */
void outwait_naming(void);
