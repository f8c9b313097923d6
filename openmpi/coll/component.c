/* The coll component as Open MPI sees it. It serves wherever the PML runs, and has no switch of its own. */
#include "carried.h"
#include "spanning.h"

#include "../pml/collectives.h"
#include "../pml/polling.h"
#include "../pml/summary.h"
#include "../pml/counters.h"
#include "../site/machines.h"
#include "../site/router.h"

#include <stdlib.h>

static int priority;
/* Whether any rank on this machine may have buffers on an accelerator. */
static bool any_has_accelerator;
/* Whether every machine of the job runs this component, so that it can serve communicators that span them. */
static bool may_span;
/* Whether the job is to have a summary. */
static bool has_summary;

static int register_parameters(void) {
    /* Above Open MPI's own algorithms, and below those of a network's vendor. */
    priority = 60;
    mca_base_component_var_register(&coll_component.collm_version, "priority",
                                    "The priority of shmfifo's collectives among Open MPI's", MCA_BASE_VAR_TYPE_INT, NULL, 0, 0,
                                    OPAL_INFO_LVL_6, MCA_BASE_VAR_SCOPE_READONLY, &priority);
    has_coll_component = priority >= 0;
    return OMPI_SUCCESS;
}

static void construct(coll_module *module) { memset(&module->below, 0, sizeof module->below), module->machines = NULL; }

static void destruct(coll_module *module) {
#define RELEASE(name) if (module->below.name##_module) OBJ_RELEASE(module->below.name##_module);
    EACH_PASSED_ON(RELEASE)
    free_machines(module->machines);
}

static OBJ_CLASS_INSTANCE(coll_module, mca_coll_base_module_t, construct, destruct);

static int disable(mca_coll_base_module_t *any, ompi_communicator_t *comm) {
#define DISABLE(name) disable_module(((coll_module *)any)->below.name##_module, comm);
    EACH_PASSED_ON(DISABLE)
    any->coll_module_disable = NULL;
    return OMPI_SUCCESS;
}

/* Open MPI enables the modules of lower priority first. */
static int enable(mca_coll_base_module_t *any, ompi_communicator_t *comm) {
    coll_module *module = (coll_module *)any;
#define KEEP(name)                                                                 \
    if (!comm->c_coll->coll_##name) any->coll_##name = NULL;                       \
    if (any->coll_##name && may_call_back(comm->c_coll->coll_##name##_module))     \
        any->coll_##name = NULL;                                                   \
    if (any->coll_##name) {                                                        \
        module->below.name = comm->c_coll->coll_##name;                            \
        module->below.name##_module = comm->c_coll->coll_##name##_module;          \
        OBJ_RETAIN(module->below.name##_module);                                   \
    }
    EACH_PASSED_ON(KEEP)
    return OMPI_SUCCESS;
}

/* It falls to each machine's first rank. */
static void agree_with_other_machines(void) {
    enum { RUNS = 1, LISTENS = 2, SUMS_UP = 4 };
    int own = (pml.endpoint ? RUNS : 0) | (listener ? LISTENS : 0) | (OPAL_PROC_MY_NAME.vpid || is_summary_wanted() ? SUMS_UP : 0);
    int all = learn_machines() ? agree_among_machines(own) : 0;
    may_span = all & RUNS, has_summary = may_span && all & SUMS_UP;
    start_watchdog_of_machines(may_span && all & LISTENS);
}

/* Ranks may differ in what decides which calls are carried, and all must decide alike. */
static void agree_on_this_machine(void) {
    uint32_t *ranks = malloc(local.ranks * sizeof *ranks);
    if (!ranks) fail("out of memory for the list of local ranks");
    for (int rank = 0; rank < (int)local.ranks; rank++) ranks[rank] = rank;
    shmfifo_group all;
    require(shmfifo_group_init(pml.endpoint, MACHINE_GROUP, ranks, local.ranks, &all));
    uint8_t has[] = {pml.has_threads, pml.checks_buffers, may_span, has_summary};
    shmfifo_buffer flags = {.first = {has, sizeof has, NULL}};
    shmfifo_collective any = {.kind = SHMFIFO_ALLREDUCE, .number = SHMFIFO_UINT8, .operation = SHMFIFO_OR, .input = flags, .output = flags};
    require(shmfifo_collective_run(pml.endpoint, &all, &any));
    any_has_threads = has[0], any_has_accelerator = has[1], may_span = has[2], has_summary = has[3];
    shmfifo_collective machines = {.kind = SHMFIFO_BROADCAST};
    (local.rank == 0 ? &machines.input : &machines.output)->first =
        (shmfifo_block){first_on_machine, ompi_comm_size(MPI_COMM_WORLD) * sizeof *first_on_machine, NULL};
    if (may_span) require(shmfifo_collective_run(pml.endpoint, &all, &machines));
    shmfifo_group_free(&all), free(ranks);
    if (has_summary) start_counters(), start_routing(), observe_waits();
}

static mca_coll_base_module_t *query(ompi_communicator_t *comm, int *given_priority) {
    if (comm == MPI_COMM_WORLD && spans_machines()) agree_with_other_machines();
    else if (comm == MPI_COMM_WORLD) has_summary = local.rank == 0 && is_summary_wanted();
    if (comm == MPI_COMM_WORLD && pml.endpoint) agree_on_this_machine();
    if (!pml.endpoint || OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) < 2 || any_has_accelerator) return NULL;
    if (!is_carried(comm) && !(may_span && !is_of_a_session(comm) && is_of_this_job(comm))) return NULL;
    coll_module *module = OBJ_NEW(coll_module);
    if (!module) fail("out of memory for a communicator's collectives");
    module->super.coll_module_enable = enable, module->super.coll_module_disable = disable;
    (is_carried(comm) ? offer_carried : offer_spanning)(&module->super);
    *given_priority = priority;
    return &module->super;
}

static int is_available(bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

mca_coll_base_component_t coll_component = {
    .collm_version = {COLL_VERSION, .mca_component_name = "shmfifo",
                      .mca_register_component_params = register_parameters},
    .collm_init_query = is_available,
    .collm_comm_query = query,
};
