/* Send modes, datatypes and order. */
#include "cases.h"

typedef int blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int nonblocking(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void attach_room_for(int count) {
    int size = count * sizeof(int) + MPI_BSEND_OVERHEAD;
    MPI_Buffer_attach(malloc(size), size);
}

static void detach(void) {
    void *buffer;
    int size;
    MPI_Buffer_detach(&buffer, &size);
    free(buffer);
}

/* Ready sends need their receive to be posted first. */
static void receive_when_ready(int count, int tag, int seed) {
    int *in = zeroes(count);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(in, count + 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &request);
    MPI_Send(NULL, 0, MPI_INT, partner, 99, WORLD);
    MPI_Wait(&request, &status);
    expect_status(&status, partner, tag, count);
    expect(in, count, seed);
}

static void await_ready(void) { MPI_Recv(NULL, 0, MPI_INT, partner, 99, WORLD, MPI_STATUS_IGNORE); }

void send_modes(void) {
    blocking *sends[] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    nonblocking *starts[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    for (int size = 0; size < COUNT(SIZES); size++) {
        for (int mode = 0; mode < 8; mode++) {
            int count = SIZES[size];
            if (!leads) {
                receive_when_ready(count, mode, size);
                continue;
            }
            int *out = numbers(count, size);
            MPI_Request request = MPI_REQUEST_NULL;
            attach_room_for(count);
            await_ready();
            if (mode < 4) sends[mode](out, count, MPI_INT, partner, mode, WORLD);
            else starts[mode - 4](out, count, MPI_INT, partner, mode, WORLD, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            memset(out, 0, count * sizeof *out);
            detach();
            free(out);
        }
    }
}

static bool is_over_ob1(void) {
    const char *pml = getenv("OMPI_MCA_pml");
    return pml && !strcmp(pml, "ob1");
}

void persistent_requests(void) {
    nonblocking *inits[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    for (int size = 0; size < COUNT(SIZES); size++) {
        for (int mode = 0; mode < COUNT(inits); mode++) {
            int count = SIZES[size], *out = zeroes(count), *in = zeroes(count);
            MPI_Request requests[2];
            MPI_Status statuses[2];
            MPI_Recv_init(in, count, MPI_INT, partner, MPI_ANY_TAG, WORLD, &requests[0]);
            inits[mode](out, count, MPI_INT, partner, 5, WORLD, &requests[1]);
            /* Over any BTL, ob1 restarts a long buffered send from its previous copy. */
            int rounds = inits[mode] == MPI_Bsend_init && count > 100 && is_over_ob1() ? 1 : 3;
            for (int round = 1; round <= rounds; round++) {
                attach_room_for(count);
                for (int i = 0; i < count; i++) out[i] = round + i;
                MPI_Start(&requests[0]);
                MPI_Barrier(WORLD);
                MPI_Startall(1, &requests[1]);
                MPI_Waitall(2, requests, statuses);
                expect_status(&statuses[0], partner, 5, count);
                CHECK(memcmp(in, out, count * sizeof *in) == 0);
                detach();
            }
            MPI_Request_free(&requests[0]);
            MPI_Request_free(&requests[1]);
            free(in), free(out);
        }
    }
}

void synchronous_sends_wait(void) {
    int value = 1, done = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    if (leads) MPI_Issend(&value, 1, MPI_INT, partner, 1, WORLD, &request);
    else MPI_Probe(partner, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    for (int i = 0; leads && i < 100; i++) {
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
    }
    MPI_Barrier(WORLD);
    if (!leads) MPI_Recv(&value, 1, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

void buffered_sends_do_not_wait(void) {
    int count = 500000, *out = numbers(count, rank), *in = zeroes(count);
    attach_room_for(count);
    MPI_Bsend(out, count, MPI_INT, partner, 1, WORLD);
    memset(out, 0, count * sizeof *out);
    MPI_Barrier(WORLD);
    MPI_Recv(in, count, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    expect(in, count, partner);
    detach();
    free(out);
}

static MPI_Datatype every(int stride, int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

void datatypes(void) {
    for (int size = 0; size < COUNT(SIZES); size++) {
        /* The receive has room for more than is sent, and its type is freed while it is active. */
        int count = SIZES[size], *out = numbers(2 * count, 0), *in = zeroes(3 * count + 9);
        MPI_Datatype sent = every(2, count), received = every(3, count + 3);
        MPI_Request request;
        MPI_Irecv(in, 1, received, partner, 1, WORLD, &request);
        MPI_Type_free(&received);
        MPI_Send(out, 1, sent, partner, 1, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < 3 * count + 9; i++)
            CHECK(in[i] == (i % 3 == 0 && i < 3 * count ? out[i / 3 * 2] : 0));
        MPI_Type_free(&sent);
        free(in), free(out);
    }
    /* Contiguous, but not at the buffer's start; and predefined, but with gaps. */
    int *out = numbers(10, 0), *in = zeroes(10), length = 10;
    MPI_Aint address;
    MPI_Datatype absolute;
    MPI_Get_address(out, &address);
    MPI_Type_create_hindexed(1, &length, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Sendrecv(MPI_BOTTOM, 1, absolute, partner, 1, in, 10, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE);
    expect(in, 10, 0);
    MPI_Type_free(&absolute);
    free(out);
    struct { double value; int index; } pairs[2] = {{rank, 1}, {2.5, rank}};
    MPI_Sendrecv_replace(pairs, 2, MPI_DOUBLE_INT, partner, 1, partner, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(pairs[0].value == partner && pairs[1].value == 2.5 && pairs[1].index == partner);
}

void truncation(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int size = 2; size < COUNT(SIZES); size++) {
        int count = SIZES[size], *buffer = leads ? numbers(count, 3) : zeroes(count), class;
        if (leads) {
            CHECK(MPI_Send(buffer, count, MPI_INT, partner, 1, WORLD) == MPI_SUCCESS);
            free(buffer);
            continue;
        }
        MPI_Error_class(MPI_Recv(buffer, count / 2, MPI_INT, partner, 1, WORLD, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE);
        expect(buffer, count / 2, 3);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

void order_across_sizes(void) {
    enum { MESSAGES = 700 };
    MPI_Request requests[MESSAGES];
    int *out[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        out[i] = numbers(SIZES[i % 9], i);
        MPI_Isend(out[i], SIZES[i % 9], MPI_INT, partner, i % 3, WORLD, &requests[i]);
    }
    for (int i = 0; i < MESSAGES; i++) {
        int *in = zeroes(SIZES[8]);
        MPI_Status status;
        MPI_Recv(in, SIZES[8], MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        expect_status(&status, partner, i % 3, SIZES[i % 9]);
        expect(in, SIZES[i % 9], i);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++) free(out[i]);
}

void messages_to_self(void) {
    for (int size = 0; size < COUNT(SIZES); size++) {
        int count = SIZES[size], *out = numbers(count, size), *in = zeroes(count);
        MPI_Status status;
        MPI_Sendrecv(out, count, MPI_INT, 0, 4, in, count, MPI_INT, MPI_ANY_SOURCE, 4, MPI_COMM_SELF, &status);
        expect_status(&status, 0, 4, count);
        expect(in, count, size);
        free(out);
    }
}

/* Open MPI moves a message to oneself at once, and there are programs that test for it only once. */
void one_test_ends_a_message_to_self(void) {
    for (int way = 0; way < 2 * COUNT(SIZES); way++) {
        int count = SIZES[way / 2], *out = numbers(count, way), *in = zeroes(count), has_ended;
        MPI_Request both[2];
        MPI_Message claimed;
        MPI_Issend(out, count, MPI_INT, 0, 4, MPI_COMM_SELF, &both[0]);
        if (way % 2) {
            MPI_Mprobe(0, 4, MPI_COMM_SELF, &claimed, MPI_STATUS_IGNORE);
            MPI_Imrecv(in, count, MPI_INT, &claimed, &both[1]);
        } else {
            MPI_Irecv(in, count, MPI_INT, 0, 4, MPI_COMM_SELF, &both[1]);
        }
        MPI_Testall(2, both, &has_ended, MPI_STATUSES_IGNORE);
        CHECK(has_ended);
        expect(in, count, way);
        free(out);
    }
}
