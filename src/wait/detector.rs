//! A rank's deadlock detector: what it shows of its waits, and what it concludes from the other ranks'.
//!
//! A rank that can do nothing but wait is *blocked*, and a cycle of such ranks is [proved](super::proof).
//! Any other idle rank can only be [suspected](super::suspicion). Either way, the cycle's ranks are
//! [asked for their calls](super::call_request) before one of them reports it.

use std::time::Duration;

use super::board::Board;
use super::call_request::{CallRequest, Inquiry};
use super::callers::Callers;
use super::proof::{Cycle, Record, find_cycle};
use super::suspicion::{Effort, Suspected, Suspicion, suspect_cycle};
use crate::address::Key;
use crate::config::{Config, OnHang};
use crate::deadlock::Reason;
use crate::segment::Member;

/// A rank names its call once it has been idle for this many milliseconds.
const LONG_MS: u64 = 3000;

pub struct Detector {
    board: Board,
    /// Whether the board says that this rank is blocked.
    is_blocked: bool,
    pub suspicion: Suspicion,
    pub callers: Callers,
    pub call_request: CallRequest,
    inquiry: Option<Inquiry>,
    /// The probes that have found nothing since the rank last got something done.
    pub vain_probes: Record,
    /// The ranks that have been probed in vain since the engine last checked that they live.
    pub probed: Record,
    /// Whether the rank has ever left its sleep to an event loop or to async tasks.
    pub is_watched: bool,
    pub stall_timeout: Duration,
    /// Whether a suspected cycle gets a warning, which it does not if the watchdog will have reported it.
    warns: bool,
    /// For how many milliseconds the rank must be idle to name its call unasked, which is before any report.
    names_call_after: u64,
}

impl Detector {
    pub(crate) fn new(member: &Member, config: &Config) -> Self {
        let warns = config.on_hang == OnHang::Ignore || config.stall_timeout < config.hang_timeout;
        let first_report = if warns { config.stall_timeout } else { config.hang_timeout };
        Self {
            board: Board::of(member, member.rank()),
            is_blocked: false,
            suspicion: Suspicion::of(member),
            callers: Callers::default(),
            call_request: CallRequest::of(member, member.rank()),
            inquiry: None,
            vain_probes: Record::default(),
            probed: Record::default(),
            is_watched: false,
            stall_timeout: config.stall_timeout,
            warns,
            names_call_after: (first_report.as_millis() / 2).min(LONG_MS.into()) as u64,
        }
    }

    /// Says that the rank is blocked until [`unblock`](Self::unblock), and returns its cycle if that is proved.
    pub(crate) fn block(
        &mut self,
        member: &Member,
        record: Record,
    ) -> Option<Vec<(usize, Record)>> {
        self.board.block(&record.0);
        self.is_blocked = true;
        find_cycle(member)
    }

    pub fn unblock(&mut self) {
        if std::mem::take(&mut self.is_blocked) {
            self.board.unblock();
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    #[inline(always)]
    pub fn note_vain_probe(&mut self, pattern: Key) {
        self.vain_probes.await_one(Reason::Probe, pattern, 0);
        pattern.source().into_iter().for_each(|rank| self.probed.add(rank));
    }

    /// Forgets all evidence if `activity` shows that the rank has got something done. True if it has.
    pub fn review(&mut self, activity: u64) -> bool {
        let has_moved = self.suspicion.review(activity);
        if has_moved {
            (self.vain_probes, self.inquiry) = (Record::default(), None);
            self.call_request.close();
        }
        has_moved
    }

    /// The time from which an idle rank names its call unasked.
    fn names_call_from(&self) -> Option<u64> {
        Some(self.suspicion.since()? + self.names_call_after)
    }

    /// Whether the rank should name its call: it has been asked to, or has been idle for long.
    pub fn must_name_call(&self, now: u64) -> bool {
        self.call_request.is_open() || self.names_call_from().is_some_and(|from| now >= from)
    }

    /// Shows whom an idle rank waits for, until it looks again after a `sleep` of so many milliseconds,
    /// and returns the ranks that seem to wait for each other with it.
    pub(crate) fn suspect(
        &mut self,
        member: &Member,
        record: &Record,
        (now, sleep): (u64, u64),
        effort: impl FnOnce() -> Effort,
    ) -> Option<Suspected> {
        let timeout = self.stall_timeout.as_millis() as u64;
        self.suspicion
            .show(record, (now, sleep), timeout, effort, || self.callers.are_all_blocked());
        suspect_cycle(member, now)
    }

    /// Whether it falls to this rank to warn of a suspected cycle now. A cycle whose ranks an earlier
    /// warning has listed gets none.
    pub(crate) fn claim_warning(&mut self, member: &Member, found: &Suspected, now: u64) -> bool {
        found.are_all_stuck
            && self.warns
            && found.cycle.iter().all(|(rank, _)| *rank >= member.rank())
            && self.suspicion.should_warn()
            && self
                .names_call_from()
                .is_some_and(|from| CallRequest::claim_warning(member, from, now))
    }

    /// Asks the ranks of a proved cycle for their calls. True once there is no more to wait for, and
    /// then for only one of the ranks that could report it, unless this one `is_committed` to its wait.
    pub(crate) fn has_heard(
        &mut self,
        member: &Member,
        (cycle, is_committed): (&Cycle, bool),
        now: u64,
        wake: impl Fn(usize),
    ) -> bool {
        let inquiry = self.inquiry.insert(Inquiry::ask(member, cycle, self.inquiry, now, wake));
        inquiry.is_over(now) && (is_committed || inquiry.claim(member, cycle, now))
    }

    /// Stops being blocked after a report. If this rank claimed it, the next deadlock may now be reported.
    pub(crate) fn end_inquiry(&mut self, member: &Member, cycle: &Cycle, is_committed: bool) {
        self.unblock();
        self.inquiry = None;
        if !is_committed {
            CallRequest::of_first(member, cycle).close();
        }
    }
}
