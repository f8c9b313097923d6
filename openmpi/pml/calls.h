/* The MPI call in which a thread has waited long. The stack gives its name, and what it waits for
 * gives its arguments. */
#pragma once

#include "state.h"

/* Gives the library the PML's words. */
void offer_words(void);
