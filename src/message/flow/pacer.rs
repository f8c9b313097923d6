//! Paced lending: what a sender that is out of credit gets when no cycle shows that it must.
//!
//! Holding a sender back is known to be harmless only while its messages are being received. At any
//! other time it is a guess, so it lasts only a while.
//!
//! - A sender that took long to use its share was working between its sends, and would waste its CPU
//!   by waiting. It *earns* credit for that time, up to its share again, and gets it at once.
//! - A sender that used its share at the speed of memory is flooding, and would gain nothing. All such
//!   senders together get a *trickle* of one budget a second, so that none can hang on the budget.
//!   Most programs that rely on buffering need little, so senders from which a message is wanted may have
//!   the first two seconds of it in advance.
//!
//! Times are coarse milliseconds. Nothing here reads a clock.

use std::time::Duration;

/// The longest sleep of a rank that holds a sender back.
pub const PACE_STEP: Duration = Duration::from_millis(UNRECEIVED_MS);

/// A sender that uses fewer bytes of credit than this in a microsecond is working.
const EARNED_A_MICROSECOND: u64 = 128;
/// After this long with none of them received, a sender's messages are taken to be left waiting.
const UNRECEIVED_MS: u64 = 10;
/// The time between two parts of the trickle. It is long enough for a cycle to be suspected.
const TRICKLE_MS: u64 = 50;
/// The trickle under a very small budget, in bytes a second.
const LEAST_TRICKLE: u64 = 1 << 20;
/// How many seconds of the trickle may be had in advance.
const ADVANCE_SECONDS: u64 = 2;
/// How much slower the trickle is where it is unlikely to be needed.
const SLOWING: u64 = 8;
/// A longer gap between two looks means that the rank was away, or held no sender.
const LONGEST_GAP_MS: u64 = 1000;

/// What is known of a sender that is out of credit.
#[derive(Clone, Copy)]
pub struct Holdup {
    pub rank: usize,
    pub share: u64,
    /// The least credit that would let it go on.
    pub need: u64,
    /// A wrapping count that grows when one of its messages is received.
    pub taken: u64,
    /// Whether a receive or a probe wants a message that it has yet to send.
    pub is_wanted: bool,
}

#[derive(Clone, Copy, Default)]
struct Sender {
    /// `Holdup::taken` at the last look, when that was, and when it was last seen to have grown.
    taken: u64,
    looked_at: u64,
    taken_at: u64,
    /// Since when it has been held with none of its messages received.
    held_since: u64,
    earned: u64,
    trickled: u64,
}

#[derive(Default)]
pub struct Pacer {
    senders: Box<[Sender]>,
    bytes_a_second: u64,
    /// When the trickle last ran, and the count of all that had been received by then.
    trickled_at: u64,
    all_taken: u64,
    /// Since the rank last had nothing on loan: what has trickled, and what has been lent for it.
    accrued: u64,
    spent: u64,
}

impl Pacer {
    pub fn new(ranks: usize, budget: u64) -> Self {
        let senders = vec![Sender::default(); ranks].into();
        Self { senders, bytes_a_second: budget.max(LEAST_TRICKLE), ..Self::default() }
    }

    /// Call it while nothing is on loan.
    pub fn renew_advance(&mut self) {
        (self.accrued, self.spent) = (0, 0);
    }

    /// Hears that a sender has run out of credit after so many microseconds of work.
    pub fn credit_work(&mut self, rank: usize, worked: u32) {
        let earned = &mut self.senders[rank].earned;
        *earned = earned.saturating_add(u64::from(worked) * EARNED_A_MICROSECOND);
    }

    /// Notes whether a held sender's messages are being received.
    pub fn look_at(&mut self, held: Holdup, now: u64) {
        let sender = &mut self.senders[held.rank];
        let before = std::mem::replace(&mut sender.taken, held.taken);
        if held.taken.wrapping_sub(before).cast_signed() > 0 {
            (sender.taken_at, sender.held_since, sender.trickled) = (now, now, 0);
        }
        if now.abs_diff(std::mem::replace(&mut sender.looked_at, now)) > LONGEST_GAP_MS {
            sender.held_since = now;
        }
    }

    /// For how long a sender that has just been looked at has had none of its messages received.
    pub fn held_for(&self, rank: usize) -> u64 {
        self.senders[rank].looked_at - self.senders[rank].held_since
    }

    pub fn is_trickle_due(&self, now: u64) -> bool {
        now.abs_diff(self.trickled_at) >= TRICKLE_MS
    }

    /// Shares out the trickle since the last time. It is slower if the rank has `lent_enough`, and
    /// for a sender that nothing wants while the rank is busy receiving from others.
    pub fn trickle(
        &mut self,
        held: impl Iterator<Item = Holdup> + Clone,
        (all_taken, lent_enough): (u64, bool),
        now: u64,
    ) {
        let gap = now.abs_diff(std::mem::replace(&mut self.trickled_at, now));
        let taken = all_taken.wrapping_sub(std::mem::replace(&mut self.all_taken, all_taken));
        let bytes_in = |millis: u64| self.bytes_a_second / 1000 * millis.min(LONGEST_GAP_MS);
        let is_busy = taken.cast_signed() > bytes_in(gap).cast_signed();
        let count = held.clone().filter(|held| self.held_for(held.rank) >= TRICKLE_MS).count();
        for Holdup { rank, is_wanted, .. } in held {
            let sender = &mut self.senders[rank];
            let waited = sender.looked_at - sender.held_since;
            let slowing = if lent_enough || is_busy && !is_wanted { SLOWING } else { 1 };
            if waited >= TRICKLE_MS {
                self.accrued += bytes_in(gap.min(waited)) / count as u64 / slowing;
                sender.trickled += self.accrued.saturating_sub(self.spent);
                self.spent = self.spent.max(self.accrued);
            }
        }
    }

    /// The loan that a held sender should have now, if any. A rank that has `lent_enough` gives
    /// nothing for work.
    pub fn take_due(&mut self, held: Holdup, lent_enough: bool) -> Option<u64> {
        let sender = &mut self.senders[held.rank];
        sender.earned = sender.earned.min(held.share.max(held.need));
        // A small loan would take so little time to use that waking up would look like work.
        let is_working = sender.earned >= held.need.max(held.share / 8) && !lent_enough;
        let in_advance = (ADVANCE_SECONDS * self.bytes_a_second).saturating_sub(self.spent);
        if sender.looked_at - sender.taken_at >= UNRECEIVED_MS {
            if is_working {
                return Some(std::mem::take(&mut sender.earned));
            }
            if held.is_wanted && in_advance >= held.need.max(1) {
                let credit = in_advance.min(held.share.max(held.need));
                self.spent += credit;
                return Some(credit);
            }
        }
        (sender.trickled >= held.need.max(1)).then(|| std::mem::take(&mut sender.trickled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const HELD: Holdup = Holdup { rank: 0, share: MIB, need: 4096, taken: 0, is_wanted: false };

    /// What one sender is lent in a second, given what is received of its own and of others each millisecond.
    fn lent(held: Holdup, worked: u32, [own, others]: [u64; 2], lent_enough: bool) -> u64 {
        let mut pacer = Pacer::new(1, 8 * MIB);
        pacer.credit_work(0, worked);
        let step = |now: u64| {
            let held = Holdup { taken: own * now, ..held };
            pacer.look_at(held, now);
            if pacer.is_trickle_due(now) {
                pacer.trickle([held].into_iter(), ((own + others) * now, lent_enough), now);
            }
            pacer.take_due(held, lent_enough)
        };
        (5000..=6000).filter_map(step).sum::<u64>().div_ceil(MIB)
    }

    #[test]
    fn a_flood_gets_a_budget_a_second_and_work_earns_its_share_again() {
        assert_eq!([300, 100_000].map(|worked| lent(HELD, worked, [0, 0], false)), [8, 9]);
    }

    #[test]
    fn a_sender_whose_messages_are_being_received_gets_nothing() {
        assert_eq!(lent(HELD, 100_000, [300, 0], false), 0);
    }

    #[test]
    fn the_trickle_slows_for_an_unwanted_sender_at_a_busy_rank_and_past_the_fair_part() {
        assert_eq!(lent(HELD, 0, [0, MIB], false), 1);
        assert_eq!(lent(HELD, 100_000, [0, 0], true), 1);
    }

    #[test]
    fn a_wanted_sender_gets_two_seconds_in_advance_and_then_nothing_for_as_long() {
        assert_eq!(lent(Holdup { is_wanted: true, ..HELD }, 0, [0, MIB], false), 16);
    }
}
