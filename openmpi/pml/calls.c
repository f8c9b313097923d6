#define _GNU_SOURCE
#include "calls.h"

#include "hosted.h"
#include "python.h"
#include "recorder.h"

#include "ompi/win/win.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* The requests of a wait that are spelt out. */
enum { MOST_LEFT = 3 };

static bool drop_prefix(const char **name, const char *prefix) {
    bool has_it = strncasecmp(*name, prefix, strlen(prefix)) == 0;
    if (has_it) *name += strlen(prefix);
    return has_it;
}

/* Makes MPI_Recv of PMPI_Recv, and of Fortran's mpi_recv_, mpi_recv_f08_, PMPI_RECV and ompi_recv_f. */
static void name_function(text to, const char *symbol) {
    bool is_mpi = drop_prefix(&symbol, "ompi_mpi_") || drop_prefix(&symbol, "ompi_") ||
                  drop_prefix(&symbol, "pmpi_") || drop_prefix(&symbol, "mpi_");
    if (!is_mpi) return append(to, "MPI");
    size_t len = strlen(symbol);
    while (len > 0 && symbol[len - 1] == '_') len--;
    if (len > 4 && strncasecmp(symbol + len - 4, "_f08", 4) == 0) len -= 4;
    else if (len > 2 && strncasecmp(symbol + len - 2, "_f", 2) == 0) len -= 2;
    append(to, "MPI_");
    for (size_t i = 0; i < len; i++) append(to, "%c", (i ? tolower : toupper)((unsigned char)symbol[i]));
}

static bool takes_requests(const char *name) {
    return drop_prefix(&name, "MPI_Wait") || drop_prefix(&name, "MPI_Test") || drop_prefix(&name, "MPI_Request_");
}

/* The arguments of a collective whose ranks can disagree so that they wait for each other. */
static const char *agreement_of(const char *name) {
    if (strstr(name, "Barrier") || strstr(name, "Comm_") || strstr(name, "Win_") || strstr(name, "File_")) return "";
    bool has_root = !strcmp(name, "MPI_Bcast") || !strcmp(name, "MPI_Reduce") ||
                    drop_prefix(&name, "MPI_Gather") || drop_prefix(&name, "MPI_Scatter");
    return has_root ? "roots" : "counts or datatypes";
}

/* The envelope of one of the library's operations. It has no communicator if that has been freed. */
static envelope envelope_of(shmfifo_awaited awaited) {
    ompi_communicator_t *comm = communicator_of(awaited.address.context);
    bool is_named = comm && is_carried(comm) && awaited.address.rank < local.ranks;
    int peer = is_named ? (int)group_of(comm)->member_of_rank[awaited.address.rank] : MPI_ANY_SOURCE;
    return (envelope){comm, peer, purpose_of(awaited.address) ? COLLECTIVE_TAG : (int)awaited.address.tag, awaited.is_send, 0};
}

/* Open MPI's own messages have tags below the wildcard. */
static bool is_of_a_collective(envelope what) { return what.tag < MPI_ANY_TAG; }

/* Such as "source 0, tag 1, MPI_COMM_WORLD". */
static void append_arguments(text to, envelope what) {
    if (what.comm && !is_of_a_collective(what)) {
        if (what.peer < 0) append(to, "MPI_ANY_SOURCE, ");
        else append(to, "%s %d, ", what.is_send ? "dest" : "source", what.peer);
        if (what.tag == MPI_ANY_TAG) append(to, "MPI_ANY_TAG, ");
        else append(to, "tag %d, ", what.tag);
    }
    append_communicator(to, what.comm, false);
}

static void append_operation(text to, envelope what) {
    append(to, "%s, ", is_of_a_collective(what) ? "a collective" : what.is_send ? "a send" : "a receive");
    append_arguments(to, what);
}

static void append_request(text to, ompi_request_t *any) {
    envelope what;
    if (find_envelope(any, &what)) append_operation(to, what);
    else append(to, any->req_type == OMPI_REQUEST_PML ? "a send or a receive" : "no send or receive");
}

/* Tells the watchdog that the call needs this message's peer, or all members of this collective. */
static void add_need(shmfifo_call *call, envelope what) {
    if (!what.comm || call->group) return;
    if (!is_of_a_collective(what)) {
        if (what.peer >= 0 && strlen(call->ranks) < sizeof(text) - 16) append(call->ranks, " %u", world_rank_in(what.comm->c_remote_group, what.peer));
    } else if (!*call->ranks && !OMPI_COMM_IS_INTER(what.comm)) {
        call->group = id_of(what.comm), call->number = what.tag == COLLECTIVE_TAG ? what.bytes : 0;
        append_communicator(call->group_name, what.comm, true), append_members(call->ranks, what.comm->c_local_group);
    }
}

static void describe_window(shmfifo_call *call, const window_call *waiting) {
    const ompi_win_t *win = waiting->win;
    /* Open MPI's components give names of their own, such as "rdma window 3". */
    if (*win->w_name && !strstr(win->w_name, " window ")) append(call->group_name, "the window \"%.*s\"", MPI_MAX_OBJECT_NAME, win->w_name);
    else append(call->group_name, "a window of size %d", ompi_group_size(win->w_group));
    if (waiting->lock && waiting->target >= 0) {
        append(call->text, "%s, target %d, ", waiting->lock & 1 ? "exclusive" : "shared", waiting->target);
        append(call->ranks, "%u", world_rank_in(win->w_group, waiting->target));
    }
    if (waiting->group) append_members(call->ranks, win->w_group);
    append(call->text, "%s", call->group_name);
    call->group = waiting->group, call->lock = waiting->lock;
}

static void list_left(text to, const char *name, const request_array *all) {
    size_t left = 0, shown = 0;
    for (size_t i = 0; i < all->count; i++) left += is_pending(all->handles[i]);
    append(to, "has %zu of the %zu requests of %s left:", left, all->count, name);
    for (size_t i = 0; i < all->count && shown < MOST_LEFT; i++) {
        if (!is_pending(all->handles[i])) continue;
        append(to, "%s request %zu (", shown++ ? "," : "", i);
        append_request(to, all->handles[i]);
        append(to, ")");
    }
    if (left > shown) append(to, " and %zu more", left - shown);
}

/* Picks what the call waits for. The library may offer all of the rank's operations, of which a
 * probe's own is a probe, and a collective's own is internal. */
static const shmfifo_awaited *choose(const char *name, const shmfifo_awaited *awaited, size_t count) {
    bool probes = strstr(name, "robe");
    bool is_point_to_point = probes || takes_requests(name) || strcasestr(name, "send") || strcasestr(name, "recv");
    for (const shmfifo_awaited *each = awaited; each < awaited + count; each++) {
        bool is_own = is_internal(each->address.context);
        if (each->is_probe == probes && is_own != is_point_to_point) return each;
    }
    return count ? awaited : NULL;
}

/* A test does not note its requests, so they are known only if the rank has just one. */
static bool is_only(const shmfifo_awaited *chosen, const shmfifo_awaited *awaited, size_t count) {
    for (const shmfifo_awaited *each = awaited; each < awaited + count; each++)
        if (each != chosen && !each->is_probe && !purpose_of(each->address)) return false;
    return true;
}

static void describe_requests(shmfifo_call *call, const char *name, const request_array *all) {
    size_t left = 0;
    for (size_t i = 0; i < all->count; i++) {
        envelope what;
        if (!is_pending(all->handles[i])) continue;
        if (!left++) append_request(call->text, all->handles[i]);
        if (find_envelope(all->handles[i], &what)) add_need(call, what);
    }
    if (left && all->count > 1) list_left(call->detail, name, all);
    /* The host's messages are counted only as they start, and a long wait may be seeing them end one by one. */
    static request_array before;
    if (before.handles == all->handles && left < before.count) note_move();
    before = (request_array){left, all->handles};
}

/* Finds what a call with no requests is after: the thread may have noted it, and else the library may know. */
static bool find_purpose(const char *name, const shmfifo_awaited *chosen, envelope *what) {
    const thread_state *own = own_state();
    const request_array *all = own->awaited;
    *what = (envelope){own->comm, MPI_ANY_SOURCE, COLLECTIVE_TAG, false, 0};
    if (own->comm) return true;
    if (own->message) return *what = *own->message, what->comm = if_alive(what->comm), true;
    for (size_t i = 0; all && i < all->count; i++)
        if (is_pending(all->handles[i]) && find_envelope(all->handles[i], what)) return true;
    /* Open MPI makes a communicator with nonblocking collectives on its parent. */
    bool makes_one = own->last_started && (strstr(name, "Comm_") || strstr(name, "_create"));
    if (makes_one && !(chosen && purpose_of(chosen->address))) return (what->comm = communicator_of(2 * (own->last_started - 1))) != NULL;
    if (chosen) *what = envelope_of(*chosen);
    return chosen;
}

static void describe_arguments(shmfifo_call *call, const char *name, const shmfifo_awaited *awaited, size_t count) {
    const thread_state *own = own_state();
    const shmfifo_awaited *chosen = choose(name, awaited, count);
    envelope what;
    if (own->window) {
        describe_window(call, own->window);
    } else if (takes_requests(name) && own->awaited) {
        describe_requests(call, name, own->awaited);
    } else if (takes_requests(name) && chosen) {
        bool is_known = is_only(chosen, awaited, count);
        if (!is_known) append(call->detail, "has several requests, such as ");
        append_operation(is_known ? call->text : call->detail, envelope_of(*chosen)), add_need(call, envelope_of(*chosen));
    } else if (find_purpose(name, chosen, &what)) {
        append_arguments(call->text, what), add_need(call, what);
        if (!what.comm || !is_of_a_collective(what)) return;
        call->collective = 2 * ID_OF(what.comm) + 1;
        append(call->agreement, "%s", agreement_of(name));
    }
}

static void describe_call(void *unused, const shmfifo_awaited *awaited, size_t count, shmfifo_call *call) {
    (void)unused;
    text name = "";
    call->is_last = pml.is_leaving;
    name_function(name, call->is_last ? "MPI_Finalize" : call->function);
    call->text[0] = '\0';
    append(call->text, "%s(", name);
    if (!call->is_last) begin_naming(), describe_arguments(call, name, awaited, count), end_naming();
    append(call->text, ")");
    append_python_frames(call->script), append(call->interpreter, "python");
}

void offer_words(void) {
    require(shmfifo_set_labels(pml.endpoint, label_address, describe_call, mpi_libraries, NULL));
}
