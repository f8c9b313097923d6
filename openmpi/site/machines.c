#include "machines.h"

#include "../pml/module.h"

#include "opal/util/argv.h"

#include <stdio.h>
#include <stdlib.h>

#define KEY "shmfifo.machine"

bool has_coll_component;
opal_vpid_t *first_on_machine;
static bool has_published;
shmfifo_listener *listener;
/* How to reach each machine's watchdog. */
static char **contacts;

void publish_machine(void) {
    /* A job that has turned the exchange off wants no fetching in MPI_Init. */
    bool is_all_exchanged = opal_pmix_collect_all_data && !opal_pmix_base_async_modex;
    if (!has_coll_component || !spans_machines() || !is_all_exchanged || !local.ranks || local.rank != 0) return;
    char *list = malloc(local.ranks * sizeof " 4294967295" + 1 + SHMFIFO_CONTACT_ROOM), *end = list;
    if (!list) fail("out of memory for the list of local ranks");
    for (uint32_t rank = 0; rank < local.ranks; rank++) end += sprintf(end, " %u", local.vpids[rank]);
    end = stpcpy(end, ";");
    bool is_watched = pml_parameters.config && !has_value(pml_parameters.config, "on_hang", "ignore");
    if (is_watched) shmfifo_listener_new(end, SHMFIFO_CONTACT_ROOM, &listener);
    int code;
    OPAL_MODEX_SEND_VALUE(code, TO_THE_JOB, KEY, list, TEXT_VALUE);
    has_published = code == OPAL_SUCCESS;
    free(list);
}

bool learn_machines(void) {
    opal_vpid_t ranks = ompi_process_info.num_procs;
    if (!(first_on_machine = malloc(ranks * sizeof *first_on_machine))) fail("out of memory for the list of machines");
    for (opal_vpid_t vpid = 0; vpid < ranks; vpid++) first_on_machine[vpid] = OPAL_VPID_INVALID;
    /* The lowest rank that is on no list yet is the first on its machine. */
    for (opal_vpid_t vpid = 0; has_published && vpid < ranks; vpid++) {
        if (first_on_machine[vpid] != OPAL_VPID_INVALID) continue;
        opal_process_name_t first = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = vpid};
        char *list = NULL;
        int code;
        if (vpid != OPAL_PROC_MY_NAME.vpid && !may_have_published(first, KEY)) return false;
        OPAL_MODEX_RECV_VALUE(code, KEY, &first, &list, TEXT_VALUE);
        if (code != OPAL_SUCCESS) return false;
        char *next = list;
        while (*next == ' ') first_on_machine[strtoul(next, &next, 10) % ranks] = vpid;
        opal_argv_append_nosize(&contacts, *next ? next + 1 : next);
        free(list);
    }
    return has_published;
}

void start_watchdog_of_machines(bool do_all_listen) {
    /* A machine whose watchdog cannot start is one that does not answer. */
    if (do_all_listen) shmfifo_start_watchdog(pml.endpoint, listener, (const char *const *)contacts, abort_job, NULL);
    else shmfifo_listener_free(listener);
    opal_argv_free(contacts);
    listener = NULL, contacts = NULL;
}

static opal_process_name_t name_of(ompi_communicator_t *comm, int member) {
    return ompi_group_get_proc_name(comm->c_local_group, member);
}

static bool has_only_this_job(ompi_group_t *group) {
    for (int member = 0; member < ompi_group_size(group); member++)
        if (ompi_group_get_proc_name(group, member).jobid != OPAL_PROC_MY_NAME.jobid) return false;
    return true;
}

bool is_of_this_job(ompi_communicator_t *comm) {
    return has_only_this_job(comm->c_local_group) && (!OMPI_COMM_IS_INTER(comm) || has_only_this_job(comm->c_remote_group));
}

static int compare(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

machines *find_machines(ompi_communicator_t *comm) {
    int size = ompi_comm_size(comm), here = 0;
    machines *all = calloc(1, sizeof *all + (4 * (size_t)size + 1) * sizeof(int));
    uint64_t *keys = malloc(size * sizeof *keys);
    uint32_t *ranks = malloc(local.ranks * sizeof *ranks);
    if (!all || !keys || !ranks) fail("out of memory for a communicator's machines");
    all->members = (int *)(all + 1), all->machine_of = all->members + size;
    all->place_of = all->machine_of + size, all->starts = all->place_of + size;
    for (int member = 0; member < size; member++) keys[member] = (uint64_t)first_on_machine[name_of(comm, member).vpid] << 32 | member;
    qsort(keys, size, sizeof *keys, compare);
    for (int place = 0; place < size; place++) {
        int member = all->members[place] = (uint32_t)keys[place], rank = local_rank_of(name_of(comm, member));
        if (place == 0 || keys[place] >> 32 != keys[place - 1] >> 32) all->starts[all->count++] = place;
        all->machine_of[member] = all->count - 1, all->place_of[member] = place;
        if (place + 1 - all->starts[all->count - 1] > all->most) all->most++;
        if (rank >= 0) ranks[here++] = rank;
    }
    all->starts[all->count] = size, all->own = all->machine_of[ompi_comm_rank(comm)];
    require(shmfifo_group_init(pml.endpoint, ID_OF(comm), ranks, here, &all->group));
    free(keys), free(ranks);
    return all;
}

/* Every member has taken all that was sent to it in the group, so there is nothing to retire. */
void free_machines(machines *all) {
    if (all) shmfifo_group_free(&all->group);
    free(all);
}
