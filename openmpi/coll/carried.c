/* Most functions here serve a call and its nonblocking form, which has a `handle`.
 *
 * Open MPI leaves out some calls whose count is zero, though another rank may give the same nothing as a count
 * of empty types. So no call that moves nothing reaches the library, which numbers the calls. */
#include "carried.h"

/* The arguments then go straight to their places. */
#define QUICK __attribute__((flatten))
#define UNPACK(...) __VA_ARGS__
#define BOTH_FORMS(name, parameters, ...)                                                                           \
    QUICK static int blocking_##name(UNPACK parameters ompi_communicator_t *comm, mca_coll_base_module_t *module) {       \
        ompi_request_t **const handle = NULL;                                                                       \
        return (void)module, __VA_ARGS__;                                                                           \
    }                                                                                                               \
    static int nonblocking_##name(UNPACK parameters ompi_communicator_t *comm, ompi_request_t **handle,             \
                                  mca_coll_base_module_t *module) {                                                 \
        return (void)module, __VA_ARGS__;                                                                           \
    }

typedef ompi_datatype_t *type;

bool any_has_threads;

static int do_nothing(ompi_request_t **handle) {
    if (handle) *handle = &ompi_request_empty;
    return OMPI_SUCCESS;
}

static inline int barrier(ompi_communicator_t *comm, ompi_request_t **handle) {
    call made;
    begin_call(&made, SHMFIFO_BARRIER, 0, comm, group_of(comm), ompi_comm_size(comm));
    return perform(&made, handle);
}

/* This has no nonblocking form. A long one would take many tests, and the members cannot agree on which are long,
 * since Open MPI lets the root give less than the others expect. */
QUICK static int broadcast(void *base, int count, type of, int root, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    (void)module;
    data user = {base, count, of};
    if (!size_of(user)) return OMPI_SUCCESS;
    call made;
    begin_call(&made, SHMFIFO_BROADCAST, root, comm, group_of(comm), ompi_comm_size(comm));
    set_block(&made, ompi_comm_rank(comm) == root ? &made.arguments.input : &made.arguments.output, user);
    return perform(&made, NULL);
}

/* The input has `total` items. */
static inline int reduce(shmfifo_kind kind, const void *from, size_t total, const int *counts, data to, ompi_op_t *op,
                         int root, ompi_communicator_t *comm, ompi_request_t **handle) {
    data input = {from == MPI_IN_PLACE ? to.base : (void *)from, total, to.type};
    if (!size_of(input)) return do_nothing(handle);
    call made;
    begin_call(&made, kind, root, comm, group_of(comm), ompi_comm_size(comm));
    set_reduction(&made, op, input, counts, to);
    return perform(&made, handle);
}

static size_t sum_of(const int *counts, ompi_communicator_t *comm) {
    size_t sum = 0;
    for (int member = 0; member < ompi_comm_size(comm); member++) sum += counts[member];
    return sum;
}

/* A gather or a scatter, in which every member has `one` block and the root has `all`. */
static int rooted(shmfifo_kind kind, data one, blocks all, bool is_v, int root, ompi_communicator_t *comm, ompi_request_t **handle) {
    bool is_root = ompi_comm_rank(comm) == root, gathers = kind == SHMFIFO_GATHER;
    if (!is_v && !size_of(is_root ? block_of(all, root) : one)) return do_nothing(handle);
    call made;
    begin_call(&made, kind, root, comm, group_of(comm), ompi_comm_size(comm));
    shmfifo_buffer *input = &made.arguments.input, *output = &made.arguments.output;
    made.arguments.is_in_place = one.base == MPI_IN_PLACE;
    if (is_root && !made.arguments.is_in_place) {
        int error = gathers ? keep_own(&made, one, block_of(all, root)) : keep_own(&made, block_of(all, root), one);
        if (error != OMPI_SUCCESS) return error;
    }
    if (!made.arguments.is_in_place) set_block(&made, gathers ? input : output, one);
    if (is_root) set_blocks(&made, gathers ? output : input, all);
    return perform(&made, handle);
}

static int allgather(data from, blocks to, ompi_communicator_t *comm, ompi_request_t **handle) {
    if (!to.type->super.size || !(to.counts ? sum_of(to.counts, comm) : to.count)) return do_nothing(handle);
    call made;
    begin_call(&made, SHMFIFO_ALLGATHER, 0, comm, group_of(comm), ompi_comm_size(comm));
    data own = block_of(to, ompi_comm_rank(comm));
    made.arguments.is_in_place = from.base == MPI_IN_PLACE;
    int error = made.arguments.is_in_place ? OMPI_SUCCESS : keep_own(&made, from, own);
    if (error != OMPI_SUCCESS) return error;
    set_block(&made, &made.arguments.input, from.base == MPI_IN_PLACE ? own : from);
    set_blocks(&made, &made.arguments.output, to);
    return perform(&made, handle);
}

static int alltoall(blocks from, blocks to, ompi_communicator_t *comm, ompi_request_t **handle) {
    data own = block_of(from, ompi_comm_rank(comm));
    if (!from.counts && !size_of(own)) return do_nothing(handle);
    call made;
    begin_call(&made, SHMFIFO_ALLTOALL, 0, comm, group_of(comm), ompi_comm_size(comm));
    int error = keep_own(&made, own, block_of(to, ompi_comm_rank(comm)));
    if (error != OMPI_SUCCESS) return error;
    made.arguments.is_ragged = from.counts;
    set_blocks(&made, &made.arguments.input, from);
    set_blocks(&made, &made.arguments.output, to);
    return perform(&made, handle);
}

#define ONE(side) (data){(void *)side, side##_count, side##_type}
#define EVEN(side) (blocks){(void *)side, side##_count, NULL, NULL, side##_type}
#define LISTED(side) (blocks){(void *)side, 0, side##_counts, side##_offsets, side##_type}
#define FROM const void *from, int from_count, type from_type,
#define TO void *to, int to_count, type to_type,
#define FROM_V const void *from, const int *from_counts, const int *from_offsets, type from_type,
#define TO_V void *to, const int *to_counts, const int *to_offsets, type to_type,

#define UNLESS(is_passed_on, name, ours, ...) \
    (!(is_passed_on) ? ours : handle ? PASS_ON(module, i##name, __VA_ARGS__, comm, handle) : PASS_ON(module, name, __VA_ARGS__, comm))
/* Long data takes many steps through cells, each of which needs a call by every member. A program that works between its
 * tests is better served by whole messages, which either side can finish alone. */
#define TAKES_MANY_TESTS(count, type) (handle && (size_t)(count) * (type)->super.size > 128 << 10)
/* The library runs an operation on any thread, under its lock. A user's may want a lock that another caller of MPI
 * holds, as those written in Python do. */
#define REDUCTION(name, kind, total, counts, result, root, ...)                                             \
    UNLESS(OPAL_UNLIKELY(any_has_threads && !ompi_op_is_intrinsic(op)) || TAKES_MANY_TESTS(total, to_type), name, \
           reduce(kind, from, total, counts, (data){to, result, to_type}, op, root, comm, handle), from, to, __VA_ARGS__)

BOTH_FORMS(barrier, (), barrier(comm, handle))
BOTH_FORMS(reduce, (const void *from, TO ompi_op_t *op, int root,),
           REDUCTION(reduce, SHMFIFO_REDUCE, to_count, NULL, ompi_comm_rank(comm) == root ? to_count : 0, root, to_count, to_type, op, root))
BOTH_FORMS(allreduce, (const void *from, TO ompi_op_t *op,),
           REDUCTION(allreduce, SHMFIFO_ALLREDUCE, to_count, NULL, to_count, 0, to_count, to_type, op))
BOTH_FORMS(reduce_scatter_block, (const void *from, TO ompi_op_t *op,),
           REDUCTION(reduce_scatter_block, SHMFIFO_REDUCE_SCATTER, (size_t)to_count * ompi_comm_size(comm), NULL, to_count, 0, to_count, to_type, op))
BOTH_FORMS(reduce_scatter, (const void *from, void *to, const int *counts, type to_type, ompi_op_t *op,),
           REDUCTION(reduce_scatter, SHMFIFO_REDUCE_SCATTER, sum_of(counts, comm), counts, counts[ompi_comm_rank(comm)], 0, counts, to_type, op))

BOTH_FORMS(gather, (FROM TO int root,), rooted(SHMFIFO_GATHER, ONE(from), EVEN(to), false, root, comm, handle))
BOTH_FORMS(gatherv, (FROM TO_V int root,), rooted(SHMFIFO_GATHER, ONE(from), LISTED(to), true, root, comm, handle))
BOTH_FORMS(scatter, (FROM TO int root,), rooted(SHMFIFO_SCATTER, ONE(to), EVEN(from), false, root, comm, handle))
BOTH_FORMS(scatterv, (FROM_V TO int root,), rooted(SHMFIFO_SCATTER, ONE(to), LISTED(from), true, root, comm, handle))
BOTH_FORMS(allgather, (FROM TO),
           UNLESS(TAKES_MANY_TESTS(to_count, to_type), allgather, allgather(ONE(from), EVEN(to), comm, handle), from, from_count, from_type, to,
                  to_count, to_type))
BOTH_FORMS(allgatherv, (FROM TO_V),
           UNLESS(TAKES_MANY_TESTS(sum_of(to_counts, comm), to_type), allgatherv, allgather(ONE(from), LISTED(to), comm, handle), from, from_count,
                  from_type, to, to_counts, to_offsets, to_type))

/* An alltoall in place is so at every rank. The component below does it with no copy of the whole buffer. */
BOTH_FORMS(alltoall, (FROM TO),
           UNLESS(from == MPI_IN_PLACE || TAKES_MANY_TESTS((size_t)to_count * ompi_comm_size(comm), to_type), alltoall,
                  alltoall(EVEN(from), EVEN(to), comm, handle), from, from_count, from_type, to, to_count, to_type))
BOTH_FORMS(alltoallv, (FROM_V TO_V),
           UNLESS(from == MPI_IN_PLACE, alltoallv, alltoall(LISTED(from), LISTED(to), comm, handle), from, from_counts, from_offsets, from_type, to,
                  to_counts, to_offsets, to_type))

void offer_carried(mca_coll_base_module_t *module) {
#define OFFER(name) module->coll_##name = blocking_##name, module->coll_i##name = nonblocking_##name
    module->coll_bcast = broadcast;
    OFFER(barrier), OFFER(reduce), OFFER(allreduce), OFFER(reduce_scatter_block), OFFER(reduce_scatter);
    OFFER(gather), OFFER(gatherv), OFFER(scatter), OFFER(scatterv), OFFER(allgather), OFFER(allgatherv);
    OFFER(alltoall), OFFER(alltoallv);
}
