/* Open MPI's own progress engine, which must go on running while a call waits in the library. */
#ifndef SHMFIFO_PML_BACKGROUND_H
#define SHMFIFO_PML_BACKGROUND_H

#include "pml.h"

#include "ompi/file/file.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/win/win.h"
#include "opal/runtime/opal_progress.h"

/* Whether a tag is that of a nonblocking collective, or of another that runs on callbacks. */
static inline bool is_background_tag(int tag) {
    return tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE && tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END;
}

/* A table of handles always has its null handle too. */
static inline int handles_in(const opal_pointer_array_t *table) {
    return table->size - table->number_free - 1;
}

/* Other ranks may need this one to serve a window or another transport, or to go on with I/O that
 * holds a file's lock. No message of ours would tell it so. */
static inline bool has_outside_work(void) {
    return handles_in(&ompi_mpi_windows) || handles_in(&ompi_file_f_to_c_table) || pml.is_polling;
}

static inline bool has_background_work(void) { return requests.in_background || has_outside_work(); }

/* Counts a poll, and says whether it should run Open MPI's engine. That costs several times what the
 * library's poll does, so with no background work known, only one poll in 16 runs it. */
static inline bool is_engine_due(void) { return ++pml.polls % 16 == 0 || has_background_work(); }

/* Whether a call should use the library's blocking calls, which are the fastest. They run Open MPI's
 * engine too, but only once they have waited a while. */
static inline bool may_block(void) { return !has_background_work() && !requests.awaited; }

/* Runs Open MPI's engine, and returns what a callback of the library's would. With `to_settle`, it
 * runs long enough to say SHMFIFO_BLOCKED, if only the end of a request could give it more to do. A
 * rank with outside work says SHMFIFO_SERVING, and so never sleeps. */
int run_engine(bool to_settle);
/* The progress callback for the library's blocking calls. */
int serve_blocking_call(void *unused, bool before_nap);
/* The PML's own callback, which Open MPI's engine runs. */
int pml_progress(void);

#endif
