/* The BTL: ob1's fragments over shmfifo's fragment layer.
 *
 * A send is never refused, because ob1 would retry it out of order. One that finds no room joins
 * its peer's queue, which nothing overtakes, and completes only when the library takes it. So
 * blocking sends wait, and the queue holds only what the application has outstanding or has attached
 * a buffer for. */
#ifndef SHMFIFO_BTL_H
#define SHMFIFO_BTL_H

#include "transfer.h"

#include <pthread.h>

/* Room for any header of ob1 and a small payload. */
enum { DESCRIPTOR_ROOM = 128 };

/* One send. Its first segment is ours; its second, if it has one, is the user's own buffer. */
typedef struct descriptor {
    mca_btl_base_descriptor_t base;
    mca_btl_base_segment_t segments[2];
    struct descriptor *next;
    /* The first segment's memory, if `room` is too small. */
    void *heap;
    mca_btl_base_tag_t tag;
    _Alignas(8) char room[DESCRIPTOR_ROOM];
} descriptor;

struct mca_btl_base_endpoint_t {
    uint32_t rank;
    /* Sends that wait for room, oldest first. */
    descriptor *head, *tail;
    uint64_t queued, queued_bytes;
    bool is_backlogged;
    peer *next_backlogged;
    pull_queue pulls;
    push_queue pushes;
};

typedef struct {
    shmfifo_fragment_endpoint *endpoint;
    peer *peers;
    /* Peers that may have a queue. */
    peer *backlogged;
    /* Peers that we may have to read from, and peers that may be waiting for our chunks. */
    peer *pulling, *pushing;
    /* Descriptors kept for reuse. */
    descriptor *spare;
    size_t spares;
    bool is_progressing;
    /* Whether the site mode has put it in the place of the host's BTL, whose programs must not notice. */
    bool stands_in;
    uint64_t sent, queued, bytes_read;
    /* Guards all of the above. It is recursive, because ob1 sends from inside its callbacks. */
    pthread_mutex_t lock;
} btl_state;

extern btl_state btl;
extern mca_btl_base_module_t btl_module;

static inline void lock(void) {
    if (opal_using_threads()) pthread_mutex_lock(&btl.lock);
}

static inline void unlock(void) {
    if (opal_using_threads()) pthread_mutex_unlock(&btl.lock);
}

static inline size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* descriptor.c */
mca_btl_base_descriptor_t *btl_alloc(mca_btl_base_module_t *module, peer *to, uint8_t order,
                                     size_t size, uint32_t flags);
mca_btl_base_descriptor_t *btl_prepare_src(mca_btl_base_module_t *module, peer *to,
                                           struct opal_convertor_t *convertor, uint8_t order,
                                           size_t reserve, size_t *size, uint32_t flags);
int btl_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *base);
void free_spare_descriptors(void);
/* Packs up to `size` bytes, and returns how many. */
size_t pack_up_to(opal_convertor_t *convertor, void *to, size_t size);

/* Whether a send's bytes can be had only by packing them. */
static inline bool needs_packing(const opal_convertor_t *convertor) {
    return opal_convertor_need_buffers(convertor) || is_on_accelerator(convertor);
}

/* buffered.c */
/* Whether ob1 may take a send as gone though it is yet to be queued. Call it without the lock. */
bool adopt_if_buffered(descriptor *send);

/* traffic.c */
int btl_send(mca_btl_base_module_t *module, peer *to, mca_btl_base_descriptor_t *base,
             mca_btl_base_tag_t tag);
int btl_sendi(mca_btl_base_module_t *module, peer *to, struct opal_convertor_t *convertor,
              void *header, size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
              mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **fallback);
/* Sends a header and a payload if there is room now, even ahead of the peer's queue. Hold the lock. */
bool try_send_parts(const peer *to, uint8_t tag, const void *header, size_t header_size,
                    const void *payload, size_t payload_size);
/* Sends a short message of the BTL's own, in order with ob1's. Hold the lock. */
void send_control(peer *to, uint8_t tag, const void *message, size_t size);
int btl_progress(void);
/* Sees through what peers still need of operations that MPI takes to be complete: the sends that the
 * library has copied, and the news that a long message has been received. */
void btl_flush_at_end(void);

#endif
