//! Choosing which of a job's failed ranks to blame.
//!
//! A rank that panics or returns an error closes its endpoint before its process ends. Others then
//! fail because of that, and may end first. So ranks are judged by the order in which they left the job.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use shmfifo::Segment;

use crate::text::complain;

struct Failure {
    /// Lower for a likelier cause: when the rank left, and then whether it exited, since a death by
    /// a signal is no effect of another's.
    order: (u64, bool),
    status: u8,
    story: String,
}

#[derive(Default)]
pub struct Blame {
    first: Option<Failure>,
    is_announced: bool,
}

impl Blame {
    /// Notes the end of a rank's process.
    pub fn note(&mut self, segment: &Segment, rank: usize, end: ExitStatus) {
        let when = if segment.write_off(rank) { " before it attached" } else { "" };
        let (status, how) = match (end.signal(), end.code()) {
            (Some(number), _) => {
                let name = Signal::try_from(number)
                    .map_or_else(|_| format!("signal {number}"), |signal| signal.to_string());
                (128 + number as u8, format!("was killed by {name}"))
            }
            (None, Some(code @ 1..)) => (code as u8, format!("exited with status {code}")),
            _ => return,
        };
        // No rank has noticed one that has ended without leaving, so it came after all that have left.
        let left =
            || (0..segment.ranks()).filter_map(|rank| segment.departure(rank)).count() as u64;
        let order = (segment.departure(rank).unwrap_or_else(left), end.signal().is_none());
        if !self.is_announced && self.first.as_ref().is_none_or(|first| order < first.order) {
            self.first = Some(Failure { order, status, story: format!("rank {rank} {how}{when}") });
        }
    }

    pub fn has_failure(&self) -> bool {
        self.first.is_some()
    }

    /// Whether none of the ranks that are still `running` left before the one that is blamed.
    pub fn is_certain(&self, segment: &Segment, running: impl Iterator<Item = usize>) -> bool {
        let mut departures = running.filter_map(|rank| segment.departure(rank));
        self.first.as_ref().is_some_and(|first| departures.all(|left| left >= first.order.0))
    }

    /// Says who is blamed, once.
    pub fn announce(&mut self) {
        if let Some(first) = self.first.as_ref().filter(|_| !self.is_announced) {
            complain(&first.story);
            self.is_announced = true;
        }
    }

    pub fn status(&self) -> u8 {
        self.first.as_ref().map_or(0, |first| first.status)
    }
}
