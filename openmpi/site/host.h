/* The *host*: the PML that Open MPI has chosen, beside which the site mode runs. */
#pragma once

#include "../pml/module.h"

#include "ompi/mca/pml/base/base.h"

/* Its own calls. They are copied here once, in MPI_Init. */
extern mca_pml_base_module_t host;

static inline bool is_host_ob1(void) {
    return strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name, "ob1") == 0;
}
