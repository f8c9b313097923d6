/* The BTL: ob1's fragments over shmfifo's fragment layer, and its long messages over the message layer.
 *
 * A send is never refused, because ob1 would retry it out of order. One that finds no room joins
 * its peer's queue, which nothing overtakes, and completes only when the library takes it. So
 * blocking sends wait, and the queue holds only what the application has outstanding or has attached
 * a buffer for. */
#pragma once

#include "standby.h"

#include <sched.h>
#include <stdatomic.h>

/* ob1's tags for a whole message, for the announcement of a long one, and for the receiver's notice
 * that it has got the long one. ob1's header is not installed. */
enum { TAG_MATCH = MCA_BTL_TAG_PML + 1, TAG_RGET = MCA_BTL_TAG_PML + 3, TAG_FIN = MCA_BTL_TAG_PML + 9 };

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

typedef struct mca_btl_base_endpoint_t {
    /* It never changes. */
    uint32_t rank;
    /* The tag of the next long message to this peer. The mutex in rendezvous.c guards it. */
    uint32_t next_tag;
    /* The BTL's lock guards the rest. These are the sends that wait for room, oldest first. */
    descriptor *head, *tail;
    uint64_t queued, queued_bytes;
    bool is_backlogged;
    struct mca_btl_base_endpoint_t *next_backlogged;
} peer;

typedef struct {
    /* These five change only as MPI starts and ends, so any thread may read them. */
    shmfifo_fragment_endpoint *endpoint;
    /* Where the endpoint for long messages is kept. */
    shmfifo_endpoint *const *messages;
    peer *peers;
    /* Whether the site mode has put the BTL in the place of the host's, whose programs must not notice. */
    bool stands_in;
    bool has_kernel_copy;
    /* Whether a poll must also poll the message layer. Any thread may set it. Only the thread that is
     * polling clears it, with the mutex in rendezvous.c. */
    atomic_bool has_transfers;
    /* The lock. It guards the fields below and every call on `endpoint`. It is given up around each of
     * ob1's callbacks, since those send, and take locks that other threads hold while they send. */
    atomic_bool is_locked;
    /* Whether a thread is polling. It stays set during callbacks, and keeps other polls out. */
    bool is_polling;
    /* Peers that may have a queue. */
    peer *backlogged;
    /* Descriptors kept for reuse. */
    descriptor *spare;
    size_t spares;
    /* For the report: the fragments that were sent, and those that had to wait first. */
    uint64_t sent, queued;
} btl_state;

extern btl_state btl;
extern mca_btl_base_module_t btl_module;

/* Giving a mutex back takes an atomic instruction, which would wait for the last send's cache miss. */
static inline bool try_lock(void) {
    /* Pairs with the release in `unlock`. */
    return !opal_using_threads() || !atomic_exchange_explicit(&btl.is_locked, true, memory_order_acquire);
}

static inline void lock(void) {
    while (OPAL_UNLIKELY(!try_lock())) sched_yield();
}

static inline void unlock(void) {
    atomic_store_explicit(&btl.is_locked, false, memory_order_release);
}

/* A rank closes only in MPI_Finalize, so what is left for it is what it never meant to receive. */
static inline void require_unless_closed(shmfifo_code code) {
    if (OPAL_UNLIKELY(code < 0) && code != SHMFIFO_ERROR_PEER_CLOSED) require(code);
}

/* Every function below is called without the lock. */

/* descriptor.c */
mca_btl_base_descriptor_t *btl_alloc(mca_btl_base_module_t *module, peer *to, uint8_t order,
                                     size_t size, uint32_t flags);
mca_btl_base_descriptor_t *btl_prepare_src(mca_btl_base_module_t *module, peer *to,
                                           struct opal_convertor_t *convertor, uint8_t order,
                                           size_t reserve, size_t *size, uint32_t flags);
int btl_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *base);
void free_spare_descriptors(void);

/* Whether a send's bytes can be had only by packing them. */
static inline bool needs_packing(const opal_convertor_t *convertor) {
    return opal_convertor_need_buffers(convertor) || is_on_accelerator(convertor);
}

/* buffered.c */
/* Whether ob1 may take a send as gone though it is yet to be queued. */
bool adopt_if_buffered(descriptor *send);

/* rendezvous.c */
typedef mca_btl_base_registration_handle_t registration;
/* ob1 sends this much of a registration to the receiver. */
enum { REGISTRATION_BYTES = sizeof(uint64_t) };
registration *btl_register_mem(mca_btl_base_module_t *module, peer *to, void *base, size_t size, uint32_t flags);
int btl_deregister_mem(mca_btl_base_module_t *module, registration *send);
int btl_get(mca_btl_base_module_t *module, peer *from, void *to, uint64_t address, registration *ours,
            registration *theirs, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void *context, void *callback_data);
/* Polls the message layer, and returns how much has happened. Only the thread that is polling calls it. */
int advance_transfers(void);
/* Gives up the long messages that the program has left unfinished, so that closing does not wait for them. */
void abandon_transfers(void);

/* segment.c */
/* Joins a second segment beside the one called `name`, and takes the second's part of the pool out of `config`. */
shmfifo_endpoint *attach_for_long_messages(shmfifo_config *config, const segment_name name);

/* traffic.c */
int btl_send(mca_btl_base_module_t *module, peer *to, mca_btl_base_descriptor_t *base,
             mca_btl_base_tag_t tag);
int btl_sendi(mca_btl_base_module_t *module, peer *to, struct opal_convertor_t *convertor,
              void *header, size_t header_size, size_t payload_size, uint8_t order, uint32_t flags,
              mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **fallback);
int btl_progress(void);
/* Sees through what peers still need of operations that MPI takes to be complete: the sends that the
 * library has copied, and the news that a long message has been received. */
void btl_flush_at_end(void);

/* truncation.c */
/* How many of the `size` bytes that ob1 has asked `btl_get` for fit in the receive's buffer. */
size_t bytes_that_fit(const void *callback_data, const void *to, uint64_t address, size_t size);
