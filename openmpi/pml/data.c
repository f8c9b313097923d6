/* Datatypes with gaps. Open MPI's convertor packs them straight to where their bytes travel, and
 * unpacks them from there. */
#include "data.h"

#include "opal/datatype/opal_datatype_internal.h"

#include <stdlib.h>
#include <string.h>

/* No basic element is longer. */
enum { MOST_ELEMENT = 64, MOST_MEASURED = 4096 };

/* What unpack_whole_elements measures with. The bytes are here because a thread's stack may be small. */
typedef struct {
    opal_convertor_t convertor;
    char bytes[MOST_MEASURED], ignored[MOST_MEASURED];
} ruler;

typedef struct {
    /* It is first, so that the rest can be found from it. */
    shmfifo_parts parts;
    opal_convertor_t convertor;
    /* The bytes of an element that the end of the last chunk cut: packed and not yet sent, or
     * received and not yet unpacked. */
    size_t carried_from, carried_to;
    char carried[MOST_ELEMENT];
    /* Only unpack_whole_elements has one. */
    ruler ruler[];
} packer;

static void pack_chunk(void *user, size_t offset, void *to, size_t len) {
    (void)offset;
    packer *state = user;
    for (size_t done = 0; done < len;) {
        if (state->carried_from == state->carried_to) {
            if ((done += pack_up_to(&state->convertor, (char *)to + done, len - done)) == len) return;
            state->carried_from = 0;
            state->carried_to = pack_up_to(&state->convertor, state->carried, MOST_ELEMENT);
            if (!state->carried_to) fail("a datatype packed to less than its size");
        }
        size_t part = state->carried_to - state->carried_from;
        if (part > len - done) part = len - done;
        memcpy((char *)to + done, state->carried + state->carried_from, part);
        state->carried_from += part, done += part;
    }
}

static void unpack_chunk(void *user, size_t offset, void *from, size_t len) {
    (void)offset;
    struct iovec bytes = {from, len};
    uint32_t count = 1;
    if (opal_convertor_unpack(&((packer *)user)->convertor, &bytes, &count, &len) < 0)
        fail("cannot unpack a datatype");
}

/* Open MPI overruns its stack when it unpacks part of an element of over 16 bytes. A convertor packs
 * only whole elements, so a second one, which packs the receive's buffer, finds where they end. */
static void unpack_whole_elements(void *user, size_t offset, void *from, size_t len) {
    packer *state = user;
    char *bytes = state->ruler->bytes;
    for (size_t done = 0, part; done < len; done += part) {
        size_t held = state->carried_to;
        part = len - done < MOST_MEASURED - held ? len - done : MOST_MEASURED - held;
        memcpy(bytes, state->carried, held);
        memcpy(bytes + held, (char *)from + done, part);
        size_t whole = pack_up_to(&state->ruler->convertor, state->ruler->ignored, held + part);
        if (whole) unpack_chunk(state, offset, bytes, whole);
        state->carried_to = held + part - whole;
        if (state->carried_to > MOST_ELEMENT) fail("a datatype packed to less than its size");
        memcpy(state->carried, bytes + whole, state->carried_to);
    }
}

static void prepare_to_pack(opal_convertor_t *convertor, data user) {
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, &user.type->super, user.count,
                                             user.base, 0, convertor);
}

static void prepare_to_unpack(opal_convertor_t *convertor, data user) {
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, &user.type->super, user.count,
                                             user.base, 0, convertor);
}

void unpack(const void *from, data user) {
    if (is_contiguous(user)) return (void)memcpy(start_of(user), from, size_of(user));
    packer state;
    prepare_to_unpack(&state.convertor, user);
    unpack_chunk(&state, 0, (void *)from, size_of(user));
    OBJ_DESTRUCT(&state.convertor);
}

void pack(data user, void *to) {
    if (is_contiguous(user)) return (void)memcpy(to, start_of(user), size_of(user));
    opal_convertor_t convertor;
    prepare_to_pack(&convertor, user);
    pack_up_to(&convertor, to, size_of(user));
    OBJ_DESTRUCT(&convertor);
}

bool is_out_of_reach(data user) {
    opal_convertor_t convertor;
    prepare_to_pack(&convertor, user);
    bool is_out = size_of(user) > 0 && is_on_accelerator(&convertor);
    OBJ_DESTRUCT(&convertor);
    return is_out;
}

shmfifo_parts *new_parts(data user, bool is_receive) {
    bool needs_ruler = is_receive && user.type->super.bdt_used >> OPAL_DATATYPE_LONG_DOUBLE_COMPLEX & 1;
    packer *state = malloc(sizeof *state + needs_ruler * sizeof *state->ruler);
    if (!state) return NULL;
    state->parts = (shmfifo_parts){.callback = is_receive ? unpack_chunk : pack_chunk, .user = state};
    state->carried_from = state->carried_to = 0;
    /* A receive's count may be far above any message's, and even overflow. */
    if (__builtin_mul_overflow(user.count, user.type->super.size, &state->parts.len))
        state->parts.len = SIZE_MAX;
    if (needs_ruler) {
        state->parts.callback = unpack_whole_elements;
        prepare_to_pack(&state->ruler->convertor, user);
    }
    if (is_receive) prepare_to_unpack(&state->convertor, user);
    else prepare_to_pack(&state->convertor, user);
    return &state->parts;
}

void free_parts(void *parts) {
    if (((shmfifo_parts *)parts)->callback == unpack_whole_elements) OBJ_DESTRUCT(&((packer *)parts)->ruler->convertor);
    OBJ_DESTRUCT(&((packer *)parts)->convertor);
    free(parts);
}
