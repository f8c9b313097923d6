#include "hosted.h"

enum { ENTRIES = 509 };

/* Threads may tear an entry, so a reader checks it against the request. */
static struct {
    const ompi_request_t *request;
    uint64_t bytes;
    int peer, tag;
    bool is_send;
} table[ENTRIES];

void note_hosted(const ompi_request_t *made, envelope what) {
    __auto_type entry = &table[(uintptr_t)made % ENTRIES];
    STORE(entry->request, made), STORE(entry->bytes, what.bytes);
    STORE(entry->peer, what.peer), STORE(entry->tag, what.tag), STORE(entry->is_send, what.is_send);
}

bool find_envelope(ompi_request_t *any, envelope *found) {
    if (any->req_free == free_request) {
        const request *ours = (request *)any;
        ompi_communicator_t *comm = any->req_mpi_object.comm;
        shmfifo_address address = ours->operation.address;
        if (ours->is_collective) return false;
        int peer = address.rank == SHMFIFO_ANY ? MPI_ANY_SOURCE : (int)group_of(comm)->member_of_rank[address.rank];
        return *found = (envelope){comm, peer, address.tag, !ours->is_receive, ours->operation.room}, true;
    }
    __auto_type entry = &table[(uintptr_t)any % ENTRIES];
    if (any->req_type != OMPI_REQUEST_PML || LOAD(entry->request) != any) return false;
    *found = (envelope){any->req_mpi_object.comm, LOAD(entry->peer), LOAD(entry->tag), LOAD(entry->is_send), LOAD(entry->bytes)};
    return found->comm && found->peer < ompi_group_size(found->comm->c_remote_group);
}
