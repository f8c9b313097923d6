/* Usage: lifetimes LEVEL CASE, where LEVEL is single or multiple. Each case frees a communicator
 * that still has requests or messages. */
#include "../common/series.h"

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : failed(__LINE__, #holds))

enum { LARGE = 1 << 18, TAG = 3 };

static int rank, large[LARGE];

static void failed(int line, const char *condition) {
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

/* Rank `from` gets here before rank `to` goes on. */
static void order(int from, int to) {
    if (rank == from) MPI_Send(NULL, 0, MPI_INT, to, 0, WORLD);
    if (rank == to) MPI_Recv(NULL, 0, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
}

static MPI_Comm copy_of(MPI_Comm comm) {
    MPI_Comm copy;
    MPI_Comm_dup(comm, &copy);
    return copy;
}

static int destroyed_attributes;

static int count_attribute(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    destroyed_attributes++;
    return MPI_SUCCESS;
}

/* Each way of holding a communicator moves one message from rank 0 to rank 1 of `comm`. */
static void free_under_request(MPI_Comm comm, int peer, int way) {
    enum { NONBLOCKING, PERSISTENT, MATCHED };
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_attribute, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    large[LARGE - 1] = rank ? 0 : 7;
    if (way == PERSISTENT) {
        if (rank) MPI_Recv_init(large, LARGE, MPI_INT, peer, TAG, comm, &request);
        else MPI_Send_init(large, LARGE, MPI_INT, peer, TAG, comm, &request);
        MPI_Start(&request);
    } else if (!rank) {
        MPI_Isend(large, LARGE, MPI_INT, peer, TAG, comm, &request);
    } else if (way == MATCHED) {
        MPI_Mprobe(peer, TAG, comm, &message, &status);
    } else {
        MPI_Irecv(large, LARGE, MPI_INT, peer, TAG, comm, &request);
    }
    MPI_Fint handle = MPI_Comm_c2f(comm);
    destroyed_attributes = 0;
    MPI_Comm_free(&comm);
    CHECK(destroyed_attributes == 1);
    if (rank && way == MATCHED) MPI_Imrecv(large, LARGE, MPI_INT, &message, &request);
    MPI_Wait(&request, &status);
    CHECK(large[LARGE - 1] == 7 && (!rank || status.MPI_SOURCE == peer));
    if (way == PERSISTENT) MPI_Request_free(&request);
    /* Open MPI forgets the Fortran handle when it destroys the communicator. */
    CHECK(MPI_Comm_f2c(handle) == NULL);
    MPI_Comm_free_keyval(&key);
}

/* Open MPI frees an intercommunicator in another way if its id is below its parent's. */
static void requests(void) {
    MPI_Comm earlier[32], own, both;
    for (int i = 0; i < 32; i++) earlier[i] = copy_of(WORLD);
    MPI_Comm_split(WORLD, rank, 0, &own);
    for (int i = 0; i < 32; i++) MPI_Comm_free(&earlier[i]);
    for (int round = 0; round < 9; round++) {
        MPI_Intercomm_create(round < 6 ? own : MPI_COMM_SELF, 0, WORLD, !rank, 5, &both);
        free_under_request(both, 0, round % 3);
        free_under_request(copy_of(WORLD), !rank, round % 3);
    }
}

/* Rank 1 frees a communicator, and only then does rank 0 send `count` messages on it. */
static void send_too_late(int count, int ints) {
    MPI_Comm first = copy_of(WORLD);
    large[0] = 111;
    if (rank == 1) MPI_Comm_free(&first);
    order(1, 0);
    for (int i = 0; i < count && rank == 0; i++) MPI_Send(large, ints, MPI_INT, 1, TAG, first);
    if (rank == 0) MPI_Comm_free(&first);

    MPI_Comm second = copy_of(WORLD);
    large[0] = rank ? 0 : 222;
    if (rank == 0) MPI_Send(large, 1, MPI_INT, 1, TAG, second);
    else MPI_Recv(large, LARGE, MPI_INT, 0, TAG, second, MPI_STATUS_IGNORE);
    CHECK(large[0] == 222);
    MPI_Comm_free(&second);
}

static void late(void) { send_too_late(1, 1); }
static void flood(void) { send_too_late(5000, 256); }

/* On three ranks. The sender has no part in the later communicator, so nothing holds it back. */
static void outsider(void) {
    MPI_Comm pair, later;
    MPI_Request sends[300];
    MPI_Comm_split(WORLD, rank == 2, 0, &pair);
    MPI_Comm first = copy_of(WORLD);
    if (rank == 2) {
        order(1, 2);
        for (int i = 0; i < 300; i++) MPI_Isend(large, 256, MPI_INT, 1, TAG, first, &sends[i]);
        MPI_Comm_free(&first);
        MPI_Request told;
        MPI_Isend(NULL, 0, MPI_INT, 1, 0, WORLD, &told);
        MPI_Waitall(300, sends, MPI_STATUSES_IGNORE);
        MPI_Wait(&told, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Comm_free(&first);
    later = copy_of(pair);
    order(1, 2);
    if (rank == 1) order(2, 1);
    order(1, 0);
    int value = rank ? 0 : 222;
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, TAG, later);
    else MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, later, MPI_STATUS_IGNORE);
    CHECK(value == 222);
}

/* On three ranks. Each of these communicators is freed by only one of them. */
static void unfreed(void) {
    MPI_Comm copies[400];
    for (int i = 0; i < 400; i++) copies[i] = copy_of(WORLD);
    for (int i = 0; i < 400; i++)
        if (rank != 0 && i % 2 == rank % 2) MPI_Comm_free(&copies[i]);
    int one = 1, sum, ranks;
    MPI_Comm_size(WORLD, &ranks);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, copy_of(WORLD));
    CHECK(sum == ranks);
}

static void reuse(void) {
    for (int round = 0; round < 1000; round++) {
        MPI_Comm copy = copy_of(WORLD);
        CHECK(ID_OF(copy) < 100);
        MPI_Comm_free(&copy);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"requests", requests}, {"late", late},       {"flood", flood},
                 {"outsider", outsider}, {"unfreed", unfreed}, {"reuse", reuse}};
    if (argc != 3) return 2;
    int level = strcmp(argv[1], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    bool has_run = false;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(argv[2], cases[i].name)) cases[i].run(), has_run = true;
    CHECK(has_run);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
