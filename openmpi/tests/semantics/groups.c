/* Communicators, collectives, windows and threads. */
#include "cases.h"

#include <pthread.h>

static void pass_round(MPI_Comm comm, int seed) {
    int me, size, *out = numbers(100, seed), *in = zeroes(100);
    MPI_Status status;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    MPI_Sendrecv(out, 100, MPI_INT, (me + 1) % size, 1, in, 100, MPI_INT, MPI_ANY_SOURCE, 1, comm, &status);
    expect_status(&status, (me + size - 1) % size, 1, 100);
    expect(in, 100, seed);
    free(out);
}

void communicators(void) {
    for (int round = 0; round < 20; round++) {
        MPI_Comm reversed, half, between;
        MPI_Request request;
        MPI_Status status;
        /* This must not be matched in any of the new communicators. */
        int decoy = -1, got = 0;
        MPI_Isend(&decoy, 1, MPI_INT, partner, 1, WORLD, &request);
        MPI_Comm_split(WORLD, 0, -rank, &reversed);
        MPI_Comm_split(WORLD, leads, rank, &half);
        pass_round(reversed, round);
        pass_round(half, round);
        MPI_Recv(&got, 1, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(got == decoy);

        /* A receive outlives its communicator's handle. */
        MPI_Intercomm_create(half, 0, WORLD, leads, 7, &between);
        MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 2, between, &request);
        MPI_Send(&rank, 1, MPI_INT, rank / 2, 2, between);
        MPI_Comm_free(&between);
        MPI_Wait(&request, &status);
        expect_status(&status, rank / 2, 2, 1);
        CHECK(got == partner);
        MPI_Comm_free(&half);
        MPI_Comm_free(&reversed);
    }
}

void wildcards_miss_collectives(void) {
    int got = -1, sum, done;
    MPI_Request request;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done && sum == ranks * (ranks - 1) / 2);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, partner, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(got == partner);
}

/* One rank of each pair sends only after a collective for which the other has yet to wait. */
static void finish_behind_a_receive(MPI_Request *collective) {
    if (leads) MPI_Recv(NULL, 0, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(collective, MPI_STATUS_IGNORE);
    if (!leads) MPI_Send(NULL, 0, MPI_INT, partner, 1, WORLD);
    MPI_Barrier(WORLD);
}

void collectives_go_on_behind_a_receive(void) {
    int sum, *blocks = zeroes(ranks);
    MPI_Request request;
    MPI_Comm copy;
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    finish_behind_a_receive(&request);
    CHECK(sum == ranks * (ranks - 1) / 2);

    /* This one begins with a local copy. */
    for (int i = 0; i < ranks; i++) blocks[i] = rank;
    MPI_Ialltoall(MPI_IN_PLACE, 1, MPI_INT, blocks, 1, MPI_INT, WORLD, &request);
    finish_behind_a_receive(&request);
    for (int i = 0; i < ranks; i++) CHECK(blocks[i] == i);
    free(blocks);

    MPI_Comm_idup(WORLD, &copy, &request);
    finish_behind_a_receive(&request);
    MPI_Comm_free(&copy);
}

/* These need no setting, so every run has them. */
void allocated_windows(void) {
    int (*const allocators[])(MPI_Aint, int, MPI_Info, MPI_Comm, void *, MPI_Win *) = {
        MPI_Win_allocate, MPI_Win_allocate_shared};
    for (int i = 0; i < COUNT(allocators); i++) {
        int *exposed;
        MPI_Win window;
        allocators[i](sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &exposed, &window);
        *exposed = -1;
        MPI_Win_fence(0, window);
        MPI_Put(&rank, 1, MPI_INT, partner, 0, 1, MPI_INT, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(*exposed == partner);
        MPI_Win_free(&window);
    }
}

void windows(void) {
    int count = 50000, one = 1, before, *exposed = zeroes(count), *out = numbers(count, rank);
    int *back = zeroes(count);
    MPI_Win window;
    MPI_Win_create(exposed, (count + 1) * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_INT, partner, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Get(back, count, MPI_INT, partner, 0, count, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    expect(back, count, rank);
    /* The target serves a lock while it is in a blocking receive. */
    if (leads) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT, partner, count, MPI_SUM, window);
        MPI_Win_unlock(partner, window);
        MPI_Send(NULL, 0, MPI_INT, partner, 1, WORLD);
        CHECK(before == 0);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Win_free(&window);
    exposed[count] -= !leads;
    expect(exposed, count, partner);
    free(out);
}

static void *converse(void *thread) {
    int tag = *(int *)thread;
    for (int i = 0; i < 200; i++) {
        int count = SIZES[i % 7], *out = numbers(count, i + tag), *in = zeroes(count);
        MPI_Request request;
        MPI_Message message;
        MPI_Isend(out, count, MPI_INT, partner, tag, WORLD, &request);
        if (i % 2) {
            MPI_Mprobe(partner, tag, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, count, MPI_INT, &message, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(in, count, MPI_INT, partner, tag, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(in, count, i + tag);
        free(out);
    }
    return NULL;
}

void threads(void) {
    pthread_t started[4];
    int tags[4] = {10, 11, 12, 13};
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&started[i], NULL, converse, &tags[i]) == 0);
    for (int i = 0; i < 4; i++) pthread_join(started[i], NULL);
}
