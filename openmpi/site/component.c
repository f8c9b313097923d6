/* The PML component as Open MPI sees it. Under `--mca pml shmfifo` it is the job's only PML. Otherwise
 * it loses the selection, and may then wrap the winner: see wrapper.h. */
#include "router.h"
#include "wrapper.h"

#include "../pml/communicator.h"
#include "../pml/mistakes.h"
#include "../pml/module.h"
#include "../pml/summary.h"

#include "ompi/mca/pml/base/base.h"
#include "ompi/proc/proc.h"

static segment_name name;

static int register_parameters(void) {
    register_settings(&pml_parameters), register_summary();
    is_enabled(true);
    return OMPI_SUCCESS;
}

static int add_procs(ompi_proc_t **procs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (local_rank_of(procs[i]->super.proc_name) < 0) return refuse_other_job();
    if (pml.endpoint) return OMPI_SUCCESS;
    int error = mca_pml_base_pml_check_selected("shmfifo", procs, count);
    if (error != OMPI_SUCCESS) return error;
    learn_name(&pml_parameters, name);
    shmfifo_segment *segment = join_segment(name, pml_parameters.config);
    insist(start_pml(segment));
    shmfifo_segment_free(segment);
    if (has_accelerator()) start_routing();
    return OMPI_SUCCESS;
}

/* We have ids for far more communicators than ob1, but a program that has passed its limit is leaking them. */
static int add_counted_comm(ompi_communicator_t *comm) { return note_made(comm, UINT16_MAX), add_comm(comm); }

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    if (!is_asked_for("pml")) return NULL;
    if (tolerates_faults()) fail("the PML does not support fault tolerance: " USE_THE_SITE_MODE);
    insist(list_neighbours());
    if (spans_machines())
        fail("the PML declines, because only %u of the job's %u ranks are on %s: " USE_THE_SITE_MODE, local.ranks,
             ompi_process_info.num_procs, ompi_process_info.nodename);
    insist(prepare_pml());
    announce_segment(&pml_parameters, name);
    direct.pml_add_procs = add_procs, direct.pml_add_comm = add_counted_comm;
    *priority = 100;
    return &direct;
}

static int finalize(void) {
    stop_pml();
    return OMPI_SUCCESS;
}

mca_pml_base_component_t pml_component = {
    .pmlm_version = {PML_VERSION, .mca_component_name = "shmfifo",
                     .mca_register_component_params = register_parameters,
                     .mca_open_component = consider_the_job,
                     .mca_close_component = stand_beside_the_winner},
    .pmlm_init = init,
    .pmlm_finalize = finalize,
};
