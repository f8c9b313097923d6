/* The short way for the commonest request: a receive into contiguous memory that is started and
 * then waited for.
 *
 * A spare request is kept looking like such a receive under way. A wait takes its result straight
 * from the library, and so leaves it looking the same. Anything else treats it as any request. */
#ifndef SHMFIFO_PML_PLAIN_H
#define SHMFIFO_PML_PLAIN_H

#include "pml.h"

static inline volatile int32_t *references(ompi_communicator_t *comm) {
    return &((opal_object_t *)comm)->obj_reference_count;
}

/* Gives an active request, if there is a spare. The caller has the lock, and must start the operation. */
static inline request *take_plain(ompi_communicator_t *comm, size_t room) {
    request *receive = requests.spares[PLAIN];
    if (OPAL_UNLIKELY(!receive)) return NULL;
    requests.spares[PLAIN] = receive->next;
    requests.spare_count--;
    receive->ompi.req_mpi_object.comm = comm;
    receive->size = room;
    add_to(references(comm), 1);
    enlist(receive);
    return receive;
}

/* Waits for a plain receive as `block_on` does, describes it and frees it. False if the general way
 * must go on. */
__attribute__((always_inline)) static inline bool
finish_plain(request *receive, ompi_status_public_t *status, bool threads) {
    ompi_communicator_t *comm = receive->ompi.req_mpi_object.comm;
    if (OPAL_UNLIKELY(!receive->is_plain || (!threads && !receive->is_active) || receive->ompi.req_complete_cb ||
                      receive->ompi.req_f_to_c_index != MPI_UNDEFINED ||
                      *references(comm) == 1 || requests.spare_count >= MOST_SPARES))
        return false;
    shmfifo_status message;
    shmfifo_code code = threads ? await_briefly(receive, &message) : await_operation(receive, &message);
    if (OPAL_UNLIKELY(code != SHMFIFO_OK)) {
        if (threads) conclude_briefly(receive, code, &message);
        else conclude(receive, code, &message);
        return false;
    }
    describe(status, comm, &message);
    delist(receive);
    receive->next = requests.spares[PLAIN];
    requests.spares[PLAIN] = receive;
    requests.spare_count++;
    if (threads) {
        unlock();
        OBJ_RELEASE(comm);
    } else {
        --*references(comm);
    }
    return true;
}

#endif
