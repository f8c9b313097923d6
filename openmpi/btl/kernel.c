/* Reading another process's memory, with process_vm_readv.
 *
 * A process ID can mean another process, in another namespace or after a death. So each rank keeps a
 * random cookie in private memory and tells its peers the address and the value. A peer reads the
 * cookie alone before it first trusts the ID, and again in the same call as every later read. Once
 * the kernel refuses, or the cookie is wrong, it stops trying. */
#define _GNU_SOURCE
#include "transfer.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/uio.h>
#include <unistd.h>

/* Zero while the kernel copy is off. Only other processes read it. */
static volatile uint64_t cookie;
static identity own;

void start_kernel_copy(bool is_on) {
    own = (identity){0};
    if (!is_on) return;
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        fail("cannot draw a cookie for the kernel copy: %s", strerror(errno));
    cookie = random | 1;
    own = (identity){.pid = getpid(), .cookie_address = (uintptr_t)&cookie, .cookie = cookie};
}

void end_kernel_copy(void) {
    cookie = 0;
}

bool is_kernel_copy_on(void) {
    return own.cookie != 0;
}

identity *own_identity(void) {
    return &own;
}

/* The cookie is read last, so it also shows that its owner had not left MPI by then. */
static bool read_with_cookie(const identity *owner, void *to, uint64_t address, size_t size) {
    /* The owner's pointers may be wider than ours. */
    if (address > UINTPTR_MAX - size || owner->cookie_address > UINTPTR_MAX - sizeof cookie) return false;
    uint64_t found = 0;
    struct iovec here[] = {{to, size}, {&found, sizeof found}};
    struct iovec there[] = {{(void *)(uintptr_t)address, size},
                            {(void *)(uintptr_t)owner->cookie_address, sizeof found}};
    ssize_t moved = process_vm_readv(owner->pid, here, 2, there, 2, 0);
    return moved == (ssize_t)(size + sizeof found) && found == owner->cookie;
}

bool kernel_read(kernel_access *access, const identity *owner, void *to, uint64_t address, size_t size) {
    if (*access == ACCESS_UNTRIED)
        *access = read_with_cookie(owner, NULL, 0, 0) ? ACCESS_GRANTED : ACCESS_REFUSED;
    if (*access == ACCESS_GRANTED && !read_with_cookie(owner, to, address, size)) *access = ACCESS_REFUSED;
    return *access == ACCESS_GRANTED;
}
