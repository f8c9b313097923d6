//! What a rank's message layer publishes: an introduction, and what it is blocked on.
//!
//! The wait record is guarded by an epoch, which is odd while the rank is blocked. The rank makes
//! it even before it reads anything more from any lane. So a reader that sees the same odd epoch
//! before and after has seen a true record, and cursors that stood still in between.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::message::wire::Identity;
use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Region, fence};

/// Numbers of 64-bit words.
const POSSIBLE_CREDIT: usize = 0;
const IDENTITY: usize = 1;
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

    /// Call before announcing the rank, which publishes this.
    pub fn introduce(&self, possible_credit: u64, identity: Option<Identity>) {
        self.word(POSSIBLE_CREDIT).store(possible_credit, Relaxed);
        if let Some(Identity { pid, cookie_address, cookie }) = identity {
            for (n, value) in [pid, cookie_address, cookie].into_iter().enumerate() {
                self.word(IDENTITY + n).store(value, Relaxed);
            }
        }
    }

    pub fn introduction(&self) -> (u64, Option<Identity>) {
        let [pid, cookie_address, cookie] =
            [0, 1, 2].map(|n| self.word(IDENTITY + n).load(Relaxed));
        let identity = (pid != 0).then_some(Identity { pid, cookie_address, cookie });
        (self.word(POSSIBLE_CREDIT).load(Relaxed), identity)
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
