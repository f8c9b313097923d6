/* Programs that wait in every way that MPI offers. Each case is for 2 ranks unless it says otherwise. */
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(holds) ((holds) ? (void)0 : failed(__FILE__, __LINE__, #holds))
#define CASE(name) {#name, name}

/* Each table of cases ends with an entry that has no name. */
struct named_case {
    const char *name;
    void (*run)(void);
};
extern const struct named_case BUFFERING[], PATIENCE[], REQUESTS[], DEADLOCKS[], SEEDED[];

extern int rank, ranks, peer, level;
/* The N of a case that was named as NAME=N. */
extern int argument;
/* What a case measured on this rank. The greatest is printed. */
extern double figure;

/* In ints: sent at once, and only when the receive is known. */
enum { SHORT = 25, LONG = 40000 };

void failed(const char *file, int line, const char *condition);
int *zeroes(int count);
int *numbers(int count, int seed);
/* Checks what `numbers` made, and frees it. */
void expect(int *got, int count, int seed);
void send_numbers(int count, int seed, int to, int tag, MPI_Comm comm);
void receive_numbers(int count, int seed, int from, int tag, MPI_Comm comm);

/* The backlog is many times a budget of 64 KiB. */
enum { BACKLOG = 3000, BACKLOG_TAG = 1 };
void send_backlog(int to), receive_backlog(int from);

void sleep_ms(int milliseconds);
pthread_t start_thread(void *(*work)(void *), intptr_t number);
void with_window(void (*work)(void));

enum call { WAIT, WAITALL, WAITANY, WAITSOME, TEST, TESTALL, TESTANY, TESTSOME, CALLS };
/* Ends every request, with no call but this one. None may be inactive. */
void finish(enum call call, int count, MPI_Request *requests);
