/* Seeded collectives, each checked against a result that the rank works out by itself, and then some mistakes.
 * Usage: collectives seeded COUNT [threads], or collectives MISTAKE. Each rank spells its datatypes in its own way. */
#pragma GCC optimize("no-optimize-sibling-calls")
#include <complex.h>
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? 0 : (fprintf(stderr, "line %d: %s is false\n", __LINE__, #holds), MPI_Abort(WORLD, 1)))

enum { BARRIER, BCAST, REDUCE, ALLREDUCE, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE_SCATTER, KINDS };
enum { MOST_RANKS = 64, IN_FLIGHT = 4, GAP = 0x5a5a5a5a };
static int world_rank;
static MPI_Op composition;
/* An item is two numbers. The last type has a gap after each. */
static MPI_Datatype pair, sparse;

static unsigned draw(unsigned seed, unsigned what, unsigned below) {
    uint64_t mixed = ((uint64_t)seed << 32 | what) * 0x9e3779b97f4a7c15u;
    return ((mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9u >> 33) % below;
}

/* An item is a map x -> ax + b. Composing those is associative, and does not commute. */
static void compose(void *earlier, void *later, int *count, MPI_Datatype *type) {
    unsigned *first = earlier, *second = later, step = *type == sparse ? 2 : 1;
    for (int i = 0; i < *count; i++, first += 2 * step, second += 2 * step)
        second[step] += first[step] * second[0], second[0] *= first[0];
}

/* A block for each of some members, with an item's room between them if they have their own counts. */
typedef struct {
    unsigned *numbers;
    MPI_Datatype type;
    int step, length, counts[MOST_RANKS], offsets[MOST_RANKS];
} buffer;

typedef struct {
    unsigned seed;
    int kind, rank, ranks, root, most;
    bool is_ragged, commutes, is_in_place;
    buffer from, to;
    MPI_Request request;
} plan;

static bool reduces(const plan *p) { return p->kind == REDUCE || p->kind == ALLREDUCE || p->kind == REDUCE_SCATTER; }
static bool is_personal(const plan *p) { return p->kind == SCATTER || p->kind == ALLTOALL || p->kind == REDUCE_SCATTER; }

static int items(const plan *p, int from, int to) {
    if (!p->is_ragged || p->kind < GATHER) return p->most;
    int pair = p->kind == ALLTOALL ? (from + 1) * (to + 1) + !p->is_in_place * from : is_personal(p) ? to : from;
    return draw(p->seed, 100 + pair, 3) ? draw(p->seed, 9000 + pair, p->most + 1) : 0;
}

static unsigned number(const plan *p, int from, int to, int n) { return draw(p->seed + 77 * from + 7777 * to * is_personal(p), n, 1 << 30) | 1; }

static unsigned result(const plan *p, int from, int n) {
    if (!reduces(p)) return number(p, from, p->rank, n);
    unsigned sum[2] = {!p->commutes, 0};
    for (from = p->ranks - 1; from >= 0; from--) {
        unsigned item[2] = {number(p, from, p->rank, n & ~1), number(p, from, p->rank, n | 1)};
        if (p->commutes) sum[0] += item[0], sum[1] += item[1];
        else compose(item, sum, &(int){1}, &pair);
    }
    return sum[n % 2];
}

static unsigned *number_in(const buffer *b, int block, int n) { return b->numbers + (b->offsets[block] * (b->type == MPI_UNSIGNED ? 1 : 2) + n) * b->step; }

static void lay_out(const plan *p, buffer *b, bool is_input, bool has_many) {
    /* Open MPI's own MPI_Allgatherv, which serves between machines, can hang if the spellings differ. */
    int whose = p->kind == ALLGATHER && p->is_ragged ? 0 : 2 * p->rank + is_input;
    int spelling = !reduces(p) ? draw(p->seed, 20 + whose, 3) : p->commutes ? 0 : 1 + draw(p->seed, 19, 2);
    int unit = spelling ? 1 : 2, end = 0;
    b->type = (MPI_Datatype[]){MPI_UNSIGNED, pair, sparse}[spelling], b->step = spelling == 2 ? 2 : 1;
    for (int block = 0; block < (has_many ? p->ranks : 1); block++) {
        int other = has_many ? block : p->root, count = is_input ? items(p, p->rank, other) : items(p, other, p->rank);
        b->counts[block] = count * unit, b->offsets[block] = end * unit;
        end += count + (p->is_ragged && !reduces(p));
    }
    b->numbers = malloc((b->length = 2 * end * b->step) * sizeof(unsigned) + 1);
    for (int n = 0; n < b->length; n++) b->numbers[n] = GAP;
}

static void fill(const plan *p, buffer *b, int block, int to) {
    for (int n = 0; n < 2 * items(p, p->rank, to); n++) *number_in(b, block, n) = number(p, p->rank, to, n);
}

static bool has_many_results(const plan *p) { return p->kind == GATHER || p->kind == ALLGATHER || p->kind == ALLTOALL; }

#define EITHER(name, iname, ...) (blocks ? MPI_##name(__VA_ARGS__, comm) : MPI_##iname(__VA_ARGS__, comm, &p->request))
#define ONE(b) b##_base, b->counts[0], b->type
#define EACH(b) b##_base, b->counts, b->offsets, b->type

static void start(plan *p, unsigned seed, MPI_Comm comm) {
    *p = (plan){seed, draw(seed, 0, KINDS), .request = MPI_REQUEST_NULL};
    MPI_Comm_rank(comm, &p->rank), MPI_Comm_size(comm, &p->ranks);
    int longest[] = {2, 12, 130, 1100, 9000, 70000 / p->ranks}, root = p->root = draw(seed, 1, p->ranks);
    bool blocks = draw(seed, 2, 2), is_root = p->rank == root;
    p->most = draw(seed, 3, longest[draw(seed, 4, 6)]), p->is_ragged = draw(seed, 5, 2), p->commutes = draw(seed, 6, 2);
    p->is_in_place = !draw(seed, 7, 3) && p->kind > BCAST && (is_root || (p->kind != REDUCE && p->kind != GATHER && p->kind != SCATTER));
    /* Open MPI's own MPI_Ialltoall in place can hang. */
    blocks |= p->kind == ALLTOALL && p->is_in_place;
    buffer *from = &p->from, *to = &p->to;
    lay_out(p, from, true, is_personal(p)), lay_out(p, to, false, has_many_results(p));
    for (int block = 0; block < (is_personal(p) ? p->ranks : 1); block++) fill(p, from, block, block);
    void *from_base = from->numbers, *to_base = to->numbers;
    if (p->kind == BCAST && is_root) fill(p, to, 0, 0);
    if (p->is_in_place) {
        if (reduces(p)) to_base = from_base;
        if (p->kind == GATHER || p->kind == ALLGATHER) fill(p, to, p->rank, 0);
        for (int block = 0; p->kind == ALLTOALL && block < p->ranks; block++) fill(p, to, block, block);
        *(p->kind == SCATTER ? &to_base : &from_base) = MPI_IN_PLACE;
    }
    MPI_Op op = p->commutes ? MPI_SUM : composition;
    switch (p->kind * 2 + (p->is_ragged && p->kind >= GATHER)) {
    case BARRIER * 2: blocks ? MPI_Barrier(comm) : MPI_Ibarrier(comm, &p->request); break;
    case BCAST * 2: EITHER(Bcast, Ibcast, ONE(to), root); break;
    case REDUCE * 2: EITHER(Reduce, Ireduce, from_base, ONE(to), op, root); break;
    case ALLREDUCE * 2: EITHER(Allreduce, Iallreduce, from_base, ONE(to), op); break;
    case GATHER * 2: EITHER(Gather, Igather, ONE(from), ONE(to), root); break;
    case GATHER * 2 + 1: EITHER(Gatherv, Igatherv, ONE(from), EACH(to), root); break;
    case SCATTER * 2: EITHER(Scatter, Iscatter, ONE(from), ONE(to), root); break;
    case SCATTER * 2 + 1: EITHER(Scatterv, Iscatterv, EACH(from), ONE(to), root); break;
    case ALLGATHER * 2: EITHER(Allgather, Iallgather, ONE(from), ONE(to)); break;
    case ALLGATHER * 2 + 1: EITHER(Allgatherv, Iallgatherv, ONE(from), EACH(to)); break;
    case ALLTOALL * 2: EITHER(Alltoall, Ialltoall, ONE(from), ONE(to)); break;
    case ALLTOALL * 2 + 1: EITHER(Alltoallv, Ialltoallv, EACH(from), EACH(to)); break;
    case REDUCE_SCATTER * 2: EITHER(Reduce_scatter_block, Ireduce_scatter_block, from_base, ONE(to), op); break;
    default: EITHER(Reduce_scatter, Ireduce_scatter, from_base, to_base, from->counts, to->type, op);
    }
}

/* The result is right, and nothing between its numbers has been written. */
static void finish(plan *p) {
    MPI_Wait(&p->request, MPI_STATUS_IGNORE);
    bool has_none = p->kind == BARRIER || (p->kind == SCATTER && p->is_in_place) || ((p->kind == REDUCE || p->kind == GATHER) && p->rank != p->root);
    buffer *got = p->is_in_place && reduces(p) ? &p->from : &p->to;
    for (int block = 0; !has_none && block < (has_many_results(p) ? p->ranks : 1); block++) {
        int from = has_many_results(p) ? block : p->root;
        for (int n = 0; n < 2 * items(p, from, p->rank); *number_in(got, block, n++) = GAP)
            if (*number_in(got, block, n) != result(p, from, n))
                fprintf(stderr, "seed %u, kind %d: number %d from %d is wrong\n", p->seed, p->kind, n, from), MPI_Abort(WORLD, 1);
    }
    for (int n = 0; n < p->to.length; n++) CHECK(p->to.numbers[n] == GAP);
    free(p->from.numbers), free(p->to.numbers);
}

typedef struct {
    MPI_Comm comms[3];
    int first, count;
} part;

static void *play(void *argument) {
    const part *own = argument;
    plan plans[IN_FLIGHT];
    for (int n = 0; n < own->count + IN_FLIGHT; n++) {
        if (n >= IN_FLIGHT) finish(&plans[n % IN_FLIGHT]);
        if (n < own->count) start(&plans[n % IN_FLIGHT], own->first + n, own->comms[draw(own->first + n, 8, 3)]);
    }
    return NULL;
}

/* Reductions that are Open MPI's own, and a type and an operation that are freed while in use. */
static void reduce_other_types(int ranks) {
    struct { double value; int at; } least[2] = {{-world_rank, world_rank}, {world_rank, world_rank}};
    MPI_Allreduce(MPI_IN_PLACE, least, 2, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    CHECK(least[0].at == ranks - 1 && least[1].at == 0);
    double complex turn = I, sum, product, expected = 1;
    MPI_Allreduce(&turn, &sum, 1, MPI_C_DOUBLE_COMPLEX, MPI_SUM, WORLD);
    MPI_Allreduce(&turn, &product, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD, WORLD);
    for (int n = 0; n < ranks; n++) expected *= I;
    CHECK(sum == ranks * I && product == expected);
    long double wide = 0.25;
    bool truth = world_rank > 0;
    MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &truth, 1, MPI_C_BOOL, MPI_LAND, WORLD);
    CHECK(wide == 0.25 * ranks && !truth);
    MPI_Datatype brief;
    MPI_Op op;
    MPI_Request request;
    unsigned map[2] = {1, 3};
    MPI_Type_dup(pair, &brief), MPI_Op_create(compose, false, &op);
    MPI_Iallreduce(MPI_IN_PLACE, map, 1, brief, op, WORLD, &request);
    MPI_Type_free(&brief), MPI_Op_free(&op), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(map[1] == 3u * ranks);
}

static void *call_self(void *room) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, 0, room, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return NULL;
}

/* Like an operation in Python, which needs the interpreter's lock, it waits for another thread's call. */
static void compose_after_a_call(void *earlier, void *later, int *count, MPI_Datatype *type) {
    pthread_t other;
    int room;
    pthread_create(&other, NULL, call_self, &room), pthread_join(other, NULL);
    compose(earlier, later, count, type);
}

static void wait_within_an_operation(int ranks) {
    MPI_Op op;
    unsigned map[2] = {1, 3};
    MPI_Op_create(compose_after_a_call, false, &op);
    MPI_Allreduce(MPI_IN_PLACE, map, 1, pair, op, WORLD);
    CHECK(map[1] == 3u * ranks);
}

static void seeded(int count, int threads) {
    int ranks;
    MPI_Datatype spread;
    part parts[threads];
    pthread_t ids[threads];
    MPI_Comm_size(WORLD, &ranks), MPI_Op_create(compose, false, &composition);
    MPI_Type_contiguous(2, MPI_UNSIGNED, &pair), MPI_Type_commit(&pair);
    MPI_Type_vector(2, 1, 2, MPI_UINT32_T, &spread), MPI_Type_create_resized(spread, 0, 16, &sparse), MPI_Type_commit(&sparse);
    reduce_other_types(ranks);
    if (threads > 1) wait_within_an_operation(ranks);
    for (int n = 0; n < threads; n++) {
        parts[n] = (part){.first = (ranks * 4 + n) * count, count};
        MPI_Comm_dup(WORLD, &parts[n].comms[0]);
        MPI_Comm_split(WORLD, 0, world_rank * 3 % 7, &parts[n].comms[1]);
        MPI_Comm_split(WORLD, world_rank % 3 == 0, world_rank, &parts[n].comms[2]);
    }
    for (int n = 1; n < threads; n++) pthread_create(&ids[n], NULL, play, &parts[n]);
    play(&parts[0]);
    for (int n = 1; n < threads; n++) pthread_join(ids[n], NULL);
    for (int n = 0; n < 3 * threads; n++) MPI_Comm_free(&parts[n / 3].comms[n % 3]);
}

static void mistake(const char *name) {
    double out[20] = {1}, in[20] = {world_rank + 1};
    bool is_odd = world_rank == 3;
#define IS(text) (!strcmp(name, text))
    if (IS("operations")) MPI_Allreduce(out, in, 1, MPI_DOUBLE, is_odd ? MPI_MAX : MPI_SUM, WORLD); /* operations */
    if (IS("types")) MPI_Allreduce(out, in, 1, is_odd ? MPI_LONG : MPI_DOUBLE, MPI_SUM, WORLD); /* types */
    if (IS("counts")) MPI_Allreduce(out, in, is_odd ? 10 : 20, MPI_DOUBLE, MPI_SUM, WORLD); /* counts */
    if (IS("short")) MPI_Bcast(in, world_rank == 0 ? 10 : 20, MPI_DOUBLE, 0, WORLD); /* short */
    if (IS("far_shorter")) {
        static double room[1 << 15];
        MPI_Request request;
        room[0] = world_rank == 0;
        MPI_Ibcast(room, world_rank == 0 ? 1 : 1 << 15, MPI_DOUBLE, 0, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(room[0] == 1);
    }
    if (IS("roots")) MPI_Bcast(in, 1, MPI_DOUBLE, is_odd ? 3 : 0, WORLD);
    if (IS("order") && world_rank > 0) MPI_Barrier(WORLD); /* order */
    if (IS("order")) MPI_Bcast(in, 1, MPI_DOUBLE, 0, WORLD);
    if (IS("order") && world_rank == 0) MPI_Barrier(WORLD);
    if (IS("bytes")) MPI_Bcast(in, is_odd ? 8 : 1, is_odd ? MPI_BYTE : MPI_DOUBLE, 0, WORLD);
    if (IS("short") || IS("order") || IS("bytes")) CHECK(in[0] == 1);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, argc > 3 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &world_rank);
    if (argc > 2) seeded(atoi(argv[2]), argc > 3 ? 3 : 1);
    else mistake(argv[1]);
    if (world_rank == 0) puts("passed");
    return MPI_Finalize();
}
