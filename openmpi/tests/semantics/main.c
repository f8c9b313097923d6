/* Usage: semantics single|multiple [windows]
 * Runs every case at that thread level, and prints "passed". */
#include "cases.h"

int rank, ranks, partner;
bool leads;
const int SIZES[10] = {0, 1, 60, 700, 8192, 8193, 16384, 16385, 40000, 1000003};

void failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "rank %d: %s:%d: %s is false\n", rank, file, line, condition);
    MPI_Abort(WORLD, 1);
}

int *zeroes(int count) { return calloc(count + 1, sizeof(int)); }

int *numbers(int count, int seed) {
    int *made = zeroes(count);
    for (int i = 0; i < count; i++) made[i] = 31 * i + seed + 1;
    return made;
}

void expect(int *got, int count, int seed) {
    for (int i = 0; i < count; i++) CHECK(got[i] == 31 * i + seed + 1);
    CHECK(got[count] == 0);
    free(got);
}

void expect_status(const MPI_Status *status, int source, int tag, int count) {
    int got;
    MPI_Get_count(status, MPI_INT, &got);
    CHECK(status->MPI_SOURCE == source);
    CHECK(status->MPI_TAG == tag);
    CHECK(got == count);
}

int main(int argc, char **argv) {
    static void (*const cases[])(void) = {
        send_modes, synchronous_sends_wait, buffered_sends_do_not_wait, datatypes, truncation,
        persistent_requests, order_across_sizes, probes, cancel, freed_requests, waits_for_some,
        reused_receives, messages_to_self, one_test_ends_a_message_to_self,
        communicators, wildcards_miss_collectives,
        collectives_go_on_behind_a_receive, allocated_windows,
    };
    bool is_threaded = argc > 1 && !strcmp(argv[1], "multiple");
    int wanted = is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(provided == wanted && ranks % 2 == 0);
    partner = rank ^ 1;
    leads = rank < partner;
    if (argc > 2) windows();
    for (int i = 0; i < COUNT(cases); i++) {
        MPI_Barrier(WORLD);
        cases[i]();
    }
    if (is_threaded) threads();
    MPI_Barrier(WORLD);
    if (rank == 0) puts("passed");
    MPI_Finalize();
}
