/* Preloaded, this makes the class of Open MPI that LARGER_CLASS names claim 16 more bytes. */
#define _GNU_SOURCE
#include "opal_config.h"

#include "opal/class/opal_object.h"

#include <dlfcn.h>
#include <stdlib.h>

__attribute__((constructor)) static void enlarge(void) {
    opal_class_t *class = dlsym(RTLD_DEFAULT, getenv("LARGER_CLASS"));
    if (!class) abort();
    class->cls_sizeof += 16;
}
