/* Open MPI does not say whether its progress callbacks have work, so we watch what gives them any. */
#include "background.h"

#include "ompi/mca/coll/base/base.h"
#include "opal/runtime/opal_progress.h"

#include <string.h>

/* MPI_Comm_idup is a chain of collectives. It takes one round of progress to see that a link has
 * ended and one to start the next, so after this many idle rounds no chain is left. */
enum { ROUNDS_TO_SETTLE = 4 };

static const size_t none = 0, unknown = 1;
background_work background = {.collectives = &none};

/* How the component of coll/libnbc begins in the 4.1 series. Its header is not installed. Tags alone
 * would miss a collective whose first round sends and receives nothing. */
typedef struct {
    mca_coll_base_component_t component;
    opal_free_list_t spare;
    opal_list_t under_way;
} libnbc_prefix;

void watch_background(void) {
    background.is_unsettled = true;
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_coll_base_framework.framework_components,
                      mca_base_component_list_item_t) {
        if (strcmp(item->cli_component->mca_component_name, "libnbc") != 0) continue;
        const opal_list_t *list = &((const libnbc_prefix *)item->cli_component)->under_way;
        /* If it is not laid out as we think, always polling is still correct. */
        bool is_list = list->super.obj_class == OBJ_CLASS(opal_list_t);
        background.collectives = is_list ? &list->opal_list_length : &unknown;
    }
}

bool settle_background(void) {
    /* Another thread could start such work while we were blocked. */
    if (opal_using_threads()) return false;
    background.is_unsettled = false;
    background.communicators = handles_in(&ompi_comm_f_to_c_table);
    for (int round = 0; round < ROUNDS_TO_SETTLE; round++) {
        opal_progress();
        background.is_unsettled |= has_background_work();
    }
    return !background.is_unsettled;
}
