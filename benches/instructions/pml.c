/* MPI_Isend, MPI_Irecv and MPI_Waitall between two ranks, and polls that find nothing, for `check`
 * to count in rank 0 under callgrind. The ranks take turns by a barrier outside MPI, so neither waits
 * inside it and the counts repeat. Rank 0 prints what each call of `counted` was for. With the argument
 * `threads`, it asks for MPI_THREAD_MULTIPLE, and counts only the paths alone. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { WINDOW = 16, WARM_UP = 64, COUNTED = 32, LARGEST = 64 };
/* No message is sent with UNUSED_TAG, or any tag above it. */
enum { VAIN_CALLS = 1024, CROWD = 1000, UNUSED_TAG = 100 };
static MPI_Request standing[CROWD];
static char buffers[WINDOW][LARGEST];
static int rank;
/* What ends each row's name. */
static const char *level = "";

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

static void send_window(int size) { move(1, size); }
static void receive_window(int size) { move(0, size); }

static void test_in_vain(int calls) {
    for (int found; calls--;) {
        MPI_Test(&standing[0], &found, MPI_STATUS_IGNORE);
        if (found) fail("a receive that matches nothing has ended");
    }
}

static void probe_in_vain(int calls) {
    for (int found; calls--;) {
        MPI_Iprobe(!rank, UNUSED_TAG, WORLD, &found, MPI_STATUS_IGNORE);
        if (found) fail("a probe has found a message that was not sent");
    }
}

/* Callgrind knows this function by name, and writes one count for each call. */
__attribute__((noipa)) void counted(void (*work)(int), int argument) { work(argument); }

/* Posts receives that match nothing. */
static void post_standing(int count, int source) {
    static char rooms[CROWD][8];
    for (int i = 0; i < count; i++) MPI_Irecv(rooms[i], 8, MPI_BYTE, source, UNUSED_TAG + i, WORLD, &standing[i]);
}

static void cancel_standing(int count) {
    for (int i = 0; i < count; i++) {
        MPI_Cancel(&standing[i]);
        MPI_Wait(&standing[i], MPI_STATUS_IGNORE);
    }
}

/* `beside` ends the rows' names. Unless it is empty, only the receives are counted. */
static void exchange(pthread_barrier_t *turn, int size, const char *beside) {
    for (int window = 0; window < 2 * (WARM_UP + COUNTED); window++) {
        int sending = window % 2 == rank, counts = rank == 0 && window >= 2 * WARM_UP && !(sending && *beside);
        if (sending) memset(buffers, window, sizeof buffers);
        else pthread_barrier_wait(turn);
        if (counts) counted(sending ? send_window : receive_window, size);
        else move(sending, size);
        if (counts) printf("pml-%s-%d%s%s %d\n", sending ? "isend" : "irecv", size, beside, level, WINDOW);
        if (buffers[WINDOW - 1][size - 1] != (char)window) fail("wrong payload");
        if (sending) pthread_barrier_wait(turn);
    }
}

static void exchange_beside(pthread_barrier_t *turn, const char *beside, int receives, int source) {
    post_standing(receives, source);
    exchange(turn, 8, beside);
    cancel_standing(receives);
}

/* Rank 0 has a send that has ended, and that it collects only afterwards. */
static void exchange_beside_uncollected(pthread_barrier_t *turn) {
    MPI_Request send = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Issend(NULL, 0, MPI_BYTE, 1, UNUSED_TAG - 1, WORLD, &send);
    else MPI_Recv(NULL, 0, MPI_BYTE, 0, UNUSED_TAG - 1, WORLD, MPI_STATUS_IGNORE);
    for (int has_ended = 0; !has_ended;) MPI_Request_get_status(send, &has_ended, MPI_STATUS_IGNORE);
    exchange(turn, 8, "+uncollected");
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static void count_polls(const char *path, void (*poll)(int)) {
    for (int window = 0; window < COUNTED; window++) {
        /* After a pause, as for writing the last count, polls look at the clock more often for a while. */
        poll(VAIN_CALLS);
        counted(poll, VAIN_CALLS);
        printf("%s%s %d\n", path, level, VAIN_CALLS);
    }
}

int main(int argc, char **argv) {
    int has_threads = argc > 1 && !strcmp(argv[1], "threads"), provided;
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    if (provided == MPI_THREAD_MULTIPLE) level = "+threads";
    MPI_Comm_rank(WORLD, &rank);
    pthread_barrier_t *turn = share_barrier();
    for (int size = 8; size <= LARGEST; size *= 8) exchange(turn, size, "");
    if (!has_threads) {
        exchange_beside(turn, "+wildcard", 1, MPI_ANY_SOURCE);
        exchange_beside(turn, "+crowd", CROWD, !rank);
        exchange_beside_uncollected(turn);
    }
    if (rank == 0) {
        count_polls("pml-iprobe-vain", probe_in_vain);
        post_standing(1, !rank);
        count_polls("pml-test-vain", test_in_vain);
        cancel_standing(1);
    }
    pthread_barrier_wait(turn);
    MPI_Finalize();
}
