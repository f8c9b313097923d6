/* Warning of parameters that are meant for a component but misspelt, which Open MPI ignores. */
#include "common.h"

#include "opal/mca/base/mca_base_vari.h"
#include "opal/util/argv.h"
#include "opal/util/opal_environ.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* How many letters one name has and the other lacks, in any order. A name's start is as good as it. */
static int distance(const char *one, const char *other) {
    if (strncmp(one, other, strlen(other)) == 0) return 0;
    int surplus[UCHAR_MAX + 1] = {0}, sum = 0;
    for (; *one; one++) surplus[tolower((unsigned char)*one)]++;
    for (; *other; other++) surplus[tolower((unsigned char)*other)]--;
    for (int letter = 0; letter <= UCHAR_MAX; letter++) sum += abs(surplus[letter]);
    return sum;
}

static void check(const char *prefix, const char *name) {
    if (strncmp(name, prefix, strlen(prefix)) != 0) return;
    const char *nearest = "";
    for (int index = 0; index < mca_base_var_get_count(); index++) {
        const mca_base_var_t *known;
        if (mca_base_var_get(index, &known) != OPAL_SUCCESS) continue;
        if (strncmp(known->mbv_full_name, prefix, strlen(prefix)) != 0) continue;
        if (strcmp(known->mbv_full_name, name) == 0) return;
        if (distance(known->mbv_full_name, name) < distance(nearest, name)) nearest = known->mbv_full_name;
    }
    fprintf(stderr, "shmfifo: warning: %s is not a parameter and is ignored: did you mean %s?\n", name, nearest);
}

static void check_files(const char *prefix) {
    const char **list = NULL;
    int index = mca_base_var_find(NULL, "mca", "base", "param_files");
    if (index < 0 || mca_base_var_get_value(index, &list, NULL, NULL) != OPAL_SUCCESS || !*list) return;
    char **paths = opal_argv_split(*list, ',');
    opal_list_t values;
    OBJ_CONSTRUCT(&values, opal_list_t);
    for (char **path = paths; path && *path; path++) mca_base_parse_paramfile(*path, &values);
    mca_base_var_file_value_t *value;
    OPAL_LIST_FOREACH(value, &values, mca_base_var_file_value_t) check(prefix, value->mbvfv_var);
    OPAL_LIST_DESTRUCT(&values);
    opal_argv_free(paths);
}

void warn_of_misspellings(const char *prefix) {
    if (opal_process_info.my_local_rank != 0) return;
    /* mpirun hands its own `--mca` options to the ranks as variables. */
    for (char **variable = environ; *variable; variable++) {
        char name[128];
        if (sscanf(*variable, OPAL_MCA_PREFIX "%127[^=]", name) == 1) check(prefix, name);
    }
    check_files(prefix);
}
