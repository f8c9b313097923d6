//! Choosing which of a job's failed ranks to blame.
//!
//! A rank that panics or returns an error closes its endpoint before its process ends. Others then
//! fail because of that, and may end first. So ranks are judged by the order in which they left the job.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::error::Error;
use crate::segment::Segment;

pub(super) struct Blame<'a> {
    segment: &'a Segment,
    must_attach: bool,
    first: Option<Error>,
    /// That of `first`. It is lower for a likelier cause: when the rank left, and then whether it
    /// exited, since a death by a signal is no effect of another's.
    order: (u64, bool),
    is_settled: bool,
}

impl<'a> Blame<'a> {
    pub(super) fn new(segment: &'a Segment, must_attach: bool) -> Self {
        Self { segment, must_attach, first: None, order: (0, false), is_settled: false }
    }

    /// Notes the end of a rank's process.
    pub(super) fn note(&mut self, rank: usize, status: ExitStatus) {
        let (segment, has_attached) = (self.segment, !self.segment.write_off(rank));
        if status.success() && (has_attached || !self.must_attach) {
            return;
        }
        // No rank has noticed one that has ended without leaving, so it came after all that have left.
        let left =
            || (0..segment.ranks()).filter_map(|rank| segment.departure(rank)).count() as u64;
        let order = (segment.departure(rank).unwrap_or_else(left), status.signal().is_none());
        if !self.is_settled && (self.first.is_none() || order < self.order) {
            self.first = Some(Error::RankFailed { rank, status, has_attached });
            self.order = order;
        }
    }

    pub(super) fn has_failure(&self) -> bool {
        self.first.is_some()
    }

    /// Whether none of the ranks that are still `running` left before the one that is blamed.
    pub(super) fn is_certain(&self, running: impl Iterator<Item = usize>) -> bool {
        let mut departures = running.filter_map(|rank| self.segment.departure(rank));
        self.has_failure() && departures.all(|left| left >= self.order.0)
    }

    /// Lets no later failure take the blame. The first call returns the one that has it.
    pub(super) fn settle(&mut self) -> Option<&Error> {
        let was_settled = std::mem::replace(&mut self.is_settled, true);
        self.first.as_ref().filter(|_| !was_settled)
    }

    pub(super) fn into_failure(self) -> Option<Error> {
        self.first
    }
}
