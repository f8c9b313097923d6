/* What the hardware allows: each bare way to move a long message between two processes, and MPI on the same work.
 *
 * MPI only starts the bare ways. They then have a shared mapping, and no matching, queues or checks of arguments.
 * Payloads and floors are as in speed.c. A row prints: name bytes value unit floor-before floor-after
 * Build: mpicc -O2 limit.c -o limit
 * Usage: limit WAY [touch]    on two ranks */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define WORLD MPI_COMM_WORLD
enum { ROUNDS = 3, WINDOW = 64, ARENA = 64 << 20, SLOTS = 8, MOST_CHUNK = 64 << 10, FLOOR_LINES = 16, FLOOR_TRIPS = 1000 };
typedef struct { _Alignas(128) _Atomic long value; } line;

/* One rank's messages to the other. Each line counts messages, or else chunks, and has one writer. */
typedef struct {
    line offered, posted, pushed, pulled, floor[FLOOR_LINES];
    _Alignas(4096) unsigned char ring[SLOTS * MOST_CHUNK];
} channel;

/* Sends so many messages of one size, and receives so many. Each has its own place in its buffer. */
typedef void mover(int size, int sends, int receives, int stamp);
static mover by_mpi, by_ring, by_kernel;

static const struct way {
    const char *name;
    mover *move;
    /* A ring's chunk, or how many halves of a message the receiver reads with the kernel. The sender writes the rest. */
    int chunk, halves_read;
    /* Whose stores bypass the caches, and whether the receiver writes to each line of the ring that it has read. */
    bool sender_bypasses, receiver_bypasses, dirties;
} ways[] = {
    {"mpi", .move = by_mpi},
    {"ring-4k", by_ring, .chunk = 4 << 10},
    {"ring-16k", by_ring, .chunk = 16 << 10},
    {"ring-64k", by_ring, .chunk = 64 << 10},
    {"ring-dirty", by_ring, .chunk = 16 << 10, .dirties = true},
    {"bypass-send", by_ring, .chunk = 32 << 10, .sender_bypasses = true},
    {"bypass-receive", by_ring, .chunk = 32 << 10, .receiver_bypasses = true},
    {"bypass-both", by_ring, .chunk = 32 << 10, .sender_bypasses = true, .receiver_bypasses = true},
    {"read", by_kernel, .halves_read = 2},
    {"write", by_kernel, .halves_read = 0},
    {"share", by_kernel, .halves_read = 1},
}, *way;

static int rank, touch;
static struct { pid_t pid; unsigned char *out, *in; } own, peer;
static channel *outgoing, *incoming;

static void fail(const char *why) {
    fprintf(stderr, "limit: %s\n", why);
    MPI_Abort(WORLD, 1);
}

static long read_line(line *from) { return atomic_load_explicit(&from->value, memory_order_acquire); }
/* The release pairs with the acquire in `read_line`. */
static void write_line(line *to, long value) { atomic_store_explicit(&to->value, value, memory_order_release); }

static void await(line *count, long least) {
    while (read_line(count) < least) {}
}

static void fill(size_t at, int size, unsigned char stamp) {
    if (touch) memset(own.out + at, stamp, size);
    else own.out[at] = own.out[at + size - 1] = stamp;
}

static void check(const unsigned char *p, int size, unsigned char stamp) {
    if (p[0] != stamp || p[size - 1] != stamp || (touch && memcmp(p, p + 1, size - 1))) fail("wrong payload");
}

static void by_mpi(int size, int sends, int receives, int stamp) {
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    for (int i = 0; i < receives; i++) MPI_Irecv(own.in + i * size, size, MPI_BYTE, !rank, 1, WORLD, &requests[i]);
    for (int i = 0; i < sends; i++) {
        fill(i * size, size, stamp + i);
        if (sends == 1) MPI_Send(own.out, size, MPI_BYTE, !rank, 1, WORLD);
        else MPI_Isend(own.out + i * size, size, MPI_BYTE, !rank, 1, WORLD, &requests[receives + i]);
    }
    MPI_Waitall(receives + (sends == 1 ? 0 : sends), requests, statuses);
}

/* Only x86 has stores that bypass the caches here. */
static void copy(unsigned char *to, const unsigned char *from, int len, bool bypasses) {
#ifdef __SSE2__
    for (int at = 0; bypasses && at < len; at += 16) _mm_stream_si128((__m128i *)(to + at), _mm_load_si128((const __m128i *)(from + at)));
    if (bypasses) return _mm_sfence();
#endif
    (void)bypasses, memcpy(to, from, len);
}

static void by_ring(int size, int sends, int receives, int stamp) {
    static long pushed, pulled, known_pulled;
    int chunk = way->chunk < size ? way->chunk : size;
    for (int sent = 0, received = 0; sent < sends * size || received < receives * size;) {
        if (sent < sends * size && (pushed - known_pulled < SLOTS || pushed - (known_pulled = read_line(&outgoing->pulled)) < SLOTS)) {
            if (sent % size == 0) fill(sent, size, stamp + sent / size);
            copy(outgoing->ring + pushed % SLOTS * way->chunk, own.out + sent, chunk, way->sender_bypasses);
            write_line(&outgoing->pushed, ++pushed), sent += chunk;
        }
        if (received < receives * size && read_line(&incoming->pushed) > pulled) {
            unsigned char *slot = incoming->ring + pulled % SLOTS * way->chunk;
            copy(own.in + received, slot, chunk, way->receiver_bypasses);
            for (int at = 0; way->dirties && at < chunk; at += 64) slot[at] = 0;
            write_line(&incoming->pulled, ++pulled), received += chunk;
        }
    }
}

static void cross(typeof(process_vm_readv) call, unsigned char *here, unsigned char *there, size_t len) {
    if (len && call(peer.pid, &(struct iovec){here, len}, 1, &(struct iovec){there, len}, 1, 0) != (ssize_t)len)
        fail("the kernel refuses to copy between the ranks");
}

static void by_kernel(int size, int sends, int receives, int stamp) {
    static long sent, received;
    int cut = size / 2 * way->halves_read;
    if (receives && cut < size) write_line(&incoming->posted, received + receives);
    for (int i = 0; i < sends; i++) {
        fill(i * size, size, stamp + i), sent++;
        if (cut) write_line(&outgoing->offered, sent);
        if (cut == size) continue;
        await(&outgoing->posted, sent);
        cross(process_vm_writev, own.out + i * size + cut, peer.in + i * size + cut, size - cut);
    }
    if (sends && cut < size) write_line(&outgoing->pushed, sent);
    for (int i = 0; cut && i < receives; i++) {
        await(&incoming->offered, received + i + 1);
        cross(process_vm_readv, own.in + i * size, peer.out + i * size, cut);
    }
    received += receives;
    if (receives && cut) write_line(&incoming->pulled, received);
    if (cut < size) await(&incoming->pushed, received);
    if (cut) await(&outgoing->pulled, sent);
}

static void step(int size, int sends, int receives, int stamp) {
    way->move(size, sends, receives, stamp);
    for (int i = 0; i < receives; i++) check(own.in + i * size, size, stamp + i);
}

/* One trip of a bare counter, there and back. */
static void bounce(void) {
    static long n;
    int at = ++n % FLOOR_LINES;
    if (rank == 0) write_line(&outgoing->floor[at], n);
    await(&incoming->floor[at], n);
    if (rank == 1) write_line(&outgoing->floor[at], n);
}

static double floor_ns(void) {
    for (int i = 0; i < FLOOR_LINES; i++) bounce();
    double start = MPI_Wtime();
    for (int i = 0; i < FLOOR_TRIPS; i++) bounce();
    return (MPI_Wtime() - start) / FLOOR_TRIPS / 2 * 1e9;
}

/* Nanoseconds for half a round trip. */
static double latency(int size) {
    int halves = 2 * (int)(3e7 / (size + 8192) + 1);
    double start = MPI_Wtime();
    for (int i = 0; i < halves; i++) step(size, i % 2 == rank, i % 2 != rank, i);
    return (MPI_Wtime() - start) / halves * 1e9;
}

/* Nanoseconds for each to send the other a message at once. */
static double sendrecv(int size) {
    int steps = 4e7 / (size + 8192) + 1;
    double start = MPI_Wtime();
    for (int i = 0; i < steps; i++) step(size, 1, 1, i);
    return (MPI_Wtime() - start) / steps * 1e9;
}

/* GB/s one way, in acknowledged windows. */
static double bandwidth(int size) {
    int window = size > ARENA / WINDOW ? ARENA / size : WINDOW, bursts = 6e7 / size / window + 1;
    double start = MPI_Wtime();
    for (int i = 0; i < bursts; i++) step(size, rank == 0 ? window : 0, rank == 1 ? window : 0, i), bounce();
    return (double)bursts * window * size / (MPI_Wtime() - start) / 1e9;
}

static void sample(const char *name, double (*measure)(int), const char *unit) {
    static const int sizes[] = {4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20, 64 << 20};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        measure(sizes[i]);
        for (int round = 0; round < ROUNDS; round++) {
            double before = floor_ns(), value = measure(sizes[i]), after = floor_ns();
            if (rank == 0) printf("%s %d %.4f %s %.0f %.0f\n", name, sizes[i], value, unit, before, after);
        }
    }
}

static void meet(void) {
    own.pid = getpid();
    own.out = memset(aligned_alloc(4096, ARENA), 1, ARENA), own.in = memset(aligned_alloc(4096, ARENA), 1, ARENA);
    MPI_Sendrecv(&own, sizeof own, MPI_BYTE, !rank, 0, &peer, sizeof peer, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    char name[32];
    snprintf(name, sizeof name, "/limit-%d", rank ? peer.pid : own.pid);
    int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, 2 * sizeof(channel))) fail("cannot create the shared file");
    channel *both = mmap(NULL, 2 * sizeof(channel), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (both == MAP_FAILED) fail("cannot map the shared file");
    outgoing = both + rank, incoming = both + !rank;
    MPI_Barrier(WORLD);
    shm_unlink(name);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &ranks);
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(rank, &cpu);
    if (ranks != 2 || sched_setaffinity(0, sizeof cpu, &cpu)) fail("needs two ranks, and CPUs 0 and 1");
    for (size_t i = 0; argc > 1 && i < sizeof ways / sizeof *ways; i++)
        if (!strcmp(argv[1], ways[i].name)) way = &ways[i];
    if (!way) fail("give one of the ways that limit.c lists, such as mpi, ring-16k or read");
    touch = argc > 2 && !strcmp(argv[2], "touch");
    meet();
    sample("latency", latency, "ns"), sample("sendrecv", sendrecv, "ns"), sample("bandwidth", bandwidth, "GB/s");
    MPI_Finalize();
}
