/* Short buffered sends that find no room.
 *
 * ob1 copies one into our descriptor, not the attached buffer, and ends it when we say that it has
 * gone. MPI wants it to end whatever the receiver does, so we say so at once. Meanwhile it holds
 * room in the attached buffer, which bounds the queue and makes MPI_Buffer_detach wait for it. */
#include "btl.h"

#include "ompi/mca/pml/base/pml_base_sendreq.h"

static void return_room(mca_btl_base_module_t *module, peer *to, mca_btl_base_descriptor_t *base,
                        int status) {
    (void)module, (void)to, (void)status;
    RETURN_ATTACHED(base->des_context, base->des_cbdata);
}

bool adopt_if_buffered(descriptor *send) {
    if (send->tag != TAG_MATCH) return false;
    /* A whole message's callback data is its request. */
    const mca_pml_base_send_request_t *request = send->base.des_cbdata;
    if (request->req_send_mode != MCA_PML_BASE_SEND_BUFFERED) return false;
    /* ob1's header is shorter than MPI_BSEND_OVERHEAD. */
    void *room = TAKE_ATTACHED(request->req_base.req_comm, send->segments[0].seg_len);
    if (!room) return false;
    send->base.des_cbfunc = return_room;
    send->base.des_cbdata = room;
    send->base.des_context = request->req_base.req_comm;
    return true;
}
