/* The bandwidth test of speed.c over many sizes and buffer alignments, to find cliffs.
 * Build: mpicc -O2 sweep.c -o sweep
 * Prints one row per sample, as speed.c does. A row's name is the offsets of the source and the
 * destination from a page boundary, as in "0/16". */
#define main speed_main
/* Only main may leave out its return, and this one is never called. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wreturn-type"
#include "speed.c"
#pragma GCC diagnostic pop
#undef main

#define COUNT(array) (sizeof array / sizeof *array)
enum { PAGE = 4096, SMALLEST = 64, LARGEST = 16 << 20 };

/* On AMD Zen 3, `rep movsb` is many times slower when the destination is just past the source. */
static const struct { int source, destination; } offsets[] = {{0, 0}, {0, 16}, {16, 0}, {3, 41}};
/* Where a transport is likely to change its method. */
static const int edges[] = {48, 560, 1 << 10, 4 << 10, 8 << 10, 32 << 10};

/* Three sizes an octave, and each edge with a byte to either side. */
static int wanted(int size) {
    for (size_t i = 0; i < COUNT(edges); i++)
        if (abs(size - edges[i]) <= 1) return 1;
    if (size < SMALLEST) return 0;
    int odd = size >> __builtin_ctz(size);
    return odd == 1 || odd == 5 || odd == 13;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    set_up_the_pair();
    /* Rank 0 only sends and rank 1 only receives, so each needs one arena. */
    unsigned char *arena = memset(aligned_alloc(PAGE, ARENA + PAGE), 1, ARENA + PAGE);
    for (int size = 1; size <= LARGEST; size++) {
        if (!wanted(size)) continue;
        for (size_t i = 0; i < COUNT(offsets); i++) {
            out = arena + offsets[i].source;
            in = arena + offsets[i].destination;
            if (i == 0) bandwidth(size);
            double before = floor_ns(), value = bandwidth(size), after = floor_ns();
            if (rank == 0)
                printf("%d/%d %d %.4f GB/s %.0f %.0f\n", offsets[i].source, offsets[i].destination, size, value, before, after);
        }
    }
    MPI_Finalize();
}
