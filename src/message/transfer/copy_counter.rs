//! The counter from which a sender and a receiver take the bytes that each will copy.
//!
//! The pulls from one sender that both sides could serve are laid end to end, in the order written.
//! The counter says how many of those bytes have been taken. Whoever takes bytes copies them in the
//! same call, so neither side ever waits for one that has left.
//!
//! It guards no memory and needs no ordering: the messages in the lanes hand the buffers over.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::segment::memory::{AtomicU64, Word};

pub struct CopyCounter {
    taken: Word<AtomicU64>,
    /// The bytes of all the pulls so far. Each side adds them up for itself.
    pulled: u64,
}

/// The bytes of one pull that either side may copy, as a range of the counter.
#[derive(Clone, Copy)]
pub struct SharedRange {
    /// What the counter says when the next byte is the one at `end`, which is past the last.
    last: u64,
    end: usize,
    len: usize,
}

impl SharedRange {
    /// The offset of the next byte, if the counter says that it is one of these.
    fn offset(self, taken: u64) -> Option<usize> {
        let left = self.last.wrapping_sub(taken);
        (1..=self.len as u64).contains(&left).then(|| self.end - left as usize)
    }
}

impl CopyCounter {
    pub(crate) fn new(taken: Word<AtomicU64>) -> Self {
        Self { taken, pulled: 0 }
    }

    /// Adds a pull of this stretch of a message.
    pub fn add(&mut self, stretch: Range<usize>) -> SharedRange {
        self.pulled = self.pulled.wrapping_add(stretch.len() as u64);
        SharedRange { last: self.pulled, end: stretch.end, len: stretch.len() }
    }

    /// The offset of a shared range's next byte, unless all are taken. Those of earlier shared ranges must all be.
    pub fn next(&self, range: SharedRange) -> Option<usize> {
        range.offset(self.taken.load(Relaxed))
    }

    /// Whether all of a shared range's bytes are taken.
    pub fn has_passed(&self, range: SharedRange) -> bool {
        self.taken.load(Relaxed).wrapping_sub(range.last).cast_signed() >= 0
    }

    /// Takes up to `most` of those bytes.
    pub fn take(&self, range: SharedRange, most: usize) -> Option<Range<usize>> {
        let stretch = |taken| range.offset(taken).map(|at| at..at + most.min(range.end - at));
        let after = |taken| stretch(taken).map(|stretch| taken.wrapping_add(stretch.len() as u64));
        self.taken.fetch_update(Relaxed, Relaxed, after).ok().and_then(stretch)
    }
}
