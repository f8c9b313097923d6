/* Whether a call may block in the library, where none of Open MPI's progress callbacks run. */
#ifndef SHMFIFO_PML_BACKGROUND_H
#define SHMFIFO_PML_BACKGROUND_H

#include "pml.h"

#include "ompi/file/file.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/win/win.h"

typedef struct {
    /* How many active requests are `is_background`. */
    size_t requests;
    /* How many nonblocking collectives are under way. */
    const volatile size_t *collectives;
    /* Whether opal_progress may have work that nothing else here shows. */
    bool is_unsettled;
    /* How many communicators there were when it last had none. */
    int communicators;
} background_work;

extern background_work background;

void watch_background(void);
bool settle_background(void);

/* Whether a tag is that of a nonblocking collective, or of another that runs on callbacks. */
static inline bool is_background_tag(int tag) {
    return tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE && tag >= MCA_COLL_BASE_TAG_NONBLOCKING_END;
}

/* A table of handles always has its null handle too. */
static inline int handles_in(const opal_pointer_array_t *table) {
    return table->size - table->number_free - 1;
}

/* Other ranks may need this one to serve a window, or to go on with I/O that holds a file's lock. */
static inline bool has_background_work(void) {
    return background.requests || *background.collectives || handles_in(&ompi_mpi_windows) ||
           handles_in(&ompi_file_f_to_c_table);
}

static inline bool may_block(void) {
    if (has_background_work()) return false;
    /* All that MPI_Comm_idup does before its first round of progress is to make the handle. */
    bool is_settled = !background.is_unsettled &&
                      background.communicators == handles_in(&ompi_comm_f_to_c_table);
    return OPAL_LIKELY(is_settled) || settle_background();
}

#endif
