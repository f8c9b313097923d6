/* Checks of MPI's semantics, on any even number of ranks. Each rank works with one partner. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) ((holds) ? (void)0 : failed(__FILE__, __LINE__, #holds))

extern int rank, ranks, partner;
/* True for one rank of each pair. */
extern bool leads;
/* In ints: empty, one slot, several, a fragment, both sides of each eager limit, and many fragments. */
extern const int SIZES[10];

void failed(const char *file, int line, const char *condition);
int *numbers(int count, int seed);
int *zeroes(int count);
/* Checks what `numbers` made, and frees it. */
void expect(int *got, int count, int seed);
void expect_status(const MPI_Status *status, int source, int tag, int count);

void send_modes(void), synchronous_sends_wait(void), buffered_sends_do_not_wait(void);
void datatypes(void), truncation(void), persistent_requests(void), order_across_sizes(void);
void reused_receives(void), one_test_ends_a_message_to_self(void);
void probes(void), cancel(void), freed_requests(void), waits_for_some(void), messages_to_self(void);
void communicators(void), wildcards_miss_collectives(void), collectives_go_on_behind_a_receive(void);
void allocated_windows(void), windows(void), threads(void);
