//! A receiver's side of the budget: giving credit back, and deciding when a parked sender goes on.

use std::sync::atomic::Ordering::Relaxed;

use super::asking::Asking;
use super::ledger::{Account, Ledger, charge};
use super::offers::Offer;
use crate::message::counters::Counters;
use crate::message::wire::{Control, Need, Outgoing};
use crate::segment::memory::{AtomicU64, Word};

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Sending,
    Parked { need: Need },
    Gone,
}

struct Sender {
    /// All the credit that it has ever been granted.
    granted: Word<AtomicU64>,
    standing: Standing,
    account: Account,
    offers_taken: u64,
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
    counters: Counters,
}

impl Credit {
    /// Grants each sender its first credit, in its word.
    pub(crate) fn new(
        (budget, ceiling): (u64, u64),
        words: impl ExactSizeIterator<Item = Word<AtomicU64>>,
        counters: Counters,
    ) -> Self {
        let (ledger, asking) =
            (Ledger::new(budget, ceiling, words.len()), Asking::new(words.len()));
        let open = |granted| Sender {
            granted,
            standing: Standing::Sending,
            account: ledger.open(),
            offers_taken: 0,
        };
        let senders: Box<[_]> = words.map(open).collect();
        senders.iter().for_each(|sender| sender.grant(sender.account.share()));
        Self { asking, ledger, senders, counters }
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
        self.counters.moves.add();
        self.senders[rank].grant(charge);
    }

    /// Returns the credit that a message cost, now that it has matched.
    pub fn refund(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        self.counters.moves.add();
        self.give_back(rank, charge, out);
    }

    fn give_back(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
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
        self.charge(rank, 1, charge);
    }

    fn charge(&mut self, rank: usize, messages: u64, charge: u64) {
        self.ledger.hold(&mut self.senders[rank].account, charge);
        self.counters.hold(rank, (messages, charge), self.ledger.levels().1.now);
    }

    /// The same for one that its sender has spent no credit on. False if there is no room for it.
    pub fn hold_unpaid(&mut self, rank: usize, charge: u64) -> bool {
        let has_room = self.ledger.advance(&mut self.senders[rank].account, charge);
        has_room.then(|| self.hold(rank, charge)).is_some()
    }

    /// The same for the bytes of a message that is held already, with no loan, where the sender's share must grow by `from_spare`.
    pub fn hold_with_spare(&mut self, rank: usize, charge: u64, from_spare: u64) -> bool {
        let has_room =
            from_spare == 0 || self.ledger.fund(&mut self.senders[rank].account, from_spare);
        has_room.then(|| self.charge(rank, 0, charge)).is_some()
    }

    /// Asks a sender for its unspent credit, if that would pay for a message that it could not.
    pub fn recall_for(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        let sender = &mut self.senders[rank];
        if sender.standing == Standing::Sending
            && self.ledger.should_recall_for(&mut sender.account, charge)
        {
            out.reply(rank, Control::Recall);
        }
    }

    /// Refunds a message that was held.
    pub fn release(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        self.counters.release(rank, (1, 0));
        self.release_bytes(rank, charge, out);
    }

    /// Refunds a part of a message's charge, without counting the message as gone.
    pub fn release_bytes(&mut self, rank: usize, charge: u64, out: &mut Outgoing) {
        self.ledger.unhold(&mut self.senders[rank].account, charge);
        self.counters.release(rank, (0, charge));
        self.refund(rank, charge, out);
    }

    pub fn on_parked(&mut self, rank: usize, need: Need, out: &mut Outgoing) {
        let sender = &mut self.senders[rank];
        if sender.standing == Standing::Gone {
            return;
        }
        let mut credit = self.ledger.widen(&mut sender.account);
        if sender.account.held().now == 0 {
            credit += self.ledger.cover(&mut sender.account, need.credit);
        }
        sender.grant(credit);
        sender.standing = Standing::Parked { need };
        if !self.resume_with(rank, self.account(rank).share() / 4, out) {
            self.asking.begin(rank, out);
        }
    }

    /// A parked sender says what its next send needs. Any other asks for a wider share.
    pub fn on_need(&mut self, rank: usize, need: Need, out: &mut Outgoing) {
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
        self.give_back(rank, credit.min(self.account(rank).available()), out);
    }

    /// Takes an offer, which goes on as if it had been announced.
    pub fn take(&mut self, offer: Offer, out: &mut Outgoing) {
        let (rank, send) = (offer.key.rank(), offer.remote.op);
        self.asking.forget(rank, send);
        self.senders[rank].offers_taken += 1;
        out.reply(rank, Control::Take { send });
        self.resume_with(rank, 0, out);
    }

    /// Resumes a parked sender if it has the credit that it needs, and at least `least`.
    fn resume_with(&mut self, rank: usize, least: u64, out: &mut Outgoing) -> bool {
        let sender = &mut self.senders[rank];
        let Standing::Parked { need } = sender.standing else { return false };
        let may_go_on = sender.account.available() >= need.credit.max(least);
        if may_go_on {
            sender.standing = Standing::Sending;
            self.asking.end(rank);
            out.reply(rank, Control::Resume);
        }
        may_go_on
    }

    /// What a sender needs to go on, if it is parked.
    pub fn need(&self, rank: usize) -> Option<Need> {
        if let Standing::Parked { need } = self.senders[rank].standing { Some(need) } else { None }
    }

    /// Spends the last of the budget on parked senders, and recalls what others are not using
    /// if any is still parked, or some other message `is_wanting` room.
    pub fn relieve(&mut self, is_wanting: bool, out: &mut Outgoing) {
        for at in (0..self.asking.parked().len()).rev() {
            let rank = self.asking.parked()[at];
            let (need, sender) =
                (self.need(rank).unwrap_or_default().credit, &mut self.senders[rank]);
            let mut credit = self.ledger.cover(&mut sender.account, need);
            if credit > 0 {
                credit += self.ledger.grant_half_of_spare(&mut sender.account);
            }
            sender.grant(credit);
            self.resume_with(rank, 0, out);
        }
        if self.asking.parked().is_empty() && !is_wanting {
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

    /// Grows a share beyond the budget, by `credit` if the ceiling allows, and returns the new
    /// credit. The caller holds messages with some of it, and gives the rest to `grant_loan`.
    pub fn open_loan(&mut self, rank: usize, credit: u64) -> u64 {
        self.ledger.lend(&mut self.senders[rank].account, credit)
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

    /// A wrapping count that grows by its charge whenever one of `rank`'s messages is received. It
    /// falls when a message is held that the sender has not paid for.
    pub fn taken(&self, rank: usize) -> u64 {
        let Sender { granted, account, offers_taken, .. } = &self.senders[rank];
        granted.load(Relaxed).wrapping_sub(account.share()).wrapping_add(offers_taken * charge(0))
    }

    /// The same over all senders.
    pub fn all_taken(&self) -> u64 {
        (0..self.senders.len()).map(|rank| self.taken(rank)).fold(0, u64::wrapping_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segment::memory::Region;

    #[test]
    fn credit_that_one_sender_is_not_using_goes_to_another_that_has_parked() {
        let words = (0..2).map(|_| Region::anonymous(8).word64(0));
        let mut credit = Credit::new((1 << 20, 0), words, Counters::private(2));
        let out = &mut Outgoing::new(2);
        credit.on_parked(0, Need { credit: 750_000, are_long: true }, out);
        assert_eq!(out.take(0), [Control::Resume]);
        credit.on_parked(1, Need { credit: 400_000, are_long: true }, out);
        credit.relieve(false, out);
        assert_eq!((out.take(0), out.take(1)), (vec![Control::Recall], vec![]));
        credit.on_return(0, 750_000, out);
        credit.relieve(false, out);
        assert_eq!(out.take(1), [Control::Resume]);
        assert!(credit.senders[1].granted.load(Relaxed) >= 400_000);
    }

    #[test]
    fn busy_senders_get_wider_shares_and_leave_a_quarter_of_the_budget_spare() {
        let words = (0..128).map(|_| Region::anonymous(8).word64(0));
        let mut credit = Credit::new((8 << 20, 0), words, Counters::private(128));
        let out = &mut Outgoing::new(128);
        let mut ask = |rank: usize| {
            (0..5).for_each(|_| credit.on_need(rank, Need::default(), out));
            credit.senders[rank].granted.load(Relaxed) >> 10
        };
        assert_eq!([0, 1, 2, 3].map(&mut ask), [1024, 1024, 96, 32]);
    }
}
