/* Programs that finish only if their sends are buffered, or if a blocked rank keeps Open MPI's own work going. */
#include "cases.h"

enum { LATER_TAG = 2 };

static void send_first(void) {
    send_backlog(peer);
    MPI_Barrier(WORLD);
    receive_backlog(peer);
}

static void send_first_with_window(void) { with_window(send_first); }

static void send_first_with_file(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, "open-file", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    send_first();
    CHECK(MPI_File_close(&file) == MPI_SUCCESS);
}

static void send_first_polling(void) {
    for (int n = 0; n < BACKLOG; n++) {
        MPI_Request request;
        int *data = numbers(SHORT, n);
        MPI_Isend(data, SHORT, MPI_INT, peer, BACKLOG_TAG, WORLD, &request);
        finish(TEST, 1, &request);
        free(data);
    }
    receive_backlog(peer);
}

static void send_first_to_ibarrier(void) {
    MPI_Request request;
    if (rank == 0) send_backlog(1);
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, NO_STATUS);
    if (rank == 1) receive_backlog(0);
}

static void send_first_to_comm_dup(void) {
    MPI_Comm copy;
    if (rank == 0) send_backlog(1);
    MPI_Comm_dup(WORLD, &copy);
    if (rank == 1) receive_backlog(0);
    MPI_Comm_free(&copy);
}

static void send_first_to_iprobe(void) {
    if (rank == 0) {
        send_backlog(1);
        send_numbers(SHORT, -7, 1, LATER_TAG, WORLD);
        return;
    }
    for (int found = 0; !found;) MPI_Iprobe(0, LATER_TAG, WORLD, &found, NO_STATUS);
    receive_numbers(SHORT, -7, 0, LATER_TAG, WORLD);
    receive_backlog(0);
}

static void send_first_to_improbe(void) {
    static MPI_Message claimed[BACKLOG];
    if (rank == 0) return send_backlog(1);
    for (int n = 0; n < BACKLOG; n++)
        for (int found = 0; !found;) MPI_Improbe(0, BACKLOG_TAG, WORLD, &found, &claimed[n], NO_STATUS);
    for (int n = 0; n < BACKLOG; n++) {
        int *data = zeroes(SHORT);
        MPI_Mrecv(data, SHORT, MPI_INT, &claimed[n], NO_STATUS);
        expect(data, SHORT, n);
    }
}

/* A rank sends only once its copy is made, for which the other must work from inside its receive. */
static void idup_then_block(void) {
    MPI_Comm between, copy;
    MPI_Intercomm_create(MPI_COMM_SELF, 0, WORLD, peer, LATER_TAG, &between);
    for (int round = 0; round < 30; round++) {
        MPI_Request request;
        bool blocks = rank == round % 2;
        MPI_Comm_idup(between, &copy, &request);
        if (blocks) receive_numbers(SHORT, round, peer, LATER_TAG, WORLD);
        else if (round % 3 == 0) sleep_ms(5);
        MPI_Wait(&request, NO_STATUS);
        if (!blocks) send_numbers(SHORT, round, peer, LATER_TAG, WORLD);
        if (blocks) send_numbers(SHORT, round, 0, 0, copy);
        else receive_numbers(SHORT, round, 0, 0, copy);
        MPI_Comm_free(&copy);
    }
    MPI_Comm_free(&between);
}

/* Rank 1 waits in a loop of Open MPI's own, with no request that would show for whom. */
static void send_first_to_fence(void) {
    enum { NOTES = 2000, BYTES = 1000 };
    MPI_Win window;
    int *base, note[BYTES / sizeof(int)] = {0};
    MPI_Win_allocate_shared(sizeof *base, 1, MPI_INFO_NULL, WORLD, &base, &window);
    for (; rank == 0 && note[0] < NOTES; note[0]++) MPI_Send(note, BYTES, MPI_BYTE, 1, LATER_TAG, WORLD);
    MPI_Win_fence(0, window);
    for (int n = 0; rank == 1 && n < NOTES; n++) {
        MPI_Recv(note, BYTES, MPI_BYTE, 0, LATER_TAG, WORLD, NO_STATUS);
        CHECK(note[0] == n);
    }
    MPI_Win_free(&window);
}

/* A copy of MPI_COMM_SELF needs no message, so it must not be taken for a wait for the barrier. */
static void dup_alone_during_ibarrier(void) {
    MPI_Comm copies[300];
    MPI_Request barrier;
    if (rank == 1) receive_numbers(SHORT, 0, 0, LATER_TAG, WORLD);
    MPI_Ibarrier(WORLD, &barrier);
    for (int i = 0; rank == 0 && i < COUNT(copies); i++) MPI_Comm_dup(MPI_COMM_SELF, &copies[i]);
    if (rank == 0) send_numbers(SHORT, 0, 1, LATER_TAG, WORLD);
    MPI_Wait(&barrier, NO_STATUS);
    for (int i = 0; rank == 0 && i < COUNT(copies); i++) MPI_Comm_free(&copies[i]);
}

/* Rank 1 stays in one receive through all of rank 0's epochs, and has time to fall asleep before each. */
static void access_a_blocked_target(MPI_Win window) {
    if (rank == 1) return receive_numbers(SHORT, 0, 0, LATER_TAG, WORLD);
    for (int round = 0; round < 4; round++) {
        int count = round % 2 ? LONG : SHORT, *put = numbers(count, round), *got = zeroes(count), first = 0;
        sleep_ms(20);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Put(put, count, MPI_INT, 1, 0, count, MPI_INT, window);
        MPI_Win_flush(1, window);
        MPI_Get(got, count, MPI_INT, 1, 0, count, MPI_INT, window);
        MPI_Win_unlock(1, window);
        MPI_Win_lock_all(0, window);
        MPI_Fetch_and_op(&round, &first, MPI_INT, 1, 0, MPI_SUM, window);
        MPI_Win_unlock_all(window);
        CHECK(first == put[0]);
        expect(got, count, round);
        free(put);
    }
    send_numbers(SHORT, 0, 1, LATER_TAG, WORLD);
}

static void passive_allocated(void) {
    MPI_Win window;
    int *base;
    MPI_Win_allocate(LONG * sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &base, &window);
    access_a_blocked_target(window);
    MPI_Win_free(&window);
}

static void passive_created(void) {
    MPI_Win window;
    int *base = zeroes(LONG);
    MPI_Win_create(base, LONG * sizeof *base, sizeof *base, MPI_INFO_NULL, WORLD, &window);
    access_a_blocked_target(window);
    MPI_Win_free(&window);
    free(base);
}

const struct named_case BUFFERING[] = {
    CASE(send_first), CASE(send_first_with_window), CASE(send_first_with_file), CASE(send_first_polling),
    CASE(send_first_to_ibarrier), CASE(send_first_to_comm_dup), CASE(send_first_to_iprobe),
    CASE(send_first_to_improbe), CASE(idup_then_block), CASE(passive_allocated), CASE(passive_created),
    CASE(send_first_to_fence), CASE(dup_alone_during_ibarrier), {0},
};
