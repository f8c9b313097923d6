/* Programs that stock Open MPI finishes in silence, each of which defeats some guess that a transport
 * might make. Run: parity CASE...
 *
 * Each comment starts with the ranks that its case needs. Rank 0 prints "CASE FIGURE" after each. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))

enum { SHORT = 4000, LONG = 60000, DATA = 1, STOP = 2 };
/* Microseconds. The tests set a stall timeout well below this. */
enum { LATE = 400000 };

static int rank;
static char bytes[LONG], flag[64];

static void send_some(int count, int len, int to, int tag, MPI_Comm comm) {
    while (count--) MPI_Send(bytes, len, MPI_BYTE, to, tag, comm);
}

static void receive_some(int count, int len, int from, int tag, MPI_Comm comm) {
    while (count--) MPI_Recv(bytes, len, MPI_BYTE, from, tag, comm, MPI_STATUS_IGNORE);
}

static long resident_mib(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fscanf(file, "%*s %ld", &pages) == 1);
    fclose(file);
    return pages * sysconf(_SC_PAGESIZE) >> 20;
}

/* A file by which one rank tells another something, outside MPI. */
static void name_flag(void) {
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD);
    snprintf(flag, sizeof flag, "/tmp/parity-flag-%d", pid);
}

static void raise_flag(void) { close(open(flag, O_CREAT | O_WRONLY, 0600)); }

static void await_flag(void) {
    for (int waited_ms = 0; unlink(flag) != 0; usleep(1000)) CHECK(waited_ms++ < 15000);
}

static MPI_Comm this_machine(void) {
    MPI_Comm comm;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    return comm;
}

static void *listen_for_stop(void *unused) {
    receive_some(1, 0, MPI_ANY_SOURCE, STOP, WORLD);
    return unused;
}

/* 2. A receiver tests between pieces of work while it is flooded with 400 MB. The MiB by which it grows. */
static long poll_flood(void) {
    enum { COUNT = 100000 };
    long grown = -resident_mib();
    int has_stopped;
    MPI_Request stop;
    if (rank == 1) send_some(COUNT, SHORT, 0, DATA, WORLD), send_some(1, 0, 0, STOP, WORLD);
    if (rank != 0) return 0;
    MPI_Irecv(NULL, 0, MPI_BYTE, 1, STOP, WORLD, &stop);
    for (double end = MPI_Wtime() + 0.5; MPI_Wtime() < end;) {
        for (double start = MPI_Wtime(); MPI_Wtime() - start < 3e-4;) {}
        MPI_Test(&stop, &has_stopped, MPI_STATUS_IGNORE);
    }
    grown += resident_mib();
    receive_some(COUNT, SHORT, 1, DATA, WORLD);
    MPI_Wait(&stop, MPI_STATUS_IGNORE);
    return grown;
}

/* 2 or more. Sends that overflow the pool are received while their sender is outside MPI. */
static long isend_then_away(void) {
    enum { EACH = 40 };
    static const int lens[] = {20000, LONG};
    MPI_Request sends[2 * EACH];
    name_flag();
    for (int i = 0; rank == 0 && i < 2 * EACH; i++) MPI_Isend(bytes, lens[i % 2], MPI_BYTE, 1, DATA, WORLD, &sends[i]);
    if (rank == 0) await_flag(), MPI_Waitall(2 * EACH, sends, MPI_STATUSES_IGNORE);
    if (rank == 1) usleep(100000), receive_some(2 * EACH, LONG, 0, DATA, WORLD), raise_flag();
    return 0;
}

/* 2 or more. The tests that a long receive takes once its message is known to be there, while its sender is away. */
static long one_test(void) {
    static char many[16 << 20];
    MPI_Request request;
    long tests = 0;
    name_flag();
    if (rank == 1) MPI_Isend(many, sizeof many, MPI_BYTE, 0, DATA, WORLD, &request), await_flag(), MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank != 0) return 0;
    MPI_Probe(1, DATA, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(many, sizeof many, MPI_BYTE, 1, DATA, WORLD, &request);
    for (int done = 0; !done; tests++) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    raise_flag();
    return tests;
}

/* 3. The most tests that a long nonblocking collective takes, when ranks test in turn and are otherwise outside MPI. */
static long tested_in_turn(void) {
    enum { RANKS = 3, KINDS = 6, COUNT = 1 << 20 };
    static double out[RANKS * COUNT], in[RANKS * COUNT];
    name_flag();
    int file = open(flag, O_CREAT | O_RDWR, 0600);
    CHECK(ftruncate(file, 4096) == 0);
    struct { _Atomic long turns, ended; } *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    MPI_Barrier(WORLD), unlink(flag);
    long most = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        MPI_Request request;
        if (kind == 0) MPI_Ibcast(in, COUNT, MPI_DOUBLE, 0, WORLD, &request);
        if (kind == 1) MPI_Ireduce(out, in, COUNT, MPI_DOUBLE, MPI_SUM, 0, WORLD, &request);
        if (kind == 2) MPI_Iallreduce(out, in, COUNT, MPI_DOUBLE, MPI_SUM, WORLD, &request);
        if (kind == 3) MPI_Ireduce_scatter_block(out, in, COUNT, MPI_DOUBLE, MPI_SUM, WORLD, &request);
        if (kind == 4) MPI_Iallgather(out, COUNT, MPI_DOUBLE, in, COUNT, MPI_DOUBLE, WORLD, &request);
        if (kind == 5) MPI_Ialltoall(out, COUNT, MPI_DOUBLE, in, COUNT, MPI_DOUBLE, WORLD, &request);
        for (int done = 0, tests = 1; shared->ended < RANKS * (kind + 1); tests++, shared->turns++) {
            while (shared->turns % RANKS != rank && shared->ended < RANKS * KINDS) usleep(100);
            if (done) continue;
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            shared->ended += done;
            most = tests > most ? tests : most;
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_LONG, MPI_MAX, WORLD);
    return most;
}

/* 3. A receiver keeps talking to a third rank until it hears from a sender that needs buffering. */
static long busy_receiver(void) {
    enum { COUNT = 2500 };
    if (rank == 0) send_some(COUNT, SHORT, 1, DATA, WORLD), send_some(1, 0, 1, STOP, WORLD);
    for (int has_stopped = 0; (rank == 1 || rank == 2) && !has_stopped;) {
        if (rank == 1) {
            MPI_Iprobe(0, STOP, WORLD, &has_stopped, MPI_STATUS_IGNORE);
            MPI_Send(&has_stopped, 1, MPI_INT, 2, DATA, WORLD), receive_some(1, 0, 2, DATA, WORLD);
        } else {
            MPI_Recv(&has_stopped, 1, MPI_INT, 1, DATA, WORLD, MPI_STATUS_IGNORE);
            usleep(1000), send_some(1, 0, 1, DATA, WORLD);
        }
    }
    if (rank == 1) receive_some(1, 0, 0, STOP, WORLD), receive_some(COUNT, SHORT, 0, DATA, WORLD);
    return COUNT;
}

/* 2 on two hosts. An MPI_Send that fills a pacing window, behind many other sends, is received while its sender is away. */
static long marker_stays(void) {
    enum { COMMS = 8, EACH = 16, BEFORE_MARKER = 17 };
    MPI_Comm paced, others[COMMS];
    MPI_Request sends[COMMS * EACH];
    name_flag();
    MPI_Comm_dup(WORLD, &paced);
    for (int i = 0; i < COMMS; i++) MPI_Comm_dup(WORLD, &others[i]);
    if (rank == 0) {
        send_some(BEFORE_MARKER, LONG, 1, DATA, paced);
        for (int i = 0; i < COMMS * EACH; i++) MPI_Isend(bytes, LONG, MPI_BYTE, 1, DATA, others[i / EACH], &sends[i]);
        send_some(1, LONG, 1, DATA, paced);
        await_flag();
        MPI_Waitall(COMMS * EACH, sends, MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        receive_some(BEFORE_MARKER, LONG, 0, DATA, paced);
        usleep(300000), receive_some(1, LONG, 0, DATA, paced), raise_flag();
        for (int i = 0; i < COMMS; i++) receive_some(EACH, LONG, 0, DATA, others[i]);
    }
    for (int i = 0; i < COMMS; i++) MPI_Comm_free(&others[i]);
    MPI_Comm_free(&paced);
    return 0;
}

/* 2. ob1 takes no attached room for short buffered sends, so room for 100 serves any number. */
static long short_bsends(void) {
    enum { COUNT = 100000, LEN = 8 };
    static char room[100 * (LEN + MPI_BSEND_OVERHEAD)];
    void *detached;
    int size;
    MPI_Buffer_attach(room, sizeof room);
    for (int i = 0; rank == 0 && i < COUNT; i++) MPI_Bsend(bytes, LEN, MPI_BYTE, 1, DATA, WORLD);
    /* The short ones have left this all of the room. */
    if (rank == 0) MPI_Bsend(bytes, sizeof room - 1000, MPI_BYTE, 1, DATA, WORLD);
    if (rank == 1) usleep(100000), receive_some(COUNT + 1, LONG, 0, DATA, WORLD);
    MPI_Buffer_detach(&detached, &size);
    return COUNT;
}

/* 2. One rank frees more than half of ob1's 65,535 communicators, and makes as many again before its peer frees any. */
static long retired_ids(void) {
    enum { COUNT = 34000 };
    static MPI_Comm comms[COUNT];
    name_flag();
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT; i++) MPI_Comm_dup(round ? MPI_COMM_SELF : WORLD, &comms[i]);
        if (rank == 1 && round == 0) await_flag();
        if (rank == 0 && round == 1) raise_flag();
        for (int i = 0; i < COUNT; i++) MPI_Comm_free(&comms[i]);
    }
    return COUNT;
}

/* 2. After MPI_ERR_TRUNCATE, ob1's status has the message's length. MPI leaves it open. */
static long truncated_count(void) {
    MPI_Status status;
    int count;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 1) send_some(1, 100, 0, DATA, WORLD);
    if (rank != 0) return 0;
    CHECK(MPI_Recv(bytes, 10, MPI_BYTE, 1, DATA, WORLD, &status) == MPI_ERR_TRUNCATE);
    MPI_Get_count(&status, MPI_BYTE, &count);
    return count;
}

/* 2 or more. Each rank has a listening thread, and rank 0's main thread is in slow I/O. */
static long listeners(void) {
    pthread_t listener;
    pthread_create(&listener, NULL, listen_for_stop, NULL);
    if (rank == 0) usleep(LATE);
    MPI_Barrier(WORLD);
    send_some(1, 0, rank, STOP, WORLD);
    return pthread_join(listener, NULL);
}

/* 4 on two hosts. A leader with a receive posted on its node waits for a slow remote leader. */
static long leaders(void) {
    MPI_Comm node = this_machine(), across;
    MPI_Request stop = MPI_REQUEST_NULL;
    int place;
    MPI_Comm_rank(node, &place);
    MPI_Comm_split(WORLD, place, 0, &across);
    if (place == 0) MPI_Irecv(NULL, 0, MPI_BYTE, 1, STOP, node, &stop), usleep(rank ? LATE : 0), MPI_Barrier(across);
    MPI_Bcast(bytes, 1, MPI_BYTE, 0, node);
    if (place == 1) send_some(1, 0, 0, STOP, node);
    MPI_Wait(&stop, MPI_STATUS_IGNORE);
    MPI_Comm_free(&node), MPI_Comm_free(&across);
    return 0;
}

/* 3. Rank 0 collects 12 MB from each rank in turn, and rank 1 is late. */
static long in_turn(void) {
    enum { COUNT = 3000 };
    if (rank == 1) usleep(LATE);
    if (rank == 1 || rank == 2) send_some(COUNT, SHORT, 0, DATA, WORLD);
    for (int from = 1; rank == 0 && from <= 2; from++) receive_some(COUNT, SHORT, from, DATA, WORLD);
    return COUNT;
}

/* 2 on two hosts. The receiver is late, and the sender holds a message. */
static long late_receiver(void) {
    enum { COUNT = 200 };
    MPI_Request note, sends[COUNT];
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < COUNT; i++) MPI_Isend(bytes, LONG, MPI_BYTE, 1, DATA, WORLD, &sends[i]);
    if (rank == 0) MPI_Waitall(COUNT, sends, MPI_STATUSES_IGNORE), receive_some(1, 0, 1, STOP, WORLD);
    if (rank != 1) return COUNT;
    MPI_Isend(NULL, 0, MPI_BYTE, 0, STOP, WORLD, &note);
    usleep(LATE), receive_some(COUNT, LONG, 0, DATA, WORLD);
    MPI_Wait(&note, MPI_STATUS_IGNORE);
    return COUNT;
}

/* 2. The times that a rank with a window sleeps while it waits for a late peer, which may need it at any time. */
static long serving(void) {
    static long slots[8];
    struct rusage before, after;
    MPI_Win window;
    MPI_Win_create(slots, sizeof slots, sizeof *slots, MPI_INFO_NULL, WORLD, &window);
    getrusage(RUSAGE_THREAD, &before);
    usleep(rank * LATE), MPI_Barrier(WORLD);
    getrusage(RUSAGE_THREAD, &after);
    MPI_Win_free(&window);
    return after.ru_nvcsw - before.ru_nvcsw;
}

/* 2. A message is never received. */
static long left_over(void) {
    send_some(rank, 1, 0, STOP + 1, WORLD);
    return 0;
}

/* 2 under UCX, whose blocking sends are buffered up to 256 KiB. Both ranks send before they receive. */
static long head_on(void) {
    static char out[250000], in[250000];
    MPI_Send(out, sizeof out, MPI_BYTE, !rank, DATA, WORLD);
    MPI_Recv(in, sizeof in, MPI_BYTE, !rank, DATA, WORLD, MPI_STATUS_IGNORE);
    return sizeof in;
}

int main(int argc, char **argv) {
#define CASE(run) {#run, run}
    static const struct {
        const char *name;
        long (*run)(void);
    } cases[] = {
        CASE(poll_flood),   CASE(isend_then_away), CASE(one_test),        CASE(busy_receiver), CASE(marker_stays),
        CASE(short_bsends), CASE(retired_ids),     CASE(truncated_count), CASE(listeners),     CASE(leaders),
        CASE(in_turn),      CASE(late_receiver),   CASE(serving),         CASE(left_over),     CASE(head_on),
        CASE(tested_in_turn),
    };
    int level, has_threads = argc > 1 && strcmp(argv[1], "listeners") == 0;
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    for (int word = 1; word < argc; word++) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            if (strcmp(cases[i].name, argv[word]) != 0) continue;
            long figure = cases[i].run();
            if (rank == 0) printf("%s %ld\n", cases[i].name, figure);
            MPI_Barrier(WORLD);
        }
    }
    MPI_Finalize();
}
