#define _GNU_SOURCE
#include "origin.h"

#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <unwind.h>

enum { MOST_LIBRARIES = 8, MOST_HOPS = 16, TABLE = 1024, PROBES = 8 };

/* The code of Open MPI's libraries and of ours, and a stretch that has them all. */
typedef struct {
    uintptr_t start, len;
} stretch;

static stretch libraries[MOST_LIBRARIES], all;
static int library_count;

/* Each has a return address, and in its low bytes two counts of words: the size of that function's frame, and where
 * in it the next return address is. The size is zero if that is not known. Any thread may write an entry. */
static uint64_t hops[TABLE];

static int note_library(struct dl_phdr_info *file, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *name = strrchr(file->dlpi_name, '/') ?: "";
    bool is_mpis = !strncmp(name, "/libmpi.", 8) || !strncmp(name, "/libmpi_", 8) || !strncmp(name, "/libopen-pal", 12) ||
                   !strncmp(name, "/libshmfifo-openmpi", 19);
    for (int i = 0; is_mpis && i < file->dlpi_phnum && library_count < MOST_LIBRARIES; i++) {
        const ElfW(Phdr) *part = &file->dlpi_phdr[i];
        if (part->p_type == PT_LOAD && part->p_flags & PF_X)
            libraries[library_count++] = (stretch){file->dlpi_addr + part->p_vaddr, part->p_memsz};
    }
    return 0;
}

void prepare_origins(void) {
    if (library_count) return;
    dl_iterate_phdr(note_library, NULL);
    uintptr_t start = UINTPTR_MAX, end = 0;
    for (const stretch *each = libraries; each < libraries + library_count; each++) {
        if (each->start < start) start = each->start;
        if (each->start + each->len > end) end = each->start + each->len;
    }
    all = (stretch){start, library_count ? end - start : 0};
}

static inline bool is_mpis(uintptr_t pc) {
    for (int i = 0; pc - all.start < all.len && i < library_count; i++)
        if (pc - libraries[i].start < libraries[i].len) return true;
    return false;
}

typedef struct {
    uintptr_t pc;
    const uintptr_t *stack;
    bool has_found;
    uint64_t hop;
} search;

/* For each frame, the unwinder gives the stack pointer as the function had it during its call. */
__attribute__((no_sanitize_address)) static _Unwind_Reason_Code visit(struct _Unwind_Context *frame, void *user) {
    search *state = user;
    const uintptr_t *stack = (const uintptr_t *)_Unwind_GetCFA(frame), pc = _Unwind_GetIP(frame);
    if (!state->has_found) return state->has_found = pc == state->pc && stack == state->stack, _URC_NO_REASON;
    size_t size = stack - state->stack;
    for (size_t at = size; size <= UINT8_MAX && at-- && !state->hop;)
        if (state->stack[at] == pc) state->hop = size << 8 | at;
    return _URC_END_OF_STACK;
}

static uint64_t find_hop(uintptr_t pc, const uintptr_t *stack) {
    for (size_t probe = 0; probe < PROBES; probe++) {
        uint64_t *place = &hops[(pc + probe) % TABLE], known = __atomic_load_n(place, __ATOMIC_RELAXED);
        if (known >> 16 == pc) return known;
        if (known) continue;
        search state = {pc, stack, false, 0};
        _Unwind_Backtrace(visit, &state);
        __atomic_store_n(place, (uint64_t)pc << 16 | state.hop, __ATOMIC_RELAXED);
        return state.hop;
    }
    return 0;
}

__attribute__((noinline, no_sanitize_address)) static uintptr_t follow_hops(uintptr_t pc, const uintptr_t *stack) {
    for (int count = 0; count < MOST_HOPS; count++) {
        if (!is_mpis(pc)) return pc;
        uint64_t hop = find_hop(pc, stack);
        if (!(uint8_t)(hop >> 8)) return 0;
        pc = stack[(uint8_t)hop], stack += (uint8_t)(hop >> 8);
    }
    return 0;
}

/* Most calls are one hop from a program that lies apart from the libraries. */
__attribute__((no_sanitize_address)) uintptr_t origin_of(uintptr_t pc, const uintptr_t *stack) {
    uint64_t hop = __atomic_load_n(&hops[pc % TABLE], __ATOMIC_RELAXED);
    if (__builtin_expect(hop >> 16 == pc && (uint8_t)(hop >> 8) && stack[(uint8_t)hop] - all.start >= all.len, 1)) return stack[(uint8_t)hop];
    return follow_hops(pc, stack);
}
