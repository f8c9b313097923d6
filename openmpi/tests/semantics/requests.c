/* Probes, and the ways for a request to end. */
#include "cases.h"

void probes(void) {
    for (int size = 0; size < COUNT(SIZES); size++) {
        int count = SIZES[size], *out = numbers(count, size), found = 0;
        int *in[3] = {zeroes(count), zeroes(count), zeroes(count)};
        MPI_Request sends[3], receive;
        MPI_Message first, second;
        MPI_Status status;
        for (int tag = 0; tag < 3; tag++) MPI_Isend(out, count, MPI_INT, partner, tag, WORLD, &sends[tag]);
        MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, &status);
        expect_status(&status, partner, 2, count);
        MPI_Iprobe(partner, 3, WORLD, &found, &status);
        CHECK(!found);
        /* Each matched probe hides its message from the next. */
        MPI_Mprobe(partner, MPI_ANY_TAG, WORLD, &first, &status);
        expect_status(&status, partner, 0, count);
        while (!found) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &second, &status);
        expect_status(&status, partner, 1, count);
        for (found = 0; !found;) MPI_Iprobe(partner, MPI_ANY_TAG, WORLD, &found, &status);
        expect_status(&status, partner, 2, count);
        MPI_Recv(in[2], count, MPI_INT, partner, MPI_ANY_TAG, WORLD, &status);
        MPI_Imrecv(in[1], count, MPI_INT, &second, &receive);
        MPI_Mrecv(in[0], count, MPI_INT, &first, &status);
        expect_status(&status, partner, 0, count);
        MPI_Wait(&receive, &status);
        expect_status(&status, partner, 1, count);
        CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
        MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 3; i++) expect(in[i], count, size);
        free(out);
        MPI_Barrier(WORLD);
    }
}

static int cancel_and_wait(MPI_Request *request) {
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

void cancel(void) {
    int lost = 0, got = 0, value = 7;
    MPI_Request request;
    MPI_Irecv(&lost, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &request);
    CHECK(cancel_and_wait(&request));
    MPI_Barrier(WORLD);

    /* Once a later message has come, it is too late. */
    MPI_Irecv(&got, 1, MPI_INT, partner, 1, WORLD, &request);
    MPI_Send(&value, 1, MPI_INT, partner, 1, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, partner, 1, NULL, 0, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(!cancel_and_wait(&request));
    CHECK(got == 7 && lost == 0);

    /* A send is either cancelled or delivered. */
    int cancelled, found;
    MPI_Isend(&value, 1, MPI_INT, partner, 2, WORLD, &request);
    cancelled = cancel_and_wait(&request);
    MPI_Sendrecv_replace(&cancelled, 1, MPI_INT, partner, 3, partner, 3, WORLD, MPI_STATUS_IGNORE);
    if (!cancelled) MPI_Recv(&got, 1, MPI_INT, partner, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Iprobe(partner, 2, WORLD, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
}

void freed_requests(void) {
    int count = 300000, *out = numbers(count, 5), *in = zeroes(count);
    MPI_Request request;
    MPI_Isend(out, count, MPI_INT, partner, 1, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(in, count, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    expect(in, count, 5);
    MPI_Barrier(WORLD);
    free(out);
}

void waits_for_some(void) {
    enum { MESSAGES = 100 };
    int in[MESSAGES], indices[MESSAGES];
    MPI_Request requests[MESSAGES];
    for (int tag = 0; !leads && tag < MESSAGES; tag++)
        MPI_Irecv(&in[tag], 1, MPI_INT, partner, tag, WORLD, &requests[tag]);
    /* One at a time and the newest first, so that each call has exactly one answer. */
    for (int tag = MESSAGES - 1; tag >= 0; tag--) {
        int count = 0;
        if (leads) {
            MPI_Send(&tag, 1, MPI_INT, partner, tag, WORLD);
            MPI_Recv(NULL, 0, MPI_INT, partner, 0, WORLD, MPI_STATUS_IGNORE);
            continue;
        }
        if (tag % 3 == 0) MPI_Waitany(MESSAGES, requests, indices, MPI_STATUS_IGNORE), count = 1;
        if (tag % 3 == 1) MPI_Waitsome(MESSAGES, requests, &count, indices, MPI_STATUSES_IGNORE);
        while (count == 0) MPI_Testsome(MESSAGES, requests, &count, indices, MPI_STATUSES_IGNORE);
        CHECK(count == 1 && indices[0] == tag && in[tag] == tag);
        MPI_Send(NULL, 0, MPI_INT, partner, 0, WORLD);
    }
}

/* An error in the middle of a list leaves those before it good. */
static void fail_in_the_middle(MPI_Comm comm, int value) {
    int out[2] = {value, 7}, in[4] = {-1, -1, -1, -1};
    MPI_Request requests[4];
    MPI_Status statuses[4];
    MPI_Isend(out, 1, MPI_INT, partner, 1, comm, &requests[0]);
    for (int i = 1; i < 4; i++) MPI_Irecv(&in[i], 1, MPI_INT, MPI_ANY_SOURCE, i, comm, &requests[i]);
    MPI_Send(out, 2, MPI_INT, partner, 2, comm);
    MPI_Send(out, 1, MPI_INT, partner, 3, comm);
    memset(statuses, -1, sizeof statuses);
    CHECK(MPI_Waitall(4, requests, statuses) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_SUCCESS);
    CHECK(statuses[2].MPI_ERROR == MPI_ERR_TRUNCATE && in[1] == value);
    expect_status(&statuses[1], partner, 1, 1);
    MPI_Wait(&requests[3], MPI_STATUS_IGNORE);
    CHECK(in[3] == value);
}

/* The PML reuses requests for receives by a short way, so each ending is tried on used ones. */
void reused_receives(void) {
    int level;
    MPI_Query_thread(&level);
    for (int round = 0; round < 3; round++) {
        int out[1] = {round}, in[4] = {-1, -1, -1, -1};
        MPI_Request requests[4];
        MPI_Status statuses[4];
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);

        /* With threads, Open MPI 4.1's own MPI_Waitall hangs on a request that has failed already. */
        if (level != MPI_THREAD_MULTIPLE) fail_in_the_middle(comm, round);

        MPI_Irecv(&in[0], 1, MPI_INT, partner, 9, comm, &requests[0]);
        CHECK(cancel_and_wait(&requests[0]));

        /* One is freed, one has a Fortran handle, and the last outlives its communicator. */
        for (int i = 1; i < 4; i++) MPI_Irecv(&in[i], 1, MPI_INT, partner, 4, comm, &requests[i]);
        for (int i = 1; i < 4; i++) MPI_Send(out, 1, MPI_INT, partner, 4, comm);
        MPI_Request_free(&requests[1]);
        CHECK(MPI_Request_f2c(MPI_Request_c2f(requests[2])) == requests[2]);
        MPI_Comm_free(&comm);
        for (int i = 2; i < 4; i++) {
            MPI_Wait(&requests[i], &statuses[i]);
            expect_status(&statuses[i], partner, 4, 1);
            CHECK(requests[i] == MPI_REQUEST_NULL && in[i] == round);
        }
        CHECK(in[0] == -1 && in[1] == round);
    }
}
