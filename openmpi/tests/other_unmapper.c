/* Preloaded, this has each thread that shmfifo starts unmap a page while another thread seems to be doing so. UCX's
 * hook then holds a lock that it would take again if malloc unmapped, so the process ends if the hook allocates. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

void *__libc_malloc(size_t size);

typedef struct {
    void *(*run)(void *), *argument;
} errand;

static _Thread_local bool is_unmapping __attribute__((tls_model("initial-exec")));
static int (*try_to_lock)(pthread_rwlock_t *);

__attribute__((constructor)) static void look_up(void) { try_to_lock = NEXT(pthread_rwlock_trywrlock); }

static void say(const char *line) {
    if (write(STDERR_FILENO, line, strlen(line)) < 0) abort();
}

void *malloc(size_t size) {
    if (is_unmapping) say("the hook allocates\n"), _exit(1);
    return __libc_malloc(size);
}

int pthread_rwlock_trywrlock(pthread_rwlock_t *lock) {
    return is_unmapping ? say("the hook finds its table locked\n"), EBUSY : try_to_lock(lock);
}

static void *unmap_and_run(void *given) {
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    /* The compiler believes that munmap cannot call back into this file. */
    int (*volatile unmap)(void *, size_t) = munmap;
    is_unmapping = true, unmap(page, 1), is_unmapping = false;
    errand own = *(errand *)given;
    free(given);
    return own.run(own.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument) {
    Dl_info place;
    if (!dladdr(run, &place) || !strstr(place.dli_fname, "/libshmfifo")) return NEXT(pthread_create)(thread, how, run, argument);
    errand *given = malloc(sizeof *given);
    *given = (errand){run, argument};
    return NEXT(pthread_create)(thread, how, unmap_and_run, given);
}
