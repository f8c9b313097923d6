/* Sends and receives. Contiguous data takes the short way, with no request where none is needed. */
#include "background.h"
#include "plain.h"

#include "ompi/mca/coll/base/coll_tags.h"

static inline bool is_plain(mca_pml_base_send_mode_t mode) {
    return mode != MCA_PML_BASE_SEND_BUFFERED && mode != MCA_PML_BASE_SEND_SYNCHRONOUS;
}

/* An alltoall starts all its sends at once. If they would far overflow the pool, it is quicker for each
 * receiver to read its part with the kernel. No collective relies on buffering, so they may wait for that. */
static mca_pml_base_send_mode_t mode_for(data user, int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    bool is_alltoall = tag <= MCA_COLL_BASE_TAG_ALLTOALL && tag >= MCA_COLL_BASE_TAG_ALLTOALLW;
    bool overflows = is_alltoall && is_contiguous(user) && size_of(user) > 16 << 10 &&
                     size_of(user) > (size_t)(1 << 20) / ompi_comm_size(comm);
    return overflows ? MCA_PML_BASE_SEND_SYNCHRONOUS : mode;
}

__attribute__((noinline)) static int
start_any_send(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
               mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **handle) {
    data user = {(void *)base, count, type};
    shmfifo_address to = address_of(comm, peer, tag);
    mode = mode_for(user, tag, mode, comm);
    if (OPAL_UNLIKELY(!is_plain(mode) || !is_contiguous(user) || is_background_tag(tag))) {
        request *send = new_request(comm, user, to, false);
        send->mode = mode;
        return hand_over(send, start_send(send), handle);
    }
    shmfifo_request operation;
    pml.sends++;
    require(shmfifo_isend(pml.endpoint, to, start_of(user), size_of(user), false, &operation));
    shmfifo_code code = shmfifo_check(&operation, NULL);
    require(code);
    if (code == SHMFIFO_OK) {
        *handle = &ompi_request_empty;
        return OMPI_SUCCESS;
    }
    request *send = new_request(comm, user, to, false);
    adopt_send(send, &operation);
    return hand_over(send, OMPI_SUCCESS, handle);
}

static int pml_isend(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                     ompi_request_t **handle) {
    data user = {(void *)base, count, type};
    /* Any error will come again. */
    if (OPAL_LIKELY(is_plain(mode) && is_contiguous(user) && !is_background_tag(tag)) &&
        shmfifo_try_send(pml.endpoint, address_of(comm, peer, tag), start_of(user), size_of(user)) ==
            SHMFIFO_OK) {
        pml.sends++;
        *handle = &ompi_request_empty;
        return OMPI_SUCCESS;
    }
    return start_any_send(base, count, type, peer, tag, mode, comm, handle);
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
    data user = {(void *)base, count, type};
    request *send = new_request(comm, user, address_of(comm, peer, tag), true);
    send->mode = mode_for(user, tag, mode, comm);
    return hand_over(send, OMPI_SUCCESS, handle);
}

__attribute__((noinline)) static int
start_any_receive(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                  ompi_communicator_t *comm, ompi_request_t **handle) {
    request *receive = new_request(comm, (data){base, count, type}, address_of(comm, peer, tag), false);
    return hand_over(receive, start_receive(receive, NULL), handle);
}

static int pml_irecv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                     ompi_communicator_t *comm, ompi_request_t **handle) {
    data user = {base, count, type};
    if (OPAL_LIKELY(is_contiguous(user) && !is_background_tag(tag))) {
        size_t room = size_of(user);
        lock();
        request *receive = take_plain(comm, room);
        if (OPAL_LIKELY(receive != NULL)) {
            *handle = &receive->ompi;
            shmfifo_address from = receive->address = address_of(comm, peer, tag);
            require(shmfifo_irecv(pml.endpoint, from, start_of(user), room, &receive->operation));
        }
        unlock();
        if (OPAL_LIKELY(receive != NULL)) return OMPI_SUCCESS;
    }
    return start_any_receive(base, count, type, peer, tag, comm, handle);
}

static int pml_recv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                    ompi_communicator_t *comm, ompi_status_public_t *status) {
    data user = {base, count, type};
    if (OPAL_LIKELY(is_contiguous(user) && may_block())) {
        shmfifo_status message;
        shmfifo_code code =
            shmfifo_recv(pml.endpoint, address_of(comm, peer, tag), start_of(user), size_of(user), &message);
        return describe_receipt(status, comm, code, &message);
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
