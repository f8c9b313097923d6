/* Long contiguous messages, which the library's message layer moves so that their receiver can finish alone.
 *
 *   1. The sender's ob1 registers the buffer. That starts a synchronous send, with a tag of its own.
 *   2. ob1 announces the message, with the tag, and matches it as it does any other.
 *   3. The receiver's ob1 asks to get the bytes. That starts the receive with that tag.
 *   4. When the receive has ended, ob1 sends its FIN, and the sender's ob1 deregisters the buffer.
 *
 * A receiver whose datatype has gaps skips step 3, and has ob1 send fragments instead. */
#include "btl.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

/* Up to this size, ob1's own fragments are faster, though they need the sender's calls. */
enum { LONGEST_IN_FRAGMENTS = 64 << 10 };

/* A send. */
struct mca_btl_base_registration_handle_t {
    /* The receiver gets this field alone. */
    uint64_t tag;
    LIST_ENTRY(mca_btl_base_registration_handle_t) link;
    shmfifo_request request;
};

/* A receive, and the arguments for ob1's callback at its end. */
typedef struct get {
    TAILQ_ENTRY(get) link;
    shmfifo_request request;
    mca_btl_base_rdma_completion_fn_t callback;
    peer *from;
    void *to, *context, *callback_data;
} get;

/* ob1 wants a registration for a receive's buffer too. Nothing reads it. */
static registration for_any_receive;

/* The mutex guards both lists, the requests in them, and the BTL's calls on the message endpoint. A thread
 * never holds it with the BTL's lock or during a callback. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mca_btl_base_registration_handle_t) sends;
static TAILQ_HEAD(get_list, get) receives = TAILQ_HEAD_INITIALIZER(receives);

static shmfifo_endpoint *enter(void) {
    if (opal_using_threads()) pthread_mutex_lock(&mutex);
    return *btl.messages;
}

static void leave(void) {
    if (opal_using_threads()) pthread_mutex_unlock(&mutex);
}

/* Given no registration, ob1 sends the message in fragments, which is as good where the kernel cannot help. */
registration *btl_register_mem(mca_btl_base_module_t *module, peer *to, void *base, size_t size, uint32_t flags) {
    (void)module;
    if (flags & MCA_BTL_REG_FLAG_LOCAL_WRITE) return &for_any_receive;
    if (!btl.has_kernel_copy || (size <= LONGEST_IN_FRAGMENTS && !btl.stands_in)) return NULL;
    shmfifo_endpoint *endpoint = enter();
    /* Once the tags have run out, they start again only when no send can still have one. */
    if (to->next_tag == SHMFIFO_ANY && LIST_EMPTY(&sends)) to->next_tag = 0;
    registration *send = to->next_tag == SHMFIFO_ANY ? NULL : malloc(sizeof *send);
    if (send) {
        send->tag = to->next_tag++;
        shmfifo_address address = {to->rank, send->tag, BTL_CONTEXT};
        require_unless_closed(shmfifo_isend(endpoint, address, base, size, true, &send->request));
        LIST_INSERT_HEAD(&sends, send, link);
        btl.has_transfers = true;
    }
    leave();
    return send;
}

/* The library may not have heard of the send's end yet, but it will not touch the buffer again: either
 * the receive has all the bytes that it wants, or no receive will ever ask for this tag. */
static void drop_send(registration *send) {
    if (shmfifo_test(&send->request, NULL) == SHMFIFO_AGAIN) shmfifo_cancel(&send->request);
    shmfifo_request_free(&send->request);
    LIST_REMOVE(send, link);
    free(send);
}

int btl_deregister_mem(mca_btl_base_module_t *module, registration *send) {
    (void)module;
    if (send == &for_any_receive) return OPAL_SUCCESS;
    enter();
    drop_send(send);
    leave();
    return OPAL_SUCCESS;
}

/* The next poll may be far off, so this takes the message as far as it can go. */
static bool has_ended(get *receive) {
    shmfifo_code code = shmfifo_test(&receive->request, NULL);
    /* ob1 reports a truncation itself. */
    if (code != SHMFIFO_ERROR_TRUNCATED) require(code);
    return code != SHMFIFO_AGAIN;
}

static void call_back(get *receive) {
    receive->callback(&btl_module, receive->from, receive->to, &for_any_receive, receive->context,
                      receive->callback_data, OPAL_SUCCESS);
    free(receive);
}

int btl_get(mca_btl_base_module_t *module, peer *from, void *to, uint64_t address, registration *ours,
            registration *theirs, size_t size, int flags, int order,
            mca_btl_base_rdma_completion_fn_t callback, void *context, void *callback_data) {
    (void)module, (void)ours, (void)flags, (void)order;
    size_t room = bytes_that_fit(callback_data, to, address, size);
    get *receive = malloc(sizeof *receive);
    if (!receive) fail("out of memory for a receive");
    *receive = (get){.callback = callback, .from = from, .to = to, .context = context, .callback_data = callback_data};
    /* The host's BTL would finish the message now, and so let its sender go on while this rank computes.
     * A poll that is under way will see to that. */
    lock();
    bool must_finish = btl.stands_in && !btl.is_polling;
    unlock();

    shmfifo_address source = {from->rank, theirs->tag, BTL_CONTEXT};
    require(shmfifo_irecv(enter(), source, to, room, &receive->request));
    bool is_done = must_finish && has_ended(receive);
    if (!is_done) TAILQ_INSERT_TAIL(&receives, receive, link);
    btl.has_transfers = true;
    leave();
    if (is_done) call_back(receive);
    return OPAL_SUCCESS;
}

int advance_transfers(void) {
    struct get_list ended = TAILQ_HEAD_INITIALIZER(ended);
    shmfifo_code code = shmfifo_progress(enter());
    require(code);
    int events = code == SHMFIFO_OK;
    /* The completion queue would save this search, but in the site mode the PML takes all of its words. */
    for (get *receive = TAILQ_FIRST(&receives), *next; receive; receive = next) {
        next = TAILQ_NEXT(receive, link);
        if (!has_ended(receive)) continue;
        TAILQ_REMOVE(&receives, receive, link);
        TAILQ_INSERT_TAIL(&ended, receive, link);
    }
    if (!events && LIST_EMPTY(&sends) && TAILQ_EMPTY(&receives)) btl.has_transfers = false;
    leave();
    for (get *receive; (receive = TAILQ_FIRST(&ended)); events++) {
        TAILQ_REMOVE(&ended, receive, link);
        call_back(receive);
    }
    return events;
}

void abandon_transfers(void) {
    enter();
    while (!LIST_EMPTY(&sends)) drop_send(LIST_FIRST(&sends));
    for (get *receive; (receive = TAILQ_FIRST(&receives)); free(receive)) {
        TAILQ_REMOVE(&receives, receive, link);
        shmfifo_request_free(&receive->request);
    }
    btl.has_transfers = false;
    leave();
}
