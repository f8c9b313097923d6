/* Programs that need the host PML beside ours, or what only Open MPI 5 has. Run: site LEVEL CASE */
#include <mpi.h>
/* Open MPI's extensions need mpi.h first. */
#include <mpi-ext.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), abort()))

static char **arguments;
static int has_threads;

static int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static int left_in(MPI_Comm comm) { return (rank_in(comm) + size_of(comm) - 1) % size_of(comm); }
static int right_in(MPI_Comm comm) { return (rank_in(comm) + 1) % size_of(comm); }

static void add_up(MPI_Comm comm) {
    int sum = rank_in(comm), size = size_of(comm);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == size * (size - 1) / 2);
}

/* Ends all of an array of requests, by each of MPI's ways in turn. */
static void finish(int way, int count, MPI_Request *requests) {
    int index = 0, flag = 0, indices[count];
    switch (way % 6) {
    case 0: MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); break;
    case 1: while (index != MPI_UNDEFINED) MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE); break;
    case 2: while (index != MPI_UNDEFINED) MPI_Waitsome(count, requests, &index, indices, MPI_STATUSES_IGNORE); break;
    case 3: while (!flag) MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE); break;
    case 4: while (!flag || index != MPI_UNDEFINED) MPI_Testany(count, requests, &index, &flag, MPI_STATUS_IGNORE); break;
    default: while (index != MPI_UNDEFINED) MPI_Testsome(count, requests, &index, indices, MPI_STATUSES_IGNORE);
    }
}

/* Rings on two communicators at once, with the requests of both in one array. */
static void *mix_requests(void *both) {
    enum { MOST = 50000 };
    MPI_Comm *comms = both;
    int(*out)[MOST] = malloc(2 * sizeof *out), (*in)[MOST] = malloc(2 * sizeof *in);
    for (int round = 0; round < 48; round++) {
        int count = round / 12 % 2 ? MOST : 1, is_persistent = round >= 24;
        MPI_Request requests[4];
        for (int c = 0; c < 2; c++) {
            for (int i = 0; i < count; i++) out[c][i] = rank_in(comms[c]) + round * i + c;
            (is_persistent ? MPI_Recv_init : MPI_Irecv)(in[c], count, MPI_INT, left_in(comms[c]), 1, comms[c], &requests[c]);
            (is_persistent ? MPI_Send_init : MPI_Isend)(out[c], count, MPI_INT, right_in(comms[c]), 1, comms[c], &requests[2 + c]);
        }
        if (is_persistent) MPI_Startall(4, requests);
        finish(round, 4, requests);
        for (int i = 0; is_persistent && i < 4; i++) MPI_Request_free(&requests[i]);
        for (int c = 0; c < 2; c++)
            for (int i = 0; i < count; i++) CHECK(in[c][i] == left_in(comms[c]) + round * i + c);
    }
    free(out), free(in);
    return NULL;
}

static void claim_and_receive(MPI_Comm comm) {
    int out = rank_in(comm), in;
    MPI_Request send;
    MPI_Message message;
    MPI_Issend(&out, 1, MPI_INT, right_in(comm), 2, comm, &send);
    MPI_Mprobe(MPI_ANY_SOURCE, 2, comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(in == left_in(comm));
}

/* A rank blocks on one communicator, for a message that comes only once its send on the other has ended. */
static void block_while_sending(MPI_Comm blocking, MPI_Comm sending) {
    enum { BYTES = 8 << 20 };
    char *out = calloc(BYTES, 2), *in = malloc(BYTES);
    MPI_Datatype gaps;
    MPI_Request requests[2];
    MPI_Type_vector(BYTES / 64, 64, 128, MPI_BYTE, &gaps);
    MPI_Type_commit(&gaps);
    MPI_Isend(out, 1, gaps, right_in(sending), 3, sending, &requests[0]);
    MPI_Irecv(in, BYTES, MPI_BYTE, left_in(sending), 3, sending, &requests[1]);
    if (rank_in(sending) % 2) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Barrier(blocking);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Type_free(&gaps);
    free(out), free(in);
}

static void use_both(MPI_Comm near, MPI_Comm far) {
    MPI_Comm copies[2];
    pthread_t other;
    MPI_Comm_dup(near, &copies[0]), MPI_Comm_dup(far, &copies[1]);
    if (has_threads) pthread_create(&other, NULL, mix_requests, copies);
    mix_requests((MPI_Comm[]){near, far});
    if (has_threads) pthread_join(other, NULL);
    for (int c = 0; c < 2; c++) claim_and_receive(copies[c]), add_up(copies[c]), MPI_Comm_free(&copies[c]);
    block_while_sending(near, far);
    block_while_sending(far, near);
}

static void spawned(void) {
    MPI_Comm others, all;
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL;
    add_up(WORLD);
    if (!is_child) MPI_Comm_spawn(arguments[0], arguments + 1, 2, MPI_INFO_NULL, 0, WORLD, &others, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(others, is_child, &all);
    use_both(WORLD, all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&others);
}

static MPI_Comm this_machine(void) {
    MPI_Comm comm;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    return comm;
}

static void machines(void) {
    MPI_Comm near = this_machine();
    use_both(near, WORLD);
    MPI_Comm_free(&near);
}

static void use_window(MPI_Comm comm) {
    int slots[2] = {0, 0}, rank = rank_in(comm), one = 1;
    MPI_Win window;
    MPI_Win_create(slots, sizeof slots, sizeof *slots, MPI_INFO_NULL, comm, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, right_in(comm), 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(slots[0] == left_in(comm));
    MPI_Barrier(comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
    CHECK(slots[1] == (rank ? 0 : size_of(comm)));
}

static void local_windows(void) {
    MPI_Comm near = this_machine();
    use_window(near);
    MPI_Comm_free(&near);
}

static void windows(void) { use_window(WORLD), local_windows(); }

static void files(void) {
    int out = rank_in(WORLD), in = -1;
    MPI_File file;
    CHECK(MPI_File_open(WORLD, "ranks", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_write_at_all(file, out * sizeof out, &out, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at_all(file, left_in(WORLD) * sizeof in, &in, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    CHECK(in == left_in(WORLD));
}

/* Rank 1 sends 20 MB to rank 0, which receives it only after a barrier, or after a message
 * on another communicator. Nothing tells the sender of the second. */
static void send_first(int is_hidden) {
    enum { COUNT = 10000, WORDS = 500 };
    int words[WORDS], rank = rank_in(WORLD);
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    for (int i = 0; rank == 1 && i < COUNT; i++) {
        for (int j = 0; j < WORDS; j++) words[j] = i + j;
        MPI_Send(words, WORDS, MPI_INT, 0, 4, WORLD);
    }
    MPI_Barrier(is_hidden ? other : WORLD);
    for (int i = 0; rank == 0 && i < COUNT; i++) {
        MPI_Recv(words, WORDS, MPI_INT, 1, 4, WORLD, MPI_STATUS_IGNORE);
        for (int j = 0; j < WORDS; j++) CHECK(words[j] == i + j);
    }
    MPI_Comm_free(&other);
}

static void before_barrier(void) { send_first(0); }
static void before_other(void) { send_first(1); }

/* Safe, so it must not be held up: each message waits for its receive across a barrier, though they
 * add up to many windows. They have gaps, and their communicator is freed at once. */
static void one_at_a_time(void) {
    enum { WORDS = 1000 };
    int out[2 * WORDS], in[WORDS];
    MPI_Comm comm;
    MPI_Datatype gaps;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(WORDS, 1, 2, MPI_INT, &gaps);
    MPI_Type_commit(&gaps);
    for (int i = 0; i < 200; i++) {
        MPI_Request send;
        for (int j = 0; j < WORDS; j++) out[2 * j] = i * j;
        MPI_Isend(out, 1, gaps, right_in(comm), 5, comm, &send);
        if (i % 2) MPI_Wait(&send, MPI_STATUS_IGNORE);
        else MPI_Request_free(&send);
        MPI_Barrier(WORLD);
        MPI_Recv(in, WORDS, MPI_INT, left_in(comm), 5, comm, MPI_STATUS_IGNORE);
        for (int j = 0; j < WORDS; j++) CHECK(in[j] == i * j);
        MPI_Barrier(WORLD);
    }
    MPI_Type_free(&gaps);
    MPI_Comm_free(&comm);
}

/* Relies on an eager limit of 100 KB. */
static void head_on(void) {
    static char out[100000], in[sizeof out];
    memset(out, rank_in(WORLD), sizeof out);
    MPI_Send(out, sizeof out, MPI_BYTE, rank_in(WORLD) ^ 1, 8, WORLD);
    MPI_Recv(in, sizeof in, MPI_BYTE, rank_in(WORLD) ^ 1, 8, WORLD, MPI_STATUS_IGNORE);
    CHECK(in[sizeof in - 1] == (rank_in(WORLD) ^ 1));
}

static int refuse(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    return MPI_ERR_OTHER;
}

/* MPI_Finalize overlooks the error, but deletes no older attribute. */
static void undeletable(void) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, refuse, &key, NULL);
    if (rank_in(WORLD) == 1) MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

#ifdef MPI_SESSION_NULL
static MPI_Comm from_session(MPI_Session *session) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "site", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static int only_session(void) {
    MPI_Session session;
    MPI_Comm comm = from_session(&session);
    use_both(comm, comm);
    if (rank_in(comm) == 0) puts("passed");
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}

/* Open MPI 6 gives a later session no more than the first had. */
static bool allows_threads(MPI_Session session) {
    MPI_Info info;
    char level[32] = "";
    int room = sizeof level, is_set;
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "thread_level", &room, level, &is_set);
    MPI_Info_free(&info);
    bool allows = strcmp(level, "MPI_THREAD_MULTIPLE") == 0;
    CHECK(allows || OMPI_MAJOR_VERSION >= 6);
    return allows;
}

static void later_session(void) {
    MPI_Session session;
    MPI_Comm comm = from_session(&session), copy;
    MPI_Comm_dup(comm, &copy);
    /* No array may hold the requests of two sessions. Only this session may have threads. */
    MPI_Comm both[] = {comm, copy};
    if (allows_threads(session)) {
        pthread_t other;
        pthread_create(&other, NULL, mix_requests, both);
        use_both(WORLD, WORLD);
        pthread_join(other, NULL);
    } else {
        mix_requests(both);
        use_both(WORLD, WORLD);
    }
    MPI_Comm_free(&copy), MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

/* The sender blocks straight after MPI_Pready, for an answer that needs the partitions. */
static void partitions(void) {
    enum { PARTS = 4, WORDS = 30000 };
    static int words[PARTS * WORDS];
    int rank = rank_in(WORLD), answer = 0;
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(words, PARTS, WORDS, MPI_INT, 1, 6, WORLD, MPI_INFO_NULL, &request);
    else MPI_Precv_init(words, PARTS, WORDS, MPI_INT, 0, 6, WORLD, MPI_INFO_NULL, &request);
    for (int round = 1; round <= 3; round++) {
        for (int i = 0; rank == 0 && i < PARTS * WORDS; i++) words[i] = i * round;
        MPI_Start(&request);
        for (int part = 0; rank == 0 && part < PARTS; part++) MPI_Pready(part, request);
        if (rank == 0) MPI_Recv(&answer, 1, MPI_INT, 1, 7, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < PARTS * WORDS; i++) CHECK(words[i] == i * round);
        if (rank == 1) MPI_Send(&round, 1, MPI_INT, 0, 7, WORLD);
    }
    MPI_Request_free(&request);
}

/* Without fault tolerance, only the rank that revokes a communicator knows of it, so all of them do. */
static void revoke_and_free(MPI_Comm comm) {
    int is_revoked;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPIX_Comm_is_revoked(comm, &is_revoked);
    CHECK(!is_revoked && MPIX_Comm_revoke(comm) == MPI_SUCCESS);
    MPIX_Comm_is_revoked(comm, &is_revoked);
    CHECK(is_revoked && MPI_Barrier(comm) == MPIX_ERR_REVOKED);
    CHECK(MPI_Send(NULL, 0, MPI_INT, 0, 8, comm) == MPIX_ERR_REVOKED);
    CHECK(MPI_Recv(NULL, 0, MPI_INT, 0, 8, comm, MPI_STATUS_IGNORE) == MPIX_ERR_REVOKED);
    MPI_Comm_free(&comm);
}

/* As over ob1, a long send ends though its receiver keeps the communicator until then. */
static void send_to_one_that_has_revoked(MPI_Comm parent) {
    static char bytes[1 << 20];
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Barrier(WORLD);
    if (rank_in(comm) == 0) MPIX_Comm_revoke(comm);
    MPI_Barrier(WORLD);
    if (rank_in(comm) == 1) MPI_Send(bytes, sizeof bytes, MPI_BYTE, 0, 8, comm);
    MPI_Barrier(WORLD);
    MPI_Comm_free(&comm);
}

static void revoked(void) {
    int side = rank_in(WORLD) % 2;
    MPI_Comm half, between;
    MPI_Comm_split(WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !side, 8, &between);
    MPI_Barrier(WORLD);
    revoke_and_free(between);
    add_up(half);
    send_to_one_that_has_revoked(half);
    MPI_Barrier(WORLD);
    revoke_and_free(half);
    add_up(WORLD);
}
#endif

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"spawned", spawned}, {"machines", machines}, {"windows", windows}, {"local_windows", local_windows},
        {"files", files}, {"before_barrier", before_barrier}, {"before_other", before_other},
        {"one_at_a_time", one_at_a_time}, {"head_on", head_on}, {"undeletable", undeletable},
#ifdef MPI_SESSION_NULL
        {"later_session", later_session}, {"partitions", partitions}, {"revoked", revoked},
#endif
    };
    CHECK(argc == 3);
    arguments = argv;
    has_threads = strcmp(argv[1], "multiple") == 0;
#ifdef MPI_SESSION_NULL
    if (strcmp(argv[2], "only_session") == 0) return only_session();
#endif
    int level;
    MPI_Comm parent;
    MPI_Init_thread(&argc, &argv, has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_get_parent(&parent);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(cases[i].name, argv[2]) != 0) continue;
        cases[i].run();
        MPI_Barrier(WORLD);
        if (rank_in(WORLD) == 0 && parent == MPI_COMM_NULL) puts("passed");
    }
    MPI_Finalize();
}
