/* What a rank counts and times for the job's summary. Nothing here is called unless there is to be one. */
#pragma once

#include "hosted.h"
#include "recorder.h"

/* Whether we carry a communicator, or else why the host does. */
typedef enum { CARRIED, SPANS_MACHINES, IS_FOREIGN, WAYS } way;

typedef struct {
    uint64_t messages, bytes;
} traffic;

/* Threads add to all of it atomically. Times are in nanoseconds. */
typedef struct {
    uint64_t in_collectives, for_messages;
    traffic sent[WAYS];
    /* The collectives that were at least partly in shared memory, and for each way and name the others. */
    uint64_t collectives, passed_on[WAYS][CALLS];
} totals;

typedef struct counters {
    uint64_t started_at;
    totals all;
    /* For each rank of the job, what this one has sent it and how long it has waited for it. */
    struct peer_counters {
        traffic sent;
        uint64_t waited;
    } peers[];
} counters;

uint64_t nanoseconds(void);
void start_counters(void);
void count_send(envelope sent);
/* Adds the time from `since` until now, in which this thread has waited for this peer, which may be null. */
void count_wait(uint64_t since, struct peer_counters *peer);
/* That of a message's peer, or null if it has none in particular. */
struct peer_counters *counters_of(envelope of);
void begin_collective(thread_state *own);
void end_collective(thread_state *own, call_name name, ompi_communicator_t *comm);

/* The time at which a wait begins, or zero if it is not to be counted. */
static inline uint64_t begin_wait(const thread_state *own) {
    return OPAL_UNLIKELY(pml.counters != NULL) && !own->comm && !own->window && !own->message && !own->awaited ? nanoseconds() : 0;
}
