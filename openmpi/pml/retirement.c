/* Keeping a freed communicator's messages from any later one.
 *
 * A communicator's contexts come from its id, and Open MPI reuses an id as soon as the ranks of the
 * new communicator have freed it. Their messages may still be in a lane then, and other ranks may
 * not even have sent theirs. So a destroyed communicator is *retired*: its id stays taken, and what
 * arrives for it is discarded, until each peer has sent a *farewell*.
 *
 * A rank sends its farewells when it destroys the communicator. Requests hold the communicator, so
 * all its sends have ended by then, and each farewell arrives behind the last of them. No rank waits
 * for a farewell: one that never comes only keeps an id out of use.
 *
 * The host may have few ids. Once half of them are taken, ids are reused at once, as ob1 always does. */
#include "communicator.h"
#include "words.h"

#include "opal/runtime/opal_progress.h"

#include <stdlib.h>

/* Looking for messages costs far more than checking for a farewell. */
enum { VISITS_PER_DISCARD = 16 };

typedef struct retired {
    struct retired *next;
    uint32_t id, contexts[2], visits;
    /* Whether it still keeps the id out of use. If not, it only waits for the farewells. */
    bool has_id;
    /* Whether its communicator has only been revoked, and still has the id itself. */
    bool is_revoked;
    /* The first `unfinished` of these have not been seen to end. Each peer has a send and a receive. */
    size_t unfinished;
    shmfifo_request farewells[];
} retired;

/* Guards the queue and `placeholder`. The progress callback is registered while the queue has any. */
static opal_mutex_t mutex = OPAL_MUTEX_STATIC_INIT;
static retired *first, **end = &first;
static size_t kept_ids, revoked;
/* Stands for each retired id in Open MPI's table of communicators. */
static ompi_communicator_t placeholder;

static void enqueue(retired *old) {
    old->next = NULL;
    *end = old;
    end = &old->next;
}

static retired *dequeue(void) {
    retired *old = first;
    if (!(first = old->next)) end = &first;
    return old;
}

/* The communicator is null once it has been destroyed. */
static void discard_unreceived(const ompi_communicator_t *comm, const uint32_t *contexts, int count) {
    for (int i = 0; i < count; i++) {
        shmfifo_address any = {SHMFIFO_ANY, SHMFIFO_ANY, contexts[i]};
        shmfifo_message *claimed;
        shmfifo_request nowhere;
        shmfifo_status found;
        while (shmfifo_claim(pml.endpoint, any, false, &claimed, &found) == SHMFIFO_OK) {
            note_unreceived(comm, (shmfifo_address){found.rank, found.tag, contexts[i]});
            require(shmfifo_irecv_claimed(claimed, NULL, 0, &nowhere));
            require(shmfifo_request_free(&nowhere));
        }
    }
}

/* A farewell that fails has ended too, since its peer has gone and will send no more. */
static bool have_farewells_ended(retired *old) {
    while (old->unfinished && shmfifo_check(&old->farewells[old->unfinished - 1], NULL) != SHMFIFO_AGAIN)
        old->unfinished--;
    return old->unfinished == 0;
}

/* The caller has the lock. */
static void release_id(retired *old) {
    if (!old->has_id) return;
    discard_unreceived(NULL, old->contexts, 2);
    if (!is_finalizing()) opal_pointer_array_set_item(&ompi_mpi_communicators, old->id, NULL);
    old->has_id = false;
    kept_ids--;
}

/* Gives the first in the queue its turn, and frees it if it can. The caller has the lock. */
static void visit_first(void) {
    retired *old = dequeue();
    if (!old->is_revoked && have_farewells_ended(old)) return release_id(old), free(old);
    if ((old->has_id || old->is_revoked) && old->visits++ % VISITS_PER_DISCARD == 0)
        discard_unreceived(NULL, old->contexts, old->has_id ? 2 : 1);
    enqueue(old);
}

static int tend_retired(void);

static int visit_if_free(void) {
    if (OPAL_THREAD_TRYLOCK(&mutex)) return 0;
    if (first) {
        visit_first();
        if (!first) opal_progress_unregister(tend_retired);
    }
    OPAL_THREAD_UNLOCK(&mutex);
    return 0;
}

static int tend_retired(void) { return IN_TURN(visit_if_free()); }

static void note_start(retired *old, shmfifo_code code) {
    if (code == SHMFIFO_ERROR_PEER_CLOSED) return;
    require(code);
    old->unfinished++;
}

static retired *exchange_farewells(const ompi_communicator_t *comm, const uint32_t contexts[2]) {
    int peers = ompi_group_size(comm->c_remote_group);
    retired *old = malloc(sizeof *old + 2 * peers * sizeof *old->farewells);
    if (!old) fail("out of memory to free a communicator");
    *old = (retired){.id = ID_OF(comm), .contexts = {contexts[0], contexts[1]}};
    for (int peer = 0; peer < peers; peer++) {
        shmfifo_address other = {state_of(comm)->rank_of_peer[peer], FAREWELL_TAG, context_of(comm, true)};
        note_start(old, shmfifo_irecv(pml.endpoint, other, NULL, 0, &old->farewells[old->unfinished]));
        note_start(old, shmfifo_isend(pml.endpoint, other, NULL, 0, false, &old->farewells[old->unfinished]));
    }
    return old;
}

static void keep_id(ompi_communicator_t *comm) {
    /* MPI_Finalize releases each entry of the table once, and warns of those that were not freed. */
    *(opal_object_t *)&placeholder = (opal_object_t)OPAL_OBJ_STATIC_INIT(ompi_communicator_t);
    ((opal_object_t *)&placeholder)->obj_reference_count = INT32_MAX;
    placeholder.c_flags = OMPI_COMM_ISFREED;
    opal_pointer_array_set_item(&ompi_mpi_communicators, ID_OF(comm), &placeholder);
    /* Otherwise the destructor would go on to clear that entry. */
    ID_OF(comm) = MPI_UNDEFINED;
}

static bool are_ids_short(const ompi_communicator_t *comm) { return ID_OF(comm) > mca_pml.pml_max_contextid / 2; }

/* The caller has the lock. */
static void add_to_queue(retired *old) {
    bool was_empty = !first;
    enqueue(old);
    /* More than one, so that the queue shrinks however seldom Open MPI makes progress. */
    for (int visits = 0; visits < 2 && first; visits++) visit_first();
    if (was_empty && first) opal_progress_register(tend_retired);
    if (!was_empty && !first) opal_progress_unregister(tend_retired);
}

void retire(ompi_communicator_t *comm) {
    const uint32_t contexts[2] = {context_of(comm, false), context_of(comm, true)};
    if (is_finalizing()) return discard_unreceived(comm, contexts, 2);
    retired *old = exchange_farewells(comm, contexts);
    OPAL_THREAD_LOCK(&mutex);
    for (retired *each = first; revoked && each; each = each->next)
        if (each->is_revoked && each->id == old->id) each->is_revoked = false, revoked--;
    if ((old->has_id = !are_ids_short(comm))) keep_id(comm), kept_ids++;
    else discard_unreceived(NULL, contexts, 1);
    add_to_queue(old);
    OPAL_THREAD_UNLOCK(&mutex);
}

void make_way_for(const ompi_communicator_t *comm) {
    if (!are_ids_short(comm)) return;
    OPAL_THREAD_LOCK(&mutex);
    for (retired *each = first; kept_ids && each; each = each->next) release_id(each);
    OPAL_THREAD_UNLOCK(&mutex);
}

void discard_while_revoked(const ompi_communicator_t *comm) {
    retired *old = malloc(sizeof *old);
    if (!old) fail("out of memory to revoke a communicator");
    *old = (retired){.id = ID_OF(comm), .contexts = {context_of(comm, false)}, .is_revoked = true};
    OPAL_THREAD_LOCK(&mutex);
    revoked++;
    add_to_queue(old);
    OPAL_THREAD_UNLOCK(&mutex);
}

void drop_all_retired(void) {
    if (first) opal_progress_unregister(tend_retired);
    while (first) {
        retired *old = dequeue();
        release_id(old);
        for (size_t i = 0; i < old->unfinished; i++) {
            shmfifo_cancel(&old->farewells[i]);
            shmfifo_request_free(&old->farewells[i]);
        }
        free(old);
    }
}
