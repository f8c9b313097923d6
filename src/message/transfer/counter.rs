//! The counter from which a sender and a receiver draw the bytes that each will copy.
//!
//! The pulls from one sender that both sides could serve are laid end to end, in the order written.
//! The counter says how many of those bytes have been drawn. Whoever draws bytes copies them in the
//! same call, so neither side ever waits for one that has left.
//!
//! It guards no memory and needs no ordering: the messages in the lanes hand the buffers over.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::segment::memory::{AtomicU64, Word};

pub struct Counter {
    drawn: Word<AtomicU64>,
    /// The bytes of all the pulls so far. Each side adds them up for itself.
    pulled: u64,
}

/// Where the bytes of one pull lie on a counter.
#[derive(Clone, Copy)]
pub struct Lot {
    /// What the counter says when the next byte is the one at `end`, which is past the last.
    last: u64,
    end: usize,
    len: usize,
}

impl Lot {
    /// The offset of the next byte, if the counter says that it is one of these.
    fn offset(self, drawn: u64) -> Option<usize> {
        let left = self.last.wrapping_sub(drawn);
        (1..=self.len as u64).contains(&left).then(|| self.end - left as usize)
    }
}

impl Counter {
    pub(crate) fn new(drawn: Word<AtomicU64>) -> Self {
        Self { drawn, pulled: 0 }
    }

    /// Adds a pull of this stretch of a message.
    pub fn add(&mut self, stretch: Range<usize>) -> Lot {
        self.pulled = self.pulled.wrapping_add(stretch.len() as u64);
        Lot { last: self.pulled, end: stretch.end, len: stretch.len() }
    }

    /// The offset of a lot's next byte, unless all are drawn. Those of earlier lots must all be.
    pub fn next(&self, lot: Lot) -> Option<usize> {
        lot.offset(self.drawn.load(Relaxed))
    }

    /// Whether all of a lot's bytes are drawn.
    pub fn has_passed(&self, lot: Lot) -> bool {
        self.drawn.load(Relaxed).wrapping_sub(lot.last).cast_signed() >= 0
    }

    /// Draws up to `most` of those bytes.
    pub fn draw(&self, lot: Lot, most: usize) -> Option<Range<usize>> {
        let stretch = |drawn| lot.offset(drawn).map(|at| at..at + most.min(lot.end - at));
        let after = |drawn| stretch(drawn).map(|stretch| drawn.wrapping_add(stretch.len() as u64));
        self.drawn.fetch_update(Relaxed, Relaxed, after).ok().and_then(stretch)
    }
}
