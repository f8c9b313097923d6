/* The file that Open MPI loads as a component. It is built once for each FRAMEWORK.
 *
 * Every Open MPI on the machine loads what is in ~/.openmpi/components, under the same file names,
 * and none checks the series. So this file uses only what all of them have. It loads the library that
 * was built for the running Open MPI, which lies beside it, and presents that library's component. */
#define _GNU_SOURCE
#include "../common/asking.h"
#include "entry.h"

#include "ompi_config.h"

#include "opal/constants.h"
#include "opal/mca/installdirs/installdirs.h"
#include "opal/mca/mca.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A library's name has room for this much of the end of its Open MPI's prefix. */
enum { LONGEST_PREFIX = 200 };

static char refusal[PATH_MAX + 512];

/* Open MPI 5's launcher can hang if one rank ends while another is connecting to it. */
static void wait_for_all_ranks(void) {
    /* It fails at once in a process that has no launcher, such as ompi_info. */
    extern int PMIx_Fence(const void *, size_t, const void *, size_t) __attribute__((weak));
    if (PMIx_Fence) PMIx_Fence(NULL, 0, NULL, 0);
}

static int refuse(void) {
    if (is_asked_for(FRAMEWORK)) {
        fprintf(stderr, "shmfifo: the " FRAMEWORK " component %s, or do not ask for shmfifo\n", refusal);
        wait_for_all_ranks();
        exit(EXIT_FAILURE);
    }
    if (strcmp(FRAMEWORK, "pml") == 0 && is_enabled(true) && is_first_rank())
        fprintf(stderr, "shmfifo: warning: the job goes on without shmfifo, which %s\n", refusal);
    return OPAL_ERR_NOT_AVAILABLE;
}

/* Until the library replaces it, this is a component that refuses to run. */
__attribute__((visibility("default"))) union {
    mca_base_component_t refusing;
    char room[COMPONENT_ROOM];
} COMPONENT = {{OPAL_MCA_BASE_VERSION_2_1_0(FRAMEWORK, 0, 0, 0), .mca_component_name = "shmfifo",
                .mca_register_component_params = refuse}};

/* Presents a library's component, or says why it cannot. The library is never unloaded: the PML may go on
 * serving a job after Open MPI has closed it. */
static const char *present(const char *path, int release) {
    void *library = dlopen(path, RTLD_NOW);
    entry_function *entry = library ? dlsym(library, "shmfifo_open_mpi_component") : NULL;
    return entry ? entry(FRAMEWORK, release, COMPONENT.room) : dlerror();
}

/* A library is named for the series and the prefix of the Open MPI that it was built for. An Open MPI that has
 * none of its own, as after it has been moved, takes the first of its series that fits. */
__attribute__((constructor)) static void load(void) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "", path[PATH_MAX];
    int len, major = 0, minor = 0, release = 0;
    PMPI_Get_library_version(version, &len);
    sscanf(version, "Open MPI v%d.%d.%d", &major, &minor, &release);
    Dl_info self;
    dladdr(refusal, &self);
    int directory = basename(self.dli_fname) - self.dli_fname;
    const char *prefix = opal_install_dirs.prefix;
    if (strlen(prefix) > LONGEST_PREFIX) prefix += strlen(prefix) - LONGEST_PREFIX;
    snprintf(path, sizeof path, "%.*slibshmfifo-openmpi-%d.%d%s.so", directory, self.dli_fname, major, minor, prefix);
    for (char *slash; (slash = strchr(path + directory, '/'));) *slash = '-';

    char absence[PATH_MAX + 32];
    snprintf(absence, sizeof absence, "there is no %s", path);
    const char *why = absence;
    glob_t found = {0};
    if (access(path, F_OK) == 0) {
        why = present(path, release);
    } else {
        snprintf(path, sizeof path, "%.*slibshmfifo-openmpi-%d.%d?*.so", directory, self.dli_fname, major, minor);
        glob(path, 0, NULL, &found);
        for (size_t i = 0; why && i < found.gl_pathc; i++) why = present(found.gl_pathv[i], release);
        globfree(&found);
    }
    if (why)
        snprintf(refusal, sizeof refusal, "was not built for this Open MPI v%d.%d.%d (%s): install it for this one",
                 major, minor, release, why);
}
