/* Usage: datatypes [limited], on two ranks. Datatypes with gaps take no memory of their own, whatever the count.
 * With `limited`, the receiver has little address space, as under `ulimit -v`. */
#include <complex.h>
#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : failed(__LINE__, #holds))

enum { AT_ONCE = 20, SENT = 3, MOST_OUTSTANDING = 200, MIB = 1 << 20 };
enum { BLOCKING, NONBLOCKING, PERSISTENT, MATCHED, CANCELLED, WAYS };

static int rank;

static void failed(int line, const char *condition) {
    fprintf(stderr, "rank %d, line %d: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static size_t address_space(void) {
    size_t pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%zu", &pages) == 1);
    fclose(file);
    return pages * getpagesize();
}

static size_t peak_memory(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss << 10;
}

static void receive(int way, MPI_Datatype type, int count) {
    int fields[AT_ONCE][2 * SENT + 2] = {0}, got;
    MPI_Request requests[AT_ONCE];
    MPI_Status statuses[AT_ONCE];
    MPI_Message message;
    for (int i = 0; i < AT_ONCE; i++) {
        if (way == BLOCKING) {
            MPI_Recv(fields[i], count, type, 0, way, WORLD, &statuses[i]);
        } else if (way == PERSISTENT) {
            MPI_Recv_init(fields[i], count, type, 0, way, WORLD, &requests[i]);
            MPI_Start(&requests[i]);
        } else if (way == MATCHED) {
            MPI_Mprobe(0, way, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Imrecv(fields[i], count, type, &message, &requests[i]);
        } else {
            MPI_Irecv(fields[i], count, type, 0, way, WORLD, &requests[i]);
            if (way == CANCELLED) MPI_Cancel(&requests[i]);
        }
    }
    if (way != BLOCKING) MPI_Waitall(AT_ONCE, requests, statuses);
    for (int i = 0; i < AT_ONCE; i++) {
        int sent = way == CANCELLED ? 0 : SENT;
        MPI_Get_elements(&statuses[i], type, &got);
        CHECK(got == sent);
        for (int at = 0; at < 2 * SENT + 2; at++)
            CHECK(fields[i][at] == (at % 2 == 0 && at < 2 * sent ? i + 1 + at / 2 : 0));
        if (way == PERSISTENT) MPI_Request_free(&requests[i]);
    }
}

/* Every other int, `ints` times. */
static void exchange(int ints, int count) {
    MPI_Datatype spaced, type;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_contiguous(ints, spaced, &type);
    MPI_Type_commit(&type);
    for (int way = 0; way < WAYS; way++) {
        if (rank) receive(way, type, count);
        for (int i = 0; i < AT_ONCE && !rank && way != CANCELLED; i++)
            MPI_Send((int[SENT]){i + 1, i + 2, i + 3}, SENT, MPI_INT, 1, way, WORLD);
    }
    MPI_Type_free(&type);
    MPI_Type_free(&spaced);
}

/* Fills every other byte of `field` for a sender, and none for a receiver. */
static void prepare(char *field, size_t len) {
    for (size_t at = 0; at < len; at++) field[at] = !rank && at % 2 == 0 ? (char)(1 + at % 251) : 0;
}

static void check_field(const char *field, size_t len) {
    for (size_t at = 0; at < len; at++) CHECK(field[at] == (at % 2 == 0 ? (char)(1 + at % 251) : 0));
}

/* Neither one long message nor many outstanding ones are copied aside. */
static void stream(size_t len, int at_once) {
    static char field[64 * MIB];
    MPI_Request requests[MOST_OUTSTANDING];
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_CHAR, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    prepare(field, sizeof field);
    size_t memory = peak_memory();
    for (int i = 0; i < at_once && !rank; i++) MPI_Isend(field, len, spaced, 1, 0, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < at_once && rank; i++) MPI_Recv(field, INT_MAX, spaced, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (!rank) MPI_Waitall(at_once, requests, MPI_STATUSES_IGNORE);
    check_field(field, 2 * len);
    CHECK(peak_memory() <= memory + 8 * MIB);
    MPI_Type_free(&spaced);
}

/* Records of an odd length on the wire, so that chunks end inside elements of every size. */
static void straddle(int count, MPI_Datatype wide, bool receives_packed) {
    typedef struct {
        char flag;
        long double _Complex wide;
        double value;
    } record;
    static record records[100000];
    static char packed[sizeof records];
    int lens[] = {1, 1, 1}, position = 0;
    MPI_Aint places[] = {offsetof(record, flag), offsetof(record, wide), offsetof(record, value)};
    MPI_Datatype fields, type;
    MPI_Type_create_struct(3, lens, places, (MPI_Datatype[]){MPI_CHAR, wide, MPI_DOUBLE}, &fields);
    MPI_Type_create_resized(fields, 0, sizeof(record), &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < count; i++) records[i] = rank ? (record){0} : (record){i % 100, CMPLXL(i / 3.0L, i), i / 7.0};
    if (!rank) {
        MPI_Send(records, count, type, 1, 0, WORLD);
    } else if (receives_packed) {
        MPI_Recv(packed, sizeof packed, MPI_PACKED, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Unpack(packed, sizeof packed, &position, records, count, type, WORLD);
    } else {
        MPI_Recv(records, count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < count && rank; i++) {
        CHECK(records[i].flag == i % 100 && records[i].value == i / 7.0);
        CHECK(records[i].wide == CMPLXL(i / 3.0L, wide == MPI_LONG_DOUBLE ? 0 : i));
    }
    MPI_Type_free(&type);
    MPI_Type_free(&fields);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    size_t space = address_space(), memory = peak_memory();
    struct rlimit limit = {space + 1024 * MIB, space + 1024 * MIB};
    if (argc > 1) CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
    exchange(1, 1000);
    exchange(8, INT_MAX);
    /* More than any address space. */
    exchange(1 << 24, INT_MAX);
    CHECK(peak_memory() <= memory + 8 * MIB);
    CHECK(address_space() < space + 256 * MIB);
    if (argc == 1) {
        stream(MIB, MOST_OUTSTANDING);
        stream(32 * MIB, 1);
    }
    for (int count = 1; count <= 100000; count *= 10)
        for (int way = 0; way < 4; way++)
            straddle(count, way & 1 ? MPI_LONG_DOUBLE : MPI_C_LONG_DOUBLE_COMPLEX, way & 2);
    MPI_Barrier(WORLD);
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
