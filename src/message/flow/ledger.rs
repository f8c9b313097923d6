//! A receiver's budget, and how it is shared out as credit.
//!
//! Each sender has a *share*: the most that it may have unmatched here. Half of the budget is
//! shared out equally at the start, as the *base*. The rest is *spare*, and doubles the share of
//! a sender that runs out. While spare is short, shares shrink back as their messages match. The
//! shares and the spare always add up to the budget plus any loans.
//!
//! There is no base if it would be under 1 KiB. In a large job it is small, so a busy sender that keeps
//! finding little credit asks for more, and gets up to an eighth of the budget.

use crate::message::accounts::Level;

/// What a message is charged beyond its payload. It covers the queue entry, its share of the
/// index, and the allocator's overhead.
const ENVELOPE: u64 = 256;

/// What a message costs its receiver's budget, if `buffered` bytes of it are held there.
#[inline(always)]
pub const fn charge(buffered: u64) -> u64 {
    ENVELOPE + buffered
}

/// A base too small for a few envelopes would only waste the budget.
const LEAST_BASE: u64 = 4 * ENVELOPE;

#[derive(Clone, Copy, Default)]
pub struct Account {
    share: u64,
    /// What the sender's messages that are kept here are charged.
    held: Level,
    /// The part of the share that is on loan.
    loan: u64,
    /// Whether unspent credit has been recalled since the share last grew or emptied.
    recalled: bool,
}

impl Account {
    pub fn share(&self) -> u64 {
        self.share
    }

    pub fn held(&self) -> Level {
        self.held
    }

    /// The credit that the sender has, counting messages that are on their way as unspent.
    pub fn available(&self) -> u64 {
        self.share.saturating_sub(self.held.now)
    }

    fn grow(&mut self, credit: u64) -> u64 {
        self.share += credit;
        self.recalled &= credit == 0;
        credit
    }
}

#[derive(Default)]
pub struct Ledger {
    budget: u64,
    base: u64,
    spare: u64,
    ceiling: u64,
    held: Level,
    loaned: Level,
    /// Whether a refund may be anything but returned whole.
    is_tight: bool,
}

impl Ledger {
    pub fn new(budget: u64, ceiling: u64, ranks: usize) -> Self {
        let base =
            Some(budget / (2 * ranks as u64)).filter(|&base| base >= LEAST_BASE).unwrap_or(0);
        let spare = budget - base * ranks as u64;
        Self { budget, base, spare, ceiling, ..Self::default() }
    }

    /// A sender's account at the start.
    pub fn open(&self) -> Account {
        Account { share: self.base, ..Account::default() }
    }

    /// The budget, what is charged to it, and what is on loan beyond it.
    pub fn levels(&self) -> (u64, Level, Level) {
        (self.budget, self.held, self.loaned)
    }

    #[inline(always)]
    pub fn is_tight(&self) -> bool {
        self.is_tight
    }

    pub fn has_surplus(&self, account: &Account) -> bool {
        account.share > self.base
    }

    /// The largest charge for which a sender can hope to get credit.
    pub fn possible_credit(&self) -> u64 {
        if self.base == 0 { self.budget } else { self.base + self.budget / 4 }
    }

    pub fn hold(&mut self, account: &mut Account, charge: u64) {
        account.held.add(charge);
        self.held.add(charge);
    }

    pub fn unhold(&mut self, account: &mut Account, charge: u64) {
        account.held.now -= charge;
        // The credit that was in these messages could not come back at the last recall. A loan
        // needs no second one, as refunds repay it.
        account.recalled &= account.held.now > 0 || account.loan > 0;
        self.held.now -= charge;
    }

    /// Takes back spent credit, and returns how much of it the sender gets again.
    pub fn refund(&mut self, account: &mut Account, credit: u64) -> u64 {
        let repaid = credit.min(account.loan);
        account.loan -= repaid;
        account.share -= repaid;
        self.loaned.now -= repaid;
        let surplus = account.share.saturating_sub(self.base + account.loan);
        let kept = if self.is_short() { surplus.min(credit - repaid) } else { 0 };
        account.share -= kept;
        self.spare += kept;
        self.update();
        credit - repaid - kept
    }

    /// Grows a share that ran out, and returns the new credit.
    pub fn widen(&mut self, account: &mut Account) -> u64 {
        let credit = if self.is_short() { 0 } else { account.share.min(self.spare / 2) };
        self.spend(account, credit)
    }

    /// Grows a busy sender's share fourfold, up to an eighth of the budget, and returns the new credit.
    /// It leaves half of the first spare to senders that run out.
    pub fn favour(&mut self, account: &mut Account) -> u64 {
        let wanted = (3 * account.share).min((self.budget / 8).saturating_sub(account.share));
        let to_spare = if self.is_short() { 0 } else { self.spare.saturating_sub(self.budget / 4) };
        self.spend(account, wanted.min(to_spare))
    }

    /// Grows a share just enough for `need`, if the spare allows, and returns the new credit.
    pub fn cover(&mut self, account: &mut Account, need: u64) -> u64 {
        let short = need.saturating_sub(account.available());
        self.spend(account, if short <= self.spare { short } else { 0 })
    }

    pub fn grant_half_of_spare(&mut self, account: &mut Account) -> u64 {
        self.spend(account, self.spare / 2)
    }

    fn spend(&mut self, account: &mut Account, credit: u64) -> u64 {
        self.spare -= credit;
        self.update();
        account.grow(credit)
    }

    pub fn can_lend(&self) -> bool {
        self.loaned.now < self.ceiling
    }

    /// Whether the loans have reached half of the ceiling, if that is divided among all `ranks`.
    pub fn has_lent_fair_part(&self, ranks: usize) -> bool {
        self.loaned.now >= self.ceiling / (2 * ranks as u64)
    }

    /// Grows a share beyond the budget, as far as the ceiling allows, and returns the credit.
    pub fn lend(&mut self, account: &mut Account, credit: u64) -> u64 {
        let credit = credit.min(self.ceiling - self.loaned.now);
        account.loan += credit;
        self.loaned.add(credit);
        self.update();
        account.grow(credit)
    }

    /// Grows a share by `charge` from the spare. False if that has less.
    pub fn fund(&mut self, account: &mut Account, charge: u64) -> bool {
        charge <= self.spare && self.spend(account, charge) > 0
    }

    /// The same, or else on loan. False if neither has that much.
    pub fn advance(&mut self, account: &mut Account, charge: u64) -> bool {
        self.fund(account, charge)
            || charge <= self.ceiling - self.loaned.now && self.lend(account, charge) > 0
    }

    /// Whether to ask this sender, now, for credit that it is not using and we would keep. Only
    /// loans are recalled unless another sender `is_wanting`, and then only at the ceiling.
    pub fn should_recall(&self, account: &mut Account, is_wanting: bool) -> bool {
        if account.loan == 0 && !is_wanting {
            return false;
        }
        if account.loan > 0 && is_wanting && self.can_lend() {
            return false;
        }
        let unspent_loan = account.loan > 0 && account.held.now <= account.share - account.loan;
        let idle_surplus = self.is_short() && account.available() > self.base;
        (unspent_loan || idle_surplus) && !std::mem::replace(&mut account.recalled, true)
    }

    /// Whether to ask for it now because, with the spare, it would cover `charge`.
    pub fn should_recall_for(&self, account: &mut Account, charge: u64) -> bool {
        account.available() + self.spare >= charge
            && !std::mem::replace(&mut account.recalled, true)
    }

    /// Takes back all the credit of a sender that is gone.
    pub fn close(&mut self, account: &mut Account) {
        let base = std::mem::take(&mut self.base);
        let credit = self.refund(account, account.available());
        account.share -= credit;
        (self.base, self.spare) = (base, self.spare + credit);
        self.update();
    }

    /// Panics unless the accounts add up to the ledger.
    pub fn audit<'a>(&self, accounts: impl Iterator<Item = &'a Account> + Clone) {
        let sum = |part: fn(&Account) -> u64| accounts.clone().map(part).sum::<u64>();
        assert_eq!(sum(|a| a.share) + self.spare, self.budget + self.loaned.now, "shares");
        assert_eq!((sum(|a| a.held.now), sum(|a| a.loan)), (self.held.now, self.loaned.now));
        assert!(accounts.clone().all(|a| a.held.now <= a.share) && self.loaned.now <= self.ceiling);
    }

    fn is_short(&self) -> bool {
        self.spare <= self.budget / 8 || self.base == 0 && self.spare <= self.budget / 2
    }

    fn update(&mut self) {
        self.is_tight = self.loaned.now > 0 || self.is_short();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_spare_always_add_up_to_the_budget_and_loans() {
        let mut random = fastrand::Rng::with_seed(4);
        for budget in [0, 300, 5000, 1 << 20] {
            let mut ledger = Ledger::new(budget, 50_000, 5);
            let mut accounts = [ledger.open(); 5];
            for _ in 0..20_000 {
                let account = &mut accounts[random.usize(..5)];
                let charge = random.u64(ENVELOPE..3000);
                match random.u8(..20) {
                    0 => drop(ledger.widen(account)),
                    1 => drop(ledger.cover(account, charge)),
                    2 => drop(ledger.lend(account, charge)),
                    3 => drop(ledger.advance(account, charge)),
                    4 => drop(ledger.favour(account)),
                    5..12 if charge <= account.available() => ledger.hold(account, charge),
                    _ => {
                        let charge = charge.min(account.held.now);
                        ledger.unhold(account, charge);
                        ledger.refund(account, charge);
                    }
                }
                ledger.audit(accounts.iter());
            }
        }
    }

    #[test]
    fn credit_that_was_in_use_at_one_recall_is_recalled_once_it_is_idle() {
        let mut ledger = Ledger::new(1 << 20, 0, 3);
        let mut account = ledger.open();
        ledger.cover(&mut account, 600_000);
        ledger.hold(&mut account, 300_000);
        assert!(ledger.should_recall(&mut account, true));
        ledger.refund(&mut account, 300_000);
        ledger.cover(&mut Account::default(), ledger.spare);
        ledger.unhold(&mut account, 200_000);
        assert!(!ledger.should_recall(&mut account, true));
        ledger.unhold(&mut account, 100_000);
        assert!(
            ledger.should_recall(&mut account, true) && !ledger.should_recall(&mut account, true)
        );
    }
}
