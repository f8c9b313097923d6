//! Copies into and out of the segment.
//!
//! `memcpy` will not do at either end of the range. A call costs more than a tiny copy. For long ones, the
//! string copy `rep movsb` is three times faster than vectors on some CPUs, and on AMD Zen 3 twenty times slower
//! at some alignments, and glibc's choice between them depends on its version.

/// From this length, the string copy repays its start.
#[cfg(target_arch = "x86_64")]
const LEAST_STRING: usize = 6 << 10;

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

/// Like [`copy`], with non-temporal stores, which bypass the caches, where the CPU has them.
///
/// Between CPUs that share no cache, a line comes sooner from memory than from the other's cache.
pub(crate) fn copy_non_temporal(to: &mut [u8], from: &[u8]) {
    let first = to.len().min(to.as_ptr().addr().wrapping_neg() % 64);
    let ((to_start, to), (start, from)) = (to.split_at_mut(first), from.split_at(first));
    let ((to_lines, to_end), (lines, end)) = (to.as_chunks_mut(), from.as_chunks());
    // The ragged ends come last, and are fetched meanwhile, as a store that misses holds up all that follow.
    for ragged in [&*to_start, &*to_end].into_iter().filter(|ragged| !ragged.is_empty()) {
        prefetch_for_write(ragged.as_ptr());
    }
    stream(to_lines, lines);
    fence_streams();
    copy(to_start, start);
    copy(to_end, end);
}

/// Copies `header` and then `payload` to `to`. If `non_temporal`, `to` must have room for whole lines.
#[inline(always)]
pub(crate) fn gather_long(to: &mut [u8], header: &[u8], payload: &[u8], non_temporal: bool) {
    if non_temporal {
        return gather_non_temporal(to, header, payload);
    }
    let (first, second) = to.split_at_mut(header.len());
    copy(first, header);
    copy(second, payload);
}

/// One ordinary store would have to fetch its line from the other CPU, and then be fetched from ours. So
/// the lines in which the parts begin and end are put together on the stack.
fn gather_non_temporal(to: &mut [u8], header: &[u8], payload: &[u8]) {
    let (mut lines, mut line, mut filled) = (to.as_chunks_mut::<64>().0, [0; 64], 0);
    for mut part in [header, payload] {
        if filled > 0 {
            let start = part.split_off(..part.len().min(64 - filled)).unwrap_or_default();
            copy(&mut line[filled..][..start.len()], start);
            filled += start.len();
            if filled < 64 {
                continue;
            }
            stream(lines.split_off_mut(..1).expect("there is room"), &[line]);
        }
        let (whole, rest) = part.as_chunks();
        stream(lines.split_off_mut(..whole.len()).expect("there is room"), whole);
        copy(&mut line[..rest.len()], rest);
        filled = rest.len();
    }
    if filled > 0 {
        stream(&mut lines[..1], &[line]);
    }
    fence_streams();
}

/// Copies whole lines, past the caches if the CPU can and they are aligned. `fence_streams` must follow.
#[inline(always)]
fn stream(to: &mut [[u8; 64]], from: &[[u8; 64]]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() == from.len()
        && to.as_ptr().addr().is_multiple_of(64)
        && is_x86_feature_detected!("avx2")
    {
        // SAFETY: the CPU has AVX2, the lengths are equal and `to` is aligned.
        return unsafe { avx2::stream(to.as_flattened_mut(), from.as_flattened()) };
    }
    to.copy_from_slice(from);
}

/// Non-temporal stores are not ordered by a Release.
#[inline(always)]
fn fence_streams() {
    // SAFETY: every x86-64 has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

fn long(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= LEAST_STRING && has_fast_strings() && !is_just_past(to, from) {
        return string(to, from);
    }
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

/// Whether the CPU's string copy is its fastest. It then writes whole lines without fetching them. AMD's does from Zen 5.
#[inline(always)]
pub(crate) fn has_fast_strings() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static HAS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            let extended_family = std::arch::x86_64::__cpuid(1).eax >> 20 & 0xff;
            is_x86_feature_detected!("ermsb") && (!is_slow_to_take_back() || extended_family >= 0xb)
        });
        *HAS
    }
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

/// Whether `to` lies within a line after `from`, modulo a page. The string copy is then slow.
#[cfg(target_arch = "x86_64")]
fn is_just_past(to: &[u8], from: &[u8]) -> bool {
    (1..64).contains(&(to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096))
}

/// The string copy, from the first whole line of `to`.
#[cfg(target_arch = "x86_64")]
fn string(to: &mut [u8], from: &[u8]) {
    let first = to.as_ptr().addr().wrapping_neg() % 64;
    let ((to_start, to), (start, from)) = (to.split_at_mut(first), from.split_at(first));
    copy(to_start, start);
    assert!(to.len() == from.len());
    // SAFETY: the lengths are equal, and Rust keeps the direction flag clear. A later store, and so a
    // Release, is ordered after the whole string.
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rdi") to.as_mut_ptr() => _,
            inout("rsi") from.as_ptr() => _,
            inout("rcx") to.len() => _,
            options(nostack, preserves_flags),
        );
    }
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
        __m256i, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256,
    };

    use super::prefetch;

    /// How far ahead a long copy asks for its source. Past the end may be another rank's to write.
    const AHEAD: usize = 512;

    /// # Safety
    /// 64 bytes from `at` must lie in both slices, and be an aligned line of `to` if `NON_TEMPORAL`.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn line<const NON_TEMPORAL: bool>(to: &mut [u8], from: &[u8], at: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = to.as_mut_ptr().add(at).cast::<__m256i>();
            let from = from.as_ptr().add(at).cast::<__m256i>();
            let (low, high) = (_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1)));
            if NON_TEMPORAL {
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

    /// # Safety
    /// The slices must be the same number of whole lines, and `to` must be aligned.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn stream(to: &mut [u8], from: &[u8]) {
        for at in (0..from.len()).step_by(64) {
            // SAFETY: the caller's promise.
            unsafe { line::<true>(to, from, at) };
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_copies_after_a_header_are_exact_with_either_kind_of_store() {
        let from: Vec<u8> = (0..5000).map(|i| (i % 251 + 1) as u8).collect();
        #[repr(align(64))]
        struct Lines([u8; 4400]);
        for (len, header) in (0..200usize).chain((2040..4200).step_by(7)).zip((0..150).cycle()) {
            for non_temporal in [false, true] {
                let (mut to, header) = (Lines([0; 4400]), header.min(len));
                let room = if non_temporal { len.next_multiple_of(64) } else { len };
                super::gather_long(
                    &mut to.0[..room],
                    &from[..header],
                    &from[header..len],
                    non_temporal,
                );
                assert_eq!(to.0[..len], from[..len]);
                assert!(to.0[room..].iter().all(|&byte| byte == 0));
            }
        }
    }

    #[test]
    fn long_copies_are_exact_at_every_distance_within_a_page() {
        let mut bytes: Vec<u8> = (0..24 << 10).map(|i| (i % 251 + 1) as u8).collect();
        let (from, room) = bytes.split_at_mut(8 << 10);
        for shift in (0..130).chain(4030..4100) {
            let len = 6100 + shift / 2;
            room.fill(0);
            super::copy(&mut room[shift..][..len], &from[..len]);
            assert_eq!(room[shift..][..len], from[..len]);
            assert!(room[..shift].iter().chain(&room[shift + len..]).all(|&byte| byte == 0));
        }
    }

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let from: Vec<u8> = (0..400).map(|i| (i % 251 + 1) as u8).collect();
        for len in 0..300 {
            for shift in 0..66 {
                let mut to = [0; 400];
                [super::copy, super::copy_fresh, super::copy_non_temporal][(len + shift) % 3](
                    &mut to[shift..][..len],
                    &from[3..][..len],
                );
                assert_eq!(to[shift..][..len], from[3..][..len]);
                assert!(to[..shift].iter().chain(&to[shift + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
