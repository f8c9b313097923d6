/* Datatypes with gaps. The library moves plain bytes, so they are packed and unpacked whole. */
#include "pml.h"

#include "opal/datatype/opal_convertor.h"

void pack(data user, void *to) {
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &user.type->super, user.count,
                                             user.base, 0, &convertor);
    size_t len = size_of(user);
    struct iovec bytes = {to, len};
    uint32_t count = 1;
    if (opal_convertor_pack(&convertor, &bytes, &count, &len) < 0) fail("cannot pack a datatype");
    OBJ_DESTRUCT(&convertor);
}

void unpack(data user, const void *from, size_t len) {
    if (len == 0) return;
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &user.type->super, user.count,
                                             user.base, 0, &convertor);
    struct iovec bytes = {(void *)from, len};
    uint32_t count = 1;
    if (opal_convertor_unpack(&convertor, &bytes, &count, &len) < 0) fail("cannot unpack a datatype");
    OBJ_DESTRUCT(&convertor);
}
