//! The credit that a sender has at one receiver.
//!
//! Credit is counted in bytes since the start, in 64 bits, which take centuries to wrap.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::ledger::charge;
use crate::segment::memory::{AtomicU64, Word};

pub struct Allowance {
    /// The credit that we are known to have been granted, and how much of that is left to spend. While
    /// we may not spend any, they are what has been spent, and zero.
    limit: u64,
    left: i64,
    /// Shorter messages are eager.
    eager_below: usize,
    granted: Word<AtomicU64>,
    /// Looks for credit that find less than this are *lean*. How many there have been.
    ample: u64,
    lean_looks: u32,
    /// Whether to ask for a wider share. Each look for credit is a cache miss, and in a large job a busy
    /// sender makes one every few messages.
    pub(super) wants_more: bool,
    /// The time that the sender has spent free to send since it last told its receiver, and since
    /// when it is free now. It tells a sender that works between its sends from one that floods.
    worked: Duration,
    working_since: Option<Instant>,
}

/// A sender first asks for a wider share after this many lean looks, and again each time they double.
const LEAST_LEAN_LOOKS: u32 = 4;

impl Allowance {
    /// The receiver can never grant more than `possible_credit` at once.
    pub(crate) fn new(granted: Word<AtomicU64>, possible_credit: u64, eager_limit: usize) -> Self {
        let affordable = possible_credit.saturating_add(1).saturating_sub(charge(0));
        let eager_below = affordable.min(eager_limit as u64 + 1) as usize;
        let ample = possible_credit / 8;
        Self {
            limit: 0,
            left: 0,
            eager_below,
            granted,
            ample,
            lean_looks: 0,
            wants_more: false,
            worked: Duration::ZERO,
            working_since: None,
        }
    }

    #[inline(always)]
    pub fn is_eager(&self, len: usize) -> bool {
        len < self.eager_below
    }

    /// Whether the credit that is known covers `charge`. It reads no shared memory.
    #[inline(always)]
    pub fn covers(&self, charge: u64) -> bool {
        charge.cast_signed() <= self.left
    }

    /// The same, after looking for news of credit if need be.
    pub(super) fn can_spend(&mut self, charge: u64) -> bool {
        if !self.covers(charge) {
            self.set_limit(self.granted());
            if self.covers(charge) && !self.covers(self.ample) {
                self.lean_looks = self.lean_looks.saturating_add(1);
                self.wants_more |=
                    self.lean_looks >= LEAST_LEAN_LOOKS && self.lean_looks.is_power_of_two();
            }
        }
        self.covers(charge)
    }

    #[inline(always)]
    pub fn spend(&mut self, charge: u64) {
        self.left -= charge.cast_signed();
    }

    /// Counts the time from now as work, since a send has gone.
    pub(super) fn go_on(&mut self) {
        self.working_since.get_or_insert_with(Instant::now);
    }

    /// Stops counting, since the sender waits for its receiver.
    pub(super) fn pause(&mut self) {
        self.worked += self.working_since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }

    /// Pauses, and makes `covers` false until `can_spend` is next called.
    pub(super) fn suspend(&mut self) {
        self.set_limit(self.spent());
        self.pause();
    }

    /// The same for a sender that is out of credit. It returns the microseconds of work to report.
    pub(super) fn run_out(&mut self) -> u32 {
        self.suspend();
        std::mem::take(&mut self.worked).as_micros().try_into().unwrap_or(u32::MAX)
    }

    fn granted(&self) -> u64 {
        self.granted.load(Relaxed).min(u64::MAX / 2)
    }

    pub fn unspent(&self) -> u64 {
        self.granted().saturating_sub(self.spent())
    }

    pub fn spent(&self) -> u64 {
        self.limit.wrapping_sub(self.left.cast_unsigned())
    }

    fn set_limit(&mut self, limit: u64) {
        (self.left, self.limit) = (limit.wrapping_sub(self.spent()).cast_signed(), limit);
    }
}
