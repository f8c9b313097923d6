/* How much of a long message its receive has room for.
 *
 * ob1 asks `btl_get` for the whole message even if the receive is shorter, and reports the truncation
 * only afterwards. Doing as asked would write past the user's buffer. So we find the receive through
 * ob1's record of the get, which it passes as the callback's data. */
#include "btl.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/pml_base_request.h"

/* The end of that record. Its header is not installed, so each use checks the fields that we know. */
typedef struct {
    size_t size, unused_count;
    const mca_pml_base_request_t *receive;
    uint32_t unused_retries;
    void (*unused_callback)(void);
    uint64_t offset;
    const void *to, *unused_handle;
    uint64_t address;
    uint8_t unused_remote_handle[MCA_BTL_REG_HANDLE_MAX_SIZE];
} record_end;

size_t bytes_that_fit(const void *callback_data, const void *to, uint64_t address, size_t size) {
    size_t record_size = ((const opal_object_t *)callback_data)->obj_class->cls_sizeof;
    const record_end *record = (const record_end *)((const char *)callback_data + record_size) - 1;
    if (record_size < sizeof *record || record->size != size || record->offset != 0 || record->to != to ||
        record->address != address || record->receive->req_type != MCA_PML_REQUEST_RECV)
        fail("this Open MPI's ob1 describes a long receive in a way that the BTL does not know: "
             "add `--mca btl_shmfifo_kernel_copy off`");
    if (is_on_accelerator(&record->receive->req_convertor))
        fail("the BTL cannot have the kernel copy to an accelerator: add `--mca btl_shmfifo_kernel_copy off`");
    size_t room = record->receive->req_count * record->receive->req_datatype->super.size;
    return room < size ? room : size;
}
