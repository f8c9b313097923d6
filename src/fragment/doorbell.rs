//! How a receiver finds the lanes that have something, without polling them all.
//!
//! The receiver polls a few lanes and marks them *hot*. Any other sender rings: it sets the bit
//! of its group, which is its rank modulo 64, in the receiver's doorbell. A sender can see a stale
//! mark and fail to ring, so the doorbell is only a hint: the receiver also sweeps through every
//! lane as it polls, and looks at them all before it sleeps.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU32, AtomicU64, Region, Word};

pub(super) const GROUPS: usize = 64;

pub(super) fn group_bit(sender: usize) -> u64 {
    1 << (sender % GROUPS)
}

fn hot_bit(sender: usize) -> (usize, u32) {
    (board::HOT + sender / 32 * 4, 1 << (sender % 32))
}

/// A sender's side of one receiver's doorbell.
pub(super) struct Button {
    hot: Word<AtomicU32>,
    mask: u32,
    bell: Word<AtomicU64>,
    group: u64,
}

impl Button {
    pub(super) fn new(member: &Member, receiver: usize) -> Self {
        let board = member.memory().part(member.layout().board(receiver));
        let (offset, mask) = hot_bit(member.rank());
        let (bell, group) = (board.word64(board::DOORBELL), group_bit(member.rank()));
        Self { hot: board.word32(offset), mask, bell, group }
    }

    /// Call after publishing.
    #[inline(always)]
    pub(super) fn ring_unless_hot(&self) {
        if self.hot.load(Relaxed) & self.mask == 0 {
            // Pairs with the Acquire in `Doorbell::answer`.
            self.bell.fetch_or(self.group, Release);
        }
    }
}

/// The receiver's side.
pub(super) struct Doorbell {
    board: Region,
    bell: Word<AtomicU64>,
}

impl Doorbell {
    pub(super) fn new(member: &Member) -> Self {
        let board = member.memory().part(member.layout().board(member.rank()));
        Self { bell: board.word64(board::DOORBELL), board }
    }

    #[inline(always)]
    pub(super) fn has_rung(&self) -> bool {
        self.bell.load(Relaxed) != 0
    }

    /// `has_rung`, with its address worked out once.
    #[inline(always)]
    pub(super) fn ring_check(&self) -> impl Fn() -> bool {
        let bell = &*self.bell;
        move || bell.load(Relaxed) != 0
    }

    pub(super) fn word(&self) -> &AtomicU64 {
        &self.bell
    }

    /// The groups that have rung. What they published before ringing is visible.
    pub(super) fn answer(&self) -> u64 {
        // Pairs with the Release in `Button::ring_unless_hot`.
        self.bell.swap(0, Acquire)
    }

    pub(super) fn set_hot(&self, sender: usize, hot: bool) {
        let (offset, mask) = hot_bit(sender);
        let word = self.board.u32_at(offset);
        let others = word.load(Relaxed) & !mask;
        word.store(if hot { others | mask } else { others }, Relaxed);
    }
}
