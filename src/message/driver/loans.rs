//! Lending beyond the budget: to end a cycle, or at the pace that `flow::pacer` sets.

use super::parts::Parts;
use crate::config::BudgetPolicy;
use crate::message::flow::{Credit, Holdup, charge};
use crate::message::matching::Fetches;
use crate::segment::sys::coarse_millis;

/// What is known of a sender, if it waits for this rank's budget.
fn holdup(credit: &Credit, fetches: &Fetches, rank: usize) -> Option<Holdup> {
    let (is_parked, fetch) = (credit.is_parked(rank), fetches.next_from(rank));
    (is_parked || fetch.is_some()).then(|| Holdup {
        rank,
        share: credit.account(rank).share(),
        need: fetch.map_or(credit.need(rank).unwrap_or_default().credit, |(_, lacking)| lacking),
        taken: credit.taken(rank),
        is_wanted: is_parked && credit.asking.is_wanted(rank),
    })
}

impl Parts {
    pub(super) fn can_lend(&self) -> bool {
        self.loans.policy != BudgetPolicy::Error && self.credit.ledger().can_lend()
    }

    pub(super) fn is_paced(&self) -> bool {
        self.loans.policy == BudgetPolicy::GrowOnStall
    }

    /// Whether some sender waits for a loan that is due at a time, and not at an arrival.
    pub(super) fn is_pacing(&self) -> bool {
        self.is_paced() && self.holds_senders()
    }

    fn holds_senders(&self) -> bool {
        !self.credit.asking.parked().is_empty() || !self.queues.fetches.senders().is_empty()
    }

    pub(super) fn holdup(&self, rank: usize) -> Option<Holdup> {
        holdup(&self.credit, &self.queues.fetches, rank)
    }

    /// The sender that has been held longest with none of its messages received, and the milliseconds.
    pub(super) fn longest_held(&self) -> Option<(usize, u64)> {
        let held = self.credit.asking.parked().iter().chain(self.queues.fetches.senders().iter());
        held.map(|&rank| (rank, self.loans.pacer.held_for(rank))).max_by_key(|&(_, millis)| millis)
    }

    /// Does what can be done for the senders that are held: first within the budget, then on loan.
    pub(super) fn relieve(&mut self, now: u64) {
        if !self.holds_senders() {
            if self.credit.ledger().levels().2.now == 0 {
                self.loans.pacer.renew_advance();
            }
            return;
        }
        let ranks = 0..self.ranks();
        for rank in ranks.clone() {
            self.fetch_with(rank, 0);
            if let Some((_, lacking)) = self.queues.fetches.next_from(rank) {
                self.credit.recall_for(rank, lacking, &mut self.outgoing);
            }
        }
        self.credit.relieve(!self.queues.fetches.senders().is_empty(), &mut self.outgoing);
        let held =
            ranks.clone().filter_map(|rank| holdup(&self.credit, &self.queues.fetches, rank));
        held.clone().for_each(|held| self.loans.pacer.look_at(held, now));
        if self.is_paced() {
            if self.loans.pacer.is_trickle_due(now) {
                let (all_taken, lent_enough) = (self.credit.all_taken(), self.has_lent_enough());
                self.loans.pacer.trickle(held, (all_taken, lent_enough), now);
            }
            ranks.for_each(|rank| self.lend_what_is_due(rank, now));
        }
    }

    /// Hears that a sender has run out of credit after so many microseconds of work.
    pub(super) fn reward_work(&mut self, rank: usize, worked: u32) {
        if self.is_paced() {
            self.loans.pacer.credit_work(rank, worked);
            self.lend_what_is_due(rank, coarse_millis());
        }
    }

    /// Whether all that a sender is held with is known to be too long for a loan on a guess.
    pub(super) fn needs_proof(&self, rank: usize) -> bool {
        self.is_paced()
            && self.credit.need(rank).is_none_or(|need| need.are_long)
            && !self.queues.fetches.has_short_from(rank)
    }

    fn has_lent_enough(&self) -> bool {
        self.credit.ledger().has_lent_fair_part(self.ranks())
    }

    fn lend_what_is_due(&mut self, rank: usize, now: u64) {
        let Some(held) = self.holdup(rank).filter(|_| self.can_lend() && !self.needs_proof(rank))
        else {
            return;
        };
        self.loans.pacer.look_at(held, now);
        if let Some(credit) = self.loans.pacer.take_due(held, self.has_lent_enough()) {
            self.lend(rank, credit);
        }
    }

    /// Doubles the share of a sender that is held, and says whether it did.
    pub(super) fn lend_for_cycle(&mut self, rank: usize) -> bool {
        let Some(held) = self.holdup(rank).filter(|_| self.can_lend()) else { return false };
        self.loans.has_ended_cycle = true;
        self.lend(rank, held.share.max(held.need).max(charge(0)));
        true
    }

    /// Lets `rank` exceed the budget: first for its sends that wait to be fetched, then for any others.
    fn lend(&mut self, rank: usize, credit: u64) {
        let credit = self.credit.open_loan(rank, credit);
        let left = self.fetch_with(rank, credit);
        self.credit.grant_loan(rank, left, &mut self.outgoing);
        self.loans.count += 1;
    }
}
