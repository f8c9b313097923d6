/* Whether a job wants shmfifo. The loader has a copy of this, so it uses only what every series has. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether the job chose shmfifo in a framework, as with `--mca btl self,shmfifo`. */
bool is_asked_for(const char *framework);
/* Whether `pml_shmfifo_enable` is on. This registers it. If it is neither on nor off, it counts as
 * off, and one process of the job warns if it `complains`. */
bool is_enabled(bool complains);
/* Copies a parameter's value, without the quotes and the comment that Open MPI leaves in one from a file. */
void clean_value(const char *value, char *to, size_t room);
bool means_on(const char *word);
bool means_off(const char *word);
/* Whether this process is the one that speaks for its job. It works before MPI_Init has begun. */
bool is_first_rank(void);
