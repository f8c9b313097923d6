//! The storage interface: all that the layers above know of shared memory.
//!
//! The models in `loom-tests` supply these same items over loom's atomics and cells, and so run
//! the protocols' real source.

use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use memmap2::MmapRaw;

/// Shared bytes borrowed for reading.
pub(crate) type Bytes<'a> = &'a [u8];
/// Shared bytes borrowed for writing.
pub(crate) type BytesMut<'a> = &'a mut [u8];

/// A stretch of the mapping that starts on a cache line, and keeps the mapping alive.
#[derive(Clone)]
pub(crate) struct Region {
    start: NonNull<u8>,
    len: usize,
    mapping: Arc<MmapRaw>,
}

// SAFETY: the mapping belongs to no thread. Safe methods reach it only through atomics, and
// callers of the unsafe ones answer for exclusion.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub(super) fn whole(mapping: Arc<MmapRaw>) -> Self {
        let start = NonNull::new(mapping.as_mut_ptr()).expect("a mapping has an address");
        Self { start, len: mapping.len(), mapping }
    }

    /// A mapping of no file, for testing a part that keeps words in one.
    #[cfg(test)]
    pub(crate) fn anonymous(len: usize) -> Self {
        Self::whole(Arc::new(memmap2::MmapMut::map_anon(len).unwrap().into()))
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start.is_multiple_of(64));
        let start = self.at(range.start, range.len());
        Self { start, len: range.len(), mapping: Arc::clone(&self.mapping) }
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the offset is within the region, which is within the mapping.
        unsafe { self.start.add(offset) }
    }

    #[inline(always)]
    fn atomic<T>(&self, offset: usize) -> NonNull<T> {
        assert!(offset.is_multiple_of(size_of::<T>()));
        self.at(offset, size_of::<T>()).cast()
    }

    pub(crate) fn word32(&self, offset: usize) -> Word<AtomicU32> {
        Word { at: self.atomic(offset), _mapping: Arc::clone(&self.mapping) }
    }

    pub(crate) fn word64(&self, offset: usize) -> Word<AtomicU64> {
        Word { at: self.atomic(offset), _mapping: Arc::clone(&self.mapping) }
    }

    /// Words that no protocol depends on, and that the models therefore leave out.
    pub(crate) fn counters<const N: usize>(&self, offset: usize) -> Word<[AtomicU64; N]> {
        assert!(offset.is_multiple_of(8));
        Word { at: self.at(offset, 8 * N).cast(), _mapping: Arc::clone(&self.mapping) }
    }

    #[inline(always)]
    pub(crate) fn u32_at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: in bounds, aligned, mapped while `self` lives, and valid for any bits.
        unsafe { self.atomic(offset).as_ref() }
    }

    #[inline(always)]
    pub(crate) fn u64_at(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: as in `u32_at`.
        unsafe { self.atomic(offset).as_ref() }
    }

    /// # Safety
    /// The word must be aligned and lie in the region.
    #[inline(always)]
    pub(crate) unsafe fn u64_unchecked(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset.is_multiple_of(8) && offset + 8 <= self.len);
        // SAFETY: as in `u32_at`, by the caller's promise.
        unsafe { self.start.add(offset).cast().as_ref() }
    }

    /// # Safety
    /// The bytes must lie in the region, and no rank may write them while the borrow lasts.
    #[inline(always)]
    pub(crate) unsafe fn bytes(&self, offset: usize, len: usize) -> Bytes<'_> {
        debug_assert!(offset + len <= self.len);
        // SAFETY: mapped while `self` lives; in bounds and unchanging by the caller's promise.
        unsafe { NonNull::slice_from_raw_parts(self.start.add(offset), len).as_ref() }
    }

    /// # Safety
    /// The bytes must lie in the region, and no other rank may touch them while the borrow lasts.
    #[inline(always)]
    pub(crate) unsafe fn bytes_mut(&mut self, offset: usize, len: usize) -> BytesMut<'_> {
        debug_assert!(offset + len <= self.len);
        // SAFETY: mapped while `self` lives; in bounds and exclusive by the caller's promise.
        unsafe { NonNull::slice_from_raw_parts(self.start.add(offset), len).as_mut() }
    }

    /// Asks for a line that will soon be read. Any offset will do.
    #[inline(always)]
    pub(crate) fn prefetch(&self, offset: usize) {
        crate::copy::prefetch(self.start.as_ptr().wrapping_add(offset));
    }

    /// Asks for a line that will soon be written. Any offset will do.
    #[inline(always)]
    pub(crate) fn prefetch_for_write(&self, offset: usize) {
        crate::copy::prefetch_for_write(self.start.as_ptr().wrapping_add(offset));
    }
}

/// An atomic, or an array of them, in the mapping, checked once and reached with no arithmetic.
pub(crate) struct Word<T> {
    at: NonNull<T>,
    _mapping: Arc<MmapRaw>,
}

// SAFETY: a `Word` is a shared reference that keeps its target alive.
unsafe impl<T: Sync> Send for Word<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Word<T> {}

impl<T> Clone for Word<T> {
    fn clone(&self) -> Self {
        Self { at: self.at, _mapping: Arc::clone(&self._mapping) }
    }
}

impl<T> Deref for Word<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `Region` checked bounds and alignment, and makes words only of atomic integers.
        unsafe { self.at.as_ref() }
    }
}
