/* The summary of the whole job, which its first rank gives in MPI_Finalize. */
#pragma once

#include "state.h"

void register_summary(void);
/* Whether this rank's parameters ask for one. Only those of the job's first rank count. */
bool is_summary_wanted(void);
/* Every rank of the job calls it, in MPI_Finalize. */
void give_summary(void);
