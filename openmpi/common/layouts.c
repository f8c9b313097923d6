/* Whether the running Open MPI lays out its structures as our headers do.
 *
 * Options such as CUDA support, debugging and heterogeneous jobs add fields within one release.
 * Each class records its structure's size, so we compare those that we allocate, embed or read. */
#include "common.h"

/* Leaves out a header that the requests do not need, and that includes one that is not installed. */
#define _PERUSE_INTERNAL_H_
#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/pml_base_sendreq.h"
#include "ompi/message/message.h"
#include "ompi/proc/proc.h"
#include "ompi/request/request.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/mca/btl/base/base.h"

#include <stdio.h>

#define LAYOUT(type) {#type, OBJ_CLASS(type), sizeof(type)}

bool find_other_layout(char *difference, size_t room) {
    /* Parts come before what contains them, so that the first difference is the cause. */
    static const struct {
        const char *name;
        const opal_class_t *class;
        size_t size;
    } layouts[] = {
        LAYOUT(opal_object_t),
        LAYOUT(opal_mutex_t),
        LAYOUT(opal_list_item_t),
        LAYOUT(opal_list_t),
        LAYOUT(opal_free_list_item_t),
        LAYOUT(opal_free_list_t),
        LAYOUT(opal_pointer_array_t),
        LAYOUT(opal_datatype_t),
        LAYOUT(opal_convertor_t),
        LAYOUT(opal_proc_t),
        LAYOUT(mca_btl_base_descriptor_t),
        LAYOUT(ompi_proc_t),
        LAYOUT(ompi_group_t),
        LAYOUT(ompi_datatype_t),
        LAYOUT(ompi_communicator_t),
        LAYOUT(ompi_request_t),
        LAYOUT(ompi_message_t),
        LAYOUT(mca_pml_base_send_request_t),
    };
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        /* The references are weak, so a class that is missing is null. */
        const opal_class_t *volatile class = layouts[i].class;
        size_t size = class ? class->cls_sizeof : 0;
        if (size == layouts[i].size) continue;
        snprintf(difference, room, "%s has %zu bytes here, and had %zu", layouts[i].name, size, layouts[i].size);
        return true;
    }
    return false;
}
