/* See threads_pthreads_mutex.h. */
#pragma once
#include <pthread.h>

typedef pthread_key_t opal_tsd_key_t;

#define opal_tsd_get(key, value) (void)(*(value) = pthread_getspecific(key))
