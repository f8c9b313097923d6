#include "transfer.h"

#include "progress.h"
#include "wait.h"

static inline bool is_plain(mca_pml_base_send_mode_t mode) {
    return mode != MCA_PML_BASE_SEND_BUFFERED && mode != MCA_PML_BASE_SEND_SYNCHRONOUS;
}

/* An alltoall starts all its sends at once. If they would far overflow the pool, it is quicker for each
 * receiver to read its part with the kernel. No collective relies on buffering, so they may wait for that. */
static bool is_better_read(data user, int tag, ompi_communicator_t *comm) {
    bool is_alltoall = tag <= MCA_COLL_BASE_TAG_ALLTOALL && tag >= MCA_COLL_BASE_TAG_ALLTOALLW;
    return is_alltoall && is_contiguous(user) && size_of(user) > 16 << 10 &&
           size_of(user) > (size_t)(1 << 20) / ompi_comm_size(comm);
}

/* A standard send of contiguous data. In memory, it needs no saving while the short way is tried. */
typedef struct {
    const void *bytes;
    size_t size;
    shmfifo_address to;
    ompi_communicator_t *comm;
} plain_send;

/* It makes a request only if the send does not end at once. */
__attribute__((noinline)) static int start_plain_send(const plain_send *send, ompi_request_t **handle) {
    data user = {(void *)send->bytes, send->size, MPI_BYTE};
    bool is_synchronous = is_better_read(user, send->to.tag, send->comm);
    shmfifo_request started;
    require(shmfifo_isend(pml.endpoint, send->to, send->bytes, send->size, is_synchronous, &started));
    shmfifo_code code = shmfifo_check(&started, NULL);
    require(code);
    if (code == SHMFIFO_OK) return OMPI_SUCCESS;
    request *made = new_request(send->comm, user, send->to, false);
    return hand_over(made, submit(made, &started), handle);
}

static request *new_send(data user, int peer, int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                         bool persistent) {
    request *send = new_request(comm, user, address_of(comm, peer, tag), persistent);
    send->mode = is_better_read(user, tag, comm) ? MCA_PML_BASE_SEND_SYNCHRONOUS : mode;
    return send;
}

__attribute__((noinline)) static int
start_any_send(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
               mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    request *send = new_send((data){(void *)base, count, type}, peer, tag, mode, comm, false);
    return hand_over(send, start_send(send), handle);
}

static int pml_isend(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    const data user = {(void *)base, count, type};
    if (OPAL_UNLIKELY(!is_plain(mode) || !has_no_gaps(type) || is_background_tag(tag)))
        return start_any_send(base, count, type, peer, tag, mode, comm, handle);
    const shmfifo_address to = address_in(group_of(comm)->context + (tag < 0), rank_of(comm, peer), tag);
    const plain_send send = {start_of(user), size_of(user), to, comm};
    pml.sends++;
    *handle = &ompi_request_empty;
    /* Any error will come again. */
    bool has_gone = shmfifo_try_send(pml.endpoint, to, send.bytes, send.size) == SHMFIFO_OK;
    return OPAL_LIKELY(has_gone) ? OMPI_SUCCESS : start_plain_send(&send, handle);
}

static int pml_send(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                    mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    data user = {(void *)base, count, type};
    if (OPAL_LIKELY(mode != MCA_PML_BASE_SEND_BUFFERED && is_contiguous(user) && may_block())) {
        pml.sends++;
        require(shmfifo_send(pml.endpoint, address_of(comm, peer, tag), start_of(user), size_of(user),
                             mode == MCA_PML_BASE_SEND_SYNCHRONOUS));
        return OMPI_SUCCESS;
    }
    ompi_request_t *send;
    int error = pml_isend(base, count, type, peer, tag, mode, comm, &send);
    if (error != OMPI_SUCCESS || send == &ompi_request_empty) return error;
    return wait_and_free(as_ours(send), MPI_STATUS_IGNORE);
}

static int pml_isend_init(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                          mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                          ompi_request_t **handle) {
    return hand_over(new_send((data){(void *)base, count, type}, peer, tag, mode, comm, true), OMPI_SUCCESS, handle);
}

/* Starts a plain receive with one of this thread's spares, which it must have. */
static inline int start_plain(thread_state *own, bool threads, data user, int peer, int tag, bool is_internal,
                              ompi_communicator_t *comm, ompi_request_t **handle) {
    request *receive = take_spare(own);
    shmfifo_operation *operation = &receive->operation;
    *handle = &receive->ompi;
    receive->ompi.req_mpi_object.comm = comm;
    operation->buffer = start_of(user), operation->room = size_of(user);
    operation->address.tag = tag, operation->address.context = group_of(comm)->context + is_internal;
    operation->address.rank = rank_of(comm, peer);
    if (threads) opal_atomic_add_fetch_32(references(comm), 1);
    else ++*(int32_t *)references(comm);
    require(shmfifo_submit_recv(pml.endpoint, operation));
    return OMPI_SUCCESS;
}

__attribute__((noinline)) static int start_any_receive(void *base, size_t count, ompi_datatype_t *type, int peer,
                                                       int tag, ompi_communicator_t *comm, ompi_request_t **handle) {
    /* A barrier's receives have no buffer, and the library's short way wants an address. */
    const data user = {count ? base : (void *)&pml, count, type};
    thread_state *own = own_state();
    if (own->spares && has_no_gaps(type) && !is_background_tag(tag))
        return start_plain(own, pml.has_threads, user, peer, tag, tag < MPI_ANY_TAG, comm, handle);
    request *receive = new_request(comm, user, address_of(comm, peer, tag), false);
    return hand_over(receive, start_receive(receive, NULL), handle);
}

/* The commonest case comes first, and calls nothing but the library. With threads, `only_thread` has no spares. */
static int pml_irecv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                     ompi_communicator_t *comm, ompi_request_t **handle) {
    if (OPAL_UNLIKELY(!only_thread.spares || !has_no_gaps(type) || tag < MPI_ANY_TAG))
        return start_any_receive(base, count, type, peer, tag, comm, handle);
    return start_plain(&only_thread, false, (data){base, count, type}, peer, tag, false, comm, handle);
}

static int pml_recv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                    ompi_communicator_t *comm, ompi_status_public_t *status) {
    data user = {base, count, type};
    if (OPAL_LIKELY(is_contiguous(user) && may_block())) {
        shmfifo_status message;
        shmfifo_code code =
            shmfifo_recv(pml.endpoint, address_of(comm, peer, tag), start_of(user), size_of(user), &message);
        return describe_receipt(status, comm, code, &message, size_of(user));
    }
    ompi_request_t *receive;
    int error = pml_irecv(base, count, type, peer, tag, comm, &receive);
    return error == OMPI_SUCCESS ? wait_and_free(as_ours(receive), status) : error;
}

static int pml_irecv_init(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                          ompi_communicator_t *comm, ompi_request_t **handle) {
    request *receive = new_request(comm, (data){base, count, type}, address_of(comm, peer, tag), true);
    receive->is_receive = true;
    return hand_over(receive, OMPI_SUCCESS, handle);
}

void offer_transfers(mca_pml_base_module_t *module) {
    module->pml_send = pml_send;
    module->pml_isend = pml_isend;
    module->pml_isend_init = pml_isend_init;
    module->pml_recv = pml_recv;
    module->pml_irecv = pml_irecv;
    module->pml_irecv_init = pml_irecv_init;
}
