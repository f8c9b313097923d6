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
    if !(8..=16).contains(&from.len()) {
        return copy(to, from);
    }
    bytewise(&mut to[..8], &from[..8]);
    if let last @ 1.. = from.len() - 8 {
        bytewise(&mut to[last..], &from[last..]);
    }
}

/// Copies eight bytes with eight loads and one store.
#[inline(always)]
fn bytewise(to: &mut [u8], from: &[u8]) {
    // SAFETY: the pointer comes from a reference. Volatile only keeps the loads apart.
    let byte = |n: usize| u64::from(unsafe { std::ptr::read_volatile(&from[n]) }) << (8 * n);
    to.copy_from_slice(&(0..8).map(byte).fold(0, |word, byte| word | byte).to_le_bytes());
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
pub(crate) fn copy_streaming(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == from.len() && from.len() > 64 && is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2, and the lengths are equal and above 64.
        return unsafe { avx2::copy::<true>(to, from) };
    }
    copy(to, from);
}

fn long(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2, and `copy` passes equal lengths above 64.
        return unsafe { avx2::copy::<false>(to, from) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm_sfence, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256,
    };

    /// Copies whole cache lines of the destination, and an overlapping line at each ragged end.
    ///
    /// # Safety
    /// The slices must have the same length, of at least 64.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy<const STREAM: bool>(to: &mut [u8], from: &[u8]) {
        let (last, to, from) = (from.len() - 64, to.as_mut_ptr(), from.as_ptr());
        // SAFETY: every `at` below is at most `last`, so 64 bytes from it lie in both slices, and
        // only aligned lines are streamed.
        let line = |at: usize, stream: bool| unsafe {
            let (to, from) = (to.add(at).cast::<__m256i>(), from.add(at).cast::<__m256i>());
            let (low, high) = (_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)));
            if stream {
                _mm256_stream_si256(to, low);
                _mm256_stream_si256(to.add(1), high);
            } else {
                _mm256_storeu_si256(to, low);
                _mm256_storeu_si256(to.add(1), high);
            }
            // Keeps the optimiser from turning the loop back into `memcpy`.
            std::arch::asm!("", options(nostack, preserves_flags));
        };
        let first = to.addr().wrapping_neg() % 64;
        if first > 0 {
            line(0, false);
        }
        let mut at = first;
        while at <= last {
            line(at, STREAM);
            at += 64;
        }
        if STREAM {
            // Streaming stores are not ordered by a Release, nor with the stores below.
            _mm_sfence();
        }
        if at < last + 64 {
            line(last, false);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let from: Vec<u8> = (0..400).map(|i| (i % 251 + 1) as u8).collect();
        for len in 0..300 {
            for shift in 0..66 {
                let mut to = [0; 400];
                [super::copy, super::copy_fresh, super::copy_streaming][(len + shift) % 3](
                    &mut to[shift..][..len],
                    &from[3..][..len],
                );
                assert_eq!(to[shift..][..len], from[3..][..len]);
                assert!(to[..shift].iter().chain(&to[shift + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
