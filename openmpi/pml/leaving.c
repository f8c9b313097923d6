/* Open MPI's own barrier in MPI_Finalize is not made of messages, and so could prove no deadlock. Ours must
 * end before that one begins, since mpirun can crash or hang if a job is aborted while ranks are in it.
 * MPI_Finalize first deletes the attributes of MPI_COMM_SELF, the oldest last, so ours is one of those.
 * It stops at one whose deletion fails, and then the rank comes to the meeting from a later poll. */
#include "leaving.h"

#include "request.h"
#include "summary.h"

#include "ompi/attribute/attribute.h"
#include "ompi/runtime/params.h"

void meet_other_ranks(void) {
    if (pml.is_leaving) return;
    pml.is_leaving = true;
    /* Once it is closing, the requests' communicators are gone. */
    if (!pml.is_closing) note_unfinished_requests();
    if (pml.before_leaving && !pml.is_closing) pml.before_leaving();
    shmfifo_code code = ompi_async_mpi_finalize ? SHMFIFO_OK : shmfifo_barrier(pml.endpoint);
    if (code == SHMFIFO_ERROR_DEADLOCK) require(code);
    if (!pml.is_closing) give_summary();
}

static int meet(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    meet_other_ranks();
    return MPI_SUCCESS;
}

int meet_in_finalize(ompi_communicator_t *self) {
    /* MPI's own calls cannot be used before MPI_Init has returned. */
    ompi_attribute_fn_ptr_union_t copy = {.attr_communicator_copy_fn = (void *)MPI_COMM_NULL_COPY_FN};
    ompi_attribute_fn_ptr_union_t delete = {.attr_communicator_delete_fn = meet};
    int key, error = ompi_attr_create_keyval(COMM_ATTR, copy, delete, &key, NULL, 0, NULL);
    if (error != OMPI_SUCCESS) return error;
    error = ompi_attr_set_c(COMM_ATTR, self, &self->c_keyhash, key, NULL, false);
    ompi_attr_free_keyval(COMM_ATTR, &key, false);
    return error;
}
