/* A coll component of its own, above all others, records each call and passes it on. It has no file: it joins Open
 * MPI's list of components when the PML starts. */
#include "collectives.h"

#include "counters.h"

#include "ompi/mca/coll/base/base.h"

#include <limits.h>

#ifdef COLL_VERSION

#define FIELDS(name, text) __typeof__(((mca_coll_base_module_t *)0)->coll_##name) name; mca_coll_base_module_t *name##_module;

typedef struct {
    union {
        mca_coll_base_module_t super;
        char room[sizeof(mca_coll_base_module_t) + COLL_MODULE_GROWTH];
    };
    sequence calls;
    struct {
        EACH_COLLECTIVE(FIELDS)
    } below;
} recording_module;

/* A call that does not come from MPI's function of that name is Open MPI's own, as in MPI_Comm_split. No such function
 * has more than this much code. */
enum { LONGEST_FUNCTION = 16 << 10 };

static inline uint64_t what_of(call_name name, bool is_programs, ompi_communicator_t *comm, int root, size_t bytes) {
    if (OPAL_UNLIKELY(!is_programs)) return shmfifo_what(CALL_inner, SHMFIFO_ANY, 0);
    return shmfifo_what(name, root < 0 ? SHMFIFO_ANY : world_rank_in(comm->c_local_group, root), bytes);
}

#define QUICK __attribute__((flatten))
#define UNPACK(...) __VA_ARGS__
#define DESCRIBE(name, Name, root, bytes) \
    {what_of(CALL_##name, (uintptr_t)__builtin_return_address(0) - (uintptr_t)PMPI_##Name < LONGEST_FUNCTION, comm, root, bytes), ORIGIN()}

/* A blocking collective that another is made of is not recorded, since it may be on only some of the members. A
 * nonblocking one may be a step of MPI_Comm_idup, which members take during different calls. */
#define RECORDED(name, Name, root, bytes, parameters, ...)                                                                        \
    QUICK static int name(UNPACK parameters ompi_communicator_t *comm, mca_coll_base_module_t *any) {                             \
        recording_module *module = (recording_module *)any;                                                                       \
        thread_state *own = own_state();                                                                                          \
        if (OPAL_UNLIKELY(own->comm || own->window)) return module->below.name(__VA_ARGS__, module->below.name##_module);         \
        shmfifo_recorded call = DESCRIBE(name, Name, root, bytes);                                                                \
        add_collective(&module->calls, call), enter_call(call), own->comm = comm;                                                 \
        if (OPAL_UNLIKELY(pml.counters != NULL)) begin_collective(own);                                                           \
        int error = module->below.name(__VA_ARGS__, module->below.name##_module);                                                 \
        if (OPAL_UNLIKELY(pml.counters != NULL)) end_collective(own, CALL_##name, own->comm);                                     \
        own->comm = NULL, leave_call();                                                                                           \
        return error;                                                                                                             \
    }                                                                                                                             \
    QUICK static int i##name(UNPACK parameters ompi_communicator_t *comm, ompi_request_t **handle, mca_coll_base_module_t *any) { \
        recording_module *module = (recording_module *)any;                                                                       \
        thread_state *own = own_state();                                                                                          \
        shmfifo_recorded call = DESCRIBE(i##name, I##name, root, bytes);                                                          \
        add_collective(&module->calls, call);                                                                                     \
        if (own->comm || own->window) return module->below.i##name(__VA_ARGS__, handle, module->below.i##name##_module);          \
        enter_call(call), own->last_started = ID_OF(comm) + 1;                                                                    \
        if (OPAL_UNLIKELY(pml.counters != NULL)) begin_collective(own);                                                           \
        int error = module->below.i##name(__VA_ARGS__, handle, module->below.i##name##_module);                                   \
        if (!error) note_hosted(*handle, (envelope){comm, MPI_ANY_SOURCE, COLLECTIVE_TAG, false, module->calls.count});           \
        if (OPAL_UNLIKELY(pml.counters != NULL)) end_collective(own, CALL_i##name, comm);                                         \
        leave_call();                                                                                                             \
        return error;                                                                                                             \
    }

typedef ompi_datatype_t *type;

#define NO_ROOT -1
#define BYTES (size_t)count * of->super.size
#define ITEMS const void *from, void *to, int count, type of, ompi_op_t *op,
#define ITEMS_GIVEN from, to, count, of, op
#define FROM const void *from, int from_count, type from_type,
#define FROM_GIVEN from, from_count, from_type
#define TO void *to, int to_count, type to_type,
#define TO_GIVEN to, to_count, to_type
#define FROM_V(offset, of) const void *from, const int *from_counts, const offset *from_offsets, of from_type,
#define FROM_V_GIVEN from, from_counts, from_offsets, from_type
#define TO_V(offset, of) void *to, const int *to_counts, const offset *to_offsets, of to_type,
#define TO_V_GIVEN to, to_counts, to_offsets, to_type

RECORDED(barrier, Barrier, NO_ROOT, 0, (), comm)
RECORDED(bcast, Bcast, root, BYTES, (void *base, int count, type of, int root,), base, count, of, root, comm)
RECORDED(reduce, Reduce, root, BYTES, (ITEMS int root,), ITEMS_GIVEN, root, comm)
RECORDED(allreduce, Allreduce, NO_ROOT, BYTES, (ITEMS), ITEMS_GIVEN, comm)
RECORDED(scan, Scan, NO_ROOT, BYTES, (ITEMS), ITEMS_GIVEN, comm)
RECORDED(exscan, Exscan, NO_ROOT, BYTES, (ITEMS), ITEMS_GIVEN, comm)
RECORDED(reduce_scatter_block, Reduce_scatter_block, NO_ROOT, BYTES, (ITEMS), ITEMS_GIVEN, comm)
RECORDED(reduce_scatter, Reduce_scatter, NO_ROOT, 0, (const void *from, void *to, const int *counts, type of, ompi_op_t *op,),
         from, to, counts, of, op, comm)
RECORDED(gather, Gather, root, 0, (FROM TO int root,), FROM_GIVEN, TO_GIVEN, root, comm)
RECORDED(gatherv, Gatherv, root, 0, (FROM TO_V(int, type) int root,), FROM_GIVEN, TO_V_GIVEN, root, comm)
RECORDED(scatter, Scatter, root, 0, (FROM TO int root,), FROM_GIVEN, TO_GIVEN, root, comm)
RECORDED(scatterv, Scatterv, root, 0, (FROM_V(int, type) TO int root,), FROM_V_GIVEN, TO_GIVEN, root, comm)
RECORDED(allgather, Allgather, NO_ROOT, 0, (FROM TO), FROM_GIVEN, TO_GIVEN, comm)
RECORDED(allgatherv, Allgatherv, NO_ROOT, 0, (FROM TO_V(int, type)), FROM_GIVEN, TO_V_GIVEN, comm)
RECORDED(alltoall, Alltoall, NO_ROOT, 0, (FROM TO), FROM_GIVEN, TO_GIVEN, comm)
RECORDED(alltoallv, Alltoallv, NO_ROOT, 0, (FROM_V(int, type) TO_V(int, type)), FROM_V_GIVEN, TO_V_GIVEN, comm)
RECORDED(alltoallw, Alltoallw, NO_ROOT, 0, (FROM_V(int, const type *) TO_V(int, const type *)), FROM_V_GIVEN, TO_V_GIVEN, comm)
RECORDED(neighbor_allgather, Neighbor_allgather, NO_ROOT, 0, (FROM TO), FROM_GIVEN, TO_GIVEN, comm)
RECORDED(neighbor_allgatherv, Neighbor_allgatherv, NO_ROOT, 0, (FROM TO_V(int, type)), FROM_GIVEN, TO_V_GIVEN, comm)
RECORDED(neighbor_alltoall, Neighbor_alltoall, NO_ROOT, 0, (FROM TO), FROM_GIVEN, TO_GIVEN, comm)
RECORDED(neighbor_alltoallv, Neighbor_alltoallv, NO_ROOT, 0, (FROM_V(int, type) TO_V(int, type)), FROM_V_GIVEN, TO_V_GIVEN, comm)
RECORDED(neighbor_alltoallw, Neighbor_alltoallw, NO_ROOT, 0, (FROM_V(MPI_Aint, const type *) TO_V(MPI_Aint, const type *)),
         FROM_V_GIVEN, TO_V_GIVEN, comm)

static void construct(recording_module *module) { memset(&module->below, 0, sizeof module->below); }

static void destruct(recording_module *module) {
#define RELEASE(name, text) if (module->below.name##_module) OBJ_RELEASE(module->below.name##_module);
    EACH_COLLECTIVE(RELEASE)
    end_sequence(&module->calls);
}

static OBJ_CLASS_INSTANCE(recording_module, mca_coll_base_module_t, construct, destruct);

/* Open MPI tells only the modules on top. */
static int disable(mca_coll_base_module_t *any, ompi_communicator_t *comm) {
#define DISABLE(name, text) disable_module(((recording_module *)any)->below.name##_module, comm);
    EACH_COLLECTIVE(DISABLE)
    any->coll_module_disable = NULL;
    return OMPI_SUCCESS;
}

/* Open MPI enables the modules of lower priority first, and then takes the functions that this one has. */
static int enable(mca_coll_base_module_t *any, ompi_communicator_t *comm) {
    recording_module *module = (recording_module *)any;
#define WRAP(name, text)                                                                   \
    if (comm->c_coll->coll_##name && !may_call_back(comm->c_coll->coll_##name##_module)) { \
        any->coll_##name = name;                                                           \
        module->below.name = comm->c_coll->coll_##name;                                    \
        module->below.name##_module = comm->c_coll->coll_##name##_module;                  \
        OBJ_RETAIN(module->below.name##_module);                                           \
    }
    EACH_COLLECTIVE(WRAP)
    if (comm == MPI_COMM_WORLD) record_init();
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *query(ompi_communicator_t *comm, int *priority) {
    if (!pml.endpoint || OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) < 2 || is_of_a_session(comm)) return NULL;
    recording_module *module = OBJ_NEW(recording_module);
    if (!module) fail("out of memory for a communicator's collectives");
    module->calls = begin_sequence(id_of(comm));
    module->super.coll_module_enable = enable, module->super.coll_module_disable = disable;
    *priority = INT_MAX;
    return &module->super;
}

static int is_available(bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

void disable_module(mca_coll_base_module_t *module, ompi_communicator_t *comm) {
    if (module && module->coll_module_disable) module->coll_module_disable(module, comm);
}

uint64_t count_collectives(const ompi_communicator_t *comm) {
    return comm->c_coll->coll_ibarrier == ibarrier ? ((recording_module *)comm->c_coll->coll_ibarrier_module)->calls.count : 0;
}

void record_collectives(void) {
    static mca_coll_base_component_t component = {
        .collm_version = {COLL_VERSION, .mca_component_name = "shmfifo_recorder"},
        .collm_init_query = is_available,
        .collm_comm_query = query,
    };
    mca_base_component_list_item_t *item = OBJ_NEW(mca_base_component_list_item_t);
    if (!item) fail("out of memory for a component");
    item->cli_component = &component.collm_version;
    opal_list_append(&ompi_coll_base_framework.framework_components, &item->super);
}

#else

void record_collectives(void) {}
uint64_t count_collectives(const ompi_communicator_t *comm) { return (void)comm, 0; }

#endif
