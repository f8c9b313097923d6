/* Preloaded, this makes Open MPI claim that hcoll is on, as it is wherever that is installed. */
#define _GNU_SOURCE
#include "opal_config.h"

#include "opal/mca/base/mca_base_var.h"

#include <dlfcn.h>
#include <string.h>

int mca_base_var_find_by_name(const char *name, int *index) {
    static int is_on = 1;
    if (strcmp(name, "coll_hcoll_enable") == 0)
        mca_base_var_register("ompi", "coll", "hcoll", "enable", NULL, MCA_BASE_VAR_TYPE_INT, NULL, 0, 0,
                              OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &is_on);
    return ((__typeof__(&mca_base_var_find_by_name))dlsym(RTLD_NEXT, __func__))(name, index);
}
