#include "names.h"

#include "ompi/mca/coll/base/coll_tags.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The members of a communicator with no name that are listed. */
enum { MOST_MEMBERS = 4 };

/* Held while a communicator that was found in Open MPI's table is read. */
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;

const char *const mpi_libraries[] = {"libmpi.", "libmpi_", "libmca_", "mca_", "libopen-", "libompi", "libopen_mpi.", "libshmfifo-openmpi", "MPI.", NULL};

void begin_naming(void) { pthread_mutex_lock(&naming); }
void end_naming(void) { pthread_mutex_unlock(&naming); }
void outwait_naming(void) { begin_naming(), end_naming(); }

void append(text to, const char *format, ...) {
    size_t len = strlen(to);
    va_list arguments;
    va_start(arguments, format);
    if (len + vsnprintf(to + len, sizeof(text) - len, format, arguments) >= sizeof(text))
        strcpy(to + sizeof(text) - sizeof "...", "...");
    va_end(arguments);
}

void append_communicator(text to, const ompi_communicator_t *comm, bool prose) {
    if (!comm) return append(to, "a freed communicator");
    int len = comm->c_flags & OMPI_COMM_NAMEISSET ? strnlen(comm->c_name, MPI_MAX_OBJECT_NAME) : 0;
    int peers = ompi_group_size(comm->c_remote_group);
    if (len > 0) {
        if (strncmp(comm->c_name, "MPI_COMM_", 9) == 0) append(to, "%.*s", len, comm->c_name);
        else append(to, "%s\"%.*s\"", prose ? "the communicator " : "", len, comm->c_name);
        return;
    }
    append(to, "%s of size %d [world rank%s", OMPI_COMM_IS_INTER(comm) ? "an intercommunicator to a group" : "a communicator",
           peers, peers == 1 ? "" : "s");
    for (int peer = 0; peer < peers && peer < MOST_MEMBERS; peer++)
        append(to, " %u", ompi_group_get_proc_name(comm->c_remote_group, peer).vpid);
    append(to, peers > MOST_MEMBERS ? " ...]" : "]");
}

void append_members(text to, ompi_group_t *group) {
    for (int first = 0, count, size = ompi_group_size(group); first < size && strlen(to) < sizeof(text) - 40; first += count) {
        int rank = world_rank_in(group, first), step = first + 1 < size ? (int)world_rank_in(group, first + 1) - rank : 0;
        for (count = 1; first + count < size && (int)world_rank_in(group, first + count) == rank + count * step;) count++;
        append(to, " %d:%d:%d", rank, step, count);
    }
}

const char *purpose_of(shmfifo_address address) {
    if (address.context == SHMFIFO_ANY || address.context == LEAKS_CONTEXT) return "MPI_Finalize";
    if (address.context == BTL_CONTEXT) return "a long message of ob1";
    if (!is_internal(address.context)) return NULL;
    switch ((int)address.tag) {
    case MCA_COLL_BASE_TAG_ALLGATHER: return "MPI_Allgather";
    case MCA_COLL_BASE_TAG_ALLGATHERV: return "MPI_Allgatherv";
    case MCA_COLL_BASE_TAG_ALLREDUCE: return "MPI_Allreduce";
    case MCA_COLL_BASE_TAG_ALLTOALL: return "MPI_Alltoall";
    case MCA_COLL_BASE_TAG_ALLTOALLV: return "MPI_Alltoallv";
    case MCA_COLL_BASE_TAG_ALLTOALLW: return "MPI_Alltoallw";
    case MCA_COLL_BASE_TAG_BARRIER: return "MPI_Barrier";
    case MCA_COLL_BASE_TAG_BCAST: return "MPI_Bcast";
    case MCA_COLL_BASE_TAG_EXSCAN: return "MPI_Exscan";
    case MCA_COLL_BASE_TAG_GATHER: return "MPI_Gather";
    case MCA_COLL_BASE_TAG_GATHERV: return "MPI_Gatherv";
    case MCA_COLL_BASE_TAG_REDUCE: return "MPI_Reduce";
    case MCA_COLL_BASE_TAG_REDUCE_SCATTER: return "MPI_Reduce_scatter";
    case MCA_COLL_BASE_TAG_REDUCE_SCATTER_BLOCK: return "MPI_Reduce_scatter_block";
    case MCA_COLL_BASE_TAG_SCAN: return "MPI_Scan";
    case MCA_COLL_BASE_TAG_SCATTER: return "MPI_Scatter";
    case MCA_COLL_BASE_TAG_SCATTERV: return "MPI_Scatterv";
    default: return "a collective";
    }
}

/* An id that is being agreed on stands for another communicator meanwhile. */
ompi_communicator_t *communicator_of(uint32_t context) {
    ompi_communicator_t *comm = opal_pointer_array_get_item(&ompi_mpi_communicators, context / 2);
    return comm && !is_reserved_entry(comm) && ID_OF(comm) == context / 2 && state_of(comm) ? comm : NULL;
}

void label_address(void *unused, shmfifo_address address, shmfifo_label *label) {
    (void)unused;
    pthread_mutex_lock(&naming);
    const ompi_communicator_t *comm = communicator_of(address.context);
    if (address.context >= BTL_CONTEXT) append(label->context, "MPI_COMM_WORLD");
    else append_communicator(label->context, comm, true);
    if (comm && is_carried(comm) && address.rank < local.ranks) label->rank = group_of(comm)->member_of_rank[address.rank];
    pthread_mutex_unlock(&naming);
    if (purpose_of(address)) append(label->purpose, "%s", purpose_of(address));
}
