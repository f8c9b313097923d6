/* The library's settings as MCA parameters. They are text, so that the library alone reads and
 * checks them, and one that is not set leaves its SHMFIFO_* variable or its default in force. */
#include "common.h"

#include "opal/mca/base/mca_base_var.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void register_settings(parameters *own) {
    for (setting *each = own->list; each->name; each++) {
        /* Open MPI copies the default, which is there only for ompi_info to show. */
        char standard[64];
        each->value = shmfifo_config_get(NULL, each->name, standard, sizeof standard) < 0 ? NULL : standard;
        each->index = mca_base_component_var_register(own->component, each->name, each->help,
                                                      MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1,
                                                      MCA_BASE_VAR_SCOPE_READONLY, &each->value);
    }
    own->wants_report = false;
    mca_base_component_var_register(own->component, "report",
                                    "Have each rank print what it carried, in MPI_Finalize",
                                    MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_1,
                                    MCA_BASE_VAR_SCOPE_READONLY, &own->wants_report);
}

static bool is_set(const setting *one) {
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    mca_base_var_get_value(one->index, NULL, &source, NULL);
    return source != MCA_BASE_VAR_SOURCE_DEFAULT && one->value && *one->value;
}

bool is_given(const parameters *own, const char *name) {
    char variable[64];
    snprintf(variable, sizeof variable, "SHMFIFO_%s", name);
    for (char *letter = variable; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z') *letter += 'A' - 'a';
    const setting *each = own->list;
    while (each->name && strcmp(each->name, name) != 0) each++;
    return getenv(variable) || (each->name && is_set(each));
}

const char *read_settings(parameters *own) {
    warn_of_misspellings(own->prefix);
    if (shmfifo_config_new(&own->config) < 0) return shmfifo_last_error();
    for (const setting *each = own->list; each->name; each++) {
        if (is_set(each) && shmfifo_config_set(own->config, each->name, each->value) < 0)
            return describe_fault("%s%s: %s", own->prefix, each->name, shmfifo_last_error());
    }
    return NULL;
}

void forget_settings(parameters *own) {
    shmfifo_config_free(own->config);
    own->config = NULL;
}

bool has_value(const shmfifo_config *config, const char *name, const char *value) {
    char found[64];
    require(shmfifo_config_get(config, name, found, sizeof found));
    return strcmp(found, value) == 0;
}

size_t size_in(const shmfifo_config *config, const char *name) {
    char value[64];
    size_t bytes;
    require(shmfifo_config_get(config, name, value, sizeof value));
    require(shmfifo_parse_size(value, &bytes));
    return bytes;
}

bool is_parameter_set(const char *name) {
    int index;
    const mca_base_var_t *parameter;
    if (mca_base_var_find_by_name(name, &index) != OPAL_SUCCESS || mca_base_var_get(index, &parameter) != OPAL_SUCCESS)
        return false;
    const mca_base_var_storage_t *value = parameter->mbv_storage;
    if (parameter->mbv_type == MCA_BASE_VAR_TYPE_STRING) return value->stringval && *value->stringval;
    return parameter->mbv_type == MCA_BASE_VAR_TYPE_BOOL ? value->boolval : value->intval != 0;
}
