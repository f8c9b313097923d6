/* Each machine's members combine their parts in shared memory, the leaders go through the host, and each leader
 * hands the result round. So a machine sends as many messages as one rank would.
 *
 * The component below takes what its algorithms do better: long data among many machines, reductions that are not
 * built in, and the nonblocking calls. Every choice rests on what all members know. */
#include "spanning.h"

#include "leaders.h"

#include "../site/lending.h"
#include "../site/machines.h"

#include <stdlib.h>

enum {
    /* Among more machines than the first, at most so many bytes go whole from leader to leader. */
    FEW_MACHINES = 2,
    MOST_WHOLE = 64 << 10,
    /* Among at most so many, leaders gather at most so many bytes, each sending to every other. */
    MOST_EXCHANGING = 16,
    MOST_GATHERED = 1 << 20,
    /* In an alltoall, only blocks this short cost less to copy twice more than to send one by one. */
    MOST_ALLTOALL = 4 << 10,
};

typedef ompi_datatype_t *type;

/* One call's view of the machines. */
typedef struct {
    const machines *all;
    leaders leaders;
    /* How many members this machine has, and which of those leads. */
    int here, leader;
    bool leads;
} team;

/* False if no two members share a machine. A `root` leads its machine. */
static bool find_team(team *found, mca_coll_base_module_t *module, ompi_communicator_t *comm, int tag, int root) {
    coll_module *own = (coll_module *)module;
    const machines *all = own->machines ?: (own->machines = find_machines(comm));
    int first = all->machine_of[root], start = all->starts[all->own];
    int leader = first == all->own ? all->place_of[root] - start : 0;
    *found = (team){all, {comm, tag, all->count, all->own, all->members, all->starts, first, root},
                    all->starts[all->own + 1] - start, leader, all->members[start + leader] == ompi_comm_rank(comm)};
    /* A member that waits here in shared memory is waiting for the other machines' senders too. */
    forget_wanted();
    note_wanted(tag == MCA_COLL_BASE_TAG_BCAST ? root : MPI_ANY_SOURCE, tag, comm, true);
    return all->count < ompi_comm_size(comm);
}

static bool goes_whole(const team *team, size_t len) { return len <= MOST_WHOLE || team->all->count <= FEW_MACHINES; }

static bool is_gathered(const team *team, size_t len) {
    return team->all->count <= MOST_EXCHANGING && len <= MOST_GATHERED / (size_t)ompi_comm_size(team->leaders.comm);
}

static void begin(call *made, shmfifo_kind kind, const team *team) {
    begin_call(made, kind, team->leader, team->leaders.comm, &team->all->group, team->here);
}

static int hand_round(const team *team, data user) {
    call made;
    begin(&made, SHMFIFO_BROADCAST, team);
    set_block(&made, team->leads ? &made.arguments.input : &made.arguments.output, user);
    return perform(&made, NULL);
}

/* The result is in `to`, which only leaders need unless it is `for_all`. */
static int combine(const team *team, const void *from, data to, ompi_op_t *op, bool for_all) {
    call made;
    begin(&made, SHMFIFO_REDUCE, team);
    set_reduction(&made, op, (data){(void *)from, to.count, to.type}, NULL, (data){to.base, team->leads ? to.count : 0, to.type});
    int error = perform(&made, NULL);
    if (!error && team->leads) error = leaders_reduce(team->leaders, to, op, for_all);
    return error || !for_all ? error : hand_round(team, to);
}

static int barrier(ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    team team;
    if (!find_team(&team, module, comm, MCA_COLL_BASE_TAG_BARRIER, 0)) return PASS_ON(module, barrier, comm);
    return combine(&team, NULL, (data){NULL, 0, MPI_BYTE}, MPI_BOR, true);
}

static int bcast(void *base, int count, type type, int root, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    team team;
    data user = {base, count, type};
    if (!size_of(user) || !find_team(&team, module, comm, MCA_COLL_BASE_TAG_BCAST, root) || !goes_whole(&team, size_of(user)))
        return PASS_ON(module, bcast, base, count, type, root, comm);
    return (team.leads ? leaders_broadcast(team.leaders, user) : OMPI_SUCCESS) ?: hand_round(&team, user);
}

static bool takes_reduction(team *team, data items, ompi_op_t *op) {
    return size_of(items) && set_built_in(&(shmfifo_collective){0}, op, items.type) && goes_whole(team, size_of(items));
}

static int allreduce(const void *from, void *to, int count, type type, ompi_op_t *op, ompi_communicator_t *comm,
                     mca_coll_base_module_t *module) {
    team team;
    data result = {to, count, type};
    if (!find_team(&team, module, comm, MCA_COLL_BASE_TAG_ALLREDUCE, 0) || !takes_reduction(&team, result, op))
        return PASS_ON(module, allreduce, from, to, count, type, op, comm);
    return combine(&team, from == MPI_IN_PLACE ? to : from, result, op, true);
}

static int reduce(const void *from, void *to, int count, type type, ompi_op_t *op, int root, ompi_communicator_t *comm,
                  mca_coll_base_module_t *module) {
    team team;
    data result = {to, count, type};
    if (!find_team(&team, module, comm, MCA_COLL_BASE_TAG_REDUCE, root) || !takes_reduction(&team, result, op))
        return PASS_ON(module, reduce, from, to, count, type, op, root, comm);
    void *room = NULL;
    if (team.leads && ompi_comm_rank(comm) != root && !(result.base = room = malloc(size_of(result)))) return OMPI_ERR_OUT_OF_RESOURCE;
    int error = combine(&team, from == MPI_IN_PLACE ? to : from, result, op, false);
    free(room);
    return error;
}

/* Puts the blocks of this machine's members side by side at their leader. */
static int collect(const team *team, data own, char *to) {
    call made;
    begin(&made, SHMFIFO_GATHER, team);
    if (team->leads) {
        pack(own, to + team->leader * size_of(own));
        made.arguments.is_in_place = true;
        made.arguments.output.first = (shmfifo_block){to, size_of(own), NULL};
    } else {
        set_block(&made, &made.arguments.input, own);
    }
    return perform(&made, NULL);
}

/* Puts a block from each member, in the machines' order, where it belongs. */
static int sort_out(const team *team, const char *packed, size_t len, blocks to) {
    if (size_of(block_of(to, 0)) < len) return MPI_ERR_TRUNCATE;
    for (int member = 0; member < ompi_comm_size(team->leaders.comm); member++) {
        /* There may be room for more. */
        data block = {block_of(to, member).base, len / to.type->super.size, to.type};
        unpack(packed + team->all->place_of[member] * len, block);
    }
    return OMPI_SUCCESS;
}

static int gather_any(const team *team, data own, blocks to, bool for_all) {
    size_t len = size_of(own), total = len * ompi_comm_size(team->leaders.comm);
    char *packed = malloc(team->leads || for_all ? total : 1);
    if (!packed) return OMPI_ERR_OUT_OF_RESOURCE;
    int error = collect(team, own, team->leads ? packed + team->all->starts[team->all->own] * len : NULL);
    if (!error && team->leads) error = leaders_exchange(team->leaders, NULL, packed, len, for_all);
    if (!error && for_all) error = hand_round(team, (data){packed, total, MPI_BYTE});
    if (!error && (for_all || ompi_comm_rank(team->leaders.comm) == team->leaders.root)) error = sort_out(team, packed, len, to);
    free(packed);
    return error;
}

#define BUFFERS const void *from, int from_count, type from_type, void *to, int to_count, type to_type
#define GIVEN from, from_count, from_type, to, to_count, to_type

static int gather(BUFFERS, int root, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    team team;
    blocks all = {to, to_count, NULL, NULL, to_type};
    data own = from == MPI_IN_PLACE ? block_of(all, root) : (data){(void *)from, from_count, from_type};
    if (!size_of(own) || !find_team(&team, module, comm, MCA_COLL_BASE_TAG_GATHER, root) || !is_gathered(&team, size_of(own)))
        return PASS_ON(module, gather, GIVEN, root, comm);
    return gather_any(&team, own, all, false);
}

static int allgather(BUFFERS, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    team team;
    blocks all = {to, to_count, NULL, NULL, to_type};
    data own = from == MPI_IN_PLACE ? block_of(all, ompi_comm_rank(comm)) : (data){(void *)from, from_count, from_type};
    if (!size_of(own) || !find_team(&team, module, comm, MCA_COLL_BASE_TAG_ALLGATHER, 0) || !is_gathered(&team, size_of(own)))
        return PASS_ON(module, allgather, GIVEN, comm);
    return gather_any(&team, own, all, true);
}

/* A leader has a row of blocks for each member here, and a stretch for each machine, which has a row for each
 * member there. This puts the rows in stretches, or else makes rows of the stretches that have come. */
static void regroup(const team *team, char *rows, char *stretches, size_t len, bool is_outgoing) {
    const machines *all = team->all;
    size_t row = all->starts[all->count] * len;
    for (int machine = 0; machine < all->count; machine++) {
        int start = all->starts[machine], there = all->starts[machine + 1] - start;
        char *stretch = stretches + (size_t)start * team->here * len;
        for (int here = 0; here < team->here; here++) {
            char *part = rows + here * row + start * len;
            if (!is_outgoing) memcpy(part, stretch + here * there * len, there * len);
            for (int n = 0; is_outgoing && n < there; n++) memcpy(stretch + (n * team->here + here) * len, part + n * len, len);
        }
    }
}

static int alltoall(BUFFERS, ompi_communicator_t *comm, mca_coll_base_module_t *module) {
    team team;
    blocks results = {to, to_count, NULL, NULL, to_type};
    blocks given = from == MPI_IN_PLACE ? results : (blocks){(void *)from, from_count, NULL, NULL, from_type};
    size_t len = size_of(block_of(given, 0)), row = len * ompi_comm_size(comm);
    if (!len || len > MOST_ALLTOALL || !find_team(&team, module, comm, MCA_COLL_BASE_TAG_ALLTOALL, 0) || !is_gathered(&team, len * team.all->most))
        return PASS_ON(module, alltoall, GIVEN, comm);
    size_t whole = team.leads ? team.here * row : 0, unit = team.here * len, kept = team.all->starts[team.all->own] * unit;
    char *own = malloc(row + 3 * whole), *rows = own + row, *outgoing = rows + whole, *incoming = outgoing + whole;
    if (!own) return OMPI_ERR_OUT_OF_RESOURCE;
    for (int member = 0; member < ompi_comm_size(comm); member++) pack(block_of(given, member), own + team.all->place_of[member] * len);
    int error = collect(&team, (data){own, row, MPI_BYTE}, rows);
    if (!error && team.leads) {
        regroup(&team, rows, outgoing, len, true);
        memcpy(incoming + kept, outgoing + kept, team.here * unit);
        error = leaders_exchange(team.leaders, outgoing, incoming, unit, true);
        regroup(&team, rows, incoming, len, false);
    }
    call made;
    begin(&made, SHMFIFO_SCATTER, &team);
    made.arguments.input.first = (shmfifo_block){rows, team.leads ? row : 0, NULL};
    made.arguments.output.first = (shmfifo_block){own, row, NULL};
    error = error ?: perform(&made, NULL) ?: sort_out(&team, own, len, results);
    free(own);
    return error;
}

void offer_spanning(mca_coll_base_module_t *module) {
    module->coll_barrier = barrier, module->coll_bcast = bcast;
    module->coll_reduce = reduce, module->coll_allreduce = allreduce;
    module->coll_gather = gather, module->coll_allgather = allgather, module->coll_alltoall = alltoall;
}

int agree_among_machines(int flags) {
    int *firsts = malloc(ompi_comm_size(MPI_COMM_WORLD) * sizeof *firsts);
    if (!firsts) fail("out of memory for the list of machines");
    leaders all = {.comm = MPI_COMM_WORLD, .tag = MCA_COLL_BASE_TAG_ALLREDUCE, .members = firsts};
    for (int rank = 0; rank < ompi_comm_size(all.comm); rank++) {
        if (rank == ompi_comm_rank(all.comm)) all.own = all.count;
        if (first_on_machine[rank] == (opal_vpid_t)rank) firsts[all.count++] = rank;
    }
    if (leaders_reduce(all, (data){&flags, 1, MPI_INT}, MPI_BAND, true) != OMPI_SUCCESS) fail("Open MPI's own PML cannot reach all machines");
    free(firsts);
    return flags;
}
