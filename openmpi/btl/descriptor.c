/* Descriptors: what ob1 fills in for each send. */
#include "btl.h"

#include <stdlib.h>

/* Beyond this many, the descriptors of a burst go back to the allocator. */
enum { MOST_SPARES = 1024 };

static descriptor *take(void) {
    lock();
    descriptor *send = btl.spare;
    if (send) {
        btl.spare = send->next;
        btl.spares--;
    }
    unlock();
    if (OPAL_UNLIKELY(!send)) {
        /* If we returned nothing, ob1 would let later sends go first. */
        if (!(send = malloc(sizeof *send))) fail("out of memory for a send");
        OBJ_CONSTRUCT(&send->base, mca_btl_base_descriptor_t);
        send->base.des_segments = send->segments;
        send->base.order = MCA_BTL_NO_ORDER;
    }
    return send;
}

static inline descriptor *make(size_t size, uint32_t flags) {
    descriptor *send = take();
    send->heap = NULL;
    if (size > DESCRIPTOR_ROOM && !(send->heap = malloc(size))) fail("out of memory for a send");
    send->segments[0].seg_addr.pval = send->heap ? send->heap : send->room;
    send->segments[0].seg_len = size;
    send->segments[1] = (mca_btl_base_segment_t){0};
    send->base.des_segment_count = 1;
    send->base.des_flags = flags;
    send->base.des_cbfunc = NULL;
    return send;
}

mca_btl_base_descriptor_t *btl_alloc(mca_btl_base_module_t *module, peer *to, uint8_t order,
                                     size_t size, uint32_t flags) {
    (void)to, (void)order;
    return size <= module->btl_max_send_size ? &make(size, flags)->base : NULL;
}

mca_btl_base_descriptor_t *btl_prepare_src(mca_btl_base_module_t *module, peer *to,
                                           opal_convertor_t *convertor, uint8_t order,
                                           size_t reserve, size_t *size, uint32_t flags) {
    (void)to, (void)order;
    if (*size > module->btl_max_send_size - reserve) *size = module->btl_max_send_size - reserve;
    if (needs_packing(convertor)) {
        descriptor *send = make(reserve + *size, flags);
        *size = pack_up_to(convertor, (char *)send->segments[0].seg_addr.pval + reserve, *size);
        send->segments[0].seg_len = reserve + *size;
        return &send->base;
    }
    /* Contiguous bytes stay where they are until they can be copied straight to the segment. */
    descriptor *send = make(reserve, flags);
    opal_convertor_get_current_pointer(convertor, &send->segments[1].seg_addr.pval);
    send->segments[1].seg_len = *size;
    send->base.des_segment_count = 2;
    return &send->base;
}

static void destroy(descriptor *send) {
    OBJ_DESTRUCT(&send->base);
    free(send);
}

int btl_free(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *base) {
    (void)module;
    descriptor *send = (descriptor *)base;
    if (send->heap) free(send->heap);
    lock();
    if (btl.spares < MOST_SPARES) {
        send->next = btl.spare;
        btl.spare = send;
        btl.spares++;
    } else {
        destroy(send);
    }
    unlock();
    return OPAL_SUCCESS;
}

void free_spare_descriptors(void) {
    for (descriptor *send; (send = btl.spare); btl.spares--) {
        btl.spare = send->next;
        destroy(send);
    }
}
