#include "counters.h"

#include <stdlib.h>
#include <time.h>

#define ADD(place, more) __atomic_add_fetch(&(place), more, __ATOMIC_RELAXED)

uint64_t nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (uint64_t)1000000000 + time.tv_nsec;
}

void start_counters(void) {
    pml.counters = calloc(1, sizeof *pml.counters + ompi_process_info.num_procs * sizeof *pml.counters->peers);
    if (!pml.counters) fail("out of memory for the summary");
    pml.counters->started_at = nanoseconds();
}

static bool is_of_this_job(ompi_communicator_t *comm, int peer) {
    return ompi_group_get_proc_name(comm->c_remote_group, peer).jobid == OPAL_PROC_MY_NAME.jobid;
}

static way way_of(ompi_communicator_t *comm) {
    if (is_carried(comm)) return CARRIED;
    bool is_foreign = is_of_a_session(comm) || !is_of_this_job(comm, 0) || !is_of_this_job(comm, ompi_group_size(comm->c_remote_group) - 1);
    return is_foreign ? IS_FOREIGN : SPANS_MACHINES;
}

struct peer_counters *counters_of(envelope of) {
    return of.comm && of.peer >= 0 && is_of_this_job(of.comm, of.peer) ? &pml.counters->peers[world_rank_in(of.comm->c_remote_group, of.peer)] : NULL;
}

static void add_traffic(traffic *to, uint64_t bytes) { ADD(to->messages, 1), ADD(to->bytes, bytes); }

void count_send(envelope sent) {
    /* Open MPI's own messages are parts of collectives. */
    if (sent.tag < 0) return;
    add_traffic(&pml.counters->all.sent[way_of(sent.comm)], sent.bytes);
    if (counters_of(sent)) add_traffic(&counters_of(sent)->sent, sent.bytes);
}

void count_wait(uint64_t since, struct peer_counters *peer) {
    uint64_t waited = nanoseconds() - since;
    ADD(pml.counters->all.for_messages, waited);
    if (peer) ADD(peer->waited, waited);
}

__attribute__((noinline)) void begin_collective(thread_state *own) { own->began_at = nanoseconds(), own->collectives_before = pml.collectives; }

__attribute__((noinline)) void end_collective(thread_state *own, call_name name, ompi_communicator_t *comm) {
    totals *all = &pml.counters->all;
    ADD(all->in_collectives, nanoseconds() - own->began_at);
    ADD(*(pml.collectives != own->collectives_before ? &all->collectives : &all->passed_on[way_of(comm)][name]), 1);
}
