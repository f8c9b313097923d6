/* Long contiguous messages, which their receiver can finish alone.
 *
 * ob1 announces such a message with its address, and keeps the buffer until the receiver's ob1
 * sends the notice that it calls FIN. In between, it asks the receiver's BTL to get the bytes.
 *
 *   1. The receiver sends a PULL, and the sender pushes CHUNKs from the front. Both copy at once,
 *      which is the fastest way.
 *   2. While no chunk comes, the receiver has the kernel read from the back.
 *   3. When front and back meet, the receive is complete. If the kernel read any of it, the sender
 *      may have chunks left, so the receiver sends a STOP. That travels ahead of the FIN, so the
 *      sender never touches a buffer that it has given back.
 *
 * In the site mode, the receiver reads a short message in one go, as vader would, and so it does any
 * that it matches outside a poll, since its next call may be far off.
 *
 * Both sides take a peer's transfers in the order of their PULLs. So a CHUNK or a STOP is either for
 * the oldest one, or for one that has ended, and is then ignored.
 *
 * The BTL's lock guards everything here. */
#ifndef SHMFIFO_BTL_TRANSFER_H
#define SHMFIFO_BTL_TRANSFER_H

#include "../common/common.h"

typedef struct mca_btl_base_endpoint_t peer;

/* Open MPI sets aside the tags from MCA_BTL_TAG_BTL for BTLs, and its own use the first four. */
enum { TAG_PULL = MCA_BTL_TAG_BTL + 12, TAG_CHUNK, TAG_STOP };
/* ob1's tag for a FIN. Its header is not installed. */
enum { TAG_FIN = MCA_BTL_TAG_PML + 9 };

/* Up to this size, asking for chunks costs more than it gains. */
enum { LONGEST_UNPULLED = 64 << 10 };

typedef struct {
    uint64_t id, address, size;
    /* Zero if the receiver cannot use the kernel, so that later messages need not come this way. */
    uint64_t can_read;
} pull_message;

/* It fills a cache line, so that the bytes after it start on one. */
typedef struct {
    uint64_t id, offset, padding[6];
} chunk_header;

typedef struct {
    uint64_t id;
} stop_message;

/* How to find a process, and be sure of it. ob1 carries it in each announcement. */
typedef struct mca_btl_base_registration_handle_t {
    uint64_t pid, cookie_address, cookie;
} identity;

/* kernel.c */

/* What we know of reading one peer's memory. */
typedef enum { ACCESS_UNTRIED, ACCESS_GRANTED, ACCESS_REFUSED } kernel_access;

/* Draws this process's cookie, unless the kernel copy is off. */
void start_kernel_copy(bool is_on);
/* Makes every later read of this process fail. */
void end_kernel_copy(void);
bool is_kernel_copy_on(void);
/* Lets the peers read this process under Yama. By the first long send, they have all attached. */
void admit_readers(void);
identity *own_identity(void);
/* Fills `to` from `address` in `owner`. If it cannot, `to` may hold anything, and access is refused. */
bool kernel_read(kernel_access *access, const identity *owner, void *to, uint64_t address, size_t size);

/* pull.c */

/* What a receiver believes of a sender. */
typedef enum { SENDER_ASKED, SENDER_COPYING, SENDER_AWAY } sender_stage;

/* The transfers from one peer. */
typedef struct {
    struct pull *oldest, *newest;
    uint64_t next_id;
    sender_stage sender;
    /* When a poll first found no new chunk, in nanoseconds, or 0 if none has since the last chunk. */
    uint64_t silent_since;
    size_t next_read_size;
    kernel_access access;
    bool is_listed;
    peer *next_listed;
} pull_queue;

int btl_get(mca_btl_base_module_t *module, peer *from, void *to, uint64_t address, identity *ours,
            identity *theirs, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void *context, void *callback_data);
void take_chunk(peer *from, const void *bytes, size_t len);
/* Notes that we have sent this peer a chunk, which may keep it from sending its own for a while. */
void allow_for_copying(pull_queue *queue);
/* Reads from each sender that has been silent for too long, and returns how many reads that was. */
int read_from_absent_senders(void);
void discard_pulls(peer *from);

/* push.c */

/* The transfers to one peer. */
typedef struct {
    struct push *oldest, *newest;
    bool receiver_cannot_read;
    bool is_listed;
    peer *next_listed;
} push_queue;

identity *btl_register_mem(mca_btl_base_module_t *module, peer *other, void *base, size_t size,
                           uint32_t flags);
int btl_deregister_mem(mca_btl_base_module_t *module, identity *handle);
void take_pull(peer *to, const void *bytes, size_t len);
void take_stop(peer *to, const void *bytes, size_t len);
/* Sends a few chunks to each peer that waits for some, and returns how many in all. */
int push_chunks(void);
void discard_pushes(peer *to);

/* truncation.c */

/* How many of the `size` bytes that ob1 has asked `btl_get` for fit in the receive's buffer. */
size_t bytes_that_fit(const void *callback_data, const void *to, uint64_t address, size_t size);

/* copy.c */

void copy_from_fragment(void *to, const void *from, size_t size);

#endif
