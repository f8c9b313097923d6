/* One collective, from MPI's arguments to the library's, and then to its end. */
#pragma once

#include "../pml/request.h"

#include "ompi/op/op.h"

typedef struct {
    shmfifo_collective arguments;
    ompi_communicator_t *comm;
    /* The members of the communicator that take part, and how many they are. */
    const shmfifo_group *group;
    int members;
    /* What it has allocated, or null. */
    struct extras *extras;
    /* The lists of a v form among few members, if its blocks have no gaps. */
    shmfifo_block lists[2][8];
} call;

/* GCC would clear the whole with a string instruction, which takes as long as the rest of a short collective. */
static inline void begin_call(call *made, shmfifo_kind kind, int root, ompi_communicator_t *comm, const shmfifo_group *group, int members) {
    shmfifo_collective *arguments = &made->arguments;
    arguments->kind = kind, arguments->root = root, arguments->is_in_place = arguments->is_ragged = false, arguments->combine = NULL;
    arguments->input = arguments->output = (shmfifo_buffer){0};
    made->comm = comm, made->group = group, made->members = members, made->extras = NULL;
}

/* A buffer with a block for each member. The lists are null unless the call is a v form. */
typedef struct {
    void *base;
    size_t count;
    const int *counts, *offsets;
    ompi_datatype_t *type;
} blocks;

static inline data block_of(blocks all, int member) {
    ptrdiff_t offset = all.offsets ? all.offsets[member] : (ptrdiff_t)all.count * member;
    void *base = (void *)((uintptr_t)all.base + offset * (all.type->super.ub - all.type->super.lb));
    return (data){base, all.counts ? (size_t)all.counts[member] : all.count, all.type};
}

/* Each describes a call's input or output, which is `side`. */
void set_block(call *made, shmfifo_buffer *side, data user);
void set_blocks(call *made, shmfifo_buffer *side, blocks all);
/* Has the block that a member has for itself copied. It returns an MPI error. */
int keep_own(call *made, data from, data to);

/* Whether the library has a built-in reduction for this. If so, it sets it. */
bool set_built_in(shmfifo_collective *arguments, ompi_op_t *op, ompi_datatype_t *type);
/* Describes any reduction. `counts` gives the input's blocks if they differ, and `output` may have no items. */
void set_reduction(call *made, ompi_op_t *op, data input, const int *counts, data output);

/* Runs the call, or starts it if there is a `handle`. It returns an MPI error. */
int perform(call *made, ompi_request_t **handle);
