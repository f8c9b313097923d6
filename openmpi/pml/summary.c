/* Each rank sends its part to the first, with a tag that Open MPI does not use. A collective would not do, since it
 * could meet one that a faulty program has left unfinished. */
#define _GNU_SOURCE
#include "summary.h"

#include "counters.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Each rank tells of this many peers, and the text of this many. */
enum { SUMMARY_TAG = -4, TOLD = 8, SHOWN = 3 };
/* The text leaves out shorter waits, in nanoseconds. */
enum { LEAST_SHOWN = 5000000 };

/* Something of one rank's with another, in a list that `key` orders. */
typedef struct {
    uint64_t key, messages;
    uint32_t rank, peer;
} entry;

typedef struct {
    uint64_t ran, resident, unexpected, windows;
    totals all;
    /* The peers that it has sent most bytes to, and those that it has waited for longest. */
    entry sent[TOLD], awaited[TOLD];
} part;

static const char *const way_keys[WAYS] = {"on_one_machine", "across_machines", "other_job_or_session"};
static const char *const reasons[WAYS] = {"shmfifo has no such collective, or none for those arguments", "the communicator spans machines",
                                          "the communicator has another job's processes, or is a session's"};

/* The parameter's value. Open MPI frees its own copy when it closes the component, which it does early in the site mode. */
static char wish[PATH_MAX];

void register_summary(void) {
    static char *value;
    value = "off";
    mca_base_component_var_register(&pml_component.pmlm_version, "summary",
                                    "Whether MPI_Finalize sums up the whole job: on, off, or a file for the same as JSON too",
                                    MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY, &value);
    clean_value(value, wish, sizeof wish);
}

bool is_summary_wanted(void) { return !means_off(wish); }

/* Keeps the greatest, in falling order. */
static void offer(entry *best, entry new) {
    for (size_t i = 0; i < TOLD && (new.key || new.messages); i++) {
        if (new.key < best[i].key || (new.key == best[i].key && new.messages <= best[i].messages)) continue;
        entry displaced = best[i];
        best[i] = new, new = displaced;
    }
}

static part own_part(void) {
    struct rusage usage;
    shmfifo_budget budget;
    getrusage(RUSAGE_SELF, &usage), require(shmfifo_get_budget(pml.endpoint, &budget));
    part own = {.ran = nanoseconds() - pml.counters->started_at, .resident = (uint64_t)usage.ru_maxrss << 10,
                .unexpected = budget.most_unexpected, .windows = pml.windows, .all = pml.counters->all};
    for (uint32_t peer = 0, rank = OPAL_PROC_MY_NAME.vpid; peer < ompi_process_info.num_procs; peer++) {
        const struct peer_counters *with = &pml.counters->peers[peer];
        offer(own.sent, (entry){with->sent.bytes, with->sent.messages, rank, peer});
        offer(own.awaited, (entry){with->waited, 0, rank, peer});
    }
    return own;
}

/* The whole job. In `sum`, the two lists have the job's busiest pairs and the ranks that are most waited for. */
typedef struct {
    const part *parts;
    uint32_t ranks, largest, fullest, last_to_come;
    part sum;
} job;

static job add_up(const part *parts, uint32_t ranks) {
    job all = {.parts = parts, .ranks = ranks};
    uint64_t *awaited = calloc(ranks, sizeof *awaited);
    if (!awaited) fail("out of memory for the summary");
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const part *each = &parts[rank];
        all.sum.ran += each->ran, all.sum.windows += each->windows;
        for (size_t word = 0; word < sizeof(totals) / sizeof(uint64_t); word++)
            ((uint64_t *)&all.sum.all)[word] += ((const uint64_t *)&each->all)[word];
        for (int i = 0; i < TOLD; i++) offer(all.sum.sent, each->sent[i]), awaited[each->awaited[i].peer % ranks] += each->awaited[i].key;
        if (each->resident > parts[all.largest].resident) all.largest = rank;
        if (each->unexpected > parts[all.fullest].unexpected) all.fullest = rank;
        if (each->all.in_collectives < parts[all.last_to_come].all.in_collectives) all.last_to_come = rank;
    }
    for (uint32_t rank = 0; rank < ranks; rank++) offer(all.sum.awaited, (entry){awaited[rank], 0, 0, rank});
    free(awaited);
    return all;
}

static void print_size(FILE *to, uint64_t bytes) {
    int unit = bytes < 1024 ? 0 : (63 - __builtin_clzll(bytes)) / 10;
    if (unit) fprintf(to, "%.1f %ciB", bytes / (double)(1ull << 10 * unit), " KMGTPE"[unit]);
    else fprintf(to, "%" PRIu64 " B", bytes);
}

static void print_traffic(FILE *to, traffic some) {
    fprintf(to, "%" PRIu64 " message%s (", some.messages, some.messages == 1 ? "" : "s"), print_size(to, some.bytes), fputc(')', to);
}

/* Collectives and windows are counted once for each rank that takes part. */
static void print_host(FILE *to, const job *all) {
    for (way why = CARRIED; why < WAYS; why++) {
        const totals *sum = &all->sum.all;
        int items = 0;
#define NEXT_ITEM() (items++ ? fprintf(to, ", ") : fprintf(to, "  Left to Open MPI, since %s: ", reasons[why]))
        if (why != CARRIED && sum->sent[why].messages) NEXT_ITEM(), print_traffic(to, sum->sent[why]);
        for (call_name name = 0; name < CALLS; name++)
            if (sum->passed_on[why][name]) NEXT_ITEM(), fprintf(to, "%" PRIu64 " calls of %s", sum->passed_on[why][name], call_names[name]);
        if (items) fputc('\n', to);
    }
    if (all->sum.windows) fprintf(to, "  Left to Open MPI, since shmfifo has no one-sided calls: %" PRIu64 " ranks' parts of windows\n", all->sum.windows);
}

static void print_text(FILE *to, const job *all) {
    const totals *sum = &all->sum.all;
    fprintf(to, "shmfifo: summary of %u rank%s over %.1f s\n", all->ranks, all->ranks == 1 ? "" : "s", all->sum.ran / 1e9 / all->ranks);
    fprintf(to, "  Waiting for messages: %.0f%% of the ranks' time", 100. * sum->for_messages / all->sum.ran);
    for (const entry *each = all->sum.awaited; each < all->sum.awaited + SHOWN && each->key >= LEAST_SHOWN; each++)
        fprintf(to, "%s %.2f s for rank %u", each == all->sum.awaited ? ". In all they waited" : ",", each->key / 1e9, each->peer);
    fprintf(to, "\n  In collectives: %.0f%% of the ranks' time", 100. * sum->in_collectives / all->sum.ran);
    if (sum->in_collectives)
        fprintf(to, ". Rank %u spent least, and so tends to come last: %.2f s, where the mean is %.2f s", all->last_to_come,
                all->parts[all->last_to_come].all.in_collectives / 1e9, sum->in_collectives / 1e9 / all->ranks);
    for (const entry *each = all->sum.sent; each < all->sum.sent + SHOWN && each->messages; each++) {
        fprintf(to, "%s rank %u to rank %u, ", each == all->sum.sent ? "\n  Busiest pairs:" : ";", each->rank, each->peer);
        print_traffic(to, (traffic){each->messages, each->key});
    }
    fprintf(to, "\n  Peak memory: "), print_size(to, all->parts[all->largest].resident);
    fprintf(to, " resident in rank %u, and ", all->largest), print_size(to, all->parts[all->fullest].unexpected);
    fprintf(to, " of unexpected messages in rank %u\n  Carried by shmfifo: ", all->fullest), print_traffic(to, sum->sent[CARRIED]);
    fprintf(to, ", %" PRIu64 " calls of collectives\n", sum->collectives);
    print_host(to, all);
}

/* Times are whole microseconds, since a locale could change a decimal point. */
static void print_json(FILE *to, const job *all) {
#define COMMA(is_first) (is_first) ? "" : ", "
    fprintf(to, "{\n  \"version\": 1,\n  \"ranks\": [");
    for (const part *each = all->parts; each < all->parts + all->ranks; each++) {
        fprintf(to, "%s\n    {\"rank\": %td, \"ran_us\": %" PRIu64 ", \"waited_for_messages_us\": %" PRIu64 ", \"in_collectives_us\": %" PRIu64
                ", \"peak_resident_bytes\": %" PRIu64 ", \"peak_unexpected_bytes\": %" PRIu64 ", \"windows\": %" PRIu64 ", \"waited_for\": [",
                COMMA(each == all->parts), each - all->parts, each->ran / 1000, each->all.for_messages / 1000, each->all.in_collectives / 1000,
                each->resident, each->unexpected, each->windows);
        for (const entry *peer = each->awaited; peer < each->awaited + TOLD && peer->key; peer++)
            fprintf(to, "%s{\"rank\": %u, \"us\": %" PRIu64 "}", COMMA(peer == each->awaited), peer->peer, peer->key / 1000);
        fprintf(to, "]}");
    }
    fprintf(to, "\n  ],\n  \"busiest_pairs\": [");
    for (const entry *each = all->sum.sent; each < all->sum.sent + TOLD && each->messages; each++)
        fprintf(to, "%s\n    {\"sender\": %u, \"receiver\": %u, \"messages\": %" PRIu64 ", \"bytes\": %" PRIu64 "}", COMMA(each == all->sum.sent),
                each->rank, each->peer, each->messages, each->key);
    fprintf(to, "\n  ],\n  \"carried_collectives\": %" PRIu64, all->sum.all.collectives);
    for (way why = CARRIED; why < WAYS; why++) {
        fprintf(to, ",\n  \"%s\": {\"messages\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"collectives_of_the_host\": {", way_keys[why],
                all->sum.all.sent[why].messages, all->sum.all.sent[why].bytes);
        for (int name = 0, count = 0; name < CALLS; name++)
            if (all->sum.all.passed_on[why][name])
                fprintf(to, "%s\"%s\": %" PRIu64, COMMA(!count++), call_names[name], all->sum.all.passed_on[why][name]);
        fprintf(to, "}}");
    }
    fprintf(to, "\n}\n");
}

static void publish(const job *all) {
    char *text = NULL;
    size_t len;
    /* It goes out in one write, so that no other rank's words come between. */
    FILE *lines = open_memstream(&text, &len);
    print_text(lines ?: stderr, all);
    if (lines && fclose(lines) == 0) fputs(text, stderr);
    free(text);
    if (means_on(wish)) return;
    FILE *file = fopen(wish, "we");
    bool has_failed = !file || (print_json(file, all), ferror(file));
    if ((file && fclose(file)) || has_failed)
        fprintf(stderr, "shmfifo: warning: cannot write the summary to %s: %s. Set pml_shmfifo_summary to another file\n", wish, strerror(errno));
}

void give_summary(void) {
    uint32_t ranks = ompi_process_info.num_procs;
    bool is_first = OPAL_PROC_MY_NAME.vpid == 0;
    if (is_first && !pml.counters && is_summary_wanted())
        fprintf(stderr, "shmfifo: warning: there is no summary, since that needs shmfifo and its coll component on all the job's machines\n");
    if (!pml.counters) return;
    part *parts = malloc((is_first ? ranks : 1) * sizeof *parts);
    if (!parts) fail("out of memory for the summary");
    parts[0] = own_part();
    int error = is_first ? OMPI_SUCCESS : mca_pml.pml_send(parts, sizeof *parts, MPI_BYTE, 0, SUMMARY_TAG, MCA_PML_BASE_SEND_STANDARD, MPI_COMM_WORLD);
    for (uint32_t rank = 1; is_first && rank < ranks && error == OMPI_SUCCESS; rank++)
        error = mca_pml.pml_recv(&parts[rank], sizeof *parts, MPI_BYTE, rank, SUMMARY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (error != OMPI_SUCCESS) fprintf(stderr, "shmfifo: warning: there is no summary, since a rank cannot reach the first\n");
    else if (is_first) publish((job[]){add_up(parts, ranks)});
    free(parts);
}
