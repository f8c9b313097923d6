//! Ranks that wait for each other: lending to end a cycle, and warning of one that is only suspected.

use super::engine::Engine;
use super::goal::{Anything, Goal};
use super::parts::Parts;
use crate::error::Result;
use crate::message::waits::{Cycle, Effort, Evidence, Record, Suspected, suspect_cycle};
use crate::segment::sys::{coarse_millis, cpu_time};

/// What a loan can do for a cycle.
#[derive(PartialEq)]
pub(super) enum Relief {
    /// This rank has made one.
    Lent,
    /// Another rank can make one, and has been woken.
    Elsewhere,
    None,
}

impl Engine {
    pub(super) fn relieve_cycle(&mut self, cycle: &Cycle, is_proved: bool) -> Result<Relief> {
        let can_lend =
            |lender| cycle.iter().any(|(rank, record)| *rank == lender && record.can_lend());
        let mut loans = cycle.iter().filter_map(|(borrower, record)| {
            record.creditor().filter(|&lender| can_lend(lender)).map(|lender| (lender, *borrower))
        });
        let me = self.parts.rank;
        if let Some((_, borrower)) = loans.clone().find(|&(lender, _)| lender == me) {
            let has_lent = self.lend(borrower, "is in a wait cycle with it", is_proved)?;
            return Ok(if has_lent { Relief::Lent } else { Relief::None });
        }
        let lender = loans.next().map(|(lender, _)| self.net.outbox.wake(lender));
        Ok(lender.map_or(Relief::None, |()| Relief::Elsewhere))
    }

    /// Stops being suspected if the rank has got something done.
    #[cold]
    pub(super) fn review_suspicion(&mut self) {
        if self.suspicion.review(self.parts.activity()) {
            self.vain_probes = Default::default();
            self.voice.fall_silent();
        }
    }

    /// `suspect`, for a caller that polls.
    ///
    /// A rank with no operation that probes any source is most often only looking for news between
    /// other work, while a flood waits for it. So until it has once had to lend, it gets more time.
    pub(super) fn suspect_poller(&mut self) -> Result<()> {
        self.review_suspicion();
        let is_only_looking = self.vain_probes.1 && self.parts.requests.table().len() == 0;
        if is_only_looking && self.is_patient(coarse_millis()) {
            Ok(())
        } else {
            self.suspect(None, 0)
        }
    }

    /// Whether the rank has never had to end a cycle, and has not been idle for the stall timeout.
    /// A paced loan ends its idleness, so the time for which it has held a sender counts instead.
    fn is_patient(&mut self, now: u64) -> bool {
        let held = self
            .parts
            .longest_held()
            .filter(|_| self.parts.is_paced())
            .map_or(0, |(_, millis)| millis);
        !self.parts.has_ended_cycle
            && u128::from(self.suspicion.idle(now).max(held)) < self.stall_timeout.as_millis()
    }

    /// Notes that the rank has waited or polled in vain, and may now `nap` for so many milliseconds.
    /// If it seems to be in a cycle, it lends or warns.
    ///
    /// A rank that can do nothing but wait gives the record of its goal as `only`. Any other may be
    /// after any of its operations, or anything that it has probed for.
    pub(super) fn suspect(&mut self, only: Option<Record>, nap: u64) -> Result<()> {
        self.review_suspicion();
        let now = coarse_millis();
        // A rank that spins instead of sleeping would seem to compute.
        let (polls, sleeps) = (self.timers.polls + self.timers.steps, self.net.pace.sleeps());
        let effort = || Effort { at: now, polls, cpu: cpu_time() * u32::from(sleeps) };
        let is_ripe = self.suspicion.is_ripe(now);
        // Paced lending frees the senders of a rank that computes between its polls, so it can be left out.
        if only.is_none()
            && (self.parts.is_paced() && self.suspicion.may_compute(now, effort) || !is_ripe)
        {
            return Ok(());
        }
        let mut record = only.unwrap_or_else(|| self.all_waits());
        // A rank that waits for nothing of ours has most likely been kept waiting by the network.
        let is_patient =
            self.has_other_transports && !record.is_described() && self.is_patient(now);
        if self.parts.can_lend() && !is_patient {
            record.offer_loans();
        }
        let timeout = self.stall_timeout.min(self.hang_timeout).as_millis() as u64;
        let evidence = || match () {
            _ if self.callers.are_all_blocked() => Evidence::Blocked,
            // An event loop may be idle for ever, with work to come from elsewhere.
            _ if self.is_watched => Evidence::Idle,
            _ => Evidence::Stuck,
        };
        self.suspicion.show(&record, (now, nap), timeout, effort, evidence);
        let Some(Suspected { cycle, evidence, idle }) = suspect_cycle(&self.net.member, now) else {
            return Ok(());
        };
        if self.relieve_cycle(&cycle, false)? != Relief::None || self.lend_outside_cycle(now)? {
            return Ok(());
        }
        let is_due = match evidence {
            Evidence::Idle => false,
            Evidence::Stuck => u128::from(idle) >= self.hang_timeout.as_millis(),
            Evidence::Blocked => true,
        };
        let is_first = cycle.iter().all(|(rank, _)| *rank >= self.parts.rank);
        if is_due && is_first && self.suspicion.should_warn() {
            self.report_suspected(&cycle, evidence == Evidence::Blocked);
        }
        Ok(())
    }

    /// The ranks of a suspected cycle may really wait for something that we cannot see, such as another
    /// transport's barrier, and so for a sender that one of them holds back. True if this lent to one.
    fn lend_outside_cycle(&mut self, now: u64) -> Result<bool> {
        let Some((sender, _)) = self.parts.longest_held() else { return Ok(false) };
        Ok(!self.is_patient(now)
            && self.lend(sender, "it may be waiting for by other means", false)?)
    }

    fn lend(&mut self, borrower: usize, because: &str, is_proved: bool) -> Result<bool> {
        let is_guess = !is_proved && !self.callers.are_all_blocked();
        if is_guess && self.parts.needs_proof(borrower) && self.is_patient(coarse_millis()) {
            return Ok(false);
        }
        self.wake_up();
        self.parts.reserving(Parts::reserve_step)?;
        let has_lent = self.parts.lend_for_cycle(borrower, because, is_proved);
        self.send_replies();
        Ok(has_lent)
    }

    /// The record of all the operations and vain probes.
    pub(super) fn all_waits(&mut self) -> Record {
        let (requests, ranks) = (&self.parts.requests, self.parts.gone.len());
        let add = |record: &mut Record, reason, key, len| {
            if record.await_one(reason, key, len) {
                (0..ranks).for_each(|rank| record.add(rank));
            }
        };
        let mut record = *self.suspicion.operations.get_or_insert_with(|| {
            let mut record = Record::default();
            Anything.explain(requests, &mut |reason, key, len| add(&mut record, reason, key, len));
            record
        });
        let (probes, any_source) = self.vain_probes;
        record.merge(&probes);
        // With neither, it waits for something that we cannot see, which any rank may bring.
        let is_for_any = any_source || !record.is_described();
        (0..ranks).filter(|_| is_for_any).for_each(|rank| record.add(rank));
        record.retain(ranks, |rank| {
            self.parts.gone[rank].is_none() && self.net.member.require(rank).is_ok()
        });
        record
    }
}
