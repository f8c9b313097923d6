#include "leaders.h"

#include <stdlib.h>

static int rank_of_leader(leaders all, int leader) {
    return leader == all.first ? all.root : all.members[all.starts ? all.starts[leader] : leader];
}

/* The rank of the leader that is so far after the first. */
static int rank_at(leaders all, int distance) { return rank_of_leader(all, (all.first + distance) % all.count); }

static int send_to(leaders all, int rank, data user) {
    return MCA_PML_CALL(send(user.base, user.count, user.type, rank, all.tag, MCA_PML_BASE_SEND_STANDARD, all.comm));
}

static int receive_from(leaders all, int rank, data user) {
    return MCA_PML_CALL(recv(user.base, user.count, user.type, rank, all.tag, all.comm, MPI_STATUS_IGNORE));
}

static int swap_with(leaders all, int rank, data from, data to) {
    ompi_request_t *receive;
    int error = MCA_PML_CALL(irecv(to.base, to.count, to.type, rank, all.tag, all.comm, &receive));
    return error ?: send_to(all, rank, from) ?: ompi_request_wait(&receive, MPI_STATUS_IGNORE);
}

/* A binomial tree. */
int leaders_broadcast(leaders all, data user) {
    int own = (all.own - all.first + all.count) % all.count, bit = 1, error = OMPI_SUCCESS;
    while (bit < all.count && !(own & bit)) bit *= 2;
    if (own) error = receive_from(all, rank_at(all, own - bit), user);
    while (!error && (bit /= 2))
        if (own + bit < all.count) error = send_to(all, rank_at(all, own + bit), user);
    return error;
}

/* Recursive doubling among the greatest power of two. Each other leader first gives its part to one of those.
 * Both of a pair put the lower one's items first, so that all get the same bits. */
int leaders_reduce(leaders all, data items, ompi_op_t *op, bool for_all) {
    int own = (all.own - all.first + all.count) % all.count, inner = 1, error = OMPI_SUCCESS;
    while (2 * inner <= all.count) inner *= 2;
    if (own >= inner) {
        int rank = rank_at(all, own - inner);
        return send_to(all, rank, items) ?: for_all ? receive_from(all, rank, items) : OMPI_SUCCESS;
    }
    void *room = malloc(size_of(items) ?: 1);
    if (!room) return OMPI_ERR_OUT_OF_RESOURCE;
    data ours = items, theirs = {room, items.count, items.type};
    for (int bit = inner; bit && !error; bit /= 2) {
        int other = own ^ bit, rank = rank_at(all, other);
        if (other >= all.count) continue;
        if (!for_all && other < own) {
            error = send_to(all, rank, ours);
            break;
        }
        error = for_all && bit < inner ? swap_with(all, rank, ours, theirs) : receive_from(all, rank, theirs);
        if (for_all && other > own) {
            data later = theirs;
            theirs = ours, ours = later;
        }
        if (!error && items.count) ompi_op_reduce(op, theirs.base, ours.base, items.count, items.type);
    }
    if (ours.base == room && items.count) memcpy(items.base, room, size_of(items));
    free(room);
    return !error && for_all && own + inner < all.count ? send_to(all, rank_at(all, own + inner), items) : error;
}

int leaders_exchange(leaders all, const char *from, char *to, size_t unit, bool for_all) {
    ompi_request_t **requests = malloc(2 * all.count * sizeof *requests);
    int count = 0, error = requests ? OMPI_SUCCESS : OMPI_ERR_OUT_OF_RESOURCE;
    for (int n = 1; !error && n < all.count; n++) {
        int sender = (all.own + all.count - n) % all.count, receiver = (all.own + n) % all.count;
        const int *in = all.starts + sender, *out = all.starts + (from ? receiver : all.own);
        if (for_all || all.own == all.first)
            error = MCA_PML_CALL(irecv(to + *in * unit, (in[1] - *in) * unit, MPI_BYTE, rank_of_leader(all, sender), all.tag,
                                       all.comm, &requests[count++]));
        if (!error && (for_all || receiver == all.first))
            error = MCA_PML_CALL(isend((from ?: to) + *out * unit, (out[1] - *out) * unit, MPI_BYTE,
                                       rank_of_leader(all, receiver), all.tag, MCA_PML_BASE_SEND_STANDARD, all.comm,
                                       &requests[count++]));
    }
    error = error ?: ompi_request_wait_all(count, requests, MPI_STATUSES_IGNORE);
    free(requests);
    return error;
}
