#include "probe.h"

#include "progress.h"
#include "wait.h"

#include "ompi/message/message.h"

static ompi_message_t *wrap(shmfifo_message *claimed, ompi_communicator_t *comm,
                            const shmfifo_status *found) {
    ompi_message_t *message = ompi_message_alloc();
    if (!message) fail("out of memory for a matched message");
    OBJ_RETAIN(comm);
    message->comm = comm;
    message->req_ptr = claimed;
    message->peer = group_of(comm)->member_of_rank[found->rank];
    message->count = found->len;
    return message;
}

/* The arguments of a probe. It claims what it finds if there is a `message` to fill. */
typedef struct {
    int peer, tag;
    ompi_communicator_t *comm;
    ompi_message_t **message;
    ompi_status_public_t *status;
} search;

__attribute__((always_inline)) static inline bool look(const search *wanted, bool block) {
    ompi_communicator_t *comm = wanted->comm;
    ompi_message_t **message = wanted->message;
    shmfifo_address from = address_of(comm, wanted->peer, wanted->tag);
    shmfifo_message *claimed = NULL;
    shmfifo_status found;
    shmfifo_code code = message ? shmfifo_claim(pml.endpoint, from, block, &claimed, &found)
                                : shmfifo_probe(pml.endpoint, from, block, &found);
    require(code);
    if (message) *message = claimed ? wrap(claimed, comm, &found) : MPI_MESSAGE_NULL;
    if (code == SHMFIFO_OK) describe(wanted->status, comm, found);
    return code == SHMFIFO_OK;
}

static int look_again(void *wanted, bool before_sleep) {
    /* Without threads, a blocked wait would prove a deadlock from its operations, which leave this probe out. */
    return look(wanted, false) ? SHMFIFO_DONE : run_engine(before_sleep && pml.has_threads);
}

__attribute__((noinline)) static int look_once(int peer, int tag, ompi_communicator_t *comm, int *matched,
                                               ompi_message_t **message, ompi_status_public_t *status) {
    *matched = look(&(search){peer, tag, comm, message, status}, false);
    if (!*matched) run_engine_if_due(false);
    return OMPI_SUCCESS;
}

static inline int pml_improbe(int peer, int tag, ompi_communicator_t *comm, int *matched,
                              ompi_message_t **message, ompi_status_public_t *status) {
    if (!shmfifo_probe_is_quiet(pml.idle_check, rank_of(comm, peer))) return look_once(peer, tag, comm, matched, message, status);
    if (message) *message = MPI_MESSAGE_NULL;
    *matched = false;
    return OMPI_SUCCESS;
}

static int pml_mprobe(int peer, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                      ompi_status_public_t *status) {
    search wanted = {peer, tag, comm, message, status};
    if (may_block()) look(&wanted, true);
    else require(shmfifo_wait_with(pml.endpoint, look_again, &wanted));
    return OMPI_SUCCESS;
}

static int pml_iprobe(int peer, int tag, ompi_communicator_t *comm, int *matched,
                      ompi_status_public_t *status) {
    return pml_improbe(peer, tag, comm, matched, NULL, status);
}

static int pml_probe(int peer, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    return pml_mprobe(peer, tag, comm, NULL, status);
}

static int pml_imrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                      ompi_request_t **handle) {
    ompi_communicator_t *comm = (*message)->comm;
    request *receive = new_request(comm, (data){base, count, type}, address_of(comm, (*message)->peer, MPI_ANY_TAG), false);
    int error = hand_over(receive, start_receive(receive, (*message)->req_ptr), handle);
    if (error != OMPI_SUCCESS) return error;
    OBJ_RELEASE(comm);
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    return OMPI_SUCCESS;
}

static int pml_mrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                     ompi_status_public_t *status) {
    ompi_request_t *receive;
    int error = pml_imrecv(base, count, type, message, &receive);
    return error == OMPI_SUCCESS ? wait_and_free(as_ours(receive), status) : error;
}

void offer_probes(mca_pml_base_module_t *module) {
    module->pml_probe = pml_probe;
    module->pml_iprobe = pml_iprobe;
    module->pml_mprobe = pml_mprobe;
    module->pml_improbe = pml_improbe;
    module->pml_mrecv = pml_mrecv;
    module->pml_imrecv = pml_imrecv;
}
