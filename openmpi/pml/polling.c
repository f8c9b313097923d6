#include "polling.h"

#include "wait.h"

/* Open MPI's tests look before they poll, so alone they would miss what is ready to end. */
static inline void catch_up(void) {
    if (!shmfifo_is_quiet(pml.lookout)) complete_ended(true);
}

static int test_one(ompi_request_t **handle, int *completed, ompi_status_public_t *status) {
    catch_up();
    return stock.req_test(handle, completed, status);
}

static int test_all(size_t count, ompi_request_t **handles, int *completed, ompi_status_public_t *statuses) {
    catch_up();
    return stock.req_test_all(count, handles, completed, statuses);
}

static int test_any(size_t count, ompi_request_t **handles, int *index, int *completed, ompi_status_public_t *status) {
    catch_up();
    return stock.req_test_any(count, handles, index, completed, status);
}

static int test_some(size_t count, ompi_request_t **handles, int *completed, int *indices,
                     ompi_status_public_t *statuses) {
    catch_up();
    return stock.req_test_some(count, handles, completed, indices, statuses);
}

void start_polling(void) {
    pml.is_polling = true;
    ompi_request_fns_t calls = stock;
    calls.req_test = test_one, calls.req_test_all = test_all;
    calls.req_test_any = test_any, calls.req_test_some = test_some;
    ompi_request_functions = calls;
}

#ifdef HAS_PARTITIONED_SENDS

static mca_part_base_module_t partitions;

static int psend_init(const void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return partitions.part_psend_init(base, parts, count, type, peer, tag, comm, info, handle);
}

static int precv_init(void *base, size_t parts, size_t count, ompi_datatype_t *type, int peer, int tag,
                      ompi_communicator_t *comm, ompi_info_t *info, ompi_request_t **handle) {
    start_polling();
    return partitions.part_precv_init(base, parts, count, type, peer, tag, comm, info, handle);
}

void poll_once_partitions_are_used(void) {
    partitions = mca_part;
    mca_part.part_psend_init = psend_init;
    mca_part.part_precv_init = precv_init;
}

#else

void poll_once_partitions_are_used(void) {}

#endif
