/* MPI_Isend, MPI_Irecv and MPI_Waitall between two ranks, for `check` to count in rank 0 under
 * callgrind. The ranks take turns by a barrier outside MPI, so neither waits inside it and the
 * counts repeat. Rank 0 prints what each call of `counted` was for. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { WINDOW = 16, WARM_UP = 64, COUNTED = 32, LARGEST = 64 };
static char buffers[WINDOW][LARGEST];
static int rank;

static void fail(const char *why) {
    fprintf(stderr, "pml: %s\n", why);
    MPI_Abort(WORLD, 1);
}

static pthread_barrier_t *share_barrier(void) {
    int id = getpid();
    char name[32];
    MPI_Bcast(&id, 1, MPI_INT, 0, WORLD);
    snprintf(name, sizeof name, "/instructions-%d", id);
    int fd = shm_open(name, O_CREAT | O_RDWR, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(pthread_barrier_t))) fail("cannot create a page in /dev/shm");
    pthread_barrier_t *barrier = mmap(0, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (barrier == MAP_FAILED) fail("cannot map a page in /dev/shm");
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    if (rank == 0) pthread_barrier_init(barrier, &shared, 2);
    MPI_Barrier(WORLD);
    shm_unlink(name);
    return barrier;
}

static void move(int sending, int size) {
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    for (int i = 0; i < WINDOW; i++) {
        if (sending) MPI_Isend(buffers[i], size, MPI_BYTE, !rank, 1, WORLD, &requests[i]);
        else MPI_Irecv(buffers[i], size, MPI_BYTE, !rank, 1, WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, statuses);
}

/* Callgrind knows this function by name, and writes one count for each call. */
__attribute__((noipa)) void counted(int sending, int size) { move(sending, size); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    pthread_barrier_t *turn = share_barrier();
    for (int size = 8; size <= LARGEST; size *= 8) {
        for (int window = 0; window < 2 * (WARM_UP + COUNTED); window++) {
            int sending = window % 2 == rank, counts = rank == 0 && window >= 2 * WARM_UP;
            if (sending) memset(buffers, window, sizeof buffers);
            else pthread_barrier_wait(turn);
            (counts ? counted : move)(sending, size);
            if (counts) printf("pml-%s-%d %d\n", sending ? "isend" : "irecv", size, WINDOW);
            if (buffers[WINDOW - 1][size - 1] != (char)window) fail("wrong payload");
            if (sending) pthread_barrier_wait(turn);
        }
    }
    MPI_Finalize();
}
