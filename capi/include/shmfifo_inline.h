// The inline functions of shmfifo. Include shmfifo.h, which includes this.
#ifndef SHMFIFO_INLINE_H
#define SHMFIFO_INLINE_H

static inline shmfifo_code shmfifo_check(shmfifo_request *request, shmfifo_status *status) {
    return shmfifo_check_sized(request, status, sizeof *status);
}

static inline shmfifo_code shmfifo_probe(const shmfifo_endpoint *endpoint, shmfifo_address from, bool wait,
                                         shmfifo_status *status) {
    return shmfifo_probe_sized(endpoint, from, wait, status, sizeof *status);
}

static inline shmfifo_code shmfifo_get_budget(const shmfifo_endpoint *endpoint, shmfifo_budget *budget) {
    return shmfifo_get_budget_sized(endpoint, budget, sizeof *budget);
}

// A probe, a claim or `shmfifo_take_ended` that finds nothing lists here the words that an arrival would
// change. Any call that could bring news empties the list. Use the functions below, which any thread may call at any time.
struct shmfifo_idle_check {
    uint64_t values[9], probed[17];
    const uint64_t *addresses[9];
    uint32_t words, polls_left, millis;
};

#define SHMFIFO_LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)

// Whether a poll would move nothing and take an empty batch. If so, this counts as that poll. It says no at
// least once in 16 calls, so that the library can do its timed work.
static inline bool shmfifo_is_quiet(shmfifo_idle_check *idle_check) {
    size_t word = SHMFIFO_LOAD(idle_check->words);
    uint32_t polls_left = SHMFIFO_LOAD(idle_check->polls_left);
    if (!word || !polls_left) return false;
    while (word--)
        if (SHMFIFO_LOAD(*SHMFIFO_LOAD(idle_check->addresses[word])) != SHMFIFO_LOAD(idle_check->values[word])) return false;
    __atomic_store_n(&idle_check->polls_left, polls_left - 1, __ATOMIC_RELAXED);
    return true;
}

// The same for a probe or a claim of `rank`, which must be in the job or be SHMFIFO_ANY.
static inline bool shmfifo_probe_is_quiet(shmfifo_idle_check *idle_check, uint32_t rank) {
    bool is_known = rank == SHMFIFO_ANY ? SHMFIFO_LOAD(idle_check->probed[16])
                                        : SHMFIFO_LOAD(idle_check->probed[rank / 64 % 16]) >> rank % 64 & 1;
    return is_known && shmfifo_is_quiet(idle_check);
}

// Has those two say no until a poll has gone to the library.
static inline void shmfifo_end_quiet(shmfifo_idle_check *idle_check) { __atomic_store_n(&idle_check->words, 0, __ATOMIC_RELAXED); }

// A coarse clock in milliseconds, as of the last of those polls, for the caller's own timed work. It wraps.
static inline uint32_t shmfifo_millis(const shmfifo_idle_check *idle_check) { return SHMFIFO_LOAD(idle_check->millis); }

// A call in the recorder. `what` comes from `shmfifo_what`, and `pc` is where it returns to in the program, or zero.
typedef struct {
    uint64_t what, pc;
} shmfifo_recorded;

// `name` is a line of the recorder's names. `rank` is the call's root or target in the whole job, or SHMFIFO_ANY.
static inline uint64_t shmfifo_what(uint8_t name, uint32_t rank, uint64_t bytes) {
    return name | (uint32_t)((rank + 1) << 8) | (bytes < UINT32_MAX ? bytes : UINT32_MAX) << 32;
}

// The last collectives that the rank has begun in one group. The one with the number n is at n % 8.
typedef struct {
    // It is the same in all members, and zero in a history that is not in use.
    uint64_t group, count;
    shmfifo_recorded calls[8];
} shmfifo_history;

// What a runtime tells the watchdog and `shmfifo inspect`. It is in the shared file, so they can read it while the rank
// computes. Any of the rank's threads may write it, with relaxed atomic stores.
struct shmfifo_recorder {
    // Add to this whenever something moves that does not go through the endpoint.
    uint64_t moves;
    uint64_t reserved[2];
    // Set this once the rank deals with processes outside its job. The watchdog then never ends the job.
    uint64_t sees_more;
    // Whether the rank is in the `last` recorded call, and else what `moves` was when it left that.
    uint64_t is_inside, left_at;
    shmfifo_recorded last;
    // The locks that it holds. An id is the same in all ranks, apart from its lowest bit, which is set if the lock is
    // exclusive. Zero stands for no lock. A lock that was taken with no rank is on all ranks.
    struct {
        uint64_t id;
        shmfifo_recorded call;
    } locks[8];
    shmfifo_history histories[26];
};

#undef SHMFIFO_LOAD

#endif
