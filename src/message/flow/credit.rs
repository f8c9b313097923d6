//! A receiver's side of the budget: giving credit back, and deciding when a parked sender goes on.

use std::sync::atomic::Ordering::Relaxed;

use super::asking::Asking;
use super::ledger::{Account, Ledger};
use super::offers::Offer;
use crate::message::observe::Tallies;
use crate::message::wire::{Control, Outgoing};
use crate::segment::memory::{AtomicU64, Word};

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Sending,
    Parked { need: u64 },
    Gone,
}

struct Sender {
    /// All the credit that it has ever been granted.
    granted: Word<AtomicU64>,
    standing: Standing,
    account: Account,
}

impl Sender {
    /// Credit guards no memory that the sender reads, so it needs no ordering. A parked sender
    /// sees it because our `Resume` is published later.
    #[inline(always)]
    fn grant(&self, credit: u64) {
        self.granted.store(self.granted.load(Relaxed).wrapping_add(credit), Relaxed);
    }
}

pub struct Credit {
    pub asking: Asking,
    ledger: Ledger,
    senders: Box<[Sender]>,
    tallies: Tallies,
}

impl Credit {
    /// Grants each sender its first credit, in its word.
    pub(crate) fn new(
        (budget, ceiling): (u64, u64),
        words: impl ExactSizeIterator<Item = Word<AtomicU64>>,
        tallies: Tallies,
    ) -> Self {
        let (ledger, asking) =
            (Ledger::new(budget, ceiling, words.len()), Asking::new(words.len()));
        let open =
            |granted| Sender { granted, standing: Standing::Sending, account: ledger.open() };
        let senders: Box<[_]> = words.map(open).collect();
        senders.iter().for_each(|sender| sender.grant(sender.account.share()));
        Self { asking, ledger, senders, tallies }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn account(&self, rank: usize) -> &Account {
        &self.senders[rank].account
    }

    pub fn is_parked(&self, rank: usize) -> bool {
        matches!(self.senders[rank].standing, Standing::Parked { .. })
    }

    /// Whether others would lose by it if `rank` had died unnoticed.
    pub fn depends_on(&self, rank: usize) -> bool {
        self.is_parked(rank) || self.ledger.has_surplus(self.account(rank))
    }

    /// Whether every refund goes straight back to its sender, with nothing to decide or to reply.
    #[inline(always)]
    pub fn is_easy(&self) -> bool {
        usize::from(self.ledger.is_tight()) | self.asking.parked().len() == 0
    }

    /// The refund while credit [is easy](Self::is_easy), for a sender that has not gone.
    #[inline(always)]
    pub fn refund_easily(&self, rank: usize, charge: u64) {
        self.senders[rank].grant(charge);
    }

    /// Returns the credit that a message cost, now that it has matched.
    pub fn refund(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        let sender = &mut self.senders[rank];
        if !self.ledger.is_tight() && sender.standing == Standing::Sending {
            return sender.grant(charge);
        }
        let credit = self.ledger.refund(&mut sender.account, charge);
        sender.grant(credit);
        if sender.standing == Standing::Gone {
            return self.ledger.close(&mut sender.account);
        }
        if self.ledger.should_recall(&mut sender.account, false) {
            out.reply(rank, Control::Recall);
        }
        // Resuming for a message or two would cost a round trip each.
        self.resume_with(rank, self.account(rank).share() / 4, out);
    }

    /// Charges a message that must wait here.
    pub fn hold(&mut self, rank: usize, charge: u64) {
        self.ledger.hold(&mut self.senders[rank].account, charge);
        self.tallies.hold(rank, charge, self.ledger.levels().1.now);
    }

    /// The same for one that its sender has spent no credit on. False if there is no room for it.
    pub fn hold_unpaid(&mut self, rank: usize, charge: u64) -> bool {
        let has_room = self.ledger.advance(&mut self.senders[rank].account, charge);
        has_room.then(|| self.hold(rank, charge)).is_some()
    }

    /// Refunds a message that was held.
    pub fn release(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        self.ledger.unhold(&mut self.senders[rank].account, charge);
        self.tallies.release(rank, charge);
        self.refund(rank, charge, out);
    }

    pub fn on_parked(&mut self, rank: usize, need: u64, out: &mut Outgoing) {
        let sender = &mut self.senders[rank];
        if sender.standing == Standing::Gone {
            return;
        }
        let mut credit = self.ledger.widen(&mut sender.account);
        if sender.account.held().now == 0 {
            credit += self.ledger.cover(&mut sender.account, need);
        }
        sender.grant(credit);
        sender.standing = Standing::Parked { need };
        if !self.resume_with(rank, self.account(rank).share() / 4, out) {
            self.asking.begin(rank, out);
        }
    }

    /// A parked sender says what its next send needs. Any other asks for a wider share.
    pub fn on_need(&mut self, rank: usize, need: u64, out: &mut Outgoing) {
        let sender = &mut self.senders[rank];
        match &mut sender.standing {
            Standing::Parked { need: known } => {
                *known = need;
                self.resume_with(rank, 0, out);
            }
            Standing::Sending => {
                let credit = self.ledger.favour(&mut sender.account);
                sender.grant(credit);
            }
            Standing::Gone => {}
        }
    }

    pub fn on_return(&mut self, rank: usize, credit: u64, out: &mut Outgoing) {
        self.refund(rank, credit.min(self.account(rank).available()), out);
    }

    /// Takes an offer, which goes on as if it had been announced.
    pub fn take(&mut self, offer: Offer, out: &mut Outgoing) {
        let (rank, send) = (offer.key.rank(), offer.remote.op);
        self.asking.forget(rank, send);
        out.reply(rank, Control::Take { send });
        self.resume_with(rank, 0, out);
    }

    /// Resumes a parked sender if it has the credit that it needs, and at least `least`.
    fn resume_with(&mut self, rank: usize, least: u64, out: &mut Outgoing) -> bool {
        let sender = &mut self.senders[rank];
        let Standing::Parked { need } = sender.standing else { return false };
        let may_go_on = sender.account.available() >= need.max(least);
        if may_go_on {
            sender.standing = Standing::Sending;
            self.asking.end(rank);
            out.reply(rank, Control::Resume);
        }
        may_go_on
    }

    fn need(&self, rank: usize) -> u64 {
        if let Standing::Parked { need } = self.senders[rank].standing { need } else { 0 }
    }

    /// Spends the last of the budget on parked senders, and recalls what others are not using.
    pub fn relieve(&mut self, out: &mut Outgoing) {
        for at in (0..self.asking.parked().len()).rev() {
            let rank = self.asking.parked()[at];
            let (need, sender) = (self.need(rank), &mut self.senders[rank]);
            let mut credit = self.ledger.cover(&mut sender.account, need);
            if credit > 0 {
                credit += self.ledger.grant_half_of_spare(&mut sender.account);
            }
            sender.grant(credit);
            self.resume_with(rank, 0, out);
        }
        if self.asking.parked().is_empty() {
            return;
        }
        for (rank, sender) in self.senders.iter_mut().enumerate() {
            if sender.standing == Standing::Sending
                && self.ledger.should_recall(&mut sender.account, true)
            {
                out.reply(rank, Control::Recall);
            }
        }
    }

    /// Grows a share beyond the budget, by `least` if the ceiling allows, and returns the new
    /// credit. The caller holds messages with some of it, and gives the rest to `grant_loan`.
    pub fn open_loan(&mut self, rank: usize, least: u64) -> u64 {
        let need = self.need(rank).max(least);
        self.ledger.lend(&mut self.senders[rank].account, need)
    }

    pub fn grant_loan(&mut self, rank: usize, credit: u64, out: &mut Outgoing) {
        self.senders[rank].grant(credit);
        self.resume_with(rank, 0, out);
    }

    /// Takes back the credit of a sender that has gone.
    pub fn close(&mut self, rank: usize) {
        self.senders[rank].standing = Standing::Gone;
        self.asking.end(rank);
        self.ledger.close(&mut self.senders[rank].account);
    }

    pub fn audit(&self) {
        self.ledger.audit(self.senders.iter().map(|sender| &sender.account));
        let mut ranks = 0..self.senders.len();
        assert!(ranks.all(|rank| self.is_parked(rank) == self.asking.parked().has(rank)));
    }

    /// The credit that messages have given back by matching, over all senders.
    pub fn refunded(&self) -> u64 {
        let refunded = |s: &Sender| s.granted.load(Relaxed).wrapping_sub(s.account.share());
        self.senders.iter().map(refunded).fold(0, u64::wrapping_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segment::memory::Region;

    #[test]
    fn credit_that_one_sender_is_not_using_goes_to_another_that_has_parked() {
        let words = (0..2).map(|_| Region::anonymous(8).word64(0));
        let mut credit = Credit::new((1 << 20, 0), words, Tallies::private(2));
        let out = &mut Outgoing::new(2);
        credit.on_parked(0, 750_000, out);
        assert_eq!(out.take(0), [Control::Resume]);
        credit.on_parked(1, 400_000, out);
        credit.relieve(out);
        assert_eq!((out.take(0), out.take(1)), (vec![Control::Recall], vec![]));
        credit.on_return(0, 750_000, out);
        credit.relieve(out);
        assert_eq!(out.take(1), [Control::Resume]);
        assert!(credit.senders[1].granted.load(Relaxed) >= 400_000);
    }

    #[test]
    fn busy_senders_get_wider_shares_and_leave_a_quarter_of_the_budget_spare() {
        let words = (0..128).map(|_| Region::anonymous(8).word64(0));
        let mut credit = Credit::new((8 << 20, 0), words, Tallies::private(128));
        let out = &mut Outgoing::new(128);
        let mut ask = |rank: usize| {
            (0..5).for_each(|_| credit.on_need(rank, 0, out));
            credit.senders[rank].granted.load(Relaxed) >> 10
        };
        assert_eq!([0, 1, 2, 3].map(&mut ask), [1024, 1024, 96, 32]);
    }
}
