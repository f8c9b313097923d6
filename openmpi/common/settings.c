/* The library's settings as MCA parameters. They are text, so that the library alone reads and
 * checks them, and one that is not set leaves its SHMFIFO_* variable or its default in force. */
#include "common.h"

#include "opal/mca/base/mca_base_var.h"

#include <stdio.h>
#include <string.h>

bool wants_report;
shmfifo_config *job_config;

static setting segment_settings[] = {
    {"dir", "The directory of the job's shared file", NULL, 0},
    {"free_list_limit", "The slots in each lane, and the most fragments in each rank's pool", NULL, 0},
    {"fragment_size", "The bytes in the largest fragment, such as 64k", NULL, 0},
    {"pool_size", "The most bytes in each rank's pool of fragments, such as 4M", NULL, 0},
    {"attach_timeout", "How long MPI_Init waits for the file and its other ranks, such as 2min", NULL, 0},
    {"keep", "Whether the file stays after the job, for a post-mortem: on or off", NULL, 0},
    {0},
};

static void register_list(const mca_base_component_t *component, setting *list) {
    for (; list && list->name; list++) {
        /* Open MPI copies the default, which is there only for ompi_info to show. */
        char standard[64];
        list->value = shmfifo_config_get(NULL, list->name, standard, sizeof standard) < 0 ? NULL : standard;
        list->index = mca_base_component_var_register(component, list->name, list->help, MCA_BASE_VAR_TYPE_STRING,
                                                      NULL, 0, 0, OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY,
                                                      &list->value);
    }
}

void register_settings(const mca_base_component_t *component, setting *own) {
    register_list(component, segment_settings);
    register_list(component, own);
    wants_report = false;
    mca_base_component_var_register(component, "report",
                                    "Have each rank print what it carried, in MPI_Finalize",
                                    MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_1,
                                    MCA_BASE_VAR_SCOPE_READONLY, &wants_report);
}

static void apply(const mca_base_component_t *component, const setting *list) {
    for (; list && list->name; list++) {
        mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
        mca_base_var_get_value(list->index, NULL, &source, NULL);
        if (source == MCA_BASE_VAR_SOURCE_DEFAULT) continue;
        if (list->value && *list->value && shmfifo_config_set(job_config, list->name, list->value) < 0)
            fail("%s_shmfifo_%s: %s", component->mca_type_name, list->name, shmfifo_last_error());
    }
}

void read_settings(const mca_base_component_t *component, const setting *own) {
    char prefix[64];
    snprintf(prefix, sizeof prefix, "%s_%s_", component->mca_type_name, component->mca_component_name);
    require(shmfifo_name_settings(prefix));
    warn_of_misspellings(prefix);
    require(shmfifo_config_new(&job_config));
    apply(component, segment_settings);
    apply(component, own);
}

bool is_on(const char *name) {
    char value[8];
    require(shmfifo_config_get(job_config, name, value, sizeof value));
    return strcmp(value, "on") == 0;
}
