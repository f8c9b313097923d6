//! Whether a rank is in a call that waits, and so will push what is pulled from it and take in what
//! is pushed to it.
//!
//! It is only a hint, which threads may overwrite for each other, so it needs no ordering.

use std::sync::atomic::Ordering::Relaxed;

use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Word};

pub struct Attention(pub(super) Word<AtomicU64>);

impl Attention {
    pub(crate) fn of(member: &Member, rank: usize) -> Self {
        Self(member.memory().word64(member.layout().board(rank).start + board::IS_WAITING))
    }

    #[inline(always)]
    pub fn during<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.0.store(1, Relaxed);
        let result = wait();
        self.0.store(0, Relaxed);
        result
    }

    /// The same for a call that may be made from within a wait.
    pub fn also_during<R>(&self, wait: impl FnOnce() -> R) -> R {
        if self.is_waiting() { wait() } else { self.during(wait) }
    }

    /// Runs a long copy within a wait. Peers should not wait for this rank meanwhile.
    pub(super) fn apart<R>(&self, copy: impl FnOnce() -> R) -> R {
        let was = self.0.load(Relaxed);
        self.0.store(0, Relaxed);
        let result = copy();
        self.0.store(was, Relaxed);
        result
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.0.load(Relaxed) != 0
    }
}
