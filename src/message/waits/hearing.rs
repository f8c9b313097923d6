//! Asking ranks to name their calls before a report, and choosing the one rank that makes it.
//!
//! Each rank has a word that others set to ask it, and that it sets once it has spoken. These need no
//! ordering: a missed request is met after the next nap, and all that rests on them is a report's words.

use std::sync::atomic::Ordering::Relaxed;

use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Word};

const SILENT: u64 = 0;
const ASKED: u64 = 1;
const SPOKEN: u64 = 2;
/// It has spoken, and some rank is making the report of its cycle.
const CLAIMED: u64 = 3;

/// A rank's word, and a second one that only rank 0's board uses: when the job was last warned.
pub struct Hearing(Word<[AtomicU64; 2]>);

impl Hearing {
    pub(crate) fn of(member: &Member, rank: usize) -> Self {
        Self(member.memory().counters(member.layout().board(rank).start + board::HEARING))
    }

    /// Asks the rank to speak. True if it must be woken for that.
    pub fn ask(&self) -> bool {
        self.0[0].compare_exchange(SILENT, ASKED, Relaxed, Relaxed).is_ok()
    }

    pub fn is_unanswered(&self) -> bool {
        self.0[0].load(Relaxed) == ASKED
    }

    /// Whether the rank has been asked or has spoken, since it last got something done.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0[0].load(Relaxed) != SILENT
    }

    pub fn answer(&self) {
        self.0[0].fetch_max(SPOKEN, Relaxed);
    }

    /// Of the ranks that call this before the next `close`, it is true for one.
    pub fn claim(&self) -> bool {
        self.0[0].swap(CLAIMED, Relaxed) != CLAIMED
    }

    pub fn close(&self) {
        if self.is_open() {
            self.0[0].store(SILENT, Relaxed);
        }
    }

    /// Claims the job's next warning at `now`, unless there has been one since `since`.
    pub(crate) fn claim_warning(member: &Member, since: u64, now: u64) -> bool {
        let is_due = |last| (!(since..=now + 1000).contains(&last)).then_some(now);
        Self::of(member, 0).0[1].fetch_update(Relaxed, Relaxed, is_due).is_ok()
    }
}
