/* What the sends and receives that the host PML carries are for, since its requests do not say. */
#pragma once

#include "request.h"

/* Remembers a request that the host has just made. Another may later take its place. */
void note_hosted(const ompi_request_t *made, envelope what);
/* Whether a request is a send or a receive, ours or the host's, and what for. */
bool find_envelope(ompi_request_t *any, envelope *found);
