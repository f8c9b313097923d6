/* The sender's side of a long contiguous message: see transfer.h. */
#include "btl.h"

#include <stdlib.h>
#include <string.h>

/* Longer chunks would keep the receiver waiting for the first. */
enum { LONGEST_CHUNK = 32 << 10 };
/* After this many chunks to a peer we poll again, as it may have sent a STOP. */
enum { CHUNKS_PER_POLL = 32 };

typedef struct push {
    struct push *next;
    uint64_t id;
    const char *from;
    size_t sent, size;
} push;

/* Nothing needs registering, but ob1 announces a message only if its buffer gets a handle. Without
 * one it sends the message in fragments itself, which is as good where the kernel cannot help. */
identity *btl_register_mem(mca_btl_base_module_t *module, peer *other, void *base, size_t size,
                           uint32_t flags) {
    (void)module, (void)base;
    bool is_for_receive = flags & MCA_BTL_REG_FLAG_LOCAL_WRITE;
    if (is_for_receive) return own_identity();
    /* ob1's own way is faster for these, but needs the sender's calls. */
    if (size <= LONGEST_UNPULLED && !btl.stands_in) return NULL;
    lock();
    bool can_be_read = is_kernel_copy_on() && !other->pushes.receiver_cannot_read;
    if (can_be_read) admit_readers();
    unlock();
    return can_be_read ? own_identity() : NULL;
}

int btl_deregister_mem(mca_btl_base_module_t *module, identity *handle) {
    (void)module, (void)handle;
    return OPAL_SUCCESS;
}

static void list(peer *to) {
    to->pushes.is_listed = true;
    to->pushes.next_listed = btl.pushing;
    btl.pushing = to;
}

/* The chunks go after the poll, which may yet deliver this transfer's STOP. */
void take_pull(peer *to, const void *bytes, size_t len) {
    pull_message message;
    if (len != sizeof message) fail("local rank %u sent a pull of %zu bytes", to->rank, len);
    memcpy(&message, bytes, sizeof message);
    push *transfer = malloc(sizeof *transfer);
    if (!transfer) fail("out of memory for a send");
    *transfer = (push){.id = message.id, .from = (const char *)(uintptr_t)message.address, .size = message.size};
    push_queue *queue = &to->pushes;
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = transfer;
    queue->newest = transfer;
    queue->receiver_cannot_read = !message.can_read;
    if (!queue->is_listed) list(to);
}

static void drop_oldest(push_queue *queue) {
    push *transfer = queue->oldest;
    queue->oldest = transfer->next;
    free(transfer);
}

void take_stop(peer *to, const void *bytes, size_t len) {
    stop_message message;
    if (len != sizeof message) fail("local rank %u sent a stop of %zu bytes", to->rank, len);
    memcpy(&message, bytes, sizeof message);
    if (to->pushes.oldest && to->pushes.oldest->id == message.id) drop_oldest(&to->pushes);
}

/* False if there is no room. */
static bool push_chunk(peer *to) {
    push *transfer = to->pushes.oldest;
    chunk_header header = {.id = transfer->id, .offset = transfer->sent};
    size_t most = smaller(LONGEST_CHUNK, btl_module.btl_max_send_size - sizeof header);
    size_t size = smaller(most, transfer->size - transfer->sent);
    if (!try_send_parts(to, TAG_CHUNK, &header, sizeof header, transfer->from + transfer->sent, size))
        return false;
    transfer->sent += size;
    allow_for_copying(&to->pulls);
    if (transfer->sent == transfer->size) drop_oldest(&to->pushes);
    return true;
}

int push_chunks(void) {
    int chunks = 0;
    peer *rest = btl.pushing;
    btl.pushing = NULL;
    for (peer *to; (to = rest);) {
        rest = to->pushes.next_listed;
        for (int n = 0; n < CHUNKS_PER_POLL && to->pushes.oldest && push_chunk(to); n++) chunks++;
        to->pushes.is_listed = false;
        if (to->pushes.oldest) list(to);
    }
    return chunks;
}

void discard_pushes(peer *to) {
    while (to->pushes.oldest) drop_oldest(&to->pushes);
}
