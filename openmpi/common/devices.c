/* Whether a job's buffers may be in a device's memory, which the CPU cannot reach. */
#include "common.h"

#include <glob.h>
#include <unistd.h>

/* Whether this process has that access to a file that the pattern matches. It has none to a device that its
 * cgroup denies, as Slurm does those that it has not given to the job. */
static bool can_use(const char *pattern, int mode) {
    glob_t found;
    bool can = false;
    if (glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) != 0) return false;
    for (size_t i = 0; i < found.gl_pathc; i++) can |= access(found.gl_pathv[i], mode) == 0;
    globfree(&found);
    return can;
}

bool has_device(void) {
    /* NVIDIA's, AMD's, those of WSL, AWS's, and the kernel's class of accelerators. */
    if (can_use("/dev/{nvidia[0-9]*,kfd,dxg,neuron*,accel/*}", R_OK | W_OK)) return true;
    /* Intel's have the nodes of any display adapter, and count only where there is a library to compute with. */
    bool has_library = strcmp(accelerator_name(), "ze") == 0 || can_use("/usr/lib{,64,/*}/libze_loader.so*", F_OK);
    return has_library && can_use("/dev/dri/renderD*", R_OK | W_OK);
}

bool has_accelerator(void) {
    const char *name = accelerator_name();
    if (strcmp(name, "null") == 0) return false;
    /* Open MPI chooses one of these wherever its driver's library loads, even with no device. */
    bool is_known = strcmp(name, "cuda") == 0 || strcmp(name, "rocm") == 0 || strcmp(name, "ze") == 0;
    return !is_known || has_device();
}
