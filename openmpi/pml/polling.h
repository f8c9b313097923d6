/* A rank that has more than our messages to serve, and cannot know when: those of a host PML, of
 * partitioned sends, or of collectives that travel by their own means. It never sleeps in the library,
 * but waits as Open MPI does, whose progress engine polls the library too. */
#pragma once

#include "state.h"

/* Gives the waits back to Open MPI, for good. */
void start_polling(void);
/* Has the summary count the time in waits, as it would in a rank that polls. */
void observe_waits(void);
void poll_once_partitions_are_used(void);
