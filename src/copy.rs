//! Copies into and out of the segment.
//!
//! `memcpy` will not do at either end of the range. A call costs more than a tiny copy, and from
//! about 2 KiB glibc uses `rep movsb`, which on AMD Zen 3 runs twenty times slower when the
//! destination lies just past the source, modulo 4,096.

/// Copies `from` to `to`, which must be as long.
#[inline(always)]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    assert!(to.len() == from.len());
    match from.len() {
        8..=16 => ends::<8>(to, from),
        0 => {}
        1..4 => {
            ends::<1>(to, from);
            to[from.len() / 2] = from[from.len() / 2];
        }
        4..8 => ends::<4>(to, from),
        17..=32 => ends::<16>(to, from),
        33..=64 => ends::<32>(to, from),
        _ => long(to, from),
    }
}

/// Like [`copy`], for bytes that the caller may only just have stored, field by field.
///
/// A load that spans several recent stores must wait until they reach the cache, behind every
/// earlier store, and among those is our last send, which is waiting for its line. Single bytes can
/// always be forwarded, so for the smallest sends they are cheaper.
#[inline(always)]
pub(crate) fn copy_fresh(to: &mut [u8], from: &[u8]) {
    assert!(to.len() == from.len());
    if from.len() == 8 {
        return bytewise(to, from);
    }
    let last @ 1..=8 = from.len().wrapping_sub(8) else { return copy(to, from) };
    bytewise(&mut to[..8], &from[..8]);
    bytewise(&mut to[last..], &from[last..]);
}

/// Copies eight bytes with eight loads and one store.
#[inline(always)]
fn bytewise(to: &mut [u8], from: &[u8]) {
    let from: &[u8; 8] = from.first_chunk().expect("there are eight");
    // SAFETY: the pointer comes from a reference. Volatile only keeps the loads apart.
    #[cfg(not(target_arch = "x86_64"))]
    let word =
        u64::from_le_bytes(from.each_ref().map(|byte| unsafe { std::ptr::read_volatile(byte) }));
    // SAFETY: it reads only those bytes. Loading into parts of one register halves the instructions.
    #[cfg(target_arch = "x86_64")]
    let word = unsafe {
        let word: u64;
        std::arch::asm!(
            "movzx {w:e}, byte ptr [{p} + 6]", "mov {w:h}, [{p} + 7]", "shl {w}, 16",
            "mov {w:l}, [{p} + 4]", "mov {w:h}, [{p} + 5]", "shl {w}, 16",
            "mov {w:l}, [{p} + 2]", "mov {w:h}, [{p} + 3]", "shl {w}, 16",
            "mov {w:l}, [{p}]", "mov {w:h}, [{p} + 1]",
            w = out(reg_abcd) word,
            p = in(reg_abcd) from.as_ptr(),
            options(nostack, pure, readonly),
        );
        word
    };
    to.copy_from_slice(&word.to_le_bytes());
}

/// Copies the first and the last `N` bytes.
#[inline(always)]
fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..].copy_from_slice(&from[last..]);
}

/// Like [`copy`], with stores that bypass the caches where the CPU has them.
///
/// Between CPUs that share no cache, a line comes sooner from memory than from the other's cache.
pub(crate) fn copy_bypassing(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == from.len() && from.len() > 64 && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2, and the lengths are equal and above 64.
        return unsafe { avx2::bypass(to, from) };
    }
    copy(to, from);
}

/// Copies `header` and then `payload` to `to`. With `bypass`, the header's line is a ragged end.
#[inline(always)]
pub(crate) fn gather_long(to: &mut [u8], header: &[u8], payload: &[u8], bypass: bool) {
    let (first, second) = to.split_at_mut(header.len());
    if bypass {
        copy_bypassing(second, payload);
        copy(first, header);
    } else {
        copy(first, header);
        copy(second, payload);
    }
}

fn long(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2, and `copy` passes equal lengths above 64.
        return unsafe { avx2::copy(to, from) };
    }
    to.copy_from_slice(from);
}

/// Whether a writer is slow to get a line back from a CPU that has only read it. On AMD's CPUs, which alone have
/// SSE4a, that takes three to four times as long as if the other CPU had written it too.
#[inline(always)]
pub(crate) fn is_slow_to_take_back() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// On such a CPU, stores to each cache line of some bytes what it has already.
///
/// # Safety
/// The memory must not be read-only, and nothing else may change the bytes meanwhile.
#[inline(always)]
pub(crate) unsafe fn dirty(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() > 128 && is_slow_to_take_back() {
        for line in bytes.chunks(64) {
            // SAFETY: by the caller's promise, it changes nothing that a program can see.
            unsafe {
                std::arch::asm!("or byte ptr [{}], 0", in(reg) line.as_ptr(), options(nostack))
            };
        }
    }
    let _ = bytes;
}

/// Asks for a line that will soon be read. Any address will do: a prefetch cannot fault.
#[inline(always)]
pub(crate) fn prefetch(line: *const u8) {
    // SAFETY: a prefetch changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
    }
    let _ = line;
}

/// The same for a line that will soon be written.
#[inline(always)]
pub(crate) fn prefetch_for_write(line: *const u8) {
    // SAFETY: a prefetch changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
    let _ = line;
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256,
    };

    use super::{prefetch, prefetch_for_write};

    /// How far ahead a long copy asks for its source. Past the end may be another rank's to write.
    const AHEAD: usize = 512;

    /// # Safety
    /// 64 bytes from `at` must lie in both slices, and be an aligned line of `to` if `BYPASS`.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn line<const BYPASS: bool>(to: &mut [u8], from: &[u8], at: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = to.as_mut_ptr().add(at).cast::<__m256i>();
            let from = from.as_ptr().add(at).cast::<__m256i>();
            let (low, high) = (_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)));
            if BYPASS {
                _mm256_stream_si256(to, low);
                _mm256_stream_si256(to.add(1), high);
            } else {
                _mm256_storeu_si256(to, low);
                _mm256_storeu_si256(to.add(1), high);
            }
            // Keeps the optimiser from turning a loop of these back into `memcpy`.
            std::arch::asm!("", options(nostack, preserves_flags));
        }
    }

    /// Copies whole cache lines of the destination, and an overlapping line at each ragged end.
    ///
    /// # Safety
    /// The slices must have the same length, of at least 64.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy(to: &mut [u8], from: &[u8]) {
        let (last, mut at) = (from.len() - 64, to.as_ptr().addr().wrapping_neg() % 64);
        // SAFETY: every offset is at most `last`.
        unsafe {
            if at > 0 {
                line::<false>(to, from, 0);
            }
            if last > 4 * AHEAD {
                while at + AHEAD <= last {
                    prefetch(from.as_ptr().add(at + AHEAD));
                    line::<false>(to, from, at);
                    at += 64;
                }
            }
            while at <= last {
                line::<false>(to, from, at);
                at += 64;
            }
            if at < last + 64 {
                line::<false>(to, from, last);
            }
        }
    }

    /// Whole lines bypass the caches. The ragged ends come last, and are fetched meanwhile, as a
    /// store that misses holds up all that follow it.
    ///
    /// # Safety
    /// The slices must have the same length, of at least 64.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn bypass(to: &mut [u8], from: &[u8]) {
        let first = to.as_ptr().addr().wrapping_neg() % 64;
        let end = from.len() - (from.len() - first) % 64;
        for ragged in [&to[..first], &to[end..]] {
            if !ragged.is_empty() {
                prefetch_for_write(ragged.as_ptr());
            }
        }
        for at in (first..end).step_by(64) {
            // SAFETY: the lines from `first` to `end` are aligned, and lie in both slices.
            unsafe { line::<true>(to, from, at) };
        }
        // Stores that bypass the caches are not ordered by a Release.
        _mm_sfence();
        super::copy(&mut to[..first], &from[..first]);
        super::copy(&mut to[end..], &from[end..]);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_copies_after_a_header_are_exact_whether_or_not_they_bypass_the_caches() {
        let from: Vec<u8> = (0..5000).map(|i| (i % 251 + 1) as u8).collect();
        for (len, shift) in (2040..4200).step_by(7).zip((0..64).cycle()) {
            for bypass in [false, true] {
                let mut to = [0; 4400];
                super::gather_long(&mut to[shift..][..len], &from[..14], &from[14..len], bypass);
                assert_eq!(to[shift..][..len], from[..len]);
                assert!(to[..shift].iter().chain(&to[shift + len..]).all(|&byte| byte == 0));
            }
        }
    }

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let from: Vec<u8> = (0..400).map(|i| (i % 251 + 1) as u8).collect();
        for len in 0..300 {
            for shift in 0..66 {
                let mut to = [0; 400];
                [super::copy, super::copy_fresh, super::copy_bypassing][(len + shift) % 3](
                    &mut to[shift..][..len],
                    &from[3..][..len],
                );
                assert_eq!(to[shift..][..len], from[3..][..len]);
                assert!(to[..shift].iter().chain(&to[shift + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
