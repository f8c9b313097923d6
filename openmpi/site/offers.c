/* Whatever can fail is tried before the exchange in MPI_Init, the making of the files included. Each
 * rank publishes the result as its *offer*, and all read all, so all come to the same decision. What
 * is left is to make the files again and attach, and the library
 * lets no rank finish that unless all do. */
#include "offers.h"

#include "../btl/standby.h"
#include "../pml/leaks.h"
#include "../pml/request.h"

#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal_progress.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define KEY "shmfifo.offer"

enum { FOR_PML, FOR_BTL, SEGMENTS };
enum {
    /* What a segment can serve. */
    MOST_RANKS = 1024,
    /* The longest blocking send that UCX completes without its receive, by default. */
    UCX_EAGER_LIMIT = 256 << 10,
};

typedef struct {
    /* The directory of the files, as this rank sees it. */
    uint64_t device, inode;
    bool is_willing, has_btl;
    /* Only the first rank's offer has these. */
    segment_name names[SEGMENTS];
    /* Only as much as is used is published. */
    char fault[FAULT_ROOM];
} offer;

static offer own;
static shmfifo_segment *segments[SEGMENTS];

/* The exchange lasts until the job's slowest rank has started, and a job that is killed meanwhile must leave no file.
 * So these files lose their names at once, and only hold the room for the real ones. */
static const char *try_segments(const char *directory) {
    uint64_t before = free_bytes(directory);
    for (int kind = FOR_PML; kind <= (own.has_btl ? FOR_BTL : FOR_PML); kind++) {
        const char *fault = draw_name(kind == FOR_PML ? "pml" : "btl", own.names[kind]);
        if (fault) return fault;
        if (shmfifo_segment_create(own.names[kind], local.ranks, pml_parameters.config, &segments[kind]) < 0)
            return shmfifo_last_error();
        char path[PATH_MAX + sizeof(segment_name)];
        snprintf(path, sizeof path, "%s/%s", directory, own.names[kind]);
        unlink(path);
    }
    /* Open MPI's own files there are sparse, and a rank that finds no page for one is killed. */
    if (free_bytes(directory) >= before / 2) return NULL;
    return describe_fault("it would take more than half of the %llu KiB that are free in %s: enlarge that, or "
                          "set pml_shmfifo_dir", (unsigned long long)before >> 10, directory);
}

/* The eager limit of the BTL that ob1 would use between local ranks. */
static size_t displaced_eager_limit(void) {
    const mca_btl_base_module_t *best = NULL;
    mca_btl_base_selected_module_t *each;
    OPAL_LIST_FOREACH(each, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const char *name = each->btl_component->btl_version.mca_component_name;
        if (strcmp(name, "self") == 0 || strcmp(name, "shmfifo") == 0) continue;
        if (!best || each->btl_module->btl_exclusivity > best->btl_exclusivity) best = each->btl_module;
    }
    return best ? best->btl_eager_limit : 0;
}

/* The longest message that the host would buffer between local ranks. A program may rely on that. */
static size_t host_eager_limit(void) {
    if (is_host_ob1()) return displaced_eager_limit();
    static const char *const thresholds[] = {"UCX_RNDV_SEND_NBR_THRESH", "UCX_RNDV_THRESH"};
    size_t most = UCX_EAGER_LIMIT, bytes;
    for (size_t i = 0; i < sizeof thresholds / sizeof *thresholds; i++) {
        const char *text = getenv(thresholds[i]);
        if (text && strcmp(text, "inf") == 0) text = "1G";
        if (text && shmfifo_parse_size(text, &bytes) == SHMFIFO_OK && bytes > most) most = bytes;
    }
    return most < 1 << 30 ? most : 1 << 30;
}

/* Changes a setting that the job has not given. */
static void set_default(const char *name, const char *value) {
    if (!is_given(&pml_parameters, name)) require(shmfifo_config_set(pml_parameters.config, name, value));
}

/* Ranks that outnumber the CPUs yield for the rest of MPI_Init, or their polls would starve the one that makes the files.
 * Open MPI then applies `mpi_yield_when_idle`. Ranks that wait for another machine need that on, and by default it is
 * on only if they outnumber the slots that Open MPI was told of, which may be more than the CPUs. */
static void yield_if_crowded(void) {
    extern bool ompi_mpi_yield_when_idle;
    if (local.ranks <= sysconf(_SC_NPROCESSORS_ONLN)) return;
    opal_progress_set_yield_when_idle(true);
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    mca_base_var_get_value(mca_base_var_find("ompi", "mpi", NULL, "yield_when_idle"), NULL, &source, NULL);
    if (spans_machines() && source == MCA_BASE_VAR_SOURCE_DEFAULT) ompi_mpi_yield_when_idle = true;
}

static const char *prepare(void) {
    const char *fault;
    if ((fault = prepare_pml())) return fault;
    char directory[PATH_MAX];
    struct stat found;
    if (shmfifo_config_get(pml_parameters.config, "dir", directory, sizeof directory) < 0) return shmfifo_last_error();
    if (stat(directory, &found) == 0) own.device = found.st_dev, own.inode = found.st_ino;
    size_t eager_limit = host_eager_limit();
    char text[32];
    snprintf(text, sizeof text, "%zu", eager_limit);
    /* The host would hold back the sender of a longer message too, so a loan could only cost memory. */
    if (eager_limit) set_default("paced_limit", text);
    if (size_in(pml_parameters.config, "eager_limit") < eager_limit) set_default("eager_limit", text);
    set_default("loan_ceiling", "auto");
    set_default("budget_policy", "grow-on-stall");
    wants_leak_warning &= is_given(&pml_parameters, "leak_warning");
    if (is_host_ob1() && eager_limit > short_send_limit) short_send_limit = eager_limit;
    if (spans_machines()) require(shmfifo_config_set(pml_parameters.config, "other_transports", "on"));
    yield_if_crowded();
    own.has_btl = is_host_ob1() && can_btl_stand_in(pml_parameters.config, eager_limit);
    return local.rank == 0 ? try_segments(directory) : NULL;
}

bool make_offer(bool is_willing) {
    const char *fault = is_willing ? list_neighbours() : NULL;
    own = (offer){.is_willing = is_willing && local.ranks <= MOST_RANKS};
    if (own.is_willing && !fault) fault = prepare();
    if (fault) snprintf(own.fault, sizeof own.fault, "%s", fault);
    /* If this fails, the others find no offer, and this rank gives up when they do not attach. */
    int code;
    OPAL_MODEX_SEND_STRING(code, OPAL_PROC_MY_NAME.vpid == 0 ? TO_THE_JOB : TO_THIS_MACHINE, KEY, &own,
                           offsetof(offer, fault) + strlen(own.fault));
    (void)code;
    return own.is_willing;
}

static offer offer_of(opal_vpid_t vpid) {
    if (vpid == OPAL_PROC_MY_NAME.vpid) return own;
    opal_process_name_t rank = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = vpid};
    offer theirs = {.is_willing = true};
    char *bytes = NULL;
    size_t size = 0;
    int code = OPAL_ERR_NOT_FOUND;
    if (local_rank_of(rank) >= 0 || may_have_published(rank, KEY)) OPAL_MODEX_RECV_STRING(code, KEY, &rank, (void **)&bytes, &size);
    if (code == OPAL_SUCCESS && size >= offsetof(offer, fault) && size < sizeof theirs) memcpy(&theirs, bytes, size);
    else strcpy(theirs.fault, "it is not turned on there, or does not load");
    free(bytes);
    return theirs;
}

/* A machine's first rank speaks for it, unless the job's first rank has a fault of its own to tell. */
static bool decline(opal_vpid_t vpid, const char *fault) {
    bool speaks = OPAL_PROC_MY_NAME.vpid == 0 || (local.ranks && local.rank == 0 && !*offer_of(0).fault);
    if (speaks)
        fprintf(stderr, "shmfifo: warning: the job goes on without shmfifo on %s, because rank %u cannot use it: %s\n",
                ompi_process_info.nodename, vpid, fault);
    return false;
}

static const char *join(const offer *first, int kind) {
    if (local.rank != 0) return fault_of(shmfifo_segment_open(first->names[kind], pml_parameters.config, &segments[kind]));
    shmfifo_segment_free(segments[kind]);
    segments[kind] = NULL;
    return fault_of(shmfifo_segment_create(first->names[kind], local.ranks, pml_parameters.config, &segments[kind]));
}

/* The BTL comes first, so that a rank that fails there keeps the others from starting the PML. */
static const char *attach(const offer *first, bool with_btl) {
    const char *fault = NULL;
    if (with_btl && !(fault = join(first, FOR_BTL)))
        fault = start_btl(segments[FOR_BTL], pml_parameters.config, &pml.endpoint);
    if (!fault && !(fault = join(first, FOR_PML))) fault = start_pml(segments[FOR_PML]);
    return fault;
}

static bool agree(void) {
    if (*own.fault) return decline(OPAL_PROC_MY_NAME.vpid, own.fault);
    const offer first = offer_of(local.vpids[0]);
    bool with_btl = true;
    for (uint32_t rank = 0; rank < local.ranks; rank++) {
        const offer theirs = offer_of(local.vpids[rank]);
        if (!theirs.is_willing) return false;
        if (*theirs.fault) return decline(local.vpids[rank], theirs.fault);
        if (theirs.device != first.device || theirs.inode != first.inode)
            return decline(local.vpids[rank], "its pml_shmfifo_dir is another directory: give all ranks one that they share");
        with_btl &= theirs.has_btl;
    }
    const char *fault = attach(&first, with_btl);
    if (!fault) return true;
    decline(OPAL_PROC_MY_NAME.vpid, fault);
    if (with_btl) stop_btl();
    return false;
}

bool start_if_all_agree(void) {
    bool has_started = agree();
    for (int kind = FOR_PML; kind < SEGMENTS; kind++) {
        shmfifo_segment_free(segments[kind]);
        segments[kind] = NULL;
    }
    return has_started;
}
