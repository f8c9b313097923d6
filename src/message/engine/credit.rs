//! Giving credit back to senders, and deciding when a parked one may go on.

use super::State;
use super::slab::NONE;
use super::wire::Control;
use crate::config::BudgetPolicy;
use crate::error::warn;

impl State {
    /// Returns the credit that a message cost, now that it has matched.
    #[inline(always)]
    pub(super) fn refund(&mut self, rank: usize, charge: u64) {
        let peer = &mut self.peers[rank];
        if self.ledger.is_tight || peer.need.is_some() || peer.gone.is_some() {
            return self.refund_under_pressure(rank, charge);
        }
        peer.grant(charge);
    }

    #[inline(never)]
    fn refund_under_pressure(&mut self, rank: usize, charge: u64) {
        let peer = &mut self.peers[rank];
        let credit = self.ledger.refund(&mut peer.account, charge);
        peer.grant(credit);
        if peer.gone.is_some() {
            return self.ledger.close(&mut peer.account);
        }
        if peer.account.loan > 0 && self.ledger.should_recall(&mut peer.account) {
            self.reply(rank, Control::Recall);
        }
        // Resuming for a message or two would cost a round trip each.
        self.resume_with(rank, self.peers[rank].account.share / 4);
    }

    pub(super) fn on_parked(&mut self, rank: usize, need: u64) {
        let peer = &mut self.peers[rank];
        let mut credit = self.ledger.widen(&mut peer.account);
        if peer.account.held == 0 {
            credit += self.ledger.cover(&mut peer.account, need);
        }
        peer.grant(credit);
        peer.need = Some(need);
        self.parked_here.insert(rank);
        if !self.resume_with(rank, self.peers[rank].account.share / 4) {
            self.ask_about_all(rank);
        }
    }

    pub(super) fn on_need(&mut self, rank: usize, need: u64) {
        if let Some(known) = &mut self.peers[rank].need {
            *known = need;
            self.resume_with(rank, 0);
        }
    }

    /// Resumes a parked sender if it has the credit that it needs, and at least `least`.
    pub(super) fn resume_with(&mut self, rank: usize, least: u64) -> bool {
        let peer = &mut self.peers[rank];
        if peer.need.is_none_or(|need| peer.account.available() < need.max(least)) {
            return false;
        }
        self.unpark(rank);
        self.reply(rank, Control::Resume);
        true
    }

    pub(super) fn unpark(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        (peer.need, peer.ask_next) = (None, NONE);
        self.parked_here.remove(rank);
        self.asking.remove(rank);
        self.seats.clear(rank);
    }

    /// With nothing better to do, spends the last of the budget on parked senders.
    pub(super) fn relieve_parked(&mut self) {
        for at in (0..self.parked_here.len()).rev() {
            let rank = self.parked_here[at];
            let peer = &mut self.peers[rank];
            let need = peer.need.unwrap_or(0);
            let mut credit = self.ledger.cover(&mut peer.account, need);
            if credit > 0 {
                credit += self.ledger.grant_half_of_spare(&mut peer.account);
            }
            peer.grant(credit);
            self.resume_with(rank, 0);
        }
        for rank in 0..self.peers.len() {
            let peer = &mut self.peers[rank];
            let wanted = !self.parked_here.is_empty() && peer.need.is_none() && peer.gone.is_none();
            if wanted && self.ledger.should_recall(&mut peer.account) {
                self.reply(rank, Control::Recall);
            }
        }
    }

    pub(super) fn can_lend(&self) -> bool {
        self.policy != BudgetPolicy::Error && self.ledger.can_lend()
    }

    pub(super) fn on_stalled(&mut self, rank: usize) {
        if self.policy == BudgetPolicy::GrowOnStall && self.ledger.can_lend() {
            self.lend(rank, "has been parked for a long time");
        }
    }

    /// Lets a parked sender exceed the budget. False if it is not parked.
    pub(super) fn lend(&mut self, rank: usize, because: &str) -> bool {
        let peer = &mut self.peers[rank];
        let Some(need) = peer.need else { return false };
        let credit = self.ledger.lend(&mut peer.account, need);
        peer.grant(credit);
        self.resume_with(rank, 0);
        self.loans += 1;
        if self.loans == 1 {
            warn(format_args!(
                "rank {} is lending memory beyond its budget of {} bytes to rank {rank}, which \
                 {because}. The program relies on buffering: post receives before sending, or raise \
                 SHMFIFO_BUDGET. Loans end at SHMFIFO_LOAN_CEILING, and are not announced again",
                self.rank, self.ledger.budget
            ));
        }
        true
    }
}
