/* MPI_Wait, MPI_Test and their kin, which the collectives use too. */
#pragma once

#include "request.h"

/* Open MPI's own waits and tests. */
extern ompi_request_fns_t stock;
void replace_waits(void);
/* Waits for a request that the user never sees, frees it, and returns its MPI error. */
int wait_and_free(request *started, ompi_status_public_t *status);
