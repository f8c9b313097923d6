/* What this rank tells the watchdog, through the library's recorder: its collectives and its calls on windows. */
#pragma once

#include "origin.h"
#include "state.h"

#define BOTH(act, name, Name) act(name, "MPI_" #Name) act(i##name, "MPI_I" #name)
#define EACH_COLLECTIVE(act)                                                                                             \
    BOTH(act, barrier, Barrier) BOTH(act, bcast, Bcast) BOTH(act, reduce, Reduce) BOTH(act, allreduce, Allreduce)        \
    BOTH(act, scan, Scan) BOTH(act, exscan, Exscan) BOTH(act, reduce_scatter, Reduce_scatter)                            \
    BOTH(act, reduce_scatter_block, Reduce_scatter_block) BOTH(act, gather, Gather) BOTH(act, gatherv, Gatherv)          \
    BOTH(act, scatter, Scatter) BOTH(act, scatterv, Scatterv) BOTH(act, allgather, Allgather)                            \
    BOTH(act, allgatherv, Allgatherv) BOTH(act, alltoall, Alltoall) BOTH(act, alltoallv, Alltoallv)                      \
    BOTH(act, alltoallw, Alltoallw) BOTH(act, neighbor_allgather, Neighbor_allgather)                                    \
    BOTH(act, neighbor_allgatherv, Neighbor_allgatherv) BOTH(act, neighbor_alltoall, Neighbor_alltoall)                  \
    BOTH(act, neighbor_alltoallv, Neighbor_alltoallv) BOTH(act, neighbor_alltoallw, Neighbor_alltoallw)
#define EACH_CALL(act)                                                                                                   \
    act(none, "MPI") EACH_COLLECTIVE(act) act(inner, "a collective within another call") act(init, "MPI_Init")           \
    act(fence, "MPI_Win_fence") act(free, "MPI_Win_free") act(lock, "MPI_Win_lock") act(lock_all, "MPI_Win_lock_all")    \
    act(unlock, "MPI_Win_unlock") act(unlock_all, "MPI_Win_unlock_all") act(start, "MPI_Win_start")                      \
    act(complete, "MPI_Win_complete") act(wait, "MPI_Win_wait")

#define AS_NUMBER(name, text) CALL_##name,
typedef enum { EACH_CALL(AS_NUMBER) CALLS } call_name;

extern const char *const call_names[CALLS];

/* The collectives of a communicator or a window, which MPI has one thread make at a time. */
typedef struct {
    /* It is the same in all members. */
    uint64_t id, count;
    /* Another sequence may have taken it. */
    shmfifo_history *history;
} sequence;

void start_recording(void);
void stop_recording(void);
/* Notes that MPI_Init, on whose stack this must be, is the last call so far. */
void record_init(void);

/* The id of a communicator's sequence. */
uint64_t id_of(const ompi_communicator_t *comm);
sequence begin_sequence(uint64_t id);
void end_sequence(sequence *old);
void find_history(sequence *own);

/* Counts something that the library cannot see move. */
static inline void note_move(void) { COUNT(pml.recorder->moves); }

static inline void write_call(shmfifo_recorded *to, shmfifo_recorded call) { STORE(to->what, call.what), STORE(to->pc, call.pc); }

static inline void add_collective(sequence *own, shmfifo_recorded call) {
    if (OPAL_UNLIKELY(LOAD(own->history->group) != own->id)) find_history(own);
    shmfifo_history *history = own->history;
    uint64_t count = ++own->count;
    write_call(&history->calls[count % 8], call), STORE(history->count, count);
}

/* These two go round a call. */
static inline void enter_call(shmfifo_recorded call) {
    shmfifo_recorder *recorder = pml.recorder;
    write_call(&recorder->last, call), STORE(recorder->is_inside, true);
}

static inline void leave_call(void) {
    shmfifo_recorder *recorder = pml.recorder;
    uint64_t moves = LOAD(recorder->moves) + 1;
    STORE(recorder->is_inside, false), STORE(recorder->moves, moves), STORE(recorder->left_at, moves);
}
