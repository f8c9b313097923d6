#include "router.h"

#include "lending.h"
#include "pacing.h"

#include "../pml/counters.h"

#include "ompi/message/message.h"

typedef mca_pml_base_send_mode_t send_mode;

#define ROUTE(comm, call) (is_carried(comm) ? direct.call : host.call)

static inline void check(const void *base, size_t count, ompi_datatype_t *type) {
    if (OPAL_UNLIKELY(pml.checks_buffers) && is_out_of_reach((data){(void *)base, count, type}))
        fail("the PML cannot reach a buffer on an accelerator: use `--mca pml_shmfifo_enable on` in place of "
             "`--mca pml shmfifo`, which leaves such jobs to Open MPI's own transports");
}

/* Makes a blocking call or a probe, with the thread known to be after `what`. */
#define AFTER(what, call)                          \
    ({                                             \
        thread_state *own = own_state();           \
        const envelope *outer = own->message;      \
        own->message = &(what);                    \
        int result = call;                         \
        own->message = outer;                      \
        result;                                    \
    })

/* The same for a call that waits, which the summary counts. */
#define WAITING(what, call)                        \
    ({                                             \
        uint64_t since = begin_wait(own_state());  \
        int outcome = AFTER(what, call);           \
        if (since) count_wait(since, counters_of((envelope){if_alive((what).comm), (what).peer, 0, false, 0})); \
        outcome;                                   \
    })

/* Notes a send or a receive that begins. */
static inline envelope begin(data user, int peer, int tag, ompi_communicator_t *comm, bool is_send) {
    envelope what = {comm, peer, tag, is_send, size_of(user)};
    check(user.base, user.count, user.type), note_move();
    if (OPAL_UNLIKELY(pml.counters != NULL) && is_send) count_send(what);
    return what;
}

/* Passes on the result of a call that has made a request. */
static inline int made(int error, ompi_request_t **handle, envelope what) {
    if (error == OMPI_SUCCESS && !is_carried(what.comm)) note_hosted(*handle, what);
    return error;
}

static int route_isend(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag, send_mode mode,
                       ompi_communicator_t *comm, ompi_request_t **handle) {
    data user = {(void *)base, count, type};
    envelope what = begin(user, peer, tag, comm, true);
    if (OPAL_UNLIKELY(is_marker_due(user, peer, mode, comm))) return made(send_marker(user, peer, tag, comm, handle), handle, what);
    int error = ROUTE(comm, pml_isend(base, count, type, peer, tag, mode, comm, handle));
    if (!is_carried(comm)) note_inside_mpi();
    return made(error, handle, what);
}

static int route_send(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag, send_mode mode,
                      ompi_communicator_t *comm) {
    data user = {(void *)base, count, type};
    envelope what = begin(user, peer, tag, comm, true);
    if (OPAL_LIKELY(!is_marker_due(user, peer, mode, comm))) {
        int error = WAITING(what, ROUTE(comm, pml_send(base, count, type, peer, tag, mode, comm)));
        if (!is_carried(comm)) note_inside_mpi();
        return error;
    }
    ompi_request_t *handle;
    int error = send_marker(user, peer, tag, comm, &handle);
    return error == OMPI_SUCCESS ? WAITING(what, wait_at_gate(&handle)) : error;
}

static int route_isend_init(const void *base, size_t count, ompi_datatype_t *type, int peer, int tag, send_mode mode,
                            ompi_communicator_t *comm, ompi_request_t **handle) {
    check(base, count, type);
    envelope what = {comm, peer, tag, true, count * type->super.size};
    return made(ROUTE(comm, pml_isend_init(base, count, type, peer, tag, mode, comm, handle)), handle, what);
}

static int route_irecv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag, ompi_communicator_t *comm,
                       ompi_request_t **handle) {
    envelope what = begin((data){base, count, type}, peer, tag, comm, false);
    note_wanted(peer, tag, comm, true);
    return made(ROUTE(comm, pml_irecv(base, count, type, peer, tag, comm, handle)), handle, what);
}

static int route_recv(void *base, size_t count, ompi_datatype_t *type, int peer, int tag, ompi_communicator_t *comm,
                      ompi_status_public_t *status) {
    envelope what = begin((data){base, count, type}, peer, tag, comm, false);
    ompi_status_public_t ignored, *got = status ?: &ignored;
    forget_wanted();
    note_wanted(peer, tag, comm, true);
    int error = WAITING(what, ({
        int code = ROUTE(comm, pml_recv(base, count, type, peer, tag, comm, got));
        if (code == OMPI_SUCCESS) what.peer = got->MPI_SOURCE;
        code;
    }));
    /* Only ob1 gives the whole length of such a message. */
    if (OPAL_UNLIKELY(error == MPI_ERR_TRUNCATE) && !is_carried(comm) && got->_ucount > what.bytes)
        explain_truncation(comm, got->MPI_SOURCE, got->MPI_TAG, got->_ucount, what.bytes);
    return error;
}

static int route_irecv_init(void *base, size_t count, ompi_datatype_t *type, int peer, int tag,
                            ompi_communicator_t *comm, ompi_request_t **handle) {
    check(base, count, type);
    return made(ROUTE(comm, pml_irecv_init(base, count, type, peer, tag, comm, handle)), handle, (envelope){comm, peer, tag, false, 0});
}

static int route_start(size_t count, ompi_request_t **handles) {
    int error = OMPI_SUCCESS;
    note_move();
    for (size_t i = 0; i < count && error == OMPI_SUCCESS; i++) {
        if (!handles[i] || handles[i]->req_type != OMPI_REQUEST_PML || !handles[i]->req_start) continue;
        envelope what;
        if (OPAL_UNLIKELY(pml.counters != NULL) && find_envelope(handles[i], &what) && what.comm && what.is_send) count_send(what);
        error = handles[i]->req_start(1, &handles[i]);
    }
    return error;
}

#define PROBED ((envelope){comm, peer, tag, false, 0})

static int route_iprobe(int peer, int tag, ompi_communicator_t *comm, int *matched, ompi_status_public_t *status) {
    note_wanted(peer, tag, comm, false);
    return AFTER(PROBED, ROUTE(comm, pml_iprobe(peer, tag, comm, matched, status)));
}

static int route_probe(int peer, int tag, ompi_communicator_t *comm, ompi_status_public_t *status) {
    note_wanted(peer, tag, comm, false);
    return WAITING(PROBED, ROUTE(comm, pml_probe(peer, tag, comm, status)));
}

/* Not every host keeps a claimed message's communicator alive, and its receive is routed by that. */
static int route_improbe(int peer, int tag, ompi_communicator_t *comm, int *matched, ompi_message_t **message,
                         ompi_status_public_t *status) {
    note_wanted(peer, tag, comm, false);
    int error = AFTER(PROBED, ROUTE(comm, pml_improbe(peer, tag, comm, matched, message, status)));
    if (error == OMPI_SUCCESS && *matched && !is_carried(comm)) OBJ_RETAIN(comm);
    return error;
}

static int route_mprobe(int peer, int tag, ompi_communicator_t *comm, ompi_message_t **message,
                        ompi_status_public_t *status) {
    note_wanted(peer, tag, comm, false);
    int error = WAITING(PROBED, ROUTE(comm, pml_mprobe(peer, tag, comm, message, status)));
    if (error == OMPI_SUCCESS && !is_carried(comm)) OBJ_RETAIN(comm);
    return error;
}

static int route_imrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                        ompi_request_t **handle) {
    ompi_communicator_t *comm = (*message)->comm;
    check(base, count, type);
    COUNT(lately.receives), note_move();
    if (is_carried(comm)) return direct.pml_imrecv(base, count, type, message, handle);
    envelope what = {comm, (*message)->peer, MPI_ANY_TAG, false, 0};
    int error = made(host.pml_imrecv(base, count, type, message, handle), handle, what);
    OBJ_RELEASE(comm);
    return error;
}

static int route_mrecv(void *base, size_t count, ompi_datatype_t *type, ompi_message_t **message,
                       ompi_status_public_t *status) {
    ompi_communicator_t *comm = (*message)->comm;
    check(base, count, type);
    COUNT(lately.receives), note_move();
    if (is_carried(comm)) return direct.pml_mrecv(base, count, type, message, status);
    int error = host.pml_mrecv(base, count, type, message, status);
    OBJ_RELEASE(comm);
    return error;
}

void install_calls(const mca_pml_base_module_t *calls) {
    mca_pml.pml_isend = calls->pml_isend;
    mca_pml.pml_send = calls->pml_send;
    mca_pml.pml_isend_init = calls->pml_isend_init;
    mca_pml.pml_irecv = calls->pml_irecv;
    mca_pml.pml_recv = calls->pml_recv;
    mca_pml.pml_irecv_init = calls->pml_irecv_init;
    mca_pml.pml_start = calls->pml_start;
    mca_pml.pml_iprobe = calls->pml_iprobe;
    mca_pml.pml_probe = calls->pml_probe;
    mca_pml.pml_improbe = calls->pml_improbe;
    mca_pml.pml_mprobe = calls->pml_mprobe;
    mca_pml.pml_imrecv = calls->pml_imrecv;
    mca_pml.pml_mrecv = calls->pml_mrecv;
}

/* Another thread may be calling meanwhile, but only on a communicator for which both ways are right. */
void start_routing(void) {
    static const mca_pml_base_module_t routed = {
        .pml_isend = route_isend,     .pml_send = route_send,     .pml_isend_init = route_isend_init,
        .pml_irecv = route_irecv,     .pml_recv = route_recv,     .pml_irecv_init = route_irecv_init,
        .pml_start = route_start,     .pml_iprobe = route_iprobe, .pml_probe = route_probe,
        .pml_improbe = route_improbe, .pml_mprobe = route_mprobe, .pml_imrecv = route_imrecv,
        .pml_mrecv = route_mrecv,
    };
    pml.checks_buffers = has_accelerator();
    install_calls(&routed);
}
