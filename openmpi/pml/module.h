/* The PML's parameters, its start and its end, whether it is alone or beside a host. */
#pragma once

#include "state.h"

extern parameters pml_parameters;
/* The calls for the communicators that we carry. */
extern mca_pml_base_module_t direct;

/* Each returns a fault. */
const char *prepare_pml(void);
const char *start_pml(shmfifo_segment *segment);
void stop_pml(void);
