//! How long an idle rank keeps its CPU: it spins, backs off exponentially, then sleeps.
//!
//! The number of ranks says little about whether spinning is harmful, as most may be asleep. So we
//! measure: a yield that lets something else run shortens the spin, and one that does not lengthens
//! it.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::config::WaitPolicy;
use crate::segment::sys;

/// The most polls before the first yield.
const MOST_SPINS: u32 = 1024;
/// A yield quicker than this found nothing else to run, and a slower one did. In between, only the
/// kernel knows: an empty yield takes 1.5 µs on some virtual machines.
const DOUBTFUL_YIELD: Range<Duration> = Duration::from_micros(1)..Duration::from_micros(20);
/// How long to back off before sleeping: a few times the cost of a sleep and a wake-up.
const BACK_OFF: Duration = Duration::from_micros(200);
/// A rank whose CPU nobody else wants stays awake this long, so that waking costs a wait at most about 1%.
const STAY_AWAKE: Duration = Duration::from_millis(3);
/// A rank that has stopped spinning times only one in this many yields: after a switch, even
/// reading the clock misses every cache.
const TIMED_EVERY: u32 = 8;
/// How long a rank that only spins does so before it looks for deaths and deadlocks.
const SPIN_CHECK: Duration = Duration::from_millis(10);
/// How often a waiting rank shows that it lives, and checks that its peers do.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(300);

/// What a rank has learnt about waiting.
#[derive(Clone, Copy)]
pub struct Pace {
    wait: WaitPolicy,
    spins: u32,
    yields: u32,
    /// How often the thread had lost its CPU, at the last doubtful yield.
    switches: u64,
}

impl Pace {
    pub(super) fn new(wait: WaitPolicy) -> Self {
        Self {
            wait,
            spins: if wait == WaitPolicy::Sleep { 0 } else { MOST_SPINS },
            yields: 0,
            switches: 0,
        }
    }

    /// The polls worth making before anything else.
    #[inline(always)]
    pub(crate) fn spins(&self) -> u32 {
        self.spins
    }

    /// Whether the rank may ever give up its CPU.
    pub(crate) fn sleeps(&self) -> bool {
        self.wait != WaitPolicy::Spin
    }

    /// How much longer to stay awake, in a wait that has wanted to sleep for `waited`.
    pub(crate) fn awake_for(&self, waited: Duration) -> Duration {
        let is_alone = self.wait == WaitPolicy::Adaptive && self.spins == MOST_SPINS;
        if is_alone { STAY_AWAKE.saturating_sub(waited) } else { Duration::ZERO }
    }

    /// Yields, if the CPU is known to be wanted and this is an early `turn` of a wait.
    pub(crate) fn yield_in_crowd(&mut self, turn: u32) -> bool {
        let is_crowded = self.wait == WaitPolicy::Adaptive && self.spins == 0;
        let yields = is_crowded && turn < TIMED_EVERY / 2;
        if yields {
            self.yields = self.yields.wrapping_add(1);
            if self.yields.is_multiple_of(TIMED_EVERY) {
                self.yield_cpu(Instant::now());
            } else {
                std::thread::yield_now();
            }
        }
        yields
    }

    fn yield_cpu(&mut self, before: Instant) {
        std::thread::yield_now();
        let took = before.elapsed();
        let was_wanted = if DOUBTFUL_YIELD.contains(&took) {
            std::mem::replace(&mut self.switches, sys::involuntary_switches()) != self.switches
        } else {
            took >= DOUBTFUL_YIELD.end
        };
        let spins = if was_wanted { self.spins / 4 } else { self.spins * 2 + 1 };
        self.spins = spins.min(MOST_SPINS);
    }
}

/// One stretch of idleness.
#[derive(Default)]
pub(crate) struct Backoff {
    polls: u32,
    is_over: bool,
    pauses: Option<(crossbeam_utils::Backoff, Instant)>,
}

impl Backoff {
    /// Counts a poll that found nothing. True while the next should follow at once.
    #[inline(always)]
    pub(crate) fn is_spinning(&mut self, pace: &Pace) -> bool {
        self.polls = self.polls.saturating_add(1);
        let is_spinning = self.polls <= pace.spins;
        if is_spinning {
            std::hint::spin_loop();
        }
        is_spinning
    }

    /// Passes a little time when spinning has failed. False once it is time to sleep.
    #[cold]
    pub(crate) fn snooze(&mut self, pace: &mut Pace) -> bool {
        let patience = match pace.wait {
            WaitPolicy::Adaptive => BACK_OFF,
            WaitPolicy::Spin => SPIN_CHECK,
            WaitPolicy::Sleep => return false,
        };
        pace.yields = pace.yields.wrapping_add(1);
        if pace.spins == 0 && !self.is_over && !pace.yields.is_multiple_of(TIMED_EVERY) {
            std::thread::yield_now();
            return true;
        }
        let now = Instant::now();
        let (pauses, since) = self.pauses.get_or_insert((crossbeam_utils::Backoff::new(), now));
        if now - *since >= patience {
            self.is_over = true;
            return false;
        }
        if pace.wait == WaitPolicy::Spin {
            self.polls = 0;
            return true;
        }
        self.polls = u32::MAX;
        pace.yield_cpu(now);
        if pace.spins == MOST_SPINS {
            pauses.spin();
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_stays_awake_for_a_limited_time_and_never_on_a_cpu_that_others_want() {
        let alone = Pace::new(WaitPolicy::Adaptive);
        let times = [Duration::ZERO, STAY_AWAKE / 3, STAY_AWAKE, HEARTBEAT]
            .map(|waited| alone.awake_for(waited));
        assert_eq!(times, [STAY_AWAKE, STAY_AWAKE / 3 * 2, Duration::ZERO, Duration::ZERO]);
        for pace in [Pace { spins: MOST_SPINS / 4, ..alone }, Pace::new(WaitPolicy::Sleep)] {
            assert_eq!(pace.awake_for(Duration::ZERO), Duration::ZERO);
        }
    }
}
