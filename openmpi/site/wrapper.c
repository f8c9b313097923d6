#include "wrapper.h"

#include "lending.h"
#include "machines.h"
#include "offers.h"
#include "pacing.h"
#include "router.h"

#include "../pml/polling.h"
#include "../pml/progress.h"

#include <signal.h>

mca_pml_base_module_t host;
static mca_pml_base_component_finalize_fn_t finalize_host;
static bool is_watched;
static struct sigaction on_broken_pipe;

static bool is_all_local(ompi_group_t *group) {
    for (int peer = 0; peer < ompi_group_size(group); peer++)
        if (local_rank_of(ompi_group_get_proc_name(group, peer)) < 0) return false;
    return true;
}

/* The host hears of every communicator, since tools may ask it about any. */
static int add_comm(ompi_communicator_t *comm) {
    int error = host.pml_add_comm(comm);
    if (error != OMPI_SUCCESS) return error;
    note_made(comm, host.pml_max_contextid);
    if (!is_of_a_session(comm) && is_all_local(comm->c_local_group) && is_all_local(comm->c_remote_group))
        return direct.pml_add_comm(comm);
    if (!is_of_this_job(comm)) STORE(pml.recorder->sees_more, true);
    start_polling();
    /* A session can bring threads to a program that began with one, and any of them may run our poll. */
    if (is_of_a_session(comm) && opal_using_threads()) admit_threads();
    start_routing();
    return add_paces(comm);
}

static int del_comm(ompi_communicator_t *comm) {
    /* It is the first that Open MPI destroys at the end. */
    if (comm == MPI_COMM_SELF) stop_lending();
    int error = host.pml_del_comm(comm);
    direct.pml_del_comm(comm);
    return error;
}

#ifdef HAS_REVOKING
static int revoke_comm(ompi_communicator_t *comm, bool only_collectives) {
    if (is_carried(comm) && !only_collectives && !comm->comm_revoked) require(shmfifo_group_revoke(pml.endpoint, group_of(comm)));
    return host.pml_revoke_comm ? host.pml_revoke_comm(comm, only_collectives) : OMPI_SUCCESS;
}
#endif

/* A rank may close its TCP connections while a peer still writes to them. Open MPI ignores that error in MPI_Finalize,
 * but the SIGPIPE would kill the peer. It depends on timing, which we change. */
static void begin_leaving(void) {
    stop_pacing();
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, &on_broken_pipe);
}

/* Open MPI calls this once the ranks have exchanged their offers. */
static int add_first_procs(ompi_proc_t **procs, size_t count) {
    mca_pml.pml_add_procs = host.pml_add_procs;
    if (start_if_all_agree()) {
        mca_pml.pml_add_comm = add_comm;
#ifdef HAS_REVOKING
        mca_pml.pml_revoke_comm = revoke_comm;
#endif
        install_calls(&direct);
        opal_progress_register(pml_progress);
        start_pacing();
        pml.before_leaving = begin_leaving;
    }
    return host.pml_add_procs(procs, count);
}

static int finalize(void) {
    if (pml.endpoint) opal_progress_unregister(pml_progress);
    if (pml.is_leaving) sigaction(SIGPIPE, &on_broken_pipe, NULL);
    stop_pml();
    return finalize_host();
}

/* These wrap the host too, to see all its messages. Their parameters go when they are closed. */
int consider_the_job(void) {
    is_watched = is_parameter_set("pml_monitoring_enable") || is_parameter_set("pml_v_vprotocol");
    return OMPI_SUCCESS;
}

int stand_beside_the_winner(void) {
    mca_pml_base_component_t *winner = &mca_pml_base_selected_component;
    /* There is none in ompi_info. */
    if (!winner->pmlm_finalize || is_asked_for("pml") || !is_enabled(false)) return OMPI_SUCCESS;
    bool began_with_session = ompi_mpi_state != OMPI_MPI_STATE_INIT_STARTED;
    /* UCX and libfabric find a device's buffers by themselves, whatever Open MPI knows of it. */
    bool takes_device_buffers = has_accelerator() || (!is_host_ob1() && has_device());
    if (!make_offer(!is_watched && !began_with_session && !tolerates_faults() && !takes_device_buffers))
        return OMPI_SUCCESS;
    offer_lending();
    publish_machine();
    host = mca_pml;
    mca_pml.pml_del_comm = del_comm;
    mca_pml.pml_add_procs = add_first_procs;
    finalize_host = winner->pmlm_finalize;
    winner->pmlm_finalize = finalize;
    return OMPI_SUCCESS;
}
