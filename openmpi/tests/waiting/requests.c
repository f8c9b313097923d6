/* What the MPI standard says of the calls that end requests. */
#include "cases.h"

enum { DATA_TAG = 1, GO_TAG, PENDING_TAG, STOP_TAG, FIRST_THREAD_TAG, MOST = 4 };

static int class_of(int code) {
    int class;
    MPI_Error_class(code, &class);
    return class;
}

static MPI_Comm returning_errors(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

static bool takes_all(enum call call) { return call == WAITALL || call == TESTALL; }
static bool takes_one(enum call call) { return call == WAIT || call == TEST; }
static bool takes_some(enum call call) { return call == WAITSOME || call == TESTSOME; }

struct outcome {
    int code;
    /* From the calls that choose among requests. It is MPI_UNDEFINED if none was active. */
    int index;
    MPI_Status status;
};

/* Repeats the call until it ends something, and tells of request `which`, the only one that may end. */
static struct outcome end_one(enum call call, int count, MPI_Request *requests, int which) {
    MPI_Status statuses[MOST];
    int indices[MOST] = {which}, code = MPI_SUCCESS, done = 0;
    memset(statuses, 0x55, sizeof statuses);
    while (!done && code == MPI_SUCCESS) {
        done = 1;
        switch (call) {
        case WAIT: code = MPI_Wait(&requests[which], statuses); break;
        case TEST: code = MPI_Test(&requests[which], &done, statuses); break;
        case WAITALL: code = MPI_Waitall(count, requests, statuses); break;
        case TESTALL: code = MPI_Testall(count, requests, &done, statuses); break;
        case WAITANY: code = MPI_Waitany(count, requests, indices, statuses); break;
        case TESTANY: code = MPI_Testany(count, requests, indices, &done, statuses); break;
        case WAITSOME: code = MPI_Waitsome(count, requests, &done, indices, statuses); CHECK(done); break;
        default: code = MPI_Testsome(count, requests, &done, indices, statuses);
        }
    }
    CHECK(done == 1 || done == MPI_UNDEFINED);
    return (struct outcome){code, done == 1 ? indices[0] : MPI_UNDEFINED, statuses[takes_all(call) ? which : 0]};
}

static void expect_status(const MPI_Status *status, int source, int tag, int count) {
    int got;
    MPI_Get_count(status, MPI_INT, &got);
    CHECK(status->MPI_SOURCE == source);
    CHECK(status->MPI_TAG == tag);
    CHECK(got == count);
}

/* Rank 0 sends one int too many, either before rank 1 posts its receive or while rank 1 waits for it. */
static void overflow(int count, bool early, MPI_Comm comm) {
    if (!early) receive_numbers(0, 0, 1, GO_TAG, comm), sleep_ms(3);
    send_numbers(count + 1, 0, 1, DATA_TAG, comm);
}

static MPI_Request post_too_short(int *data, int count, bool early, bool persistent, MPI_Comm comm) {
    MPI_Request request;
    if (early) MPI_Probe(0, DATA_TAG, comm, NO_STATUS);
    (persistent ? MPI_Recv_init : MPI_Irecv)(data, count, MPI_INT, 0, DATA_TAG, comm, &request);
    if (persistent) MPI_Start(&request);
    if (!early) send_numbers(0, 0, 0, GO_TAG, comm);
    return request;
}

/* Open MPI frees a persistent request that has failed, though the standard would keep it. */
static void discard(MPI_Request *request) {
    if (*request != MPI_REQUEST_NULL) MPI_Request_free(request);
}

static void truncation(enum call call, bool persistent) {
    MPI_Comm comm = returning_errors();
    for (int variant = 0; variant < 4; variant++) {
        int count = variant & 1 ? LONG : SHORT;
        bool early = variant & 2;
        if (rank == 0) {
            overflow(count, early, comm);
            continue;
        }
        int *data = zeroes(count);
        MPI_Request requests[] = {MPI_REQUEST_NULL, post_too_short(data, count, early, persistent, comm)};
        struct outcome got = end_one(call, 2, requests, 1);
        bool in_status = takes_all(call) || takes_some(call);
        CHECK(class_of(got.code) == (in_status ? MPI_ERR_IN_STATUS : MPI_ERR_TRUNCATE));
        CHECK(!in_status || class_of(got.status.MPI_ERROR) == MPI_ERR_TRUNCATE);
        CHECK(got.index == 1 && got.status.MPI_SOURCE == 0 && got.status.MPI_TAG == DATA_TAG);
        CHECK(data[count] == 0);
        CHECK(persistent || requests[1] == MPI_REQUEST_NULL);
        discard(&requests[1]);
        free(data);
    }
    MPI_Comm_free(&comm);
}

/* In these two, N is an `enum call`. */
static void truncated(void) { truncation(argument, false); }
static void truncated_persistent(void) { truncation(argument, true); }

/* The requests on each side of the one that fails can end only after MPI_Waitall has returned. */
static void waitall_stops(bool early) {
    MPI_Comm comm = returning_errors();
    for (int persistent = 0; persistent < 2; persistent++) {
        if (rank == 0) {
            overflow(SHORT, early, comm);
            receive_numbers(0, 0, 1, STOP_TAG, comm);
            send_numbers(SHORT, 5, 1, PENDING_TAG, comm);
            receive_numbers(SHORT, 6, 1, PENDING_TAG, comm);
            continue;
        }
        int *cut = zeroes(SHORT), *in = zeroes(SHORT), *out = numbers(SHORT, 6);
        MPI_Request requests[3];
        MPI_Status statuses[3] = {0};
        MPI_Irecv(in, SHORT, MPI_INT, 0, PENDING_TAG, comm, &requests[0]);
        MPI_Issend(out, SHORT, MPI_INT, 0, PENDING_TAG, comm, &requests[2]);
        requests[1] = post_too_short(cut, SHORT, early, persistent, comm);
        CHECK(MPI_Waitall(3, requests, statuses) == MPI_ERR_IN_STATUS);
        CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
        for (int i = 0; i < 3; i += 2)
            CHECK(statuses[i].MPI_ERROR == MPI_ERR_PENDING && requests[i] != MPI_REQUEST_NULL);
        discard(&requests[1]);
        send_numbers(0, 0, 0, STOP_TAG, comm);
        CHECK(MPI_Waitall(3, requests, statuses) == MPI_SUCCESS);
        expect_status(&statuses[0], 0, PENDING_TAG, SHORT);
        expect(in, SHORT, 5);
        free(cut), free(out);
    }
    MPI_Comm_free(&comm);
}

static void waitall_after_failure(void) { waitall_stops(true); }
static void waitall_during_failure(void) { waitall_stops(false); }

static void get_status_alone(void) {
    for (int variant = 0; variant < 8; variant++) {
        int count = variant & 1 ? LONG : SHORT, *data = rank == 0 ? numbers(count, variant) : zeroes(count);
        MPI_Request request;
        MPI_Status status;
        MPI_Barrier(WORLD);
        if (rank == !(variant & 2)) sleep_ms(3);
        if (rank == 0) (variant & 4 ? MPI_Issend : MPI_Isend)(data, count, MPI_INT, 1, DATA_TAG, WORLD, &request);
        else MPI_Irecv(data, count, MPI_INT, 0, DATA_TAG, WORLD, &request);
        for (int done = 0; !done;) MPI_Request_get_status(request, &done, &status);
        if (rank == 1) expect_status(&status, 0, DATA_TAG, count);
        expect(data, count, variant);
        int done;
        MPI_Test(&request, &done, &status);
        CHECK(done && request == MPI_REQUEST_NULL);
        if (rank == 1) expect_status(&status, 0, DATA_TAG, count);
    }
}

static void null_and_inactive(void) {
    for (enum call call = 0; call < CALLS; call++) {
        int *data = zeroes(SHORT), unsent = 0;
        MPI_Request requests[3] = {MPI_REQUEST_NULL};
        MPI_Send_init(&unsent, 1, MPI_INT, peer, PENDING_TAG, WORLD, &requests[1]);
        MPI_Recv_init(data, SHORT, MPI_INT, peer, DATA_TAG, WORLD, &requests[2]);
        /* The receive is inactive first because it was never started, and then because it has ended. */
        for (int round = 0; round < 2; round++) {
            for (int which = 0; which < 3; which++) {
                struct outcome got = end_one(call, 3, requests, which);
                CHECK(takes_one(call) || takes_all(call) || got.index == MPI_UNDEFINED);
                if (!takes_some(call)) expect_status(&got.status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
            }
            MPI_Start(&requests[2]);
            if (rank == round) sleep_ms(3);
            send_numbers(SHORT, round, peer, DATA_TAG, WORLD);
            struct outcome got = end_one(call, 3, requests, 2);
            CHECK(got.index == 2);
            expect_status(&got.status, peer, DATA_TAG, SHORT);
        }
        expect(data, SHORT, 1);
        for (int i = 1; i < 3; i++) CHECK(requests[i] != MPI_REQUEST_NULL), MPI_Request_free(&requests[i]);
    }
}

static int query_generalized(void *frees, MPI_Status *status) {
    (void)frees;
    status->MPI_SOURCE = 12, status->MPI_TAG = 34;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 56);
}

static int free_generalized(void *frees) { return ++*(int *)frees, MPI_SUCCESS; }

static int cancel_generalized(void *frees, int complete) { return (void)frees, (void)complete, MPI_SUCCESS; }

static void *complete_later(void *request) {
    sleep_ms(20);
    MPI_Grequest_complete(request);
    return NULL;
}

/* No message comes to wake the waiting thread. Where the call allows, it waits for a receive as well. */
static void generalized_by_thread(void) {
    for (enum call call = 0; call < CALLS; call++) {
        int frees = 0, *data = zeroes(SHORT);
        MPI_Request receive, requests[2];
        MPI_Irecv(data, SHORT, MPI_INT, peer, DATA_TAG, WORLD, &receive);
        requests[0] = takes_all(call) ? MPI_REQUEST_NULL : receive;
        MPI_Grequest_start(query_generalized, free_generalized, cancel_generalized, &frees, &requests[1]);
        pthread_t thread = start_thread(complete_later, (intptr_t)requests[1]);
        struct outcome got = end_one(call, 2, requests, 1);
        pthread_join(thread, NULL);
        CHECK(got.index == 1 && requests[1] == MPI_REQUEST_NULL && frees == 1);
        expect_status(&got.status, 12, 34, 56);
        MPI_Barrier(WORLD);
        send_numbers(SHORT, call, peer, DATA_TAG, WORLD);
        MPI_Wait(&receive, NO_STATUS);
        expect(data, SHORT, call);
    }
}

enum way { IN_WAIT, IN_WAITALL, IN_WAITANY, IN_RECV, IN_PROBE, WAYS };

static void receive_two(enum way way, int count, int seed, int tag) {
    MPI_Request requests[2];
    MPI_Status status;
    int *data[] = {zeroes(count), zeroes(count)};
    for (int i = 0; i < 2; i++) {
        if (way == IN_PROBE) MPI_Probe(peer, tag, WORLD, &status), expect_status(&status, peer, tag, count);
        if (way >= IN_RECV) MPI_Recv(data[i], count, MPI_INT, peer, tag, WORLD, NO_STATUS);
        else MPI_Irecv(data[i], count, MPI_INT, peer, tag, WORLD, &requests[i]);
    }
    if (way < IN_RECV) finish(way == IN_WAIT ? WAIT : way == IN_WAITALL ? WAITALL : WAITANY, 2, requests);
    for (int i = 0; i < 2; i++) expect(data[i], count, seed + i);
}

static void *converse(void *number) {
    int way = (intptr_t)number, tag = FIRST_THREAD_TAG + way;
    for (int turn = 0; turn < 100; turn++) {
        int count = turn % 7 == way ? LONG : SHORT, seed = 1000 * way + 2 * turn;
        if (rank != turn % 2) {
            receive_two(way, count, seed, tag);
            continue;
        }
        /* The pauses let the other side's threads fall asleep. */
        if (turn % 25 == 0) sleep_ms(10);
        for (int i = 0; i < 2; i++) send_numbers(count, seed + i, peer, tag, WORLD);
    }
    return NULL;
}

static void *stand_in_receive(void *unused) {
    receive_numbers(SHORT, 0, MPI_ANY_SOURCE, STOP_TAG, WORLD);
    return unused;
}

static void threads_wait_at_once(void) {
    pthread_t listener = start_thread(stand_in_receive, 0), threads[WAYS];
    for (int way = 0; way < WAYS; way++) threads[way] = start_thread(converse, way);
    for (int way = 0; way < WAYS; way++) pthread_join(threads[way], NULL);
    send_numbers(SHORT, 0, peer, STOP_TAG, WORLD);
    pthread_join(listener, NULL);
}

const struct named_case REQUESTS[] = {
    CASE(truncated), CASE(truncated_persistent), CASE(waitall_after_failure), CASE(waitall_during_failure),
    CASE(get_status_alone), CASE(null_and_inactive), CASE(generalized_by_thread), CASE(threads_wait_at_once), {0},
};
