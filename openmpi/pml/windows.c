/* Each component for windows has a function that makes one. Ours stands in for that, and then puts its own
 * functions in the new window's table. */
#include "windows.h"

#include "collectives.h"
#include "recorder.h"
#include "request.h"

#include "ompi/mca/osc/base/base.h"
#include "ompi/win/win.h"

#include <stdlib.h>

enum { BUCKETS = 256, LOCKS = sizeof pml.recorder->locks / sizeof *pml.recorder->locks };

/* What we keep for a window. It is never freed but used again, so that any thread can walk the lists. */
typedef struct window {
    ompi_win_t *win;
    struct window *next;
    ompi_osc_base_module_t own;
    /* Its id is even, and is also that of its shared locks. */
    sequence calls;
} window;

static window *buckets[BUCKETS];

static inline window **bucket_of(const ompi_win_t *win) { return &buckets[(uintptr_t)win / 64 % BUCKETS]; }

static inline window *find(const ompi_win_t *win) {
    /* The acquire pairs with the release in `add_window`. */
    window *each = __atomic_load_n(bucket_of(win), __ATOMIC_ACQUIRE);
    while (LOAD(each->win) != win) each = each->next;
    return each;
}

static window *add_window(ompi_win_t *win) {
    static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&adding);
    window *each = *bucket_of(win);
    /* The acquire pairs with the release in `free_window`. */
    while (each && __atomic_load_n(&each->win, __ATOMIC_ACQUIRE)) each = each->next;
    if (!each) {
        if (!(each = calloc(1, sizeof *each))) fail("out of memory for a window");
        each->next = *bucket_of(win);
        /* Pairs with the acquire in `find`. */
        __atomic_store_n(bucket_of(win), each, __ATOMIC_RELEASE);
    }
    STORE(each->win, win);
    pthread_mutex_unlock(&adding);
    return each;
}

#define ENTRY(name, rank) (shmfifo_recorded){shmfifo_what(CALL_##name, rank, 0), ORIGIN()}
/* Makes one of the component's calls, with the thread known to be in `waiting`. */
#define DURING(entry, waiting, call)                    \
    ({                                                  \
        thread_state *thread = own_state();             \
        const window_call *outer = thread->window;      \
        enter_call(entry), thread->window = &(waiting); \
        int result = call;                              \
        thread->window = outer, leave_call();           \
        result;                                         \
    })

static int fence(int assertions, ompi_win_t *win) {
    window *own = find(win);
    shmfifo_recorded entry = ENTRY(fence, SHMFIFO_ANY);
    add_collective(&own->calls, entry);
    return DURING(entry, ((window_call){.win = win, .group = own->calls.id}), own->own.osc_fence(assertions, win));
}

static int free_window(ompi_win_t *win) {
    window *own = find(win);
    shmfifo_recorded entry = ENTRY(free, SHMFIFO_ANY);
    add_collective(&own->calls, entry);
    int error = DURING(entry, ((window_call){.win = win, .group = own->calls.id}), own->own.osc_free(win));
    end_sequence(&own->calls);
    /* Pairs with the acquire in `add_window`. */
    if (error == OMPI_SUCCESS) __atomic_store_n(&own->win, NULL, __ATOMIC_RELEASE);
    return error;
}

/* Locks beyond those that the recorder has room for are forgotten. */
static int hold(int error, uint64_t id, shmfifo_recorded entry) {
    for (size_t i = 0; i < LOCKS && error == OMPI_SUCCESS; i++) {
        if (LOAD(pml.recorder->locks[i].id)) continue;
        write_call(&pml.recorder->locks[i].call, entry), STORE(pml.recorder->locks[i].id, id);
        break;
    }
    return error;
}

/* Forgets the lock that was taken by such a call, and returns its id. */
static uint64_t forget(const window *own, uint64_t what) {
    for (size_t i = 0; i < LOCKS; i++) {
        uint64_t id = LOAD(pml.recorder->locks[i].id);
        if (id >> 1 == own->calls.id >> 1 && LOAD(pml.recorder->locks[i].call.what) == what) return STORE(pml.recorder->locks[i].id, 0), id;
    }
    return 0;
}

static int lock(int kind, int target, int assertions, ompi_win_t *win) {
    window *own = find(win);
    window_call waiting = {.win = win, .lock = own->calls.id | (kind == MPI_LOCK_EXCLUSIVE), .target = target};
    shmfifo_recorded entry = ENTRY(lock, world_rank_in(win->w_group, target));
    return hold(DURING(entry, waiting, own->own.osc_lock(kind, target, assertions, win)), waiting.lock, entry);
}

static int lock_all(int assertions, ompi_win_t *win) {
    window *own = find(win);
    window_call waiting = {.win = win, .lock = own->calls.id, .target = -1};
    shmfifo_recorded entry = ENTRY(lock_all, SHMFIFO_ANY);
    return hold(DURING(entry, waiting, own->own.osc_lock_all(assertions, win)), waiting.lock, entry);
}

/* Some components wait for a lock only now. */
static int unlock(int target, ompi_win_t *win) {
    window *own = find(win);
    uint32_t rank = world_rank_in(win->w_group, target);
    window_call waiting = {.win = win, .lock = forget(own, shmfifo_what(CALL_lock, rank, 0)), .target = target};
    return DURING(ENTRY(unlock, rank), waiting, own->own.osc_unlock(target, win));
}

static int unlock_all(ompi_win_t *win) {
    window *own = find(win);
    window_call waiting = {.win = win, .lock = forget(own, shmfifo_what(CALL_lock_all, SHMFIFO_ANY, 0)), .target = -1};
    return DURING(ENTRY(unlock_all, SHMFIFO_ANY), waiting, own->own.osc_unlock_all(win));
}

#define UNPACK(...) __VA_ARGS__
#define MAY_WAIT(name, parameters, ...)                                                                             \
    static int recorded_##name(UNPACK parameters) {                                                                 \
        return DURING(ENTRY(name, SHMFIFO_ANY), (window_call){.win = win}, find(win)->own.osc_##name(__VA_ARGS__)); \
    }
/* These are too frequent to be more than counted. The other calls that fetch need a flush before their result is of use. */
#define COUNTED(name, parameters, ...) \
    static int recorded_##name(UNPACK parameters) { return note_move(), find(win)->own.osc_##name(__VA_ARGS__); }
#define DATA(side) item_count side##_count, ompi_datatype_t *side##_type
#define TARGET int target, ptrdiff_t offset, DATA(target)
#define TARGET_GIVEN target, offset, target_count, target_type

MAY_WAIT(start, (ompi_group_t *group, int assertions, ompi_win_t *win), group, assertions, win)
MAY_WAIT(complete, (ompi_win_t *win), win)
MAY_WAIT(wait, (ompi_win_t *win), win)
COUNTED(sync, (ompi_win_t *win), win)
COUNTED(flush, (int target, ompi_win_t *win), target, win)
COUNTED(flush_local, (int target, ompi_win_t *win), target, win)
COUNTED(flush_all, (ompi_win_t *win), win)
COUNTED(flush_local_all, (ompi_win_t *win), win)
COUNTED(put, (const void *from, DATA(from), TARGET, ompi_win_t *win), from, from_count, from_type, TARGET_GIVEN, win)
COUNTED(get, (void *to, DATA(to), TARGET, ompi_win_t *win), to, to_count, to_type, TARGET_GIVEN, win)
COUNTED(accumulate, (const void *from, DATA(from), TARGET, ompi_op_t *op, ompi_win_t *win), from, from_count, from_type, TARGET_GIVEN, op, win)
COUNTED(rput, (const void *from, DATA(from), TARGET, ompi_win_t *win, ompi_request_t **handle), from, from_count, from_type, TARGET_GIVEN, win, handle)
COUNTED(rget, (void *to, DATA(to), TARGET, ompi_win_t *win, ompi_request_t **handle), to, to_count, to_type, TARGET_GIVEN, win, handle)
COUNTED(raccumulate, (const void *from, DATA(from), TARGET, ompi_op_t *op, ompi_win_t *win, ompi_request_t **handle),
        from, from_count, from_type, TARGET_GIVEN, op, win, handle)
COUNTED(rget_accumulate, (const void *from, DATA(from), void *to, DATA(to), TARGET, ompi_op_t *op, ompi_win_t *win, ompi_request_t **handle),
        from, from_count, from_type, to, to_count, to_type, TARGET_GIVEN, op, win, handle)

/* A window's id must be the same in all its ranks. Its component has just made collective calls on the communicator,
 * so the count of those tells it from the communicator's other windows. */
static uint64_t id_of_next_window(const ompi_communicator_t *comm) {
    return ((id_of(comm) * 0x9e3779b97f4a7c15 + count_collectives(comm)) | 1ull << 62) << 1;
}

static int take_over(int error, ompi_win_t *win, const ompi_communicator_t *comm) {
    if (error != OMPI_SUCCESS) return error;
    window *own = add_window(win);
    ompi_osc_base_module_t *table = win->w_osc_module;
    own->own = *table, own->calls = begin_sequence(id_of_next_window(comm));
    table->osc_fence = fence, table->osc_free = free_window;
    table->osc_lock = lock, table->osc_lock_all = lock_all, table->osc_unlock = unlock, table->osc_unlock_all = unlock_all;
#define TAKE(name) table->osc_##name = recorded_##name
    TAKE(start), TAKE(complete), TAKE(wait), TAKE(sync), TAKE(flush), TAKE(flush_local), TAKE(flush_all), TAKE(flush_local_all);
    TAKE(put), TAKE(get), TAKE(accumulate), TAKE(rput), TAKE(rget), TAKE(raccumulate), TAKE(rget_accumulate);
    pml.windows++;
    return error;
}

/* Open MPI does not tell that function which component it belongs to, so each gets its own. */
enum { COMPONENTS = 6 };
static ompi_osc_base_component_select_fn_t makers[COMPONENTS];

#define MAKER(n)                                                                                                \
    static int make_##n(ompi_win_t *win, void **base, size_t size, window_unit unit, ompi_communicator_t *comm, \
                        opal_info_t *info, int flavor, int *model) {                                            \
        return take_over(makers[n](win, base, size, unit, comm, info, flavor, model), win, comm);               \
    }
MAKER(0) MAKER(1) MAKER(2) MAKER(3) MAKER(4) MAKER(5)

void record_windows(void) {
    static const ompi_osc_base_component_select_fn_t ours[COMPONENTS] = {make_0, make_1, make_2, make_3, make_4, make_5};
    static size_t count;
    mca_base_component_list_item_t *item;
    OPAL_LIST_FOREACH(item, &ompi_osc_base_framework.framework_components, mca_base_component_list_item_t) {
        ompi_osc_base_component_t *component = (ompi_osc_base_component_t *)item->cli_component;
        /* That one calls another's function, which would be ours too. */
        bool is_left = !strcmp(component->osc_version.mca_component_name, "monitoring");
        for (size_t i = 0; i < count; i++) is_left |= component->osc_select == ours[i];
        if (is_left) continue;
        if (count == COMPONENTS) STORE(pml.recorder->sees_more, true);
        else makers[count] = component->osc_select, component->osc_select = ours[count], count++;
    }
}
