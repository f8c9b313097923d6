/* The second segment, for long messages, when there is no PML whose endpoint they could share.
 *
 * All ranks of a segment use one layer, so fragments and messages cannot share a file. The second file
 * has short lanes and half of the pool, so that a large job's two files are not much larger than one. */
#include "btl.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The slots in all of a rank's lanes together, and the fewest in one. */
enum { SLOTS = 2048, SLOT_BYTES = 64, LEAST_LIMIT = 8 };
/* With this much free space for each rank, no default size has to shrink. */
enum { AMPLE_ROOM = 16 << 20 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }

/* A setting's value, or 0 if it is left to the library. */
static size_t size_or_zero(const shmfifo_config *config, const char *name) {
    return has_value(config, name, "auto") ? 0 : size_in(config, name);
}

static void set_size(shmfifo_config *config, const char *name, size_t size) {
    char value[32];
    snprintf(value, sizeof value, "%zu", size);
    require(shmfifo_config_set(config, name, value));
}

/* What the two pools have together: about what the library gives to one. Half a pool slows messages of
 * 32 KiB and more by up to a third, so a small job, whose files are small anyway, gets two whole ones. */
static size_t default_pools(void) { return local.ranks <= 8 ? 5 << 20 : local.ranks <= 32 ? 2560 << 10 : 1 << 20; }

/* Where `room` is short, the second file takes little of it, and the library fits the first into the rest. */
static void divide_sizes(shmfifo_config *first, shmfifo_config *second, uint64_t room) {
    size_t given_limit = size_or_zero(first, "free_list_limit"), given_pool = size_or_zero(first, "pool_size");
    size_t fragment = size_in(first, "fragment_size");
    size_t slots = smaller(SLOTS, room / 16 / SLOT_BYTES);
    size_t limit = larger(LEAST_LIMIT, smaller(slots / local.ranks, given_limit ? given_limit : SLOTS));
    size_t both = given_pool ? given_pool : default_pools();
    size_t pool = smaller(both / 2, room / 8);
    set_size(second, "fragment_size", fragment);
    set_size(second, "free_list_limit", limit);
    set_size(second, "pool_size", larger(pool, fragment));
    /* A pool that is given too small for a fragment stays so, for the library to refuse. */
    if (both >= fragment && (given_pool || room >= AMPLE_ROOM)) set_size(first, "pool_size", larger(both - pool, fragment));
}

shmfifo_endpoint *attach_for_long_messages(shmfifo_config *first, const segment_name first_name) {
    char directory[PATH_MAX], timeout[64], name[sizeof(segment_name) + 8], path[sizeof directory + sizeof name];
    require(shmfifo_config_get(first, "dir", directory, sizeof directory));
    require(shmfifo_config_get(first, "attach_timeout", timeout, sizeof timeout));
    const char *settings[][2] = {
        {"dir", directory},
        {"attach_timeout", timeout},
        {"kernel_copy", is_on(first, "kernel_copy") ? "on" : "off"},
        {"keep", "off"},
        /* Only announcements are charged, and ob1 keeps its own without limit. */
        {"budget", "1G"},
        /* This endpoint sees too little of the job to warn of anything. */
        {"stall_timeout", "100000h"},
        {"on_hang", "ignore"},
        {"leak_warning", "off"},
    };
    shmfifo_config *second;
    require(shmfifo_config_new(&second));
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        require(shmfifo_config_set(second, settings[i][0], settings[i][1]));
    divide_sizes(first, second, free_bytes(directory) / local.ranks);

    snprintf(name, sizeof name, "%s-long", first_name);
    snprintf(path, sizeof path, "%s/%s", directory, name);
    shmfifo_segment *segment = join_segment(name, second);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    shmfifo_endpoint *endpoint;
    require(shmfifo_attach(segment, local.rank, second, false, &endpoint));
    /* `shmfifo inspect` takes each open segment of mode 0600 for a job, and should find only the first.
     * Leftovers are known by that mode too, so it changes only now that the file has lost its name. */
    fchmod(file, 0700);
    close(file);
    shmfifo_segment_free(segment);
    shmfifo_config_free(second);
    return endpoint;
}
