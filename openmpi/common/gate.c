/* Whether a component may run, and how it ends a job that cannot go on.
 *
 * Every Open MPI on the machine loads what is in ~/.openmpi/components, and none checks the series.
 * So the Makefile makes our references to Open MPI weak, which lets any series load us in silence,
 * and `admit_series` uses only functions that all of them have. */
#include "common.h"

#include "ompi/mca/rte/rte.h"
#include "opal/mca/base/mca_base_var.h"

#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool is_asked_for(const mca_base_component_t *component) {
    const char **value = NULL;
    int index = mca_base_var_find(NULL, component->mca_type_name, NULL, NULL);
    if (index < 0 || mca_base_var_get_value(index, &value, NULL, NULL) != OPAL_SUCCESS) return false;
    /* A list that starts with ^ names the components to leave out. */
    return value && *value && **value != '^' && strstr(*value, component->mca_component_name);
}

/* Open MPI 5's launcher can hang if one rank ends while another is connecting to it. */
static void wait_for_all_ranks(void) {
    /* It fails at once in a process that has no launcher, such as ompi_info. */
    extern int PMIx_Fence(const void *, size_t, const void *, size_t) __attribute__((weak));
    if (PMIx_Fence) PMIx_Fence(NULL, 0, NULL, 0);
}

static bool admit_layouts(const mca_base_component_t *component) {
    char difference[128];
    if (!find_other_layout(difference, sizeof difference)) return true;
    if (!is_asked_for(component)) return false;
    fprintf(stderr,
            "shmfifo: the %s component was built for an Open MPI with other options (%s): "
            "build it against this Open MPI, or do not ask for shmfifo\n",
            component->mca_type_name, difference);
    wait_for_all_ranks();
    exit(EXIT_FAILURE);
}

bool admit_series(const mca_base_component_t *component) {
    static const char series[] = "Open MPI v4.1.";
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int len;
    PMPI_Get_library_version(version, &len);
    if (strncmp(version, series, strlen(series)) == 0) return admit_layouts(component);
    if (!is_asked_for(component)) return false;
    fprintf(stderr,
            "shmfifo: the %s component works only with Open MPI 4.1, and this is %.*s: "
            "use Open MPI 4.1, or do not ask for shmfifo\n",
            component->mca_type_name, (int)strcspn(version, ","), version);
    wait_for_all_ranks();
    exit(EXIT_FAILURE);
}

void fail(const char *format, ...) {
    char reason[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "shmfifo: rank %u: %s\n", OPAL_PROC_MY_NAME.vpid, reason);
    ompi_rte_abort(EXIT_FAILURE, NULL);
    abort();
}
