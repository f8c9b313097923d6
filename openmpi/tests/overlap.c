/* Long messages whose sender is outside MPI for all or part of the transfer. Rank 1 sends to rank 0.
 *
 * Usage: overlap CASE DIRECTORY [KERNEL], on two ranks, or on more of which the rest do nothing.
 * The ranks signal with files in DIRECTORY. KERNEL makes process_vm_readv misbehave, as described there. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) ((holds) ? (void)0 : failed(__LINE__, #holds))

enum { RECEIVER, SENDER, GUARD = 100, MIB = 1 << 20 };
static const int SIZES[] = {65537, 98304, 300001, 3 * MIB + 5};
static int rank;
static const char *directory, *kernel;
static atomic_int kernel_calls;
/* The bytes of messages that the kernel has read, which leaves out the 8-byte checks of the cookie. */
static atomic_long bytes_read;
/* What the receiver does in its fifth call of the kernel, or null. */
static void (*in_fifth_call)(void);

static void failed(int line, const char *condition) {
    fprintf(stderr, "overlap.c:%d: rank %d: %s\n", line, rank, condition);
    MPI_Abort(WORLD, 1);
}

/* This takes the place of the C library's. The kernel may be "refusing", or the process ID may be
 * that of a "stranger" with other bytes, or come to be so once its process has been "replaced", which takes
 * two milliseconds and happens after the first read of a message. */
ssize_t process_vm_readv(pid_t pid, const struct iovec *here, unsigned long count, const struct iovec *there,
                         unsigned long their_count, unsigned long flags) {
    int call = kernel_calls++;
    if (call == 4 && in_fifth_call) in_fifth_call();
    if (!strcmp(kernel, "refusing")) {
        errno = EPERM;
        return -1;
    }
    ssize_t moved = syscall(SYS_process_vm_readv, pid, here, count, there, their_count, flags);
    bool is_replaced = !strcmp(kernel, "replaced") && bytes_read > 0;
    if (!strcmp(kernel, "stranger") || is_replaced)
        for (unsigned long i = 0; i < count; i++)
            memset(here[i].iov_base, 0xee, here[i].iov_len);
    if (moved > 0 && moved != sizeof(uint64_t)) bytes_read += moved;
    if (!strcmp(kernel, "replaced") && bytes_read > 0) usleep(2000);
    return moved;
}

static void tell(int step) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", directory, step);
    CHECK(close(creat(path, 0600)) == 0);
}

static void await(int step) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", directory, step);
    while (unlink(path) != 0) usleep(200);
}

/* Zeroes at an odd address, with a guard on each side. Once released, any use of them crashes. */
static uint8_t *buffer(int size) {
    uint8_t *pages = mmap(NULL, size + 2 * GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages + GUARD - 1;
}

static void release(uint8_t *bytes, int size) {
    for (int i = 1; i < GUARD; i++) CHECK(bytes[-i] == 0 && bytes[size + i - 1] == 0);
    CHECK(munmap(bytes - GUARD + 1, size + 2 * GUARD) == 0);
}

static uint8_t byte_at(int offset, int seed) {
    return ((offset + seed * 7919u) * 2654435761u >> 24) | 1;
}

static uint8_t *message(int size, int seed) {
    uint8_t *bytes = buffer(size);
    for (int i = 0; i < size; i++) bytes[i] = byte_at(i, seed);
    return bytes;
}

static void expect(uint8_t *bytes, int size, int seed) {
    for (int i = 0; i < size; i++) CHECK(bytes[i] == byte_at(i, seed));
    release(bytes, size);
}

static void receive(int size, int tag) {
    uint8_t *in = buffer(size);
    MPI_Status status;
    int count;
    MPI_Recv(in, size, MPI_BYTE, SENDER, tag, WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(count == size);
    expect(in, size, tag);
}

/* Afterwards the sender's lane is empty, so its next announcement finds room. */
static void settle(void) {
    if (rank == RECEIVER) MPI_Recv(NULL, 0, MPI_BYTE, SENDER, 30000, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, !rank, 30000, WORLD);
    if (rank == SENDER) MPI_Recv(NULL, 0, MPI_BYTE, RECEIVER, 30000, WORLD, MPI_STATUS_IGNORE);
}

/* Starts a send, and stays outside MPI until the receiver gives the tag as a signal. */
static void send_and_leave(int size, int tag) {
    uint8_t *out = message(size, tag);
    MPI_Request request;
    MPI_Isend(out, size, MPI_BYTE, RECEIVER, tag, WORLD, &request);
    await(tag);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    release(out, size);
}

/* The last message is followed at once by MPI_Finalize, with the sender still away. */
static void away(void) {
    for (int i = 0; i < COUNT(SIZES); i++) {
        settle();
        if (rank == SENDER) {
            send_and_leave(SIZES[i], i);
        } else {
            receive(SIZES[i], i);
            tell(i);
        }
    }
}

static void reversed(void) {
    enum { MESSAGES = 40, SIZE = 70000 };
    MPI_Request requests[MESSAGES];
    uint8_t *out[MESSAGES];
    if (rank == RECEIVER) {
        for (int i = MESSAGES - 1; i >= 0; i--) receive(SIZE + i, i);
        tell(0);
        return;
    }
    for (int i = 0; i < MESSAGES; i++)
        MPI_Isend(out[i] = message(SIZE + i, i), SIZE + i, MPI_BYTE, RECEIVER, i, WORLD, &requests[i]);
    await(0);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        release(out[i], SIZE + i);
    }
}

static void let_sender_return(void) { tell(0), await(1); }

/* The sender comes back once the receiver has made a few reads, or has given up. It gives up at its first
 * check of the cookie, or at the one after its first read if the sender is replaced. */
static void returning(void) {
    enum { SIZE = 8 * MIB };
    uint8_t *bytes = rank == SENDER ? message(SIZE, 1) : buffer(SIZE);
    MPI_Request request;
    int is_done = 0, is_cancelled, calls = 0;
    settle();
    if (rank == SENDER) {
        MPI_Isend(bytes, SIZE, MPI_BYTE, RECEIVER, 1, WORLD, &request);
        await(0);
        for (int i = 0; i < 1000; i++) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        tell(1);
    } else {
        MPI_Irecv(bytes, SIZE, MPI_BYTE, SENDER, 1, WORLD, &request);
        calls = !*kernel ? 5 : !strcmp(kernel, "replaced") ? 3 : 1;
        /* While the kernel reads, one poll goes on to the end of the message. */
        if (!*kernel) in_fifth_call = let_sender_return;
        while (kernel_calls < calls) MPI_Request_get_status(request, &is_done, MPI_STATUS_IGNORE);
        CHECK(!is_done || !*kernel);
        if (!strcmp(kernel, "stranger")) CHECK(bytes[SIZE - 1] == 0);
        /* It is too late for this. */
        MPI_Cancel(&request);
        if (*kernel) let_sender_return();
    }
    MPI_Status status;
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(!is_cancelled);
    if (*kernel && rank == RECEIVER) CHECK(kernel_calls == calls);
    expect(bytes, SIZE, 1);
}

/* Both ranks send several messages at once, and each keeps leaving MPI for a moment. */
static void *exchange(void *first_tag) {
    enum { ROUNDS = 40, AT_ONCE = 3 };
    unsigned both = 1, own = rank + 2;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2 * AT_ONCE];
        uint8_t *bytes[2 * AT_ONCE];
        int sizes[AT_ONCE], tag = (intptr_t)first_tag + round * AT_ONCE;
        for (int i = 0; i < AT_ONCE; i++) {
            sizes[i] = 33000 + rand_r(&both) % (round % 4 ? 200000 : MIB);
            bytes[i] = buffer(sizes[i]);
            bytes[AT_ONCE + i] = message(sizes[i], tag + i);
        }
        for (int i = 0; i < AT_ONCE; i++) {
            MPI_Irecv(bytes[i], sizes[i], MPI_BYTE, !rank, tag + i, WORLD, &requests[i]);
            MPI_Isend(bytes[AT_ONCE + i], sizes[i], MPI_BYTE, !rank, tag + i, WORLD, &requests[AT_ONCE + i]);
        }
        for (int left = 2 * AT_ONCE, i, is_done; left > 0; left -= is_done) {
            MPI_Testany(2 * AT_ONCE, requests, &i, &is_done, MPI_STATUS_IGNORE);
            if (is_done) expect(bytes[i], sizes[i % AT_ONCE], tag + i % AT_ONCE);
            else if (rand_r(&own) % 16 == 0) usleep(rand_r(&own) % 50);
        }
    }
    return NULL;
}

static void fitful(void) {
    exchange(NULL);
}

static void threads(void) {
    pthread_t others[3];
    for (intptr_t i = 0; i < COUNT(others); i++)
        CHECK(pthread_create(&others[i], NULL, exchange, (void *)(1000 * (i + 1))) == 0);
    for (int i = 0; i < COUNT(others); i++) pthread_join(others[i], NULL);
}

static void truncated(void) {
    enum { SIZE = 200000 };
    static const int ROOMS[] = {0, 1, 40000, SIZE - 1};
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2 * COUNT(ROOMS); i++) {
        int room = ROOMS[i / 2], class;
        bool sender_stays = i % 2;
        settle();
        if (rank == SENDER) {
            send_and_leave(SIZE, i);
            continue;
        }
        uint8_t *in = buffer(room);
        if (sender_stays) tell(i);
        MPI_Error_class(MPI_Recv(in, room, MPI_BYTE, SENDER, i, WORLD, MPI_STATUS_IGNORE), &class);
        CHECK(class == MPI_ERR_TRUNCATE);
        expect(in, room, i);
        if (!sender_stays) tell(i);
    }
}

/* A buffered send, and then contiguous bytes into every other byte of a buffer. */
static void other_ways(void) {
    enum { SIZE = 200000 };
    if (rank == SENDER) {
        int room = SIZE + MPI_BSEND_OVERHEAD;
        uint8_t *out = message(SIZE, 0), *attached = buffer(room);
        MPI_Buffer_attach(attached, room);
        MPI_Bsend(out, SIZE, MPI_BYTE, RECEIVER, 0, WORLD);
        release(out, SIZE);
        send_and_leave(SIZE, 1);
        MPI_Buffer_detach(&attached, &room);
        return;
    }
    MPI_Datatype gaps;
    MPI_Type_vector(SIZE, 1, 2, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    tell(1);
    receive(SIZE, 0);
    uint8_t *in = buffer(2 * SIZE);
    MPI_Recv(in, 1, gaps, SENDER, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < SIZE; i++) CHECK(in[2 * i] == byte_at(i, 1) && in[2 * i + 1] == 0);
    release(in, 2 * SIZE);
    MPI_Type_free(&gaps);
}

/* Neither rank's heap grows with the number of transfers. */
static void repeated(void) {
    enum { SIZE = 70000, WARM_UP = 100, MESSAGES = 5000 };
    uint8_t *bytes = rank == SENDER ? message(SIZE, 0) : buffer(SIZE);
    size_t before = 0;
    for (int i = -WARM_UP; i < MESSAGES; i++) {
        MPI_Request request;
        if (i == 0) before = mallinfo2().uordblks;
        if (rank == SENDER) MPI_Isend(bytes, SIZE, MPI_BYTE, RECEIVER, 0, WORLD, &request);
        else MPI_Irecv(bytes, SIZE, MPI_BYTE, SENDER, 0, WORLD, &request);
        if (rank == SENDER && i % 2) usleep(1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK(mallinfo2().uordblks < before + 10 * MESSAGES);
    expect(bytes, SIZE, 0);
}

/* Many messages go to a datatype with gaps, and so are never read. They leave nothing behind in either
 * rank's heap, and nothing in the way of those that are. */
static void unread(void) {
    enum { SIZE = 70000, WARM_UP = 100, MESSAGES = 3000 };
    MPI_Datatype halves;
    MPI_Type_vector(2, SIZE / 2, SIZE, MPI_BYTE, &halves);
    MPI_Type_commit(&halves);
    size_t before = 0;
    for (int i = -WARM_UP; i < MESSAGES; i++) {
        uint8_t *bytes = buffer(2 * SIZE);
        if (i == 0) before = mallinfo2().uordblks;
        if (rank == SENDER) MPI_Send(bytes, SIZE, MPI_BYTE, RECEIVER, 0, WORLD);
        else MPI_Recv(bytes, 1, halves, SENDER, 0, WORLD, MPI_STATUS_IGNORE);
        release(bytes, 2 * SIZE);
    }
    CHECK(mallinfo2().uordblks < before + 10 * MESSAGES);
    MPI_Type_free(&halves);
    away();
}

/* Fails if this machine does not let one rank read another. */
static void allowed(void) {
    uint64_t word = 0, where[] = {getpid(), (uintptr_t)&rank};
    MPI_Bcast(where, 2, MPI_UINT64_T, SENDER, WORLD);
    struct iovec here = {&word, 1}, there = {(void *)(uintptr_t)where[1], 1};
    CHECK(process_vm_readv(where[0], &here, 1, &there, 1, 0) == 1);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"away", away},           {"reversed", reversed},     {"returning", returning},
                 {"fitful", fitful},       {"threads", threads},       {"truncated", truncated},
                 {"repeated", repeated},   {"other-ways", other_ways}, {"allowed", allowed},
                 {"unread", unread}};
    if (argc < 3) return 2;
    directory = argv[2];
    kernel = argc > 3 ? argv[3] : "";
    int level = strcmp(argv[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, found = 0;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    while (found < COUNT(cases) && strcmp(cases[found].name, argv[1])) found++;
    CHECK(found < COUNT(cases));
    if (rank <= SENDER) cases[found].run();
    printf("rank %d passed, and read %ld bytes with the kernel\n", rank, bytes_read);
    MPI_Finalize();
}
