/* Reading another process's memory, with process_vm_readv.
 *
 * A process ID can mean another process, in another namespace or after a death. So each rank keeps a
 * random cookie in private memory and tells its peers the address and the value. A peer reads the
 * cookie before it first trusts the ID, and again after every read, to be sure whose bytes those
 * were. Once the kernel refuses, or the cookie is wrong, it stops trying. */
#define _GNU_SOURCE
#include "btl.h"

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

void admit_readers(void) {
    static bool has_admitted;
    if (!has_admitted) require(shmfifo_fragment_allow_kernel_copy(btl.endpoint));
    has_admitted = true;
}

identity *own_identity(void) {
    return &own;
}

static bool read_exactly(const identity *owner, void *to, uint64_t address, size_t size) {
    /* The owner's pointers may be wider than ours. */
    if (address > UINTPTR_MAX - size) return false;
    struct iovec here = {to, size}, there = {(void *)(uintptr_t)address, size};
    return process_vm_readv(owner->pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}

/* This is a call of its own, because the kernel copies more slowly to a list of buffers than to one. */
static bool has_cookie(const identity *owner) {
    uint64_t found;
    return read_exactly(owner, &found, owner->cookie_address, sizeof found) && found == owner->cookie;
}

bool kernel_read(kernel_access *access, const identity *owner, void *to, uint64_t address, size_t size) {
    bool is_trusted = *access == ACCESS_GRANTED || (*access == ACCESS_UNTRIED && has_cookie(owner));
    bool is_read = is_trusted && read_exactly(owner, to, address, size) && has_cookie(owner);
    *access = is_read ? ACCESS_GRANTED : ACCESS_REFUSED;
    return is_read;
}
