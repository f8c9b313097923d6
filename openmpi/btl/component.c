/* The BTL as Open MPI sees it: its parameters, its start, its peers and its end. */
#define _GNU_SOURCE
#include "btl.h"

#include "opal/class/opal_bitmap.h"
#include "opal/mca/base/mca_base_var.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* No header of ob1 is longer. It refuses an eager limit with no room for one. */
enum { HEADER_ROOM = 64 };
#define DEFAULT_EAGER_LIMIT "32k"

extern EXPORTED mca_btl_base_component_t mca_btl_shmfifo_component;
static const mca_base_component_t *const self = &mca_btl_shmfifo_component.btl_version;

btl_state btl = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
static char *eager_limit_text;
static size_t eager_limit;
static setting settings[] = {
    {"kernel_copy", "Whether the kernel may copy large messages: on or off", NULL, 0},
    {0},
};

static int register_parameters(void) {
    if (!admit_series(self)) return OPAL_ERR_NOT_AVAILABLE;
    register_settings(self, settings);
    eager_limit_text = DEFAULT_EAGER_LIMIT;
    mca_base_component_var_register(self, "eager_limit",
                                    "The longest message that is sent without waiting for its "
                                    "receive, up to the fragment size, such as 16k",
                                    MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1,
                                    MCA_BASE_VAR_SCOPE_READONLY, &eager_limit_text);
    return OPAL_SUCCESS;
}

/* Open MPI's own reading never fails: it takes "64 KiB" for 64, and "lots" for 0. */
static size_t read_eager_limit(const char *text) {
    size_t bytes;
    if (shmfifo_parse_size(text && *text ? text : DEFAULT_EAGER_LIMIT, &bytes) < 0)
        fail("btl_shmfifo_eager_limit: %s", shmfifo_last_error());
    return bytes;
}

static void set_limits(size_t fragment_size) {
    size_t most = fragment_size - HEADER_ROOM;
    btl_module.btl_max_send_size = fragment_size;
    btl_module.btl_eager_limit = (eager_limit < most ? eager_limit : most) + HEADER_ROOM;
    btl_module.btl_rndv_eager_limit = btl_module.btl_eager_limit;
}

static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads) {
    (void)progress_threads, (void)mpi_threads;
    *count = 0;
    /* Open MPI starts every BTL that is not excluded, and we would take vader's peers. */
    if (!is_asked_for(self)) return NULL;
    read_settings(self, settings);
    start_kernel_copy(is_on("kernel_copy"));
    eager_limit = read_eager_limit(eager_limit_text);
    meet_neighbours(self);
    set_limits(HEADER_ROOM);
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules) fail("out of memory for the BTL");
    modules[0] = &btl_module;
    *count = 1;
    return modules;
}

static void attach(void) {
    shmfifo_segment *segment = open_segment(self);
    require(shmfifo_fragment_attach(segment, local.rank, job_config, &btl.endpoint));
    shmfifo_segment_free(segment);
    set_limits(shmfifo_fragment_size(btl.endpoint));
    size_t in_force = btl_module.btl_eager_limit - HEADER_ROOM;
    if (eager_limit_text && *eager_limit_text && in_force < eager_limit && local.rank == 0)
        fprintf(stderr, "shmfifo: warning: btl_shmfifo_eager_limit is cut to %zu, which is all that a "
                "fragment holds: raise btl_shmfifo_fragment_size too\n", in_force);
    if (!(btl.peers = calloc(local.ranks, sizeof *btl.peers))) fail("out of memory for the BTL");
    for (uint32_t rank = 0; rank < local.ranks; rank++) btl.peers[rank].rank = rank;
}

static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs, peer **peers,
                     opal_bitmap_t *reachable) {
    (void)module;
    for (size_t i = 0; i < count; i++) {
        int rank = local_rank_of(procs[i]->proc_name);
        peers[i] = NULL;
        if (rank < 0 || rank == (int)local.rank) continue;
        /* ob1 adds all local ranks at once, in MPI_Init. Under another PML they come one by one,
         * if ever, and then the first rank may never make the segment. */
        if (!btl.endpoint && count < local.ranks) continue;
        if (!btl.endpoint) attach();
        peers[i] = &btl.peers[rank];
        if (reachable) opal_bitmap_set_bit(reachable, i);
    }
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs, peer **peers) {
    (void)module, (void)count, (void)procs, (void)peers;
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *module) {
    (void)module;
    end_kernel_copy();
    if (btl.endpoint) {
        if (wants_report)
            fprintf(stderr, "shmfifo btl: rank %u sent %" PRIu64 " fragments, of which %" PRIu64
                    " had to wait, among %u local ranks, and read %" PRIu64 " bytes with the kernel\n",
                    OPAL_PROC_MY_NAME.vpid, btl.sent, btl.queued, local.ranks, btl.bytes_read);
        btl_flush_at_end();
        require(shmfifo_fragment_free(btl.endpoint));
        for (uint32_t rank = 0; rank < local.ranks; rank++) {
            discard_pulls(&btl.peers[rank]);
            discard_pushes(&btl.peers[rank]);
        }
    }
    free_spare_descriptors();
    free(btl.peers);
    btl.endpoint = NULL;
    btl.peers = btl.backlogged = btl.pulling = btl.pushing = NULL;
    forget_job();
    return OPAL_SUCCESS;
}

static void dump(mca_btl_base_module_t *module, peer *to, int verbose) {
    (void)module, (void)verbose;
    size_t waiting = 0;
    lock();
    for (const descriptor *send = to->head; send; send = send->next) waiting++;
    unlock();
    fprintf(stderr, "shmfifo btl: %zu sends wait for local rank %u\n", waiting, to->rank);
}

mca_btl_base_module_t btl_module = {
    .btl_component = &mca_btl_shmfifo_component,
    /* Above vader, so that the job may keep that for one-sided calls. */
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1,
    .btl_latency = 1,
    .btl_bandwidth = 100000,
    /* Even with the kernel copy off we offer gets, because a peer that has it on may ask for one.
     * One-sided calls also need puts and atomics, so they pass us over. */
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_GET,
    .btl_get_limit = SIZE_MAX,
    /* ob1 would move longer messages with puts, which we do not have. */
    .btl_min_rdma_pipeline_size = SIZE_MAX,
    .btl_registration_handle_size = sizeof(identity),
    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = finalize,
    .btl_alloc = btl_alloc,
    .btl_free = btl_free,
    .btl_prepare_src = btl_prepare_src,
    .btl_send = btl_send,
    .btl_sendi = btl_sendi,
    .btl_get = btl_get,
    .btl_register_mem = btl_register_mem,
    .btl_deregister_mem = btl_deregister_mem,
    .btl_dump = dump,
};

mca_btl_base_component_t mca_btl_shmfifo_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("shmfifo"),
                    .mca_register_component_params = register_parameters},
    .btl_init = init,
    .btl_progress = btl_progress,
};
