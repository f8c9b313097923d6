/* How a job's processes on one machine find each other, and come to share a segment. */
#include "common.h"

#include "opal/util/argv.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/statvfs.h>
#include <unistd.h>

neighbours local;

static int compare_vpids(const void *left, const void *right) {
    opal_vpid_t a = *(const opal_vpid_t *)left, b = *(const opal_vpid_t *)right;
    return (a > b) - (a < b);
}

int local_rank_of(opal_process_name_t name) {
    if (name.jobid != OPAL_PROC_MY_NAME.jobid) return -1;
    opal_vpid_t *found = bsearch(&name.vpid, local.vpids, local.ranks, sizeof *found, compare_vpids);
    return found ? (int)(found - local.vpids) : -1;
}

const char *list_neighbours(void) {
    if (local.vpids) return NULL;
    opal_process_name_t job = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = OPAL_VPID_WILDCARD};
    char *list = NULL;
    int code;
    OPAL_MODEX_RECV_VALUE(code, LOCAL_PEERS_KEY, &job, &list, TEXT_VALUE);
    /* A process that was started without a launcher may have no list. */
    char **words = code == OPAL_SUCCESS && list ? opal_argv_split(list, ',') : NULL;
    local.ranks = words ? opal_argv_count(words) : 1;
    local.vpids = calloc(local.ranks, sizeof *local.vpids);
    if (!local.vpids) fail("out of memory for the list of local ranks");
    for (uint32_t i = 0; i < local.ranks; i++)
        local.vpids[i] = words ? strtoul(words[i], NULL, 10) : OPAL_PROC_MY_NAME.vpid;
    qsort(local.vpids, local.ranks, sizeof *local.vpids, compare_vpids);
    opal_argv_free(words);
    free(list);

    int rank = local_rank_of(OPAL_PROC_MY_NAME);
    if (rank < 0) {
        free(local.vpids);
        local = (neighbours){0};
        return "the launcher does not list this process among those on its machine";
    }
    local.rank = rank;
    return NULL;
}

const char *draw_name(const char *framework, segment_name name) {
    /* Process and job numbers repeat across containers that share a directory. */
    uint64_t nonce;
    if (getrandom(&nonce, sizeof nonce, 0) != sizeof nonce)
        return describe_fault("cannot draw a name for the segment: %s", strerror(errno));
    snprintf(name, sizeof(segment_name), "shmfifo-%s-%d-%016" PRIx64, framework, (int)getpid(), nonce);
    return NULL;
}

void announce_segment(const parameters *own, segment_name name) {
    if (local.rank != 0) return;
    insist(draw_name(own->component->mca_type_name, name));
    int code;
    OPAL_MODEX_SEND(code, TO_THIS_MACHINE, own->component, name, sizeof(segment_name));
    if (code != OPAL_SUCCESS) fail("cannot publish the segment's name: error %d", code);
}

void learn_name(const parameters *own, segment_name name) {
    if (local.rank == 0) return;
    opal_process_name_t first = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = local.vpids[0]};
    const char *framework = own->component->mca_type_name;
    char *published = NULL;
    size_t size = 0;
    int code;
    OPAL_MODEX_RECV(code, own->component, &first, (void **)&published, &size);
    if (code != OPAL_SUCCESS || size != sizeof(segment_name))
        fail("rank %u does not use the shmfifo %s: give every rank the same `--mca %s`", first.vpid, framework,
             framework);
    memcpy(name, published, size);
    free(published);
}

shmfifo_segment *join_segment(const char *name, const shmfifo_config *config) {
    shmfifo_segment *segment;
    /* The file is made this late so that a job that fails to start leaves none behind. */
    if (local.rank == 0) require(shmfifo_segment_create(name, local.ranks, config, &segment));
    else require(shmfifo_segment_open(name, config, &segment));
    return segment;
}

uint64_t free_bytes(const char *directory) {
    struct statvfs space;
    return statvfs(directory, &space) == 0 ? (uint64_t)space.f_bavail * space.f_frsize : 0;
}
