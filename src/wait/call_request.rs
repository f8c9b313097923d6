//! Asking ranks to name their calls before a report, and choosing the one rank that makes it.
//!
//! Each rank has a word that others set to ask it, and that it sets once it has answered. These need no
//! ordering: a missed request is met after the next sleep, and only a report's text depends on them.

use std::sync::atomic::Ordering::Relaxed;

use super::board::Board;
use super::proof::{Cycle, find_cycle};
use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Word};
use crate::segment::notices::SILENCE_MS;

/// How many milliseconds a report waits for the next answer, since a rank may be stopped.
pub const PATIENCE_MS: u64 = 2000;

const NOT_ASKED: u64 = 0;
const ASKED: u64 = 1;
const ANSWERED: u64 = 2;
/// It has answered, and some rank is making the report of its cycle.
const CLAIMED: u64 = 3;

/// A rank's word, and a second one that only rank 0's board uses: when the job was last warned.
pub struct CallRequest(Word<[AtomicU64; 2]>);

impl CallRequest {
    pub(crate) fn of(member: &Member, rank: usize) -> Self {
        Self(member.memory().counters(member.layout().board(rank).start + board::CALL_REQUEST))
    }

    /// The word by which a cycle's report is claimed.
    pub(super) fn of_first(member: &Member, cycle: &Cycle) -> Self {
        Self::of(member, cycle.iter().map(|(rank, _)| *rank).min().unwrap_or(member.rank()))
    }

    /// Asks the rank to name its call. True if it must be woken for that.
    fn ask(&self) -> bool {
        self.0[0].compare_exchange(NOT_ASKED, ASKED, Relaxed, Relaxed).is_ok()
    }

    pub fn is_unanswered(&self) -> bool {
        self.0[0].load(Relaxed) == ASKED
    }

    /// Whether the rank has been asked or has answered, since it last got something done.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.0[0].load(Relaxed) != NOT_ASKED
    }

    pub fn answer(&self) {
        self.0[0].fetch_max(ANSWERED, Relaxed);
    }

    /// Of the ranks that call this before the next `close`, it is true for one.
    fn claim(&self) -> bool {
        self.0[0].swap(CLAIMED, Relaxed) != CLAIMED
    }

    pub fn close(&self) {
        if self.is_open() {
            self.0[0].store(NOT_ASKED, Relaxed);
        }
    }

    /// Claims the job's next warning at `now`, unless there has been one since `since`.
    pub(crate) fn claim_warning(member: &Member, since: u64, now: u64) -> bool {
        let is_due = |last| (!(since..=now + 1000).contains(&last)).then_some(now);
        Self::of(member, 0).0[1].fetch_update(Relaxed, Relaxed, is_due).is_ok()
    }
}

/// A rank's wait for the others to name their calls. Times are in milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Inquiry {
    /// How many ranks have yet to answer, and since when it has been so many.
    late: usize,
    since: u64,
    asked_at: u64,
}

impl Inquiry {
    /// Asks the ranks of a cycle to name their calls and, unless this goes on with an `earlier` inquiry,
    /// all others that are blocked.
    pub(super) fn ask(
        member: &Member,
        cycle: &Cycle,
        earlier: Option<Self>,
        now: u64,
        wake: impl Fn(usize),
    ) -> Self {
        let ranks = 0..member.layout().ranks;
        let earlier = earlier.filter(|earlier| now.abs_diff(earlier.asked_at) < SILENCE_MS);
        let is_blocked = |&rank: &usize| Board::of(member, rank).read().is_some();
        let others = ranks.clone().filter(|_| earlier.is_none()).filter(is_blocked);
        let asked = cycle.iter().map(|(rank, _)| *rank).chain(others);
        asked.filter(|&rank| CallRequest::of(member, rank).ask()).for_each(wake);
        let is_late =
            |&r: &usize| CallRequest::of(member, r).is_unanswered() && member.require(r).is_ok();
        let late = ranks.filter(is_late).count();
        let since = earlier.filter(|earlier| earlier.late <= late).map_or(now, |e| e.since);
        Self { late, since, asked_at: now }
    }

    pub(super) fn is_over(self, now: u64) -> bool {
        self.late == 0 || now.abs_diff(self.since) >= PATIENCE_MS
    }

    /// Whether this rank is the one to report the cycle.
    pub(super) fn claim(self, member: &Member, cycle: &Cycle, now: u64) -> bool {
        let word = CallRequest::of_first(member, cycle);
        if !word.claim() {
            // The rank that has claimed it may be stopped.
            return now.abs_diff(self.since) >= 2 * PATIENCE_MS;
        }
        // Since this rank's proof, another may have made the report, left the cycle and freed the word.
        let still_stands = find_cycle(member).is_some();
        if !still_stands {
            word.close();
        }
        still_stands
    }
}
