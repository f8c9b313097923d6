/* What the components share: their settings, the job's segments, and how to end a job. */
#pragma once

#include "asking.h"
#include "series.h"

#include "ompi/mca/pml/pml.h"
#include "opal/util/proc.h"

#include <shmfifo.h>

/* Open MPI sees the loader's copies of these. */
extern mca_pml_base_component_t pml_component;
extern mca_btl_base_component_t btl_component;
extern mca_coll_base_component_t coll_component;

/* The context of the BTL's long messages. In the site mode they share the PML's endpoint, where no
 * communicator has it. */
#define BTL_CONTEXT (SHMFIFO_ANY - 2)
/* No header of ob1 is longer. It refuses an eager limit with no room for one. */
enum { HEADER_ROOM = 64 };

/* For words that threads share with no ordering. Counts may be lost. */
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define STORE(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELAXED)
#define COUNT(place) STORE(place, LOAD(place) + 1)

/* Whether a convertor's buffer is in memory that the CPU cannot reach. */
static inline bool is_on_accelerator(const opal_convertor_t *convertor) {
    return (convertor->flags & (ON_ACCELERATOR | UNIFIED_MEMORY)) == ON_ACCELERATOR;
}

/* devices.c */

/* Whether this process can open a GPU or another accelerator. */
bool has_device(void);
/* Whether Open MPI itself takes buffers on one, and there may be one. */
bool has_accelerator(void);

/* failure.c */

/* Prepares, while the job is whole, to find out which rank fails first. */
void share_failures(void);
/* Ends the job. The first rank on this machine to do so prints its reason. */
__attribute__((noreturn, cold, format(printf, 1, 2))) void fail(const char *format, ...);
/* The watchdog's callback, after which that exits. */
void abort_job(void *unused);
/* Of the ranks on this machine that have something to say on one `topic`, it is true for the first, which must then call
 * `say`. The others return once it has, so that none ends the job before. */
bool begin_saying(const char *topic);
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
/* The same as `fail`, for a call of the library that has failed. */
__attribute__((noreturn, cold)) void fail_with(shmfifo_code code);

static inline void require(shmfifo_code code) {
    if (OPAL_UNLIKELY(code < 0)) fail_with(code);
}

/* A step of starting returns its *fault*: null, or why it failed. That ends a job that asked for the
 * component, but not one that can go on without it. The text lasts until the next fault. */
enum { FAULT_ROOM = 1024 };
__attribute__((format(printf, 1, 2))) const char *describe_fault(const char *format, ...);

static inline const char *fault_of(shmfifo_code code) { return code < 0 ? shmfifo_last_error() : NULL; }

static inline void insist(const char *fault) {
    if (fault) fail("%s", fault);
}

/* Packs up to `size` bytes, and returns how many. */
static inline size_t pack_up_to(opal_convertor_t *convertor, void *to, size_t size) {
    struct iovec room = {to, size};
    uint32_t count = 1;
    if (opal_convertor_pack(convertor, &room, &count, &size) < 0) fail("cannot pack a datatype");
    return size;
}

/* settings.c */

/* One of the library's settings, as an MCA parameter of the same name. A null name ends a list. */
typedef struct {
    const char *name, *help;
    char *value;
    /* Its number among Open MPI's parameters. */
    int index;
} setting;

/* The settings that both components have. */
#define COMMON_SETTINGS                                                                                      \
    {"dir", "The directory of the job's shared file", NULL, 0},                                              \
    {"free_list_limit", "The slots in each lane, and the most fragments in each rank's pool", NULL, 0},      \
    {"fragment_size", "The bytes in the largest fragment, such as 64k", NULL, 0},                            \
    {"pool_size", "The most bytes in each rank's pool of fragments, such as 4M", NULL, 0},                   \
    {"attach_timeout", "How long MPI_Init waits for the file and its other ranks, such as 2min", NULL, 0},   \
    {"keep", "Whether the file stays after the job, for a post-mortem: on or off", NULL, 0},                 \
    {"kernel_copy", "Whether the kernel may copy large messages: on or off", NULL, 0}

/* A component's parameters. */
typedef struct {
    const mca_base_component_t *component;
    /* How their full names start. */
    const char *prefix;
    setting *list;
    /* The parameter `report`. */
    bool wants_report;
    /* The settings in force, from `read_settings` until `forget_settings`. */
    shmfifo_config *config;
} parameters;

void register_settings(parameters *own);
const char *read_settings(parameters *own);
void forget_settings(parameters *own);
/* Whether a setting has this value in force, and the value of one that is a size. */
bool has_value(const shmfifo_config *config, const char *name, const char *value);
static inline bool is_on(const shmfifo_config *config, const char *name) { return has_value(config, name, "on"); }
size_t size_in(const shmfifo_config *config, const char *name);
/* Whether the job has set one of the library's settings, as a parameter or as a variable. */
bool is_given(const parameters *own, const char *name);
/* Whether another component's parameter exists, and is neither zero nor empty. */
bool is_parameter_set(const char *name);

/* spelling.c */

/* Warns of each parameter that has been given, starts with `prefix`, and has not been registered. */
void warn_of_misspellings(const char *prefix);

/* job.c */

/* This job's processes on this machine. A process's place among them is its rank in the segment. */
typedef struct {
    opal_vpid_t *vpids;
    uint32_t ranks, rank;
} neighbours;

extern neighbours local;

typedef char segment_name[64];

/* Fills `local`, unless that has been done. */
const char *list_neighbours(void);
/* A process's rank in the segment, or -1 if it is on another machine or of another job. */
int local_rank_of(opal_process_name_t name);
static inline bool spans_machines(void) { return local.ranks < ompi_process_info.num_procs; }
const char *draw_name(const char *framework, segment_name name);
/* Has the first local rank publish a name for the component's segment. It must come before the
 * exchange in MPI_Init, and `learn_name` after it. */
void announce_segment(const parameters *own, segment_name name);
void learn_name(const parameters *own, segment_name name);
/* Creates the segment in the first local rank, and opens it in the others. */
shmfifo_segment *join_segment(const char *name, const shmfifo_config *config);
/* The room that is left in a directory's file system, or 0 if that cannot be found. */
uint64_t free_bytes(const char *directory);
