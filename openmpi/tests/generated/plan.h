/* A plan is a whole MPI job, drawn from a seed. Every rank draws the same plan, and plays its part of each step.
 *
 * A step needs only that all ranks reach it, and takes every message that it sends. So no plan can deadlock, given
 * the buffering that its unsafe steps rely on. No answer depends on timing. */
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MOST_RANKS = 6, MOST_THREADS = 2, MOST_STEPS = 4, LONGEST = 4 << 20 };

enum host { OB1, UCX, OFI };
enum kind { RING, EXCHANGE, STREAM, HANDOVER, MARKER, HEAD_ON, COLLECTIVE, WINDOW, CHURN, TRUNCATION, KINDS };
/* The communicator of a step. All but the first two split the ranks into groups, which play the step side by side. */
enum scope { WORLD, REVERSED, MACHINE, PARITY, SCOPES };
/* How a rank waits for requests and probes. */
enum habit { BLOCKS, BLOCKS_FOR_SOME, SPINS, WORKS_BETWEEN_TESTS, SLEEPS_BETWEEN_TESTS, HABITS };
/* SHORT_OF_ROOM is MPI_Bsend with less attached room than MPI asks for, which ob1 allows for short messages. */
enum send { STANDARD, IMMEDIATE, SYNCHRONOUS, PERSISTENT, BUFFERED, SHORT_OF_ROOM };
enum receive { PLAIN, ANY_TAG, PROBED, MATCHED, WITH_GAPS, RECEIVES };

/* The variants of some kinds of step. */
enum { IN_RANK_ORDER, IN_ROTATION, FROM_ANY_SOURCE, AFTER_POLLING, STREAMS };
enum { ALONE, CHATTING, MARKERS };
enum { BARRIER, BCAST, REDUCE, ALLREDUCE, GATHER, ALLGATHER, ALLTOALL, SCAN, COLLECTIVES };
enum { ALLOCATED_FENCE, CREATED_FENCE, ALLOCATED_LOCK, CREATED_LOCK, WINDOWS };

struct step {
    enum kind kind;
    enum scope scope;
    enum habit habit;
    enum send send;
    enum receive receive;
    int variant;
    /* How many messages or rounds there are, and the bytes of each. */
    int count, size;
    /* The rank with the special part, modulo the size of its group. */
    int root;
    /* The microseconds of work that a rank spreads over the step, and that it spends between two tests. */
    int work, gap;
    /* This rank of MPI_COMM_WORLD comes to the step so many microseconds late. */
    int late_rank, lateness;
    bool ends_in_barrier;
};

struct plan {
    enum host host;
    int ranks, machines, level;
    /* Each thread plays steps of its own. A listener is one more thread, which waits in MPI_Recv until they end. */
    int threads, steps;
    bool has_listener;
    /* With no listener, the main thread may keep such a receive posted. Either is on a communicator of this scope. */
    bool has_standing_receive;
    enum scope listening_scope;
    /* Work is a busy loop if two CPUs are enough for that. Otherwise a sleep stands for it. */
    bool work_is_busy;
    struct step step[MOST_THREADS][MOST_STEPS];
};

/* plan.c */
uint64_t mix(uint64_t first, uint64_t second);
struct plan draw_plan(uint64_t seed);
bool is_unsafe(const struct step *step);

/* words.c */
void describe(const struct plan *plan);
