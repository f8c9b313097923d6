//! What a rank publishes on its board: an introduction, and what it is blocked on.
//!
//! The wait record is guarded by an epoch, which is odd while the rank is blocked. The rank makes
//! it even before it reads anything more from any lane. So a reader that sees the same odd epoch
//! before and after has seen a true record, and cursors that stood still in between.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Region, fence};

/// Numbers of 64-bit words.
const INTRODUCTION: usize = 0;
const EPOCH: usize = 16;
const RECORD: usize = 17;

/// Three words about the wait, then a bit for each rank that could end it.
pub type Words = [u64; 3 + 1024 / 64];

pub struct Board(Region);

impl Board {
    pub fn of(member: &Member, rank: usize) -> Self {
        let board = member.layout().board(rank);
        Self(member.memory().part(board.start + board::MESSAGE..board.start + board::SUSPICION))
    }

    fn word(&self, number: usize) -> &AtomicU64 {
        self.0.u64_at(8 * number)
    }

    /// Leaves words for the peers' engines. Call it before announcing the rank, which publishes them.
    pub fn introduce(&self, words: [u64; 6]) {
        (INTRODUCTION..).zip(words).for_each(|(n, value)| self.word(n).store(value, Relaxed));
    }

    pub fn introduction(&self) -> [u64; 6] {
        std::array::from_fn(|n| self.word(INTRODUCTION + n).load(Relaxed))
    }

    /// Says that the rank is blocked, and will do nothing until it has called `unblock`.
    pub fn block(&self, record: &Words) {
        for (n, &value) in record.iter().enumerate() {
            self.word(RECORD + n).store(value, Relaxed);
        }
        // Pairs with the Acquire in `read`.
        self.word(EPOCH).store(self.word(EPOCH).load(Relaxed) | 1, Release);
        // Pairs with itself: of two ranks that block at once, at least one sees the other.
        fence(SeqCst);
    }

    pub fn unblock(&self) {
        self.word(EPOCH).store(self.word(EPOCH).load(Relaxed).wrapping_add(1), Relaxed);
        // Pairs with the Acquire fence in `still_blocked`.
        fence(Release);
    }

    /// The epoch and record of a blocked rank. The record may be torn unless `still_blocked`.
    pub fn read(&self) -> Option<(u64, Words)> {
        // Pairs with the Release in `block`.
        let epoch = self.word(EPOCH).load(Acquire);
        (epoch & 1 == 1)
            .then(|| (epoch, std::array::from_fn(|n| self.word(RECORD + n).load(Relaxed))))
    }

    pub fn still_blocked(&self, epoch: u64) -> bool {
        // Pairs with the Release fence in `unblock`.
        fence(Acquire);
        self.word(EPOCH).load(Relaxed) == epoch
    }
}
