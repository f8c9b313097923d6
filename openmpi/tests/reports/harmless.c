/* Usage: harmless CASE COMMAND [PLUGIN], on two ranks. The cases `small_deadlock` and `small_warning` hang.
 * In the others that wait, rank 1 is late: it first repeats the shell command until that succeeds.
 * A comment after a call is the name by which the tests know its line. */
#include <complex.h>
#include <dlfcn.h>
#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
#define OWN_FUNCTION __attribute__((noipa)) static

/* Some machines allow no stack as small as 16 KiB. */
#define SMALL_STACK (PTHREAD_STACK_MIN > 16 << 10 ? PTHREAD_STACK_MIN : 16 << 10)

static int rank;
static const char *command, *plugin_path;

static void be_late(void) {
    while (rank == 1 && system(command) != 0) usleep(50000);
}

OWN_FUNCTION void *await_word(void *unused) {
    MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, NO_STATUS); /* await_word */
    return unused;
}

static void *late_word(void *unused) {
    be_late();
    if (rank == 0) return await_word(unused);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    return unused;
}

/* One thread waits while another holds the dynamic linker's lock, in a constructor that calls MPI. */
static void plugin(void) {
    pthread_t listener;
    if (pthread_create(&listener, NULL, await_word, NULL)) abort();
    be_late();
    if (!dlopen(plugin_path, RTLD_NOW)) abort();
    MPI_Send(NULL, 0, MPI_BYTE, rank, 1, WORLD);
    pthread_join(listener, NULL);
}

static void on_small_stack(void *(*run)(void *)) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    if (pthread_attr_setstacksize(&attributes, SMALL_STACK) || pthread_create(&thread, &attributes, run, NULL)) abort();
    pthread_join(thread, NULL);
}

/* Long messages with gaps, and with elements that need the most care. */
static void *send_with_gaps(void *unused) {
    enum { COUNT = 1 << 16 };
    static long double complex numbers[2 * COUNT];
    MPI_Datatype alternate;
    MPI_Type_vector(COUNT, 1, 2, MPI_C_LONG_DOUBLE_COMPLEX, &alternate);
    MPI_Type_commit(&alternate);
    for (int round = 1; round <= 40; round++) {
        if (rank == 1) numbers[2 * COUNT - 2] = round, MPI_Send(numbers, 1, alternate, 0, 2, WORLD);
        else MPI_Recv(numbers, 1, alternate, 1, 2, WORLD, NO_STATUS);
        if (numbers[2 * COUNT - 2] != round) abort();
    }
    MPI_Type_free(&alternate);
    return unused;
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void growth(void) {
    long before = peak_kib();
    late_word(NULL);
    if (rank == 0) printf("grew by %ld KiB\n", peak_kib() - before);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *name = argv[1];
    command = argv[2], plugin_path = argv[3];
    int level = strstr(name, "plugin") || strstr(name, "warning") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
    MPI_Init_thread(NULL, NULL, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(name, "plugin")) plugin();
    else if (!strcmp(name, "small_wait")) on_small_stack(late_word);
    else if (!strcmp(name, "small_gaps")) on_small_stack(send_with_gaps);
    else if (!strcmp(name, "small_deadlock") || !strcmp(name, "small_warning")) on_small_stack(await_word);
    else if (!strcmp(name, "growth")) growth();
    else abort();
    MPI_Finalize();
}
