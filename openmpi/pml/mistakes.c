#include "mistakes.h"

#include "names.h"
#include "recorder.h"

#include "ompi/errhandler/errhandler.h"

#include <pthread.h>
#include <stdlib.h>

/* Such as " in step at grid.c:7", for the call that returns to `pc` or, if that is zero, the current one. */
static void append_place(text to, uintptr_t pc) {
    text place;
    if (shmfifo_locate(pc, mpi_libraries, place, sizeof place) == SHMFIFO_OK) append(to, " %s%s", strncmp(place, "at ", 3) ? "in " : "", place);
}

void explain_truncation(const ompi_communicator_t *comm, int source, int tag, size_t len, size_t room) {
    if (comm->error_handler != &ompi_mpi_errors_are_fatal.eh || tag < 0 || !begin_saying("shmfifo-truncation")) return;
    text where = "", place = "";
    append_communicator(where, comm, true), append_place(place, 0);
    say("rank %u receives into %zu bytes, but the message from rank %u with tag %d on %s has %zu bytes. Make the receive at "
        "least as long as the send.%s%s", OPAL_PROC_MY_NAME.vpid, room, world_rank_in(comm->c_remote_group, source), tag, where, len,
        *place ? "\n  The receive ended" : "", place);
}

/* So few ids before the last, the warning is due. */
enum { LAST_FEW = 16 };

/* Where each communicator was made, by its id. An id that is not in Open MPI's table has been freed. */
static uintptr_t *made_at;
static size_t known;
static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;

static int compare(const void *left, const void *right) {
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

/* It uses up the list. */
static void warn_of_communicators(uint32_t last_id, uintptr_t here) {
    size_t alive = 0, most = 0;
    uintptr_t commonest = 0;
    for (size_t id = 0; id < known; id++)
        if (opal_pointer_array_get_item(&ompi_mpi_communicators, id)) made_at[alive++] = made_at[id];
    qsort(made_at, alive, sizeof *made_at, compare);
    for (size_t i = 0, run = 0; i < alive; i++) {
        run = i && made_at[i] == made_at[i - 1] ? run + 1 : 1;
        if (run > most && made_at[i]) most = run, commonest = made_at[i];
    }
    text place = "", maker = "";
    if (most) append_place(place, commonest == here ? 0 : commonest);
    if (*place) append(maker, "\n  %zu of them were made%s", most, place);
    say("warning: rank %u has %zu communicators alive, and Open MPI has ids for about %u. Free each with MPI_Comm_free once it "
        "is no longer needed.%s", OPAL_PROC_MY_NAME.vpid, alive, last_id, maker);
}

__attribute__((noinline)) void note_made(const ompi_communicator_t *comm, uint32_t last_id) {
    static bool has_warned;
    size_t id = ID_OF(comm), room = 2 * (id + 1);
    uintptr_t here = ORIGIN();
    note_move();
    pthread_mutex_lock(&making);
    uintptr_t *grown = id < known ? NULL : realloc(made_at, room * sizeof *made_at);
    if (grown) memset(grown + known, 0, (room - known) * sizeof *grown), made_at = grown, known = room;
    if (id < known) made_at[id] = here;
    if (id + LAST_FEW >= last_id && !has_warned && (has_warned = true) && begin_saying("shmfifo-communicators")) warn_of_communicators(last_id, here);
    pthread_mutex_unlock(&making);
}
