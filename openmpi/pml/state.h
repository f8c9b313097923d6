/* The PML: MPI's point-to-point calls over shmfifo's message layer. This file has what all its parts share.
 *
 * Every call that waits does so in the library, which sleeps, lends and reports deadlocks, and which
 * runs Open MPI's progress engine meanwhile. A rank that also has another transport to serve *polls*
 * instead, in Open MPI's own waits. The library's lock is the only one that a message takes. */
#pragma once

#include "../common/common.h"

#include "ompi/request/request.h"
#include "ompi/runtime/mpiruntime.h"

typedef struct {
    /* These three are set in MPI_Init, and cleared in MPI_Finalize. The recorder is then one that nobody reads. */
    shmfifo_endpoint *endpoint;
    shmfifo_idle_check *idle_check;
    shmfifo_recorder *recorder;
    /* It is set in MPI_Init if there is to be a summary: see counters.h. */
    struct counters *counters;
    /* Any thread adds to these without a lock, and may lose a count: the sends, the collectives, the other signs
     * that something has moved, the polls that must still run Open MPI's engine, and the windows. */
    uint64_t sends, collectives, events, rounds_owed, windows;
    /* Threads change these only with `add_to`: how many requests have been completed, how many of them
     * with an error, and how many are under way for somebody who will not wait for them. */
    volatile int32_t completions, failures, in_background;
    /* Each flag below is set once and stays. This one says that calls can overlap, which
     * opal_using_threads() does not: that is also true under MPI_THREAD_FUNNELED. */
    bool has_threads;
    /* Whether buffers may be on an accelerator, so that each must be checked. */
    bool checks_buffers;
    /* Whether the rank has begun to poll. */
    bool is_polling;
    /* Whether the program has made its last call, MPI_Finalize. */
    bool is_leaving;
    /* Whether Open MPI has begun to close the components that its progress engine runs. */
    bool is_closing;
    /* What the site mode does first in MPI_Finalize, or null. */
    void (*before_leaving)(void);
} pml_state;

extern pml_state pml;

static inline int32_t add_to(volatile int32_t *count, int32_t more) {
    return pml.has_threads ? opal_atomic_add_fetch_32(count, more) : (*count += more);
}

/* Whether the program has made its last call. From here on no communicator is made. */
static inline bool is_finalizing(void) {
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

/* What we keep for a communicator. It is written only as the communicator is made and destroyed. */
typedef struct {
    /* Only one that we carry has this. Its members are the communicator's peers. Open MPI's own messages,
     * whose tags are negative, go in its second context, where MPI_ANY_TAG cannot match them. */
    shmfifo_group group;
    /* Only one that the host PML carries has these: see ../site/pacing.c. */
    struct pace *paces;
} comm_state;

/* The PML's own field is the host's if there is one. This one is unused unless Open MPI was configured
 * with PERUSE, a tracing interface. */
_Static_assert(!OMPI_WANT_PERUSE, "shmfifo needs an Open MPI that was configured without --enable-peruse");
static inline comm_state *state_of(const ompi_communicator_t *comm) { return (comm_state *)comm->c_peruse_handles; }
static inline void set_state(ompi_communicator_t *comm, comm_state *state) { comm->c_peruse_handles = (void *)state; }
static inline const shmfifo_group *group_of(const ompi_communicator_t *comm) { return &state_of(comm)->group; }
static inline bool is_carried(const ompi_communicator_t *comm) { return state_of(comm) && group_of(comm)->opaque; }

static inline uint32_t world_rank_in(ompi_group_t *group, int member) { return ompi_group_get_proc_name(group, member).vpid; }

static inline bool is_internal(uint32_t context) { return context % 2; }

/* No communicator has this context. In it, ranks tell the first what they leave at MPI_Finalize. */
#define LEAKS_CONTEXT (SHMFIFO_ANY - 1)
/* Nor has any this id, which is for a group of all the local ranks. */
#define MACHINE_GROUP (LEAKS_CONTEXT / 2 - 1)

static inline uint32_t rank_of(const ompi_communicator_t *comm, int peer) {
    _Static_assert(MPI_ANY_SOURCE == -1, "the table translates the wildcard too");
    return group_of(comm)->rank_of_member[peer];
}

static inline shmfifo_address address_in(uint32_t context, uint32_t rank, int tag) {
    _Static_assert((uint32_t)MPI_ANY_TAG == SHMFIFO_ANY, "tags need no translation");
    /* Given fields, GCC stores two and loads them as one word. Such a load waits for every earlier
     * store, and so for the last send's cache miss. */
    union {
        shmfifo_address address;
        uint64_t rank_and_tag;
    } both;
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the rank is the low half");
    both.rank_and_tag = rank | (uint64_t)(uint32_t)tag << 32;
    both.address.context = context;
    return both.address;
}

static inline shmfifo_address address_of(const ompi_communicator_t *comm, int peer, int tag) {
    return address_in(group_of(comm)->context + (tag < MPI_ANY_TAG), rank_of(comm, peer), tag);
}

static inline void describe(ompi_status_public_t *status, const ompi_communicator_t *comm, shmfifo_status message) {
    if (status == MPI_STATUS_IGNORE) return;
    status->MPI_SOURCE = group_of(comm)->member_of_rank[message.rank];
    status->MPI_TAG = message.tag;
    status->_ucount = message.len;
    status->_cancelled = false;
}
