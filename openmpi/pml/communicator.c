#include "communicator.h"

#include "leaks.h"
#include "leaving.h"
#include "mistakes.h"
#include "names.h"

#include <stdio.h>
#include <stdlib.h>

static int clear_flag(MPI_Comm comm, int key, void *value, void *extra) {
    (void)key, (void)value, (void)extra;
    comm->c_flags &= ~OMPI_COMM_EXTRA_RETAIN;
    return MPI_SUCCESS;
}

/* Makes sure that MPI_Comm_free leaves a new communicator to the requests that still hold it.
 *
 * Each request holds a reference to its communicator, which is enough for all but one kind. Open MPI
 * gives an intercommunicator whose id is below its parent's a spare reference and a flag. While that
 * flag is set, MPI_Comm_free calls itself again until the communicator is gone, and so uses up the
 * requests' references too.
 *
 * Each of those calls reads the flag and then deletes the attributes. So an attribute of ours clears
 * the flag as it is deleted: the second call drops the spare reference, and there is no third. */
static int protect_references(ompi_communicator_t *comm) {
    /* The flag is set later than this, so every intercommunicator gets the attribute. */
    if (!OMPI_COMM_IS_INTER(comm)) return OMPI_SUCCESS;
    int key;
    if (PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clear_flag, &key, NULL) != MPI_SUCCESS)
        return OMPI_ERR_OUT_OF_RESOURCE;
    int error = PMPI_Comm_set_attr(comm, key, NULL);
    /* The key lasts as long as its attribute. */
    PMPI_Comm_free_keyval(&key);
    return error == MPI_SUCCESS ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
}

int refuse_other_job(void) {
    fprintf(stderr, "shmfifo: the PML cannot reach a process of another job: " USE_THE_SITE_MODE "\n");
    return OMPI_ERR_UNREACH;
}

int add_comm(ompi_communicator_t *comm) {
    pml.events++;
    int peers = ompi_group_size(comm->c_remote_group), error = protect_references(comm);
    if (error != OMPI_SUCCESS) return error;
    /* The list of ranks follows the state, and is needed only here. */
    comm_state *state = calloc(1, sizeof *state + peers * sizeof(uint32_t));
    if (!state) return OMPI_ERR_OUT_OF_RESOURCE;
    uint32_t *ranks = (uint32_t *)(state + 1);
    for (int peer = 0; peer < peers; peer++)
        if ((int)(ranks[peer] = local_rank_of(ompi_group_get_proc_name(comm->c_remote_group, peer))) < 0)
            return free(state), refuse_other_job();
    require(shmfifo_group_init(pml.endpoint, ID_OF(comm), ranks, peers, &state->group));
    set_state(comm, state);
    return comm == MPI_COMM_SELF ? meet_in_finalize(comm) : OMPI_SUCCESS;
}

/* At the end no id is used again, and a warning can still name the communicator of each message. */
static void discard_unreceived(const ompi_communicator_t *comm, uint32_t context) {
    shmfifo_message *claimed;
    shmfifo_request nowhere;
    shmfifo_status found;
    while (shmfifo_claim(pml.endpoint, (shmfifo_address){SHMFIFO_ANY, SHMFIFO_ANY, context}, false, &claimed, &found) == SHMFIFO_OK) {
        note_unreceived(comm, (shmfifo_address){found.rank, found.tag, context});
        require(shmfifo_irecv_claimed(claimed, NULL, 0, &nowhere));
        require(shmfifo_request_free(&nowhere));
    }
}

int del_comm(ompi_communicator_t *comm) {
    /* A program that has only sessions never adds MPI_COMM_WORLD, but still deletes it. Requests hold
     * their communicator, so all its sends have ended by now. */
    if (pml.endpoint && is_carried(comm)) {
        if (!is_finalizing()) require(shmfifo_group_retire(pml.endpoint, group_of(comm)));
        else discard_unreceived(comm, group_of(comm)->context), discard_unreceived(comm, group_of(comm)->context + 1);
    }
    outwait_naming();
    if (state_of(comm)) shmfifo_group_free(&state_of(comm)->group);
    free(state_of(comm));
    set_state(comm, NULL);
    return OMPI_SUCCESS;
}
