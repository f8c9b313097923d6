/* Explaining two errors that end a job, of which Open MPI names neither the cause nor the line. */
#pragma once

#include "state.h"

/* Tells of a message that was longer than its receive's `room`, if the communicator's error handler will end the job. */
__attribute__((cold)) void explain_truncation(const ompi_communicator_t *comm, int source, int tag, size_t len, size_t room);

/* Notes a communicator that is being made, and warns if few of the ids up to `last_id` are left. */
void note_made(const ompi_communicator_t *comm, uint32_t last_id);
