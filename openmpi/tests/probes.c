/* Usage: probes claim|sweep COUNT, on 2 ranks
 * Safe programs in which rank 1 probes for more than its budget can hold before it receives anything.
 * Prints the MiB by which the worse rank has grown. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : failed(__LINE__, #holds))
enum { LONGEST = 60000, SHIFTS = 251 };
static char noise[LONGEST + SHIFTS], buffer[LONGEST];
static int rank;

static void failed(int line, const char *condition) {
    fprintf(stderr, "rank %d: line %d: %s is false\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
}

static const char *payload(int n) { return noise + n % SHIFTS; }

static double peak_mib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024.0;
}

/* The first `ahead` messages have tag 0, and the rest have the tags from 1 up. */
static int tag_of(int n, int ahead) { return n < ahead ? 0 : n - ahead + 1; }

static void send_all(int ahead, int tags, int bytes) {
    MPI_Request *requests = calloc(ahead + tags, sizeof *requests);
    for (int n = 0; n < ahead + tags; n++)
        MPI_Isend(payload(n), bytes, MPI_BYTE, 1, tag_of(n, ahead), WORLD, &requests[n]);
    for (int n = 0; n < ahead + tags; n++) MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
    free(requests);
}

/* Every message is claimed by a matched probe before any is received. */
static void claim(int count) {
    if (rank == 0) return send_all(count, 0, LONGEST);
    MPI_Message *claimed = calloc(count, sizeof *claimed);
    for (int n = 0; n < count; n++) MPI_Mprobe(0, 0, WORLD, &claimed[n], MPI_STATUS_IGNORE);
    for (int n = 0; n < count; n++) {
        MPI_Mrecv(buffer, LONGEST, MPI_BYTE, &claimed[n], MPI_STATUS_IGNORE);
        CHECK(!memcmp(buffer, payload(n), LONGEST));
    }
    free(claimed);
}

/* Behind a backlog comes one message for each tag, and the receiver probes until one sweep sees them all. */
static void sweep(int tags) {
    enum { AHEAD = 1000, BYTES = 16384 };
    if (rank == 0) return send_all(AHEAD, tags, BYTES);
    char *was_seen = calloc(tags + 1, 1);
    for (int seen = 0; seen < tags;) {
        seen = 0;
        for (int tag = 1, is_seen; tag <= tags; tag++) {
            MPI_Iprobe(0, tag, WORLD, &is_seen, MPI_STATUS_IGNORE);
            CHECK(is_seen || !was_seen[tag]);
            seen += was_seen[tag] = is_seen;
        }
    }
    for (int n = 0; n < AHEAD + tags; n++) {
        MPI_Status status;
        MPI_Recv(buffer, BYTES, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == tag_of(n, AHEAD) && !memcmp(buffer, payload(n), BYTES));
    }
    free(was_seen);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    CHECK(argc == 3 && (!strcmp(argv[1], "claim") || !strcmp(argv[1], "sweep")));
    for (size_t i = 0; i < sizeof noise; i++) noise[i] = (i * i * 2654435761u) >> 16;
    double before = peak_mib();
    (strcmp(argv[1], "claim") ? sweep : claim)(atoi(argv[2]));
    double growth = peak_mib() - before;
    MPI_Allreduce(MPI_IN_PLACE, &growth, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    if (rank == 0) printf("%.1f\n", growth);
    MPI_Finalize();
}
