#include "recorder.h"

#define AS_TEXT(name, text) text,
#define AS_LINE(name, text) text "\n"

const char *const call_names[CALLS] = {EACH_CALL(AS_TEXT)};

/* What is written while there is no endpoint, as by a session that outlives MPI_Finalize. */
static shmfifo_recorder unread;

void start_recording(void) {
    prepare_origins();
    require(shmfifo_get_recorder(pml.endpoint, OPAL_PROC_MY_NAME.vpid, ompi_process_info.num_procs, EACH_CALL(AS_LINE), &pml.recorder));
}

void stop_recording(void) { pml.recorder = &unread; }

__attribute__((noinline)) void record_init(void) {
    enter_call((shmfifo_recorded){shmfifo_what(CALL_init, SHMFIFO_ANY, 0), ORIGIN()});
    leave_call();
}

/* The communicators that one split makes have one context, but no member in common. */
uint64_t id_of(const ompi_communicator_t *comm) { return (uint64_t)world_rank_in(comm->c_local_group, 0) << 32 | (ID_OF(comm) + 1); }

sequence begin_sequence(uint64_t id) { return (sequence){id, 0, unread.histories}; }

void end_sequence(sequence *old) {
    if (pml.endpoint && LOAD(old->history->group) == old->id) STORE(old->history->group, 0);
}

/* Takes a history that is not in use, or else the next in turn. Two threads may take the same, and one then finds another. */
__attribute__((noinline, cold)) void find_history(sequence *own) {
    enum { HISTORIES = sizeof unread.histories / sizeof *unread.histories };
    static uint32_t turn;
    shmfifo_history *all = pml.recorder->histories;
    size_t at = 0;
    while (at < HISTORIES && LOAD(all[at].group)) at++;
    if (at == HISTORIES) at = LOAD(turn) % HISTORIES, COUNT(turn);
    own->history = &all[at];
    for (int i = 0; i < 8; i++) STORE(all[at].calls[i].what, 0);
    STORE(all[at].group, own->id);
}
