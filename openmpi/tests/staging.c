/* Usage: staging [limited], on two ranks. Short messages go to receives with gaps and huge counts.
 * With `limited`, the receiver has little address space, as under `ulimit -v`. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : failed(__LINE__, #holds))

enum { AT_ONCE = 20, SENT = 3, MIB = 1 << 20 };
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

/* A message that fits the count but not the room that could be had is an error of its own. */
static void exceed_the_limit(void) {
    static char field[256 * MIB];
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_CHAR, 0, 2, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (!rank) MPI_Send(field, sizeof field / 2, MPI_CHAR, 1, 0, WORLD);
    else CHECK(MPI_Recv(field, INT_MAX, spaced, 0, 0, WORLD, MPI_STATUS_IGNORE) == MPI_ERR_NO_MEM);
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
    /* The kernel may give each receive under way a huge page. */
    CHECK(peak_memory() < memory + (AT_ONCE * 2 + 16) * MIB);
    CHECK(address_space() < space + 256 * MIB);
    if (argc > 1) exceed_the_limit();
    MPI_Barrier(WORLD);
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
