/* The coll component's module: what it keeps for one communicator. */
#pragma once

#include "call.h"

#include "ompi/mca/coll/coll.h"

/* The calls that may be passed on to the component below. */
#define EACH_PASSED_ON(act)                                                                                    \
    act(barrier) act(bcast) act(reduce) act(allreduce) act(gather) act(allgather) act(alltoall) act(alltoallv) \
    act(ialltoall) act(ialltoallv) act(reduce_scatter) act(reduce_scatter_block) act(ireduce) act(iallreduce)  \
    act(ireduce_scatter) act(ireduce_scatter_block) act(iallgather) act(allgatherv) act(iallgatherv)

#define FIELDS(name) mca_coll_base_module_##name##_fn_t name; mca_coll_base_module_t *name##_module;

typedef struct {
    union {
        mca_coll_base_module_t super;
        char room[sizeof(mca_coll_base_module_t) + COLL_MODULE_GROWTH];
    };
    struct {
        EACH_PASSED_ON(FIELDS)
    } below;
    /* For a communicator that spans machines, where its members are. Its first collective finds that out. */
    struct machines *machines;
} coll_module;

#define PASS_ON(module, name, ...) ((coll_module *)module)->below.name(__VA_ARGS__, ((coll_module *)module)->below.name##_module)
