/* Copying a chunk out of the segment.
 *
 * For long copies glibc's memcpy uses `rep movsb`, which on AMD Zen 3 runs twenty times slower when
 * the destination lies just past the source, modulo 4,096. A loop of vectors has no such cliff. */
#include "transfer.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

/* AHEAD is how far ahead the loop asks for its source, which is in another CPU's cache. */
enum { LINE = 64, AHEAD = 512 };

__attribute__((target("avx2"))) static inline void copy_line(char *to, const char *from) {
    __m256i low = _mm256_loadu_si256((const __m256i *)from);
    __m256i high = _mm256_loadu_si256((const __m256i *)from + 1);
    _mm256_storeu_si256((__m256i *)to, low);
    _mm256_storeu_si256((__m256i *)to + 1, high);
}

/* Copies whole cache lines of the destination, and an overlapping line at each end. */
__attribute__((target("avx2"))) static void copy_lines(char *to, const char *from, size_t size) {
    size_t last = size - LINE;
    copy_line(to, from);
    for (size_t at = LINE - (uintptr_t)to % LINE; at < last; at += LINE) {
        /* What lies past the end may be the sender's to write. */
        if (at + AHEAD < size) __builtin_prefetch(from + at + AHEAD);
        copy_line(to + at, from + at);
    }
    copy_line(to + last, from + last);
}
#endif

void copy_from_fragment(void *to, const void *from, size_t size) {
#ifdef __x86_64__
    if (size >= LINE && __builtin_cpu_supports("avx2")) {
        copy_lines(to, from, size);
        return;
    }
#endif
    memcpy(to, from, size);
}
