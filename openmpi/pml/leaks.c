#include "leaks.h"

#include "names.h"

#include "ompi/runtime/params.h"

#include <stdio.h>
#include <string.h>

/* The kinds of message or request that are spelt out for a rank, and the ranks that are. */
enum { MOST_KINDS = 2, MOST_RANKS = 3 };

typedef struct {
    const char *noun, *fate;
    size_t count, kinds;
    text examples;
} leaks;

bool wants_leak_warning;

static leaks messages = {.noun = "message", .fate = "never received"};
static leaks unfinished = {.noun = "request", .fate = "never finished"};

static void note(leaks *all, const char *what, const ompi_communicator_t *comm, shmfifo_address address) {
    all->count++;
    if (all->kinds > MOST_KINDS) return;
    text one = "";
    if (address.rank == SHMFIFO_ANY) append(one, "%s any rank ", what);
    else append(one, "%s rank %u ", what, local.vpids[address.rank]);
    if (purpose_of(address)) append(one, "of %s on ", purpose_of(address));
    else if (address.tag == SHMFIFO_ANY) append(one, "with any tag on ");
    else append(one, "with tag %u on ", address.tag);
    append_communicator(one, comm, true);
    if (strstr(all->examples, one)) return;
    append(all->examples, "%s%s", all->kinds ? "; " : "", all->kinds < MOST_KINDS ? one : "and others");
    all->kinds++;
}

/* The library has discarded those of the communicators that the program freed. */
static void note_discarded(void) {
    uint64_t count;
    shmfifo_address first;
    require(shmfifo_take_discarded(pml.endpoint, &count, &first));
    if (count) note(&messages, "from", NULL, first), messages.count += count - 1;
}

void note_unreceived(const ompi_communicator_t *comm, shmfifo_address from) {
    note_discarded();
    note(&messages, "from", comm, from);
}

void note_unfinished(const ompi_communicator_t *comm, shmfifo_address other, bool is_receive) {
    note(&unfinished, is_receive ? "a receive from" : "a send to", comm, other);
}

static void sum_up(text to, const leaks *all) {
    if (all->count == 0) return;
    append(to, "%s%zu %s%s %s (%s)", *to ? " and " : "", all->count, all->noun, all->count == 1 ? "" : "s",
           all->fate, all->examples);
}

void warn_of_leaks(void) {
    text own = "";
    note_discarded();
    if (wants_leak_warning) sum_up(own, &messages), sum_up(own, &unfinished);
    /* Ranks that were told not to wait for each other each speak for themselves. */
    bool gathers = !ompi_async_mpi_finalize;
    if (gathers && local.rank > 0) {
        shmfifo_send(pml.endpoint, (shmfifo_address){0, 0, LEAKS_CONTEXT}, own, strlen(own), false);
        return;
    }
    char lines[MOST_RANKS * (sizeof(text) + 32)] = "", *end = lines;
    unsigned leaking = 0;
    for (uint32_t rank = local.rank; rank < (gathers ? local.ranks : local.rank + 1); rank++) {
        text theirs = "", *said = rank == local.rank ? &own : &theirs;
        /* A rank that has died says nothing. */
        if (said == &theirs)
            shmfifo_recv(pml.endpoint, (shmfifo_address){rank, 0, LEAKS_CONTEXT}, theirs, sizeof theirs - 1, NULL);
        if (**said && leaking++ < MOST_RANKS)
            end += sprintf(end, "%srank %u has %s", leaking > 1 ? ", " : "", local.vpids[rank], *said);
    }
    text more = "";
    if (leaking > MOST_RANKS) append(more, ", and %u more have some too", leaking - MOST_RANKS);
    if (leaking)
        fprintf(stderr, "shmfifo: warning: at MPI_Finalize, %s%s. Set pml_shmfifo_leak_warning to off to hide this\n",
                lines, more);
}
