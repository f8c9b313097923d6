/* A user's buffer, as MPI gives it. */
#pragma once

#include "state.h"

#include "ompi/datatype/ompi_datatype.h"

typedef struct {
    void *base;
    size_t count;
    ompi_datatype_t *type;
} data;

static inline size_t size_of(data user) { return user.count * user.type->super.size; }

static inline bool has_no_gaps(const ompi_datatype_t *type) { return type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS; }

static inline bool is_contiguous(data user) {
    return has_no_gaps(user.type) || size_of(user) == 0 ||
           (user.count == 1 && (user.type->super.flags & OPAL_DATATYPE_FLAG_CONTIGUOUS));
}

/* Where contiguous data starts. The base may be MPI_BOTTOM, which is null. */
static inline void *start_of(data user) { return (void *)((uintptr_t)user.base + user.type->super.true_lb); }

void pack(data user, void *to);
void unpack(const void *from, data user);
/* Whether it lies on an accelerator, where the CPU cannot reach it. */
bool is_out_of_reach(data user);
/* The source or the sink for one message with gaps, or null if there is no memory for it. */
shmfifo_parts *new_parts(data user, bool is_receive);
void free_parts(void *parts);
