/* Partitioned sends and receives, which Open MPI 5 moves on from its progress engine alone. Nothing
 * tells us when they have work, so a rank that uses them polls. */
#include "pml.h"

#ifdef HAS_PARTITIONED_SENDS

static mca_part_base_module_t stock;

static int psend_init(const void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return stock.part_psend_init(base, parts, count, type, peer, tag, comm, info, handle);
}

static int precv_init(void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return stock.part_precv_init(base, parts, count, type, peer, tag, comm, info, handle);
}

void poll_once_partitions_are_used(void) {
    stock = mca_part;
    mca_part.part_psend_init = psend_init;
    mca_part.part_precv_init = precv_init;
}

#else

void poll_once_partitions_are_used(void) {}

#endif
