#include "module.h"

#include "calls.h"
#include "collectives.h"
#include "communicator.h"
#include "leaks.h"
#include "leaving.h"
#include "polling.h"
#include "probe.h"
#include "progress.h"
#include "recorder.h"
#include "transfer.h"
#include "wait.h"
#include "windows.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

pml_state pml;

extern void shmem_init(void) __attribute__((weak));

static setting settings[] = {
    COMMON_SETTINGS,
    {"budget", "The most that a rank keeps for messages that it has not asked for yet, such as 16M", NULL, 0},
    {"budget_policy", "When a rank lends beyond its budget: grow, grow-on-stall or error", NULL, 0},
    {"paced_limit", "The longest message for which grow-on-stall lends without a deadlock, such as 4k", NULL, 0},
    {"loan_ceiling", "The most that a rank lends beyond its budget, such as 2G, or auto for the job's memory", NULL, 0},
    {"stall_timeout", "How long a rank's sends may wait for a full budget, or blocked ranks seem deadlocked, before a warning", NULL, 0},
    {"hang_timeout", "How long a rank may wait, with no message moving in the job, before a report, such as 1h", NULL, 0},
    {"on_hang", "What follows that report: warn, abort to end the job, or ignore for no watchdog", NULL, 0},
    {"eager_limit", "The longest message that is sent without waiting for its receive", NULL, 0},
    {"wait", "What a blocked rank does: adaptive, spin or sleep", NULL, 0},
    {"leak_warning", "Whether MPI_Finalize warns of unreceived messages and unfinished requests: on or off", NULL, 0},
    {0},
};

parameters pml_parameters = {.component = &pml_component.pmlm_version, .prefix = "pml_shmfifo_", .list = settings};

const char *prepare_pml(void) {
    require(shmfifo_name_settings(pml_parameters.prefix));
    const char *fault = read_settings(&pml_parameters);
    if (fault) return fault;
    /* The library's own warning would come from each rank, in its words and not MPI's. */
    wants_leak_warning = is_on(pml_parameters.config, "leak_warning");
    require(shmfifo_config_set(pml_parameters.config, "leak_warning", "off"));
    /* The watchdog would not see OpenSHMEM's transfers. */
    if (shmem_init) require(shmfifo_config_set(pml_parameters.config, "on_hang", "ignore"));
    offer_transfers(&direct);
    offer_probes(&direct);
    return NULL;
}

/* Our threads unmap memory, if only inside malloc, and UCX's hook sees that. When two threads first meet in the hook,
 * it maps memory while it holds a spin lock. Under UCX_MEM_MMAP_HOOK_MODE=reloc it must then look mmap up, which
 * allocates, and so may enter the hook again and spin for ever. An empty request has it look mmap up beforehand. */
static void ready_ucx_for_threads(void) {
    void *library = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return;
    __typeof__(&mmap) map = dlsym(library, "ucm_orig_mmap");
    if (map) map(NULL, 0, PROT_NONE, MAP_PRIVATE, -1, 0);
    dlclose(library);
}

const char *start_pml(shmfifo_segment *segment) {
    ready_ucx_for_threads();
    pml = (pml_state){.has_threads = ompi_mpi_thread_multiple};
    if (shmfifo_attach(segment, local.rank, pml_parameters.config, pml.has_threads, &pml.endpoint) < 0)
        return shmfifo_last_error();
    require(shmfifo_get_idle_check(pml.endpoint, &pml.idle_check));
    require(shmfifo_set_progress(pml.endpoint, serve_blocking_call, NULL));
    share_failures();
    start_recording(), record_collectives(), record_windows();
    offer_words();
    /* Without a thread of its own, the machine gets its watchdog from the first rank that waits long. */
    if (local.rank == 0 && !spans_machines()) shmfifo_start_watchdog(pml.endpoint, NULL, NULL, abort_job, NULL);
    replace_waits();
    poll_once_partitions_are_used();
    /* These collectives, and OpenSHMEM, travel by their own means, so no wait may sleep or count as blocked. */
    if (is_parameter_set("coll_hcoll_enable") || is_parameter_set("coll_ucc_enable") || shmem_init) start_polling();
    return NULL;
}

static int del_procs(ompi_proc_t **procs, size_t count) {
    (void)procs, (void)count;
    return OMPI_SUCCESS;
}

static int enable(bool is_wanted) {
    (void)is_wanted;
    return OMPI_SUCCESS;
}

#ifdef HAS_REVOKING
/* Open MPI leaves these marks to the PML, and then refuses the communicator's calls by itself. */
static int revoke_comm(ompi_communicator_t *comm, bool only_collectives) {
    if (OMPI_COMM_IS_INTER(comm)) revoke_comm(comm->c_local_comm, only_collectives);
    comm->coll_revoked = true;
    if (only_collectives || comm->comm_revoked) return OMPI_SUCCESS;
    comm->comm_revoked = true;
    require(shmfifo_group_revoke(pml.endpoint, group_of(comm)));
    return OMPI_SUCCESS;
}
#endif

static int dump(ompi_communicator_t *comm, int verbose) {
    (void)comm, (void)verbose;
    shmfifo_budget use;
    require(shmfifo_get_budget(pml.endpoint, &use));
    fprintf(stderr, "shmfifo pml: rank %u sent %" PRIu64 " messages, began %" PRIu64 " collectives, kept at most %" PRIu64
            " unexpected bytes on a budget of %" PRIu64 ", and lent at most %" PRIu64 "\n",
            OPAL_PROC_MY_NAME.vpid, pml.sends, pml.collectives, use.most_unexpected, use.budget, use.most_loaned);
    return OMPI_SUCCESS;
}

mca_pml_base_module_t direct = {
    .pml_del_procs = del_procs,
    .pml_enable = enable,
    .pml_progress = pml_progress,
    .pml_add_comm = add_comm,
    .pml_del_comm = del_comm,
#ifdef HAS_REVOKING
    .pml_revoke_comm = revoke_comm,
#endif
    .pml_start = pml_start,
    .pml_dump = dump,
    /* Two contexts for each, all below BTL_CONTEXT. */
    .pml_max_contextid = INT_MAX - 2,
    .pml_max_tag = INT_MAX,
    .pml_flags = MCA_PML_BASE_FLAG_REQUIRE_WORLD,
};

void stop_pml(void) {
    if (pml.endpoint) {
        pml.is_closing = true;
        if (is_finalizing()) meet_other_ranks();
        if (pml_parameters.wants_report) dump(NULL, 0);
        ompi_request_functions = stock;
        drop_all_requests();
        if (is_finalizing()) warn_of_leaks();
        /* Every rank has reached MPI_Finalize, so this can only fail for a send that none wanted. */
        stop_recording(), shmfifo_close(pml.endpoint);
        pml.endpoint = NULL, pml.idle_check = NULL;
    }
    forget_settings(&pml_parameters);
}
