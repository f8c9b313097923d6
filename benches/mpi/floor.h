/* What the two-rank benchmarks share: a CPU for each rank, and the floor.
 *
 * A virtual machine's two CPUs move between sharing a last-level cache and not,
 * which changes every figure several-fold. So each sample is bracketed by the
 * floor: half a round trip of a bare counter between the same two processes.
 * Include this before any other header. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
enum { FLOOR_LINES = 16, FLOOR_TRIPS = 1000 };
typedef struct { _Alignas(128) _Atomic long value; } line;
static int rank, ranks;
static line *lines;

static void fail(const char *why) {
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, why);
    MPI_Abort(WORLD, 1);
}

/* Rank 0 takes the first CPU that its launcher allows it, and rank 1 the first other one. */
static void take_a_cpu(void) {
    cpu_set_t allowed, own;
    int cpu = 0, taken = -1;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) fail("cannot list the CPUs");
    if (rank == 1) MPI_Recv(&taken, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    while (cpu < CPU_SETSIZE && (cpu == taken || !CPU_ISSET(cpu, &allowed))) cpu++;
    if (rank == 0) MPI_Send(&cpu, 1, MPI_INT, 1, 0, WORLD);
    CPU_ZERO(&own);
    CPU_SET(cpu, &own);
    if (sched_setaffinity(0, sizeof own, &own)) fail("needs a CPU for each of its two ranks");
}

static void set_up_the_pair(void) {
    if (ranks != 2) fail("needs two ranks");
    int id = getpid(), fd = -1;
    char name[32];
    size_t size = 2 * FLOOR_LINES * sizeof(line);
    snprintf(name, sizeof name, "/mpi-floor-%d", id);
    if (rank == 0 && ((fd = shm_open(name, O_CREAT | O_RDWR, 0600)) < 0 || ftruncate(fd, size))) fail("cannot create the floor page");
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
    if (rank == 1) fd = shm_open(name, O_RDWR, 0);
    MPI_Barrier(WORLD);
    shm_unlink(name);
    MPI_Barrier(WORLD);
    if (fd < 0) fail("needs both ranks on one machine");
    lines = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (lines == MAP_FAILED) fail("cannot map the floor page");
    take_a_cpu();
}

static double floor_ns(void) {
    static long n;
    MPI_Barrier(WORLD);
    double start = 0;
    for (int i = -FLOOR_LINES; i < FLOOR_TRIPS; i++) {
        if (i == 0) start = MPI_Wtime();
        line *ping = &lines[++n % FLOOR_LINES], *pong = ping + FLOOR_LINES;
        if (rank == 0) atomic_store_explicit(&ping->value, n, memory_order_release);
        while (atomic_load_explicit(rank ? &ping->value : &pong->value, memory_order_acquire) != n) {}
        if (rank == 1) atomic_store_explicit(&pong->value, n, memory_order_release);
    }
    return (MPI_Wtime() - start) / FLOOR_TRIPS / 2 * 1e9;
}
