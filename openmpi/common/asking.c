#include "asking.h"

#include "opal_config.h"

#include "opal/constants.h"
#include "opal/mca/base/mca_base_var.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool is_asked_for(const char *framework) {
    const char **value = NULL;
    int index = mca_base_var_find(NULL, framework, NULL, NULL);
    if (index < 0 || mca_base_var_get_value(index, &value, NULL, NULL) != OPAL_SUCCESS) return false;
    /* A list that starts with ^ names the components to leave out. */
    const char *found = value && *value && **value != '^' ? strstr(*value, "shmfifo") : NULL;
    /* Open MPI loads every PML in the list, but tries only the first. */
    return found && (found == *value || strcmp(framework, "pml") != 0);
}

bool is_first_rank(void) {
    /* Under `srun --mpi=pmi2` there is no PMIx. */
    static const char *const names[] = {"PMIX_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (getenv(names[i])) return strcmp(getenv(names[i]), "0") == 0;
    return true;
}

static bool is_among(const char *word, const char *const *list) {
    while (*list && strcasecmp(word, *list) != 0) list++;
    return *list;
}

bool means_on(const char *word) { return is_among(word, (const char *const[]){"on", "1", "true", "yes", "enabled", NULL}); }
bool means_off(const char *word) { return is_among(word, (const char *const[]){"off", "0", "false", "no", "disabled", "", NULL}); }

void clean_value(const char *value, char *to, size_t room) {
    const char *start = value ? value + strspn(value, " \t\"'") : "";
    int len = strcspn(start, "\t\r\"'#");
    while (len > 0 && start[len - 1] == ' ') len--;
    snprintf(to, room, "%.*s", len, start);
}

bool is_enabled(bool complains) {
    /* It is text, because Open MPI's own flags do not take on and off as our other settings do. */
    static char *value;
    int index = mca_base_var_find("ompi", "pml", "shmfifo", "enable");
    const char **current = NULL;
    if (index < 0 || mca_base_var_get_value(index, &current, NULL, NULL) != OPAL_SUCCESS) {
        value = "off";
        index = mca_base_var_register("ompi", "pml", "shmfifo", "enable",
                                      "Whether shmfifo stands beside the PML that Open MPI chooses, and "
                                      "carries the communicators that lie on one machine: on or off",
                                      MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_1,
                                      MCA_BASE_VAR_SCOPE_READONLY, &value);
        if (index < 0 || mca_base_var_get_value(index, &current, NULL, NULL) != OPAL_SUCCESS) return false;
    }
    char word[32];
    clean_value(*current, word, sizeof word);
    if (complains && !means_on(word) && !means_off(word) && is_first_rank())
        fprintf(stderr, "shmfifo: warning: pml_shmfifo_enable cannot be `%s`, so it is off: use on or off\n", word);
    return means_on(word);
}
