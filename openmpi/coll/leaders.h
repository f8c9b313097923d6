/* Collectives among one member of each machine, its *leader*, by the host's messages. */
#pragma once

#include "call.h"

typedef struct {
    ompi_communicator_t *comm;
    int tag;
    /* How many there are, and which this is. */
    int count, own;
    /* Each one's rank is `members[starts[leader]]`, or `members[leader]` if `starts` is null. But the leader
     * `first`, from which a broadcast starts and at which a reduction ends, has the rank `root`. */
    const int *members, *starts;
    int first, root;
} leaders;

/* Each returns an MPI error. The operations must commute, and the items be contiguous. */
int leaders_broadcast(leaders all, data user);
/* `items` has this leader's part, and gets the result. Only the first gets it, unless it is `for_all`. */
int leaders_reduce(leaders all, data items, ompi_op_t *op, bool for_all);
/* A buffer has a stretch for each leader, of `unit` bytes for each member on its machine. Each leader sends every
 * other one that one's stretch of `from` or, if that is null, its own of `to`. It receives theirs in `to`. If not
 * `for_all`, only the first receives. */
int leaders_exchange(leaders all, const char *from, char *to, size_t unit, bool for_all);
