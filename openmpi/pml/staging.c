/* A receive needs its room before its message's length is known, and its count may be far above
 * that length. So large room is only address space, which gets memory as the message fills it. */
#include "staging.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Up to here malloc is faster, since it reuses pages. Beyond, it would map new ones too, but would
 * have the kernel promise memory for all of them. */
enum { MOST_ALLOCATED = 32 << 20 };
/* A receive that cannot have all its room takes this fraction of what it could have, to leave
 * address space for the program and for other receives. */
enum { SHARE = 16 };

static void *take_room(size_t len) {
    if (len <= MOST_ALLOCATED) return malloc(len);
    void *room = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return room == MAP_FAILED ? NULL : room;
}

static void return_room(void *room, size_t len) {
    if (len <= MOST_ALLOCATED) free(room);
    else munmap(room, len);
}

/* The most room below `len` that there is now, to within a half. */
static size_t most_room_below(size_t len) {
    while ((len /= 2) > 0) {
        void *room = take_room(len);
        if (!room) continue;
        return_room(room, len);
        break;
    }
    return len;
}

static size_t room_for_count(data user) {
    size_t len;
    return __builtin_mul_overflow(user.count, user.type->super.size, &len) ? SIZE_MAX : len;
}

bool stage_receive(request *receive) {
    receive->size = room_for_count(receive->user);
    if ((receive->staged = take_room(receive->size))) return true;
    receive->size = most_room_below(receive->size) / SHARE;
    return receive->size > 0 && (receive->staged = take_room(receive->size));
}

void unstage_receive(request *ended) {
    ompi_status_public_t *status = &ended->ompi.req_status;
    if (!status->_cancelled) unpack(ended->user, ended->staged, status->_ucount);
    /* It was our room that cut the message, and not the program's count. */
    if (status->MPI_ERROR == MPI_ERR_TRUNCATE && ended->size < room_for_count(ended->user))
        status->MPI_ERROR = MPI_ERR_NO_MEM;
    return_room(ended->staged, ended->size);
}
