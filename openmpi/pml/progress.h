/* Running Open MPI's progress engine from the library's waits and polls, and the library from Open MPI's. */
#pragma once

#include "request.h"

#include "ompi/file/file.h"
#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

/* A table of handles always has its null handle too. */
static inline int handles_in(const opal_pointer_array_t *table) { return table->size - table->number_free - 1; }

/* Other ranks may need this one to serve a window or another transport, or to go on with I/O that
 * holds a file's lock. No message of ours would tell it so. */
static inline bool has_outside_work(void) {
    return handles_in(&ompi_mpi_windows) || handles_in(&ompi_file_f_to_c_table) || pml.is_polling;
}

/* Whether a call should use the library's blocking calls, which are the fastest. They run Open MPI's
 * engine too, but only once they have waited a while. */
static inline bool may_block(void) { return !pml.in_background && !has_outside_work(); }

/* Whether Open MPI's engine is known to have work. Running it costs several times what the library's poll does. */
static inline bool has_engine_work(void) { return !may_block() || pml.rounds_owed; }

/* Runs Open MPI's engine in a test or a probe, which polls the library too, and says whether it did. It
 * does so if it `must` or has work, if it would yield the CPU, and otherwise at each tick of the clock. */
bool run_engine_if_due(bool must);
/* Runs Open MPI's engine in a wait, and returns what a callback of the library's would. With `to_settle`, it
 * runs long enough to say SHMFIFO_BLOCKED, if only the end of a request could give it more to do. A
 * rank with outside work says SHMFIFO_SERVING, and so never sleeps. */
int run_engine(bool to_settle);
/* The progress callback for the library's blocking calls. */
int serve_blocking_call(void *unused, bool before_sleep);
/* The PML's own callback, which Open MPI's engine runs. */
int pml_progress(void);
