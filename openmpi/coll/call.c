#include "call.h"

#include "../pml/progress.h"
#include "../pml/wait.h"

#include "opal/datatype/opal_datatype_internal.h"

#include <stdlib.h>

/* What a call allocates. It lasts until the collective has ended. */
typedef struct extras {
    /* For a reduction that is not built in. */
    ompi_op_t *op;
    ompi_datatype_t *type;
    /* A reduction's items if they have gaps, packed, and where its result belongs. */
    void *packed;
    data result;
    /* There is room for a block of input and one of output for each member. */
    size_t used;
    shmfifo_block blocks[];
} extras;

static void *allocate(size_t bytes) {
    void *room = malloc(bytes ?: 1);
    if (!room) fail("out of memory for a collective");
    return room;
}

static extras *extras_of(call *made) {
    if (!made->extras) {
        made->extras = allocate(sizeof(extras) + 2 * made->members * sizeof(shmfifo_block));
        *made->extras = (extras){0};
    }
    return made->extras;
}

__attribute__((noinline)) static void end_extras(void *all) {
    extras *own = all;
    if (own->packed && size_of(own->result)) unpack(own->packed, own->result);
    for (size_t i = 0; i < own->used; i++)
        if (own->blocks[i].parts) free_parts(own->blocks[i].parts);
    free(own->packed);
    free(own);
}

/* Beyond the library's numbers, these have bits of their own in a signature. */
enum { FLOAT_COMPLEX = SHMFIFO_DOUBLE + 1, DOUBLE_COMPLEX, OTHER };

static inline int number_of(int basic) {
    /* Each is one more than the number. */
    static const uint8_t numbers[32] = {
        [OPAL_DATATYPE_INT1] = 1 + SHMFIFO_INT8,    [OPAL_DATATYPE_UINT1] = 1 + SHMFIFO_UINT8,
        [OPAL_DATATYPE_INT2] = 1 + SHMFIFO_INT16,   [OPAL_DATATYPE_UINT2] = 1 + SHMFIFO_UINT16,
        [OPAL_DATATYPE_INT4] = 1 + SHMFIFO_INT32,   [OPAL_DATATYPE_UINT4] = 1 + SHMFIFO_UINT32,
        [OPAL_DATATYPE_INT8] = 1 + SHMFIFO_INT64,   [OPAL_DATATYPE_UINT8] = 1 + SHMFIFO_UINT64,
        [OPAL_DATATYPE_FLOAT4] = 1 + SHMFIFO_FLOAT, [OPAL_DATATYPE_FLOAT_COMPLEX] = 1 + FLOAT_COMPLEX,
        [OPAL_DATATYPE_FLOAT8] = 1 + SHMFIFO_DOUBLE, [OPAL_DATATYPE_DOUBLE_COMPLEX] = 1 + DOUBLE_COMPLEX,
#ifdef OPAL_DATATYPE_LONG
        [OPAL_DATATYPE_LONG] = 1 + (sizeof(long) == 8 ? SHMFIFO_INT64 : SHMFIFO_INT32),
        [OPAL_DATATYPE_UNSIGNED_LONG] = 1 + (sizeof(long) == 8 ? SHMFIFO_UINT64 : SHMFIFO_UINT32),
#endif
    };
    return numbers[basic] ? numbers[basic] - 1 : OTHER;
}

static uint32_t basic_types(const ompi_datatype_t *type) { return type->super.bdt_used & -(1u << OPAL_DATATYPE_FIRST_TYPE); }

/* The set of basic types, which is the same however a signature is spelt. Programs send anything as bytes or
 * as MPI_PACKED, so those agree with all. */
static uint16_t signature_of(const ompi_datatype_t *type) {
    uint16_t signature = 0;
    for (uint32_t left = basic_types(type); left; left &= left - 1) signature |= 1 << number_of(__builtin_ctz(left));
    return signature & (1 << SHMFIFO_INT8 | 1 << SHMFIFO_UINT8) ? 0 : signature;
}

__attribute__((noinline)) static shmfifo_block *add_block(call *made, const shmfifo_buffer *side, data user) {
    shmfifo_block *block = &extras_of(made)->blocks[made->extras->used++];
    *block = (shmfifo_block){start_of(user), size_of(user), NULL};
    if (!is_contiguous(user) && !(block->parts = new_parts(user, side == &made->arguments.output)))
        fail("out of memory for a collective");
    return block;
}

void set_block(call *made, shmfifo_buffer *side, data user) {
    side->signature = signature_of(user.type);
    side->first = is_contiguous(user) ? (shmfifo_block){start_of(user), size_of(user), NULL} : *add_block(made, side, user);
}

void set_blocks(call *made, shmfifo_buffer *side, blocks all) {
    if (!all.counts && has_no_gaps(all.type)) return set_block(made, side, block_of(all, 0));
    side->signature = signature_of(all.type);
    if (has_no_gaps(all.type) && (size_t)made->members <= sizeof *made->lists / sizeof **made->lists) {
        shmfifo_block *list = made->lists[side == &made->arguments.output];
        for (int member = 0; member < made->members; member++)
            list[member] = (shmfifo_block){start_of(block_of(all, member)), size_of(block_of(all, member)), NULL};
        side->list = list;
        return;
    }
    side->list = add_block(made, side, block_of(all, 0));
    for (int member = 1; member < made->members; member++) add_block(made, side, block_of(all, member));
}

int keep_own(call *made, data from, data to) {
    made->arguments.is_in_place = !is_contiguous(from) || !is_contiguous(to);
    if (!made->arguments.is_in_place) return OMPI_SUCCESS;
    return ompi_datatype_sndrcv(from.base, from.count, from.type, to.base, to.count, to.type);
}

bool set_built_in(shmfifo_collective *arguments, ompi_op_t *op, ompi_datatype_t *type) {
    /* Each is one more than the library's operator. */
    static const uint8_t operators[OMPI_OP_NUM_OF_TYPES] = {
        [OMPI_OP_SUM] = 1 + SHMFIFO_SUM,       [OMPI_OP_PROD] = 1 + SHMFIFO_PRODUCT, [OMPI_OP_MIN] = 1 + SHMFIFO_MIN,
        [OMPI_OP_MAX] = 1 + SHMFIFO_MAX,       [OMPI_OP_BAND] = 1 + SHMFIFO_BIT_AND, [OMPI_OP_BOR] = 1 + SHMFIFO_BIT_OR,
        [OMPI_OP_BXOR] = 1 + SHMFIFO_BIT_XOR,  [OMPI_OP_LAND] = 1 + SHMFIFO_AND,     [OMPI_OP_LOR] = 1 + SHMFIFO_OR,
        [OMPI_OP_LXOR] = 1 + SHMFIFO_XOR,
    };
    static const uint8_t sizes[OTHER + 1] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16};
    if (!ompi_op_is_intrinsic(op) || !operators[op->op_type] || !ompi_datatype_is_predefined(type) || !basic_types(type))
        return false;
    int operation = operators[op->op_type] - 1, number = number_of(__builtin_ctz(basic_types(type)));
    if (type->super.size != sizes[number]) return false;
    /* Complex numbers add as pairs of reals. Fortran's compilers differ on what true is. */
    if (number > SHMFIFO_DOUBLE && operation != SHMFIFO_SUM) return false;
    if (number > SHMFIFO_DOUBLE) number += SHMFIFO_FLOAT - FLOAT_COMPLEX;
    bool is_fortran = (type->super.flags & OMPI_DATATYPE_FLAG_DATA_LANGUAGE) == OMPI_DATATYPE_FLAG_DATA_FORTRAN;
    if (operation > (number >= SHMFIFO_FLOAT ? SHMFIFO_MAX : is_fortran ? SHMFIFO_BIT_XOR : SHMFIFO_XOR)) return false;
    arguments->number = number, arguments->operation = operation;
    return true;
}

/* Items travel packed, and an operation wants them as their type lays them out. */
static void combine(void *user, const void *earlier, void *later, size_t len) {
    const extras *own = user;
    ompi_datatype_t *type = own->type;
    size_t count = len / type->super.size;
    if (!own->packed) {
        uintptr_t offset = type->super.true_lb;
        return ompi_op_reduce(own->op, (void *)((uintptr_t)earlier - offset), (void *)((uintptr_t)later - offset), count, type);
    }
    ptrdiff_t gap;
    /* An operation may copy whole structures, with the padding at their ends. */
    size_t span = (opal_datatype_span(&type->super, count, &gap) + 127) & -64;
    char *room = allocate(2 * span);
    data first = {(void *)((uintptr_t)room - gap), count, type}, second = {(void *)((uintptr_t)room + span - gap), count, type};
    unpack(earlier, first), unpack(later, second);
    ompi_op_reduce(own->op, first.base, second.base, count, type);
    pack(second, later);
    free(room);
}

void set_reduction(call *made, ompi_op_t *op, data input, const int *counts, data output) {
    shmfifo_collective *arguments = &made->arguments;
    size_t item = input.type->super.size;
    char *from = start_of(input), *to = start_of(output);
    if (OPAL_UNLIKELY(!set_built_in(arguments, op, input.type))) {
        extras *own = arguments->user = extras_of(made);
        own->op = op, own->type = input.type;
        arguments->combine = combine, arguments->item_size = item;
        arguments->input.signature = arguments->output.signature = signature_of(input.type);
        if (!is_contiguous(input)) pack(input, from = to = own->packed = allocate(size_of(input))), own->result = output;
    }
    bool is_scattered = arguments->kind == SHMFIFO_REDUCE_SCATTER;
    arguments->input.first = (shmfifo_block){from, is_scattered ? size_of(output) : size_of(input), NULL};
    arguments->output.first = (shmfifo_block){to, size_of(output), NULL};
    if (counts) arguments->input.list = extras_of(made)->blocks;
    for (int member = 0; counts && member < made->members; from += counts[member++] * item)
        add_block(made, &arguments->input, (data){from, counts[member] * item, MPI_BYTE});
}

/* Open MPI agrees on a new communicator with collectives of one integer, and takes each next step in its own engine. */
static bool may_make_communicator(const shmfifo_collective *arguments) {
    return arguments->input.first.len == sizeof(int) || arguments->output.first.len == sizeof(int);
}

__attribute__((noinline)) static int start(call *made, ompi_request_t **handle) {
    shmfifo_request started;
    made->arguments.stands_for_blocking = !handle;
    require(shmfifo_collective_start(pml.endpoint, made->group, &made->arguments, &started));
    shmfifo_code code = shmfifo_check(&started, NULL);
    bool is_background = handle && may_make_communicator(&made->arguments);
    if (code == SHMFIFO_AGAIN) {
        int tag = is_background ? MCA_COLL_BASE_TAG_NONBLOCKING_BASE : 0;
        request *run = new_collective(made->comm, address_in(made->group->context + 1, local.rank, tag));
        run->extra = made->extras, run->end_extra = end_extras;
        submit(run, &started);
        return handle ? hand_over(run, OMPI_SUCCESS, handle) : wait_and_free(run, MPI_STATUS_IGNORE);
    }
    if (made->extras) end_extras(made->extras);
    if (is_background) pml.rounds_owed = ROUNDS_TO_SETTLE;
    if (handle) *handle = &ompi_request_empty;
    return error_of_collective(code);
}

int perform(call *made, ompi_request_t **handle) {
    pml.collectives++;
    if (OPAL_UNLIKELY(handle || !may_block())) return start(made, handle);
    shmfifo_code code = shmfifo_collective_run(pml.endpoint, made->group, &made->arguments);
    if (made->extras) end_extras(made->extras);
    return error_of_collective(code);
}
