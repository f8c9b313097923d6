/* Sending, receiving, and retrying what had to wait. */
#include "btl.h"

#include <string.h>

/* What `btl_send` returns to ob1. */
enum { SEND_QUEUED = 0, SEND_GONE = 1 };

/* A rank closes only in MPI_Finalize, so what is left for it is what it never meant to receive. */
static inline void require_unless_closed(shmfifo_code code) {
    if (OPAL_UNLIKELY(code < 0) && code != SHMFIFO_ERROR_PEER_CLOSED) require(code);
}

static inline bool was_sent(shmfifo_code code) {
    require_unless_closed(code);
    btl.sent += code != SHMFIFO_AGAIN;
    return code != SHMFIFO_AGAIN;
}

bool try_send_parts(const peer *to, uint8_t tag, const void *header, size_t header_size,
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

static void enqueue(peer *to, descriptor *send) {
    send->next = NULL;
    *(to->head ? &to->tail->next : &to->head) = send;
    to->tail = send;
    btl.queued++;
    count(to, send, 1);
    if (!to->is_backlogged) {
        to->is_backlogged = true;
        to->next_backlogged = btl.backlogged;
        btl.backlogged = to;
    }
}

static int send_later(peer *to, descriptor *send) {
    int outcome = adopt_if_buffered(send) ? SEND_GONE : SEND_QUEUED;
    lock();
    enqueue(to, send);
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

void send_control(peer *to, uint8_t tag, const void *message, size_t size) {
    if (!to->head && try_send_parts(to, tag, message, size, NULL, 0)) return;
    descriptor *send = (descriptor *)btl_alloc(&btl_module, to, MCA_BTL_NO_ORDER, size,
                                               MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    memcpy(send->segments[0].seg_addr.pval, message, size);
    send->tag = tag;
    enqueue(to, send);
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
static int retry_queues(void) {
    int sent = 0;
    /* Callbacks send, and so may add to the list. They see our peers as still being in it. */
    peer *rest = btl.backlogged;
    btl.backlogged = NULL;
    for (peer *to; (to = rest);) {
        rest = to->next_backlogged;
        for (descriptor *send; (send = to->head) && try_send(to, send); sent++) {
            to->head = send->next;
            count(to, send, -1);
            complete(to, send, true);
        }
        to->is_backlogged = to->head != NULL;
        if (to->is_backlogged) {
            to->next_backlogged = btl.backlogged;
            btl.backlogged = to;
        }
    }
    return sent;
}

/* Does the work that no arrival prompts, and returns how many sends and reads that was. */
__attribute__((noinline)) static int advance(void) {
    /* Chunks and queued sends want the same room, so they take turns at going first. */
    static bool chunks_go_first;
    chunks_go_first = !chunks_go_first;
    int moved = chunks_go_first ? push_chunks() : 0;
    moved += retry_queues();
    if (!chunks_go_first) moved += push_chunks();
    return moved + read_from_absent_senders();
}

__attribute__((noinline)) static void deliver_own(uint32_t source, uint8_t tag, const void *bytes,
                                                  size_t len) {
    peer *from = &btl.peers[source];
    if (tag == TAG_CHUNK) take_chunk(from, bytes, len);
    else if (tag == TAG_PULL) take_pull(from, bytes, len);
    else take_stop(from, bytes, len);
}

static void deliver(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user;
    if (tag >= TAG_PULL && tag <= TAG_STOP) {
        deliver_own(source, tag, bytes, len);
        return;
    }
    if (OPAL_UNLIKELY(tag >= MCA_BTL_TAG_MAX || !mca_btl_base_active_message_trigger[tag].cbfunc))
        fail("local rank %u sent a fragment with the unknown tag %u", source, tag);
    hand_up(&btl_module, &btl.peers[source], tag, bytes, len);
}

int btl_progress(void) {
    if (opal_using_threads() && pthread_mutex_trylock(&btl.lock) != 0) return 0;
    size_t moved = 0;
    /* A callback may ask for progress in its turn. */
    if (!btl.is_progressing && btl.endpoint) {
        btl.is_progressing = true;
        /* The next poll may be far off, so this one finishes each long message that it could read alone. */
        do {
            size_t arrived = 0;
            require_unless_closed(shmfifo_fragment_poll(btl.endpoint, 0, deliver, NULL, &arrived));
            moved += arrived + (btl.backlogged || btl.pushing || btl.pulling ? advance() : 0);
        } while (OPAL_UNLIKELY(btl.pulling != NULL));
        btl.is_progressing = false;
    }
    unlock();
    return moved;
}

static void discard(void *user, uint32_t source, uint8_t tag, const void *bytes, size_t len) {
    (void)user, (void)source, (void)tag, (void)bytes, (void)len;
}

void btl_flush_at_end(void) {
    /* ob1 has been unloaded by now, so nothing is delivered, and no callback is made. */
    for (peer *to = btl.backlogged; to; to = to->next_backlogged) {
        for (const descriptor *send = to->head; send; send = send->next) {
            if (send->tag != TAG_STOP && send->tag != TAG_FIN) continue;
            const mca_btl_base_segment_t *message = &send->segments[0];
            require_unless_closed(shmfifo_fragment_send_blocking(
                btl.endpoint, to->rank, send->tag, message->seg_addr.pval, message->seg_len, -1, discard, NULL));
        }
    }
    require_unless_closed(shmfifo_fragment_flush(btl.endpoint, -1, discard, NULL));
}
