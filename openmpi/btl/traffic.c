/* Sending, receiving, and retrying what had to wait. */
#include "btl.h"

#include <string.h>

/* What `btl_send` returns to ob1. */
enum { SEND_QUEUED = 0, SEND_GONE = 1 };

static inline bool was_sent(shmfifo_code code) {
    require_unless_closed(code);
    btl.sent += code != SHMFIFO_AGAIN;
    return code != SHMFIFO_AGAIN;
}

/* The caller holds the lock, as for `try_send`, `count`, `list_if_backlogged` and `retry_queues`. */
static inline bool try_send_parts(const peer *to, uint8_t tag, const void *header, size_t header_size,
                                  const void *payload, size_t payload_size) {
    return was_sent(shmfifo_fragment_try_send(btl.endpoint, to->rank, tag, header, header_size,
                                              payload, payload_size));
}

static inline bool try_send(const peer *to, const descriptor *send) {
    const mca_btl_base_segment_t *parts = send->segments;
    return try_send_parts(to, send->tag, parts[0].seg_addr.pval, parts[0].seg_len,
                          parts[1].seg_addr.pval, parts[1].seg_len);
}

static inline void complete(peer *to, descriptor *send, bool call_back) {
    /* The callback may free a descriptor that is not ours to free. */
    bool is_ours = send->base.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (call_back && send->base.des_cbfunc)
        send->base.des_cbfunc(&btl_module, to, &send->base, OPAL_SUCCESS);
    if (is_ours) btl_free(&btl_module, &send->base);
}

/* Tells observers that `send` has joined the queue, or left it if `change` is -1. */
static void count(peer *to, const descriptor *send, int change) {
    to->queued += change;
    to->queued_bytes += change * (send->segments[0].seg_len + send->segments[1].seg_len);
    require(shmfifo_fragment_report_pending(btl.endpoint, to->rank, to->queued, to->queued_bytes));
}

static void list_if_backlogged(peer *to) {
    if (to->is_backlogged || !to->head) return;
    to->is_backlogged = true;
    to->next_backlogged = btl.backlogged;
    btl.backlogged = to;
}

static int send_later(peer *to, descriptor *send) {
    int outcome = adopt_if_buffered(send) ? SEND_GONE : SEND_QUEUED;
    send->next = NULL;
    lock();
    *(to->head ? &to->tail->next : &to->head) = send;
    to->tail = send;
    btl.queued++;
    count(to, send, 1);
    list_if_backlogged(to);
    unlock();
    return outcome;
}

int btl_send(mca_btl_base_module_t *module, peer *to, mca_btl_base_descriptor_t *base,
             mca_btl_base_tag_t tag) {
    (void)module;
    descriptor *send = (descriptor *)base;
    send->tag = tag;
    lock();
    bool is_gone = !to->head && try_send(to, send);
    unlock();
    if (OPAL_UNLIKELY(!is_gone)) return send_later(to, send);
    complete(to, send, base->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK);
    return SEND_GONE;
}

/* A header, and a payload that is scattered in the user's memory. */
typedef struct {
    const void *header;
    size_t header_size;
    opal_convertor_t *convertor;
} scattered;

static void gather(void *user, void *bytes, size_t len) {
    const scattered *from = user;
    size_t payload_size = len - from->header_size;
    memcpy(bytes, from->header, from->header_size);
    if (pack_up_to(from->convertor, (char *)bytes + from->header_size, payload_size) != payload_size)
        fail("a datatype packed to less than its size");
}

int btl_sendi(mca_btl_base_module_t *module, peer *to, opal_convertor_t *convertor, void *header,
              size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
              mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **fallback) {
    size_t size = header_size + payload_size;
    bool is_gone;
    lock();
    if (OPAL_UNLIKELY(to->head != NULL)) {
        is_gone = false;
    } else if (payload_size && needs_packing(convertor)) {
        scattered from = {header, header_size, convertor};
        is_gone = was_sent(shmfifo_fragment_try_write(btl.endpoint, to->rank, tag, size, gather, &from));
    } else {
        void *payload = NULL;
        if (payload_size) opal_convertor_get_current_pointer(convertor, &payload);
        is_gone = try_send_parts(to, tag, header, header_size, payload, payload_size);
    }
    unlock();
    if (OPAL_LIKELY(is_gone)) return OPAL_SUCCESS;
    /* ob1 comes straight back to `btl_send`, with this descriptor or one that it prepares. */
    if (fallback) *fallback = btl_alloc(module, to, order, size, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/* Sends what now has room, and returns how many sends that was. */
__attribute__((noinline)) static int retry_queues(void) {
    int sent = 0;
    /* Callbacks and other threads send, and so may add to the list. They see our peers as still being in it. */
    peer *rest = btl.backlogged;
    btl.backlogged = NULL;
    for (peer *to; (to = rest);) {
        rest = to->next_backlogged;
        for (descriptor *send; (send = to->head) && try_send(to, send); sent++) {
            to->head = send->next;
            count(to, send, -1);
            unlock();
            complete(to, send, true);
            lock();
        }
        to->is_backlogged = false;
        list_if_backlogged(to);
    }
    return sent;
}

/* While the library waits for this handler, other threads may take the lock and send, as the handler may. */
static void deliver(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user;
    if (OPAL_UNLIKELY(tag >= MCA_BTL_TAG_MAX || !mca_btl_base_active_message_trigger[tag].cbfunc))
        fail("local rank %u sent a fragment with the unknown tag %u", source, tag);
    /* The message layer has an announcement too, which must leave its lane even if no receive wants it yet. */
    if (OPAL_UNLIKELY(tag == TAG_RGET)) btl.has_transfers = true;
    unlock();
    hand_up(&btl_module, &btl.peers[source], tag, bytes, len);
    lock();
}

int btl_progress(void) {
    if (!try_lock()) return 0;
    size_t moved = 0;
    /* A callback may ask for progress in its turn, and so may another thread meanwhile. */
    if (!btl.is_polling && btl.endpoint) {
        btl.is_polling = true;
        require_unless_closed(shmfifo_fragment_poll(btl.endpoint, 0, deliver, NULL, &moved));
        if (OPAL_UNLIKELY(btl.backlogged != NULL)) moved += retry_queues();
        if (OPAL_UNLIKELY(btl.has_transfers)) {
            unlock();
            moved += advance_transfers();
            lock();
        }
        btl.is_polling = false;
    }
    unlock();
    return moved;
}

static void discard(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user, (void)source, (void)tag, (void)bytes, (void)len;
}

void btl_flush_at_end(void) {
    /* ob1 has been unloaded by now, so nothing is delivered, and no callback is made. No other thread is in MPI. */
    for (peer *to = btl.backlogged; to; to = to->next_backlogged) {
        for (const descriptor *send = to->head; send; send = send->next) {
            if (send->tag != TAG_FIN) continue;
            const mca_btl_base_segment_t *message = &send->segments[0];
            require_unless_closed(shmfifo_fragment_send_blocking(
                btl.endpoint, to->rank, send->tag, message->seg_addr.pval, message->seg_len, -1, discard, NULL));
        }
    }
    require_unless_closed(shmfifo_fragment_flush(btl.endpoint, -1, discard, NULL));
}
