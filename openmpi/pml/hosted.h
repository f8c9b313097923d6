/* What the host PML's requests and those of collectives are for, since they do not say. */
#pragma once

#include "request.h"

/* Remembers a request that has just been made. Another may later take its place. */
void note_hosted(const ompi_request_t *made, envelope what);
/* Whether a request is known to be a send, a receive or a collective, and what for. */
bool find_envelope(ompi_request_t *any, envelope *found);
/* The same communicator, or null if it has been destroyed. Not every host keeps it for its requests. */
ompi_communicator_t *if_alive(ompi_communicator_t *comm);
