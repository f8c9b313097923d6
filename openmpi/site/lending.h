/* What a paced sender and its receiver on another machine tell each other, through the host.
 *
 * A sender follows each marker with a *question*, and asks again while it is held back. Its receiver
 * gives each question one *answer*. Both go on MPI_COMM_WORLD, with tags that Open MPI does not use. */
#pragma once

#include "host.h"

#include <time.h>

enum { QUESTION_TAG = -5, ANSWER_TAG = -6 };

typedef struct {
    /* The bytes that the sender wants to go on with, or zero if it needs no loan, and those that it has
     * sent and that are not known to be received. */
    uint64_t wanted, unreceived;
    /* Whether it works between its sends, and whether it is held in a collective. Those do not rely on buffering. */
    uint32_t is_working, is_in_collective;
} question;

typedef enum __attribute__((packed)) { WAIT, TAKE_ONE_WINDOW, TAKE_DOUBLE } answer;

/* What this rank has lately asked of MPI. Threads may lose counts, which only changes the pace of loans. */
enum { REMEMBERED = 8 };
typedef struct {
    uint64_t sends, receives;
    /* Whom the last receives and probes were for, since the last blocking receive began: each is a
     * world rank plus one, or one of the values below. */
    uint32_t wanted[REMEMBERED], next;
    /* The world rank plus one that the last probe was for. */
    uint32_t probed;
    /* Whether some send has been held back, with no receive posted, since before its last window began. */
    bool is_held;
} doings;

enum { NO_RANK = 0, ANY_RANK = UINT32_MAX - 1, EVERY_RANK = UINT32_MAX };

extern doings lately;

static inline int64_t micros_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * (int64_t)1000000 + time.tv_nsec / 1000;
}

/* Tells the job that this rank will answer questions. It must come before the exchange in MPI_Init. */
void offer_lending(void);
/* Whether a rank of this job has said so. */
bool answers_questions(opal_vpid_t vpid);
/* Call it once no rank of the job will ask again. */
void stop_lending(void);

/* Notes a receive, or a probe, on any communicator. */
void note_wanted(int peer, int tag, ompi_communicator_t *comm, bool is_receive);
/* Call it before a blocking receive, which is then all that the rank waits for. */
static inline void forget_wanted(void) {
    for (int i = 0; i < REMEMBERED; i++) STORE(lately.wanted[i], NO_RANK);
}
