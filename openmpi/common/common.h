/* What the BTL and the PML share: whether to run at all, their settings, and the job's segment.
 * Each component links a private copy. */
#ifndef SHMFIFO_OMPI_COMMON_H
#define SHMFIFO_OMPI_COMMON_H

#include "ompi_config.h"

#include "opal/mca/mca.h"
#include "opal/util/proc.h"

#include <shmfifo.h>

#if OMPI_MAJOR_VERSION != 4 || OMPI_MINOR_VERSION != 1
#error "the shmfifo components need the headers of Open MPI 4.1"
#endif

#define EXPORTED __attribute__((visibility("default")))

/* gate.c */

/* Whether the job named shmfifo in the component's framework, as in `--mca btl self,shmfifo`. */
bool is_asked_for(const mca_base_component_t *component);
/* Whether the running Open MPI has the layouts that we were compiled for. If not, a job that asked
 * for the component ends with the reason. Until this holds, nothing else of Open MPI may be used. */
bool admit_series(const mca_base_component_t *component);
/* Ends the job. The first rank on this machine to do so prints its reason. */
__attribute__((noreturn, cold, format(printf, 1, 2))) void fail(const char *format, ...);
/* The same for a call of the library that has failed. */
__attribute__((noreturn, cold)) void fail_with(shmfifo_code code);

static inline void require(shmfifo_code code) {
    if (OPAL_UNLIKELY(code < 0)) fail_with(code);
}

/* layouts.c */

/* Whether a structure of the running Open MPI 4.1 differs from the build's. If so, it says how. */
bool find_other_layout(char *difference, size_t room);

/* settings.c */

/* One of the library's settings, as an MCA parameter of the same name. A null name ends a list. */
typedef struct {
    const char *name, *help;
    char *value;
    /* Its number among Open MPI's parameters. */
    int index;
} setting;

/* The parameter `report`. */
extern bool wants_report;
/* The settings, from `read_settings` until `forget_job`. */
extern shmfifo_config *job_config;

/* Registers the segment's settings, `report`, and the component's `own` settings if it has any. */
void register_settings(const mca_base_component_t *component, setting *own);
void read_settings(const mca_base_component_t *component, const setting *own);
/* The value in force of a setting that is on or off. */
bool is_on(const char *name);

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

/* Fills `local`, and has its first rank publish a name for the segment. It must come before the
 * exchange in MPI_Init, and `open_segment` after it. */
void meet_neighbours(const mca_base_component_t *component);
shmfifo_segment *open_segment(const mca_base_component_t *component);
/* A process's rank in the segment, or -1 if it is on another machine or of another job. */
int local_rank_of(opal_process_name_t name);
void forget_job(void);

#endif
