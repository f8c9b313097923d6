/* The steps in which a whole group takes part: collectives, windows and making communicators. */
#include "part.h"

#include <string.h>

/* Calls the blocking form if there is no request. */
#define EITHER(blocking, nonblocking, ...) (request ? nonblocking(__VA_ARGS__, request) : blocking(__VA_ARGS__))

/* Returns how many bytes this rank gets in its inbox. */
static int start_collective(struct part *part, const void *own, MPI_Request *request) {
    int size = part->step->size, words = size / 8, each = words / part->ranks, root = part->root;
    void *result = part->inbox;
    MPI_Datatype word = MPI_UINT64_T;
    MPI_Comm comm = part->comm;
    switch (part->step->variant) {
    case BARRIER: return EITHER(MPI_Barrier, MPI_Ibarrier, comm), 0;
    case BCAST:
        if (part->rank == root) memcpy(result, own, size);
        return EITHER(MPI_Bcast, MPI_Ibcast, result, words, word, root, comm), size;
    case REDUCE: return EITHER(MPI_Reduce, MPI_Ireduce, own, result, words, word, MPI_BXOR, root, comm), part->rank == root ? size : 0;
    case ALLREDUCE: return EITHER(MPI_Allreduce, MPI_Iallreduce, own, result, words, word, MPI_BXOR, comm), size;
    case GATHER: return EITHER(MPI_Gather, MPI_Igather, own, each, word, result, each, word, root, comm), part->rank == root ? size : 0;
    case ALLGATHER: return EITHER(MPI_Allgather, MPI_Iallgather, own, each, word, result, each, word, comm), size;
    case ALLTOALL: return EITHER(MPI_Alltoall, MPI_Ialltoall, own, each, word, result, each, word, comm), size;
    default: return EITHER(MPI_Scan, MPI_Iscan, own, result, words, word, MPI_BXOR, comm), size;
    }
}

void collective(struct part *part) {
    bool blocks = part->step->habit == BLOCKS;
    for (int i = 0; i < part->step->count; i++) {
        MPI_Request request;
        int size = start_collective(part, payload(part, i), blocks ? NULL : &request);
        work_a_share(part);
        if (!blocks) finish(part, 1, &request, MPI_STATUSES_IGNORE);
        note(part, 0, part->inbox, size);
    }
}

static void put_between_fences(struct part *part, MPI_Win window, const char *memory) {
    int size = part->step->size;
    for (int i = 0; i < part->step->count; i++) {
        MPI_Win_fence(0, window);
        MPI_Put(payload(part, i), size, MPI_BYTE, part->next, 0, size, MPI_BYTE, window);
        work_a_share(part);
        MPI_Win_fence(0, window);
        note(part, part->previous, memory, size);
    }
}

/* The others draw tickets from a counter behind the root's data, while the root waits in a barrier. */
static void draw_tickets(struct part *part, MPI_Win window) {
    int size = part->step->size;
    uint64_t one = 1, ticket, own_sum = 0, sum;
    MPI_Request request;
    for (int i = 0; part->rank != part->root && i < part->step->count; i++) {
        work_a_share(part);
        MPI_Win_lock(i % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, part->root, 0, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, part->root, size, MPI_SUM, window);
        MPI_Get(part->inbox, size, MPI_BYTE, part->root, 0, size, MPI_BYTE, window);
        MPI_Win_unlock(part->root, window);
        note(part, part->root, part->inbox, size);
        own_sum += ticket;
    }
    if (part->step->habit == BLOCKS) MPI_Barrier(part->comm);
    else MPI_Ibarrier(part->comm, &request), finish(part, 1, &request, MPI_STATUSES_IGNORE);
    MPI_Allreduce(&own_sum, &sum, 1, MPI_UINT64_T, MPI_SUM, part->comm);
    note(part, part->root, &sum, 8);
}

void window(struct part *part) {
    int variant = part->step->variant, size = part->step->size;
    char *memory = part->inbox + size;
    MPI_Win window;
    if (variant == CREATED_FENCE || variant == CREATED_LOCK) MPI_Win_create(memory, size + 8, 1, MPI_INFO_NULL, part->comm, &window);
    else MPI_Win_allocate(size + 8, 1, MPI_INFO_NULL, part->comm, &memory, &window);
    if (variant == ALLOCATED_FENCE || variant == CREATED_FENCE) put_between_fences(part, window, memory);
    else {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, part->rank, 0, window);
        memcpy(memory, payload(part, 0), size), memset(memory + size, 0, 8);
        MPI_Win_unlock(part->rank, window);
        MPI_Barrier(part->comm);
        draw_tickets(part, window);
    }
    MPI_Win_free(&window);
}

void churn(struct part *part) {
    int size = part->step->size;
    for (int i = 0; i < part->step->count; i++) {
        MPI_Comm comm;
        MPI_Status status;
        if (i % 2) MPI_Comm_dup(part->comm, &comm);
        else MPI_Comm_split(part->comm, 0, part->rank, &comm);
        MPI_Sendrecv(payload(part, i), size, MPI_BYTE, part->next, i, part->inbox, size, MPI_BYTE, MPI_ANY_SOURCE,
                     MPI_ANY_TAG, comm, &status);
        note_message(part, part->inbox, &status);
        if (part->rank == part->root) work_a_share(part);
        MPI_Comm_free(&comm);
    }
}
