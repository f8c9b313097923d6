/* The receiver's side of a long contiguous message: see transfer.h. */
#include "btl.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* How many nanoseconds of silence mean that a sender is away. One that polls answers a PULL within a
 * round trip and one copy. One that is copying may first have a whole lane of chunks to receive. */
static const uint64_t PATIENCE[] = {[SENDER_ASKED] = 10000, [SENDER_COPYING] = 200000};

/* Reads start short, in case the sender was only late, and double while it stays away. */
enum { SHORTEST_READ = 32 << 10, LONGEST_READ = 2 << 20 };

typedef struct pull {
    struct pull *next;
    uint64_t id, address;
    identity owner;
    char *to;
    /* The bytes from `front` up to `back` are still missing. */
    size_t front, back, size;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context, *callback_data;
} pull;

static bool can_read(const pull_queue *queue) {
    return is_kernel_copy_on() && queue->access != ACCESS_REFUSED;
}

static void list(peer *from) {
    from->pulls.is_listed = true;
    from->pulls.next_listed = btl.pulling;
    btl.pulling = from;
}

static void start(peer *from, pull *transfer) {
    pull_queue *queue = &from->pulls;
    if (!queue->oldest) {
        /* A sender that was away last time is taken to be so again, until a chunk shows otherwise. */
        if (queue->sender != SENDER_AWAY) queue->sender = SENDER_ASKED;
        queue->silent_since = 0;
    }
    transfer->id = queue->next_id++;
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = transfer;
    queue->newest = transfer;
    if (!queue->is_listed) list(from);
    pull_message message = {transfer->id, transfer->address, transfer->size, can_read(queue)};
    send_control(from, TAG_PULL, &message, sizeof message);
}

static bool read_at_once(peer *from, const identity *theirs, void *to, uint64_t address, size_t size) {
    identity owner;
    memcpy(&owner, theirs, sizeof owner);
    lock();
    bool is_read = (size <= LONGEST_UNPULLED || !btl.is_progressing) && can_read(&from->pulls) &&
                   kernel_read(&from->pulls.access, &owner, to, address, size);
    btl.bytes_read += is_read ? size : 0;
    unlock();
    return is_read;
}

int btl_get(mca_btl_base_module_t *module, peer *from, void *to, uint64_t address, identity *ours,
            identity *theirs, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void *context, void *callback_data) {
    (void)flags, (void)order;
    size = bytes_that_fit(callback_data, to, address, size);
    if (size == 0 || (btl.stands_in && read_at_once(from, theirs, to, address, size))) {
        callback(module, from, to, ours, context, callback_data, OPAL_SUCCESS);
        return OPAL_SUCCESS;
    }
    pull *transfer = malloc(sizeof *transfer);
    if (!transfer) fail("out of memory for a receive");
    *transfer = (pull){.address = address, .to = to, .back = size, .size = size,
                       .callback = callback, .context = context, .callback_data = callback_data};
    memcpy(&transfer->owner, theirs, sizeof *theirs);
    lock();
    start(from, transfer);
    unlock();
    return OPAL_SUCCESS;
}

static void finish_oldest(peer *from) {
    pull *transfer = from->pulls.oldest;
    from->pulls.oldest = transfer->next;
    if (transfer->back < transfer->size)
        send_control(from, TAG_STOP, &(stop_message){transfer->id}, sizeof(stop_message));
    transfer->callback(&btl_module, from, transfer->to, own_identity(), transfer->context,
                       transfer->callback_data, OPAL_SUCCESS);
    free(transfer);
}

void take_chunk(peer *from, const void *bytes, size_t len) {
    chunk_header header;
    if (len < sizeof header) fail("local rank %u sent a chunk with no header", from->rank);
    memcpy(&header, bytes, sizeof header);
    from->pulls.sender = SENDER_COPYING;
    from->pulls.silent_since = 0;

    pull *transfer = from->pulls.oldest;
    if (!transfer || header.id != transfer->id) return;
    if (header.offset != transfer->front) fail("local rank %u sent a chunk out of order", from->rank);
    size_t size = smaller(len - sizeof header, transfer->back - transfer->front);
    copy_from_fragment(transfer->to + transfer->front, (const char *)bytes + sizeof header, size);
    transfer->front += size;
    if (transfer->front == transfer->back) finish_oldest(from);
}

void allow_for_copying(pull_queue *queue) {
    if (queue->sender == SENDER_ASKED) queue->sender = SENDER_COPYING;
}

static bool is_away(pull_queue *queue) {
    if (queue->sender == SENDER_AWAY) return true;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    uint64_t now = clock.tv_sec * UINT64_C(1000000000) + clock.tv_nsec;
    if (!queue->silent_since) queue->silent_since = now;
    if (now - queue->silent_since < PATIENCE[queue->sender]) return false;
    queue->sender = SENDER_AWAY;
    queue->next_read_size = SHORTEST_READ;
    return true;
}

/* If the kernel refuses, the bytes stay missing, and the sender's chunks will bring them. */
static bool read_from_back(peer *from) {
    pull_queue *queue = &from->pulls;
    pull *transfer = queue->oldest;
    size_t size = smaller(queue->next_read_size, transfer->back - transfer->front);
    size_t at = transfer->back - size;
    if (!kernel_read(&queue->access, &transfer->owner, transfer->to + at, transfer->address + at, size))
        return false;
    btl.bytes_read += size;
    queue->next_read_size = smaller(2 * queue->next_read_size, LONGEST_READ);
    transfer->back = at;
    if (transfer->front == transfer->back) finish_oldest(from);
    return true;
}

int read_from_absent_senders(void) {
    int reads = 0;
    /* Callbacks may start transfers, and so add to the list. They see our peers as still being in it. */
    peer *rest = btl.pulling;
    btl.pulling = NULL;
    for (peer *from; (from = rest);) {
        pull_queue *queue = &from->pulls;
        rest = queue->next_listed;
        if (queue->oldest && can_read(queue) && is_away(queue)) reads += read_from_back(from);
        queue->is_listed = false;
        if (queue->oldest && can_read(queue)) list(from);
    }
    return reads;
}

void discard_pulls(peer *from) {
    for (pull *transfer; (transfer = from->pulls.oldest); free(transfer)) from->pulls.oldest = transfer->next;
}
