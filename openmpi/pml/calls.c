#define _GNU_SOURCE
#include "calls.h"

#include "names.h"
#include "request.h"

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

static shmfifo_awaited awaited_by(const request *ours) {
    return (shmfifo_awaited){.address = ours->operation.address, .is_send = !ours->is_receive};
}

static void append_operation(text to, shmfifo_awaited awaited) {
    append(to, "%s, ", purpose_of(awaited.address) ? "a collective" : awaited.is_send ? "a send" : "a receive");
    append_arguments(to, awaited);
}

static void append_request(text to, ompi_request_t *any) {
    if (as_ours(any)) return append_operation(to, awaited_by(as_ours(any)));
    append(to, any->req_type == OMPI_REQUEST_COLL ? "a collective, " : "no send or receive");
    if (any->req_type == OMPI_REQUEST_COLL) append_communicator(to, any->req_mpi_object.comm, false);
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

static void describe_call(void *unused, const shmfifo_awaited *awaited, size_t count, shmfifo_call *call) {
    (void)unused;
    text name = "";
    call->is_last = pml.is_leaving;
    name_function(name, call->is_last ? "MPI_Finalize" : call->function);
    call->text[0] = '\0';
    if (call->is_last) return append(call->text, "%s()", name);

    const request_array *all = own_state()->awaited;
    ompi_request_t *first = NULL;
    for (size_t i = 0; all && i < all->count && !first; i++)
        if (is_pending(all->handles[i])) first = all->handles[i];
    shmfifo_awaited own = first && as_ours(first) ? awaited_by(as_ours(first)) : (shmfifo_awaited){0};
    const shmfifo_awaited *chosen = first && as_ours(first) ? &own : choose(name, awaited, count);

    append(call->text, "%s(", name);
    if (takes_requests(name)) {
        if (first) append_request(call->text, first);
        else if (chosen && is_only(chosen, awaited, count)) append_operation(call->text, *chosen);
        else if (chosen) append(call->detail, "has several requests, such as "), append_operation(call->detail, *chosen);
        if (first && all->count > 1) list_left(call->detail, name, all);
    } else if (chosen) {
        append_arguments(call->text, *chosen);
        if (purpose_of(chosen->address)) {
            call->collective = chosen->address.context;
            append(call->agreement, "%s", agreement_of(name));
        }
    }
    append(call->text, ")");
}

void offer_words(void) {
    static const char *const libraries[] = {"libmpi.", "libmpi_", "libmca_", "mca_", "libopen-", "libompi",
                                            "libopen_mpi.", "libshmfifo-openmpi", NULL};
    require(shmfifo_set_labels(pml.endpoint, label_address, describe_call, libraries, NULL));
}
