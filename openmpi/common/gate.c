/* Whether a component may run, and how it ends a job that cannot go on.
 *
 * Every Open MPI on the machine loads what is in ~/.openmpi/components, and none checks the series.
 * So the Makefile makes our references to Open MPI weak, which lets any series load us in silence,
 * and `admit_series` uses only functions that all of them have. */
#include "common.h"

#include "ompi/mca/rte/rte.h"
#include "opal/mca/base/mca_base_var.h"

#include <errno.h>
#include <limits.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

/* One failure makes others, and a job of many ranks may have many deadlocks at once. */
static bool is_first_to_fail(void) {
    char path[PATH_MAX];
    if (!opal_process_info.job_session_dir) return true;
    snprintf(path, sizeof path, "%s/shmfifo-failure", opal_process_info.job_session_dir);
    return mkdir(path, 0700) == 0 || errno != EEXIST;
}

__attribute__((noreturn)) static void end_job(const char *who, const char *reason) {
    if (is_first_to_fail()) fprintf(stderr, "shmfifo: %s%s\n", who, reason);
    /* Ending the job now could cut the first rank's words short. */
    else sleep(1);
    ompi_rte_abort(EXIT_FAILURE, NULL);
    abort();
}

void fail(const char *format, ...) {
    char who[32], reason[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(who, sizeof who, "rank %u: ", OPAL_PROC_MY_NAME.vpid);
    end_job(who, reason);
}

void fail_with(shmfifo_code code) {
    /* A deadlock's report is the whole job's. */
    if (code == SHMFIFO_ERROR_DEADLOCK) end_job("", shmfifo_last_error());
    fail("%s", shmfifo_last_error());
}
