//! Ranks that wait for each other: lending to end their cycle, and reporting one that no loan can end.

use std::time::Duration;

use super::engine::Engine;
use super::goals::Anything;
use super::parts::Parts;
use crate::error::Result;
use crate::report::{self, with_stack};
use crate::segment::sys::{coarse_millis, cpu_time};
use crate::wait::{Cycle, Effort, Goal, PreparedSleep, Record};

/// How long a rank sleeps once it has proved a deadlock, while it waits for the others to name their calls.
const REPORT_SLEEP: Duration = Duration::from_millis(10);

/// What a loan can do for a cycle.
#[derive(PartialEq)]
enum Relief {
    /// This rank has made one.
    Lent,
    /// Another rank can make one, and has been woken.
    Elsewhere,
    None,
}

impl Engine {
    /// Says that the rank is blocked, and returns the `sleep` that it may take. If that completes a cycle,
    /// it lends or fails instead.
    pub(super) fn block(
        &mut self,
        mut record: Record,
        sleep: PreparedSleep,
    ) -> Result<Option<PreparedSleep>> {
        if self.parts.can_lend() {
            record.offer_loans();
        }
        let Some(cycle) = self.detector.block(&self.net.member, record) else {
            return Ok(Some(sleep));
        };
        match self.relieve_cycle(&cycle, true)? {
            Relief::Lent => return Ok(None),
            Relief::Elsewhere => return Ok(Some(sleep)),
            Relief::None => {}
        }
        let (member, is_committed) = (&self.net.member, self.reserve.is_committed);
        let wake = |rank| self.net.outbox.wake(rank);
        if !self.detector.has_heard(member, (&cycle, is_committed), coarse_millis(), wake) {
            return Ok(Some(PreparedSleep { timeout: REPORT_SLEEP, ..sleep }));
        }
        let error = with_stack(|| report::proved(member, &cycle, self.reporter.has_labels()));
        // Only another rank can act on the error, and it needs to find this one blocked.
        if is_committed && self.detector.is_blocked() {
            sleep.take();
        }
        self.detector.end_inquiry(member, &cycle, is_committed);
        Err(error)
    }

    fn relieve_cycle(&mut self, cycle: &Cycle, is_proved: bool) -> Result<Relief> {
        let can_lend =
            |lender| cycle.iter().any(|(rank, record)| *rank == lender && record.can_lend());
        let mut loans = cycle.iter().filter_map(|(borrower, record)| {
            record.creditor().filter(|&lender| can_lend(lender)).map(|lender| (lender, *borrower))
        });
        let me = self.parts.rank;
        if let Some((_, borrower)) = loans.clone().find(|&(lender, _)| lender == me) {
            let has_lent = self.lend(borrower, true, is_proved)?;
            return Ok(if has_lent { Relief::Lent } else { Relief::None });
        }
        let lender = loans.next().map(|(lender, _)| self.net.outbox.wake(lender));
        Ok(lender.map_or(Relief::None, |()| Relief::Elsewhere))
    }

    /// What measures the rank's effort so far, which takes a system call.
    pub(super) fn effort(&self, now: u64) -> impl Fn() -> Effort + Copy + use<> {
        let polls = self.timers.polls + self.timers.steps;
        move || Effort { at: now, polls, cpu: cpu_time() }
    }

    /// Stops being suspected if the rank has got something done.
    #[cold]
    pub(super) fn review_suspicion(&mut self) {
        if self.detector.review(self.parts.activity()) {
            self.reporter.forget_calls();
        }
    }

    /// `suspect`, for a caller that polls.
    ///
    /// A rank with no operation that probes any source is most often only looking for news between
    /// other work, while a flood waits for it. So until it has once had to lend, it gets more time.
    pub(super) fn suspect_poller(&mut self) -> Result<()> {
        self.review_suspicion();
        let is_only_looking =
            self.detector.vain_probes.is_for_any() && self.parts.requests.table().len() == 0;
        let is_spared = is_only_looking && self.is_patient(coarse_millis());
        if is_spared { Ok(()) } else { self.suspect(None, 0) }
    }

    /// Whether the rank has never had to end a cycle, and has not been idle for the stall timeout.
    /// A paced loan ends its idleness, so the time for which it has held a sender counts instead.
    fn is_patient(&mut self, now: u64) -> bool {
        let held = self.parts.longest_held().filter(|_| self.parts.is_paced());
        let held = held.map_or(0, |(_, millis)| millis);
        !self.parts.loans.has_ended_cycle
            && u128::from(self.detector.suspicion.idle(now).max(held))
                < self.detector.stall_timeout.as_millis()
    }

    /// Notes that the rank has waited or polled in vain, and may now `sleep` for so many milliseconds.
    /// If it seems to be in a cycle, it lends or warns.
    ///
    /// A rank that can do nothing but wait gives the record of its goal as `only`. Any other may be
    /// after any of its operations, or anything that it has probed for.
    pub(super) fn suspect(&mut self, only: Option<Record>, sleep: u64) -> Result<()> {
        self.review_suspicion();
        let now = coarse_millis();
        let (measure, sleeps) = (self.effort(now), self.net.pace.sleeps());
        // A rank that spins instead of sleeping would seem to compute.
        let effort =
            || if sleeps { measure() } else { Effort { cpu: Duration::ZERO, ..measure() } };
        let suspicion = &mut self.detector.suspicion;
        let is_ripe = suspicion.is_ripe(now);
        // Paced lending frees the senders of a rank that computes between its polls, so it can be left out.
        let computes =
            only.is_none() && self.parts.is_paced() && suspicion.may_compute(now, effort);
        if computes || only.is_none() && !is_ripe {
            return Ok(());
        }
        let mut record = only.unwrap_or_else(|| self.all_waits());
        // A rank that waits for nothing of ours has most likely been kept waiting by the network.
        let is_patient =
            self.parts.loans.has_other_transports && !record.is_described() && self.is_patient(now);
        if self.parts.can_lend() && !is_patient {
            record.offer_loans();
        }
        let Some(found) = self.detector.suspect(&self.net.member, &record, (now, sleep), effort)
        else {
            return Ok(());
        };
        if self.relieve_cycle(&found.cycle, false)? == Relief::None
            && !self.lend_outside_cycle(now)?
            && self.detector.claim_warning(&self.net.member, &found, now)
        {
            let (member, after) = (&self.net.member, self.detector.stall_timeout);
            let has_labels = self.reporter.has_labels();
            with_stack(|| report::warn_of_suspected(member, &found.cycle, after, has_labels));
        }
        Ok(())
    }

    /// The ranks of a suspected cycle may really wait for something that we cannot see, such as another
    /// transport's barrier, and so for a sender that one of them holds back. True if this lent to one.
    fn lend_outside_cycle(&mut self, now: u64) -> Result<bool> {
        let Some((sender, _)) = self.parts.longest_held() else { return Ok(false) };
        Ok(!self.is_patient(now) && self.lend(sender, false, false)?)
    }

    fn lend(&mut self, borrower: usize, is_in_cycle: bool, is_proved: bool) -> Result<bool> {
        let is_guess = !is_proved && !self.detector.callers.are_all_blocked();
        if is_guess && self.parts.needs_proof(borrower) && self.is_patient(coarse_millis()) {
            return Ok(false);
        }
        self.detector.unblock();
        let parts = &mut self.parts;
        parts.reserving(Parts::reserve_step)?;
        let has_lent = parts.lend_for_cycle(borrower);
        // Under paced lending a mere suspicion gets no warning, since the program may be safe.
        let is_notable = has_lent && (is_proved || !parts.is_paced());
        if is_notable && !std::mem::replace(&mut parts.loans.has_warned, true) {
            self.reporter.warn_of_loan(parts.rank, borrower, is_in_cycle);
        }
        self.send_replies();
        Ok(has_lent)
    }

    /// The record of all the operations and vain probes.
    fn all_waits(&mut self) -> Record {
        let known = self.detector.suspicion.operations;
        let mut record = known.unwrap_or_else(|| Anything.record(self));
        self.detector.suspicion.operations = Some(record);
        record.merge(&self.detector.vain_probes);
        // With neither, it waits for something that we cannot see, which any rank may bring.
        if record.is_for_any() || !record.is_described() {
            (0..self.parts.ranks()).for_each(|rank| record.add(rank));
        }
        record.retain(self.parts.ranks(), |rank| {
            self.parts.departures.ends[rank].is_none() && self.net.member.require(rank).is_ok()
        });
        record
    }
}
