/* Open MPI 5 installs its internal headers without the three in this directory. These stand in for
 * them, with only what the installed ones use. The compiler looks here last, and the components check
 * the size of a mutex when they load. */
#pragma once
#include <pthread.h>
#include <stdbool.h>

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock(mutex) (pthread_mutex_trylock(mutex) != 0)
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
/* No installed header asks for a recursive one. */
#define opal_thread_internal_mutex_init(mutex, is_recursive) \
    ({ _Static_assert(!(is_recursive), "only plain mutexes"); pthread_mutex_init(mutex, NULL); })
#define opal_thread_internal_cond_init(cond) pthread_cond_init(cond, NULL)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy
