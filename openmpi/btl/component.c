/* The BTL as Open MPI sees it: its parameters, its start, its peers and its end. */
#include "btl.h"

#include "opal/class/opal_bitmap.h"
#include "opal/mca/base/mca_base_var.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_EAGER_LIMIT "32k"

btl_state btl;
static char *eager_limit_text;
static size_t eager_limit;
static int eager_limit_index;
static setting settings[] = {COMMON_SETTINGS, {0}};
static parameters own = {.component = &btl_component.btl_version, .prefix = "btl_shmfifo_", .list = settings};
static segment_name name;
static bool is_on_standby;
/* The endpoint for long messages, unless the site mode lends the PML's. */
static shmfifo_endpoint *own_endpoint;

static int register_parameters(void) {
    register_settings(&own);
    eager_limit_text = DEFAULT_EAGER_LIMIT;
    eager_limit_index = mca_base_component_var_register(
        own.component, "eager_limit",
        "The longest message that is sent without waiting for its receive, up to the fragment size, such as 16k",
        MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY, &eager_limit_text);
    return OPAL_SUCCESS;
}

/* Open MPI's own reading never fails: it takes "64 KiB" for 64, and "lots" for 0. */
static const char *read_eager_limit(void) {
    const char *text = eager_limit_text && *eager_limit_text ? eager_limit_text : DEFAULT_EAGER_LIMIT;
    if (shmfifo_parse_size(text, &eager_limit) >= 0) return NULL;
    return describe_fault("btl_shmfifo_eager_limit: %s", shmfifo_last_error());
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
    /* Open MPI starts every BTL that is not excluded, and we would take the peers of vader or sm. */
    if (is_asked_for("btl")) {
        insist(read_settings(&own));
        insist(read_eager_limit());
        insist(list_neighbours());
        announce_segment(&own, name);
    } else {
        is_on_standby = is_enabled(false) && !list_neighbours() && spans_machines() && local.ranks > 1;
        if (!is_on_standby) return NULL;
    }
    /* Open MPI may look at these before there is a segment, and even if there never is one. */
    btl_module.btl_max_send_size = btl_module.btl_eager_limit = btl_module.btl_rndv_eager_limit = 32 << 10;
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules) fail("out of memory for the BTL");
    modules[0] = &btl_module;
    *count = 1;
    return modules;
}

const char *start_btl(shmfifo_segment *segment, const shmfifo_config *config, shmfifo_endpoint *const *messages) {
    if (shmfifo_fragment_attach(segment, local.rank, config, &btl.endpoint) < 0) return shmfifo_last_error();
    share_failures();
    /* The kernel cannot copy to an accelerator, and a sender does not know where a receive's buffer is. */
    btl.has_kernel_copy = is_on(config, "kernel_copy") && !has_accelerator();
    btl.messages = messages;
    set_limits(shmfifo_fragment_size(btl.endpoint));
    size_t in_force = btl_module.btl_eager_limit - HEADER_ROOM;
    if (!is_on_standby && eager_limit_text && *eager_limit_text && in_force < eager_limit && local.rank == 0)
        fprintf(stderr, "shmfifo: warning: btl_shmfifo_eager_limit is cut to %zu, which is all that a "
                "fragment holds: raise btl_shmfifo_fragment_size too\n", in_force);
    if (!(btl.peers = calloc(local.ranks, sizeof *btl.peers))) fail("out of memory for the BTL");
    for (uint32_t rank = 0; rank < local.ranks; rank++) btl.peers[rank].rank = rank;
    return NULL;
}

static void attach_as_asked(void) {
    require(shmfifo_name_settings(own.prefix));
    learn_name(&own, name);
    own_endpoint = attach_for_long_messages(own.config, name);
    shmfifo_segment *segment = join_segment(name, own.config);
    insist(start_btl(segment, own.config, &own_endpoint));
    shmfifo_segment_free(segment);
}

bool can_btl_stand_in(const shmfifo_config *config, size_t other_limit) {
    if (!is_on_standby || read_eager_limit() || eager_limit < other_limit) return false;
    /* An eager send that finds no room needs its sender's calls. A longer one is left for its receiver to read. */
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    mca_base_var_get_value(eager_limit_index, NULL, &source, NULL);
    if (source == MCA_BASE_VAR_SOURCE_DEFAULT && other_limit) eager_limit = other_limit;
    return btl.stands_in = size_in(config, "fragment_size") >= other_limit + HEADER_ROOM;
}

void stop_btl(void) {
    if (btl.endpoint) require(shmfifo_fragment_free(btl.endpoint));
    /* This may wait for a peer, so it comes second: that peer may be waiting for us to read its fragments.
     * It can fail only for a send that was never received. */
    if (own_endpoint) shmfifo_close(own_endpoint);
    own_endpoint = NULL;
    free_spare_descriptors();
    free(btl.peers);
    btl = (btl_state){0};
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
        if (!btl.endpoint && (is_on_standby || count < local.ranks)) continue;
        if (!btl.endpoint) attach_as_asked();
        peers[i] = &btl.peers[rank];
        if (reachable) opal_bitmap_set_bit(reachable, i);
    }
    return OPAL_SUCCESS;
}

/* Open MPI removes local peers only as it ends, and before the PML closes its endpoint. */
static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs, peer **peers) {
    (void)module, (void)count, (void)procs, (void)peers;
    abandon_transfers();
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *module) {
    (void)module;
    if (btl.endpoint) {
        if (own.wants_report)
            fprintf(stderr, "shmfifo btl: rank %u sent %" PRIu64 " fragments, of which %" PRIu64
                    " had to wait, among %u local ranks\n", OPAL_PROC_MY_NAME.vpid, btl.sent, btl.queued, local.ranks);
        btl_flush_at_end();
    }
    stop_btl();
    forget_settings(&own);
    is_on_standby = false;
    return OPAL_SUCCESS;
}

static void dump(mca_btl_base_module_t *module, peer *to, int verbose) {
    (void)module, (void)verbose;
    lock();
    fprintf(stderr, "shmfifo btl: %" PRIu64 " sends wait for local rank %u\n", to->queued, to->rank);
    unlock();
}

mca_btl_base_module_t btl_module = {
    .btl_component = &btl_component,
    /* Above vader and sm, so that the job may keep those for one-sided calls. */
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1,
    /* Open MPI 5 sends one-sided calls over the BTL of least latency, and sm claims 1. */
    .btl_latency = 2,
    .btl_bandwidth = 100000,
    /* Even with the kernel copy off we offer gets, because a peer that has it on may ask for one.
     * One-sided calls also need puts and atomics, so they pass us over. */
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_GET,
    .btl_get_limit = SIZE_MAX,
    /* ob1 would move longer messages with puts, which we do not have. */
    .btl_min_rdma_pipeline_size = SIZE_MAX,
    .btl_registration_handle_size = REGISTRATION_BYTES,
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

mca_btl_base_component_t btl_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("shmfifo"),
                    .mca_register_component_params = register_parameters},
    .btl_init = init,
    .btl_progress = btl_progress,
};
