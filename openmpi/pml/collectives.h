/* Recording every collective, whichever component runs it. */
#pragma once

/* Call it before MPI_COMM_WORLD gets its collectives. */
void record_collectives(void);
