//! Reporting a wait cycle: hearing its ranks and the others that wait, and putting that into words.

use super::engine::Engine;
use super::voice::{Inquiry, has_room_for_words};
use crate::deadlock::{Deadlock, Reason};
use crate::error::{Error, Result, warn};
use crate::message::observe::notice;
use crate::message::waits::{Board, Cycle, Hearing, Record};
use crate::report::{self, Group, Waiting, Witness, capitalized, have, list};
use crate::segment::bulletin::{self, Notice, SILENCE_MS};
use crate::segment::sys::coarse_millis;
use crate::units::{counted, time};

/// How many milliseconds a report waits for the next answer, since a rank may be stopped.
const PATIENCE_MS: u64 = 2000;

type Testimony = (usize, Waiting, Vec<Group>);

fn witnesses(all: &[Testimony]) -> Vec<Witness<'_>> {
    all.iter().map(|(rank, wait, groups)| Witness { rank: *rank, wait, groups }).collect()
}

impl Engine {
    /// Asks the ranks of a proved cycle for their calls, and at first all others that are blocked.
    /// True once there is no more to wait for, and then for only one of the ranks that could report.
    pub(super) fn has_heard(&mut self, cycle: &Cycle) -> bool {
        let (member, ranks, now) = (&self.net.member, self.parts.gone.len(), coarse_millis());
        let earlier =
            self.voice.inquiry.filter(|inquiry| now.abs_diff(inquiry.last_proof) < SILENCE_MS);
        let is_blocked = |&rank: &usize| Board::of(member, rank).read().is_some();
        let others = (0..ranks).filter(|_| earlier.is_none()).filter(is_blocked);
        for rank in cycle.iter().map(|(rank, _)| *rank).chain(others) {
            if Hearing::of(member, rank).ask() {
                self.net.outbox.wake(rank);
            }
        }
        let is_late =
            |&r: &usize| Hearing::of(member, r).is_unanswered() && member.require(r).is_ok();
        let late = (0..ranks).filter(is_late).count();
        let since =
            earlier.filter(|inquiry| inquiry.late <= late).map_or(now, |inquiry| inquiry.since);
        self.voice.inquiry = Some(Inquiry { late, since, last_proof: now });
        // A rank that has claimed the report may be stopped too.
        let waited = now.abs_diff(since);
        (late == 0 || waited >= PATIENCE_MS)
            && (self.is_committed || self.first_of(cycle).claim() || waited >= 2 * PATIENCE_MS)
    }

    /// The word by which a cycle's report is claimed.
    fn first_of(&self, cycle: &Cycle) -> Hearing {
        let first = cycle.iter().map(|(rank, _)| *rank).min();
        Hearing::of(&self.net.member, first.unwrap_or(self.parts.rank))
    }

    /// Lets the next deadlock be reported. Call it once this rank is no longer blocked.
    pub(super) fn end_inquiry(&mut self, cycle: &Cycle) {
        self.voice.inquiry = None;
        if !self.is_committed {
            self.first_of(cycle).close();
        }
    }

    /// The error for a proved cycle: a deadlock, unless a death has left its ranks waiting.
    pub(super) fn report_proved(&self, cycle: &Cycle) -> Error {
        let explained = self.explain(cycle);
        let ranks = || cycle.iter().filter_map(|(rank, record)| record.blocked(*rank)).collect();
        explained.map_or_else(
            |error| error,
            |(who, body)| {
                Error::Deadlock(Deadlock::new(ranks(), format!("deadlock among {who}\n{body}")))
            },
        )
    }

    /// Warns of a suspected cycle, unless a warning of another has listed its ranks already. It is called
    /// a deadlock only if all their threads `are_blocked`.
    pub(super) fn report_suspected(&self, cycle: &Cycle, are_blocked: bool) {
        let (since, now) = (self.suspicion.since().unwrap_or(0), coarse_millis());
        if !Hearing::claim_warning(&self.net.member, since + self.voice.long, now) {
            return;
        }
        let [stall, hang] = [self.stall_timeout, self.hang_timeout]
            .map(|after| time(after.min(self.hang_timeout).as_millis() as u64));
        match self.explain(cycle) {
            Ok((who, body)) if are_blocked => warn(format_args!(
                "for {stall} there has seemed to be a deadlock among {who}. Another thread or \
                 transport might end it, so they go on waiting\n{body}"
            )),
            Ok((who, body)) => warn(format_args!(
                "for {hang} there has been no progress among {who}. Some poll or have other \
                 threads, so they go on waiting\n{body}"
            )),
            Err(error) => warn(format_args!("ranks seem to wait for each other: {error}")),
        }
    }

    /// The ranks as a report's first line counts them, and its other lines.
    fn explain(&self, cycle: &Cycle) -> Result<(String, String)> {
        let (member, ranks) = (&self.net.member, self.parts.gone.len());
        let mut operations = cycle.iter().filter_map(|(rank, record)| record.blocked(*rank));
        let needs_any = operations.any(|op| op.peer.is_none() || op.reason == Reason::Barrier);
        (0..ranks).for_each(|rank| member.check_lock(rank));
        if needs_any {
            self.require_no_death()?;
        }
        if !has_room_for_words() {
            return Err(Error::OutOfMemory { what: "the report of a deadlock" });
        }
        let gone = |died: bool| {
            let is_so = |error| died != matches!(error, Error::PeerClosed { .. });
            Vec::from_iter((0..ranks).filter(|&rank| member.require(rank).is_err_and(is_so)))
        };
        let (closed, dead) = (gone(false), gone(true));
        let mut who = counted(cycle.len() as u64, "rank").to_string();
        let mut body = self.testimony(cycle);
        if needs_any && !closed.is_empty() {
            who += &format!(", since {} {} closed", list(&closed), have(&closed));
            body += "\nA rank that closes sends no more: see why it left early.";
        }
        if !dead.is_empty() {
            body +=
                &format!("\n{} {} died, which may be why.", capitalized(list(&dead)), have(&dead));
        }
        Ok((who, body))
    }

    fn testimony(&self, cycle: &Cycle) -> String {
        let (member, ranks, now) = (&self.net.member, self.parts.gone.len(), coarse_millis());
        let said = |rank| {
            let places = bulletin::copy(member, rank);
            let (wait, groups) = notice::read(&Notice::newest(&places)?, (rank, ranks), now);
            (wait.age_ms < SILENCE_MS + PATIENCE_MS && !wait.calls.is_empty())
                .then_some((rank, wait, groups))
        };
        // Of a rank that has not answered there is only its record, whose numbers may mean nothing
        // to the embedder's users.
        let unspoken = |rank, record: &Record| {
            let operation = record.blocked(rank).filter(|_| !self.voice.has_labels());
            let awaited = record.awaited(ranks).collect();
            (rank, Waiting { operation, awaited, ..Waiting::default() }, Vec::new())
        };
        let inside = cycle.iter().map(|(rank, record)| {
            let is_current = |(_, wait, _): &Testimony| {
                wait.operation == record.blocked(*rank) || !wait.is_blocked
            };
            said(*rank).filter(is_current).unwrap_or_else(|| unspoken(*rank, record))
        });
        let is_outside = |&rank: &usize| {
            let hearing = Hearing::of(member, rank);
            cycle.iter().all(|(inside, _)| *inside != rank)
                && hearing.is_open()
                && !hearing.is_unanswered()
                && member.require(rank).is_ok()
        };
        let mut inside = Vec::from_iter(inside);
        let mut outside = Vec::from_iter((0..ranks).filter(is_outside).filter_map(said));
        let waits = inside.iter_mut().chain(&mut outside);
        report::symbolize(waits.map(|(_, wait, _)| (wait, std::process::id())));
        report::explain(&witnesses(&inside), &witnesses(&outside))
    }
}
