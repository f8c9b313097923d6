/* What one thread of one rank needs to play its part of a step. */
#include "plan.h"

#include <stdlib.h>

struct part {
    const struct step *step;
    MPI_Comm comm;
    /* These are ranks of `comm`. */
    int rank, ranks, root, next, previous;
    /* Each step has tags of its own, so that a receive from any source cannot take a later step's message. */
    int data_tag, marker_tag;
    /* A checksum of all that has come from each rank, in its order. The order among ranks depends on timing. */
    uint64_t heard[MOST_RANKS];
    /* The sends that have started and not been waited for. */
    MPI_Request *sends;
    int started;
    /* It has room for the step's longest message, even with gaps. */
    char *inbox;
    /* Microseconds of work that are due, but too few to sleep for. */
    double owed;
};

extern struct plan plan;

/* calls.c */
void prepare_payloads(void);
void *allocate(size_t bytes);
/* Bytes that differ with the sender and the number. They cost nothing to make, so a flood runs at full speed. */
const void *payload(const struct part *part, int number);
void note(struct part *part, int from, const void *bytes, size_t size);
void note_message(struct part *part, const void *bytes, const MPI_Status *status);
void work(int microseconds);
/* Does the share of the step's work that goes with one of its messages or rounds. */
void work_a_share(struct part *part);
void pause_between_tests(const struct part *part);
void finish(const struct part *part, int count, MPI_Request *requests, MPI_Status *statuses);
void start_send(struct part *part, int to, int number, int size);
void finish_sends(struct part *part);
/* Takes one message in the way of the step. Unless it `blocks`, it waits by the habit of the step. */
void receive(struct part *part, int from, bool blocks);

/* messages.c and groups.c */
typedef void player(struct part *part);
player ring, exchange, stream, handover, marker, head_on, truncation, collective, window, churn;
