#include "hosted.h"

enum { ENTRIES = 512 };

/* Threads may tear an entry, so a reader checks it against the request. */
static struct {
    const ompi_request_t *request;
    uint64_t bytes;
    int peer, tag;
    bool is_send;
} table[ENTRIES];

static inline size_t place_of(const ompi_request_t *any) { return (uint32_t)(uintptr_t)any * 0x9e3779b1u / (UINT32_MAX / ENTRIES + 1); }

void note_hosted(const ompi_request_t *made, envelope what) {
    __auto_type entry = &table[place_of(made)];
    STORE(entry->request, made), STORE(entry->bytes, what.bytes);
    STORE(entry->peer, what.peer), STORE(entry->tag, what.tag), STORE(entry->is_send, what.is_send);
}

ompi_communicator_t *if_alive(ompi_communicator_t *comm) {
    for (int id = 0; comm && id < opal_pointer_array_get_size(&ompi_mpi_communicators); id++)
        if (opal_pointer_array_get_item(&ompi_mpi_communicators, id) == comm) return comm;
    return NULL;
}

bool find_envelope(ompi_request_t *any, envelope *found) {
    const request *ours = any->req_free == free_request ? (request *)any : NULL;
    if (ours && !ours->is_collective) {
        ompi_communicator_t *comm = any->req_mpi_object.comm;
        shmfifo_address address = ours->operation.address;
        int peer = address.rank == SHMFIFO_ANY ? MPI_ANY_SOURCE : (int)group_of(comm)->member_of_rank[address.rank];
        return *found = (envelope){comm, peer, address.tag, !ours->is_receive, ours->operation.room}, true;
    }
    __auto_type entry = &table[place_of(any)];
    bool is_collective = ours || any->req_type == OMPI_REQUEST_COLL;
    if (!is_collective && any->req_type != OMPI_REQUEST_PML) return false;
    *found = (envelope){if_alive(any->req_mpi_object.comm), LOAD(entry->peer), LOAD(entry->tag), LOAD(entry->is_send), LOAD(entry->bytes)};
    bool is_known = LOAD(entry->request) == any && (found->tag == COLLECTIVE_TAG) == is_collective;
    if (is_collective && !is_known) *found = (envelope){found->comm, MPI_ANY_SOURCE, COLLECTIVE_TAG, false, 0};
    return is_collective || (is_known && (!found->comm || found->peer < ompi_group_size(found->comm->c_remote_group)));
}
