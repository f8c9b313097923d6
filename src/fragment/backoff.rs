//! How long an idle rank keeps its CPU: it spins, backs off exponentially, then sleeps.
//!
//! The number of ranks says little about whether spinning is harmful, as most may be asleep. So we
//! measure: a yield that takes long means that something else wanted this CPU, and shortens the
//! spin; one that returns at once lengthens it.

use std::time::{Duration, Instant};

use crate::config::Wait;

/// The range of polls before the first yield.
const SPINS: (u32, u32) = (4, 1024);
/// A yield that finds nothing else to run returns well within this.
const QUICK_YIELD: Duration = Duration::from_nanos(1500);
/// How long to back off before sleeping: a few times the cost of a sleep and a wake-up.
const BACK_OFF: Duration = Duration::from_micros(200);
/// How long a rank that only spins does so before it looks for deaths and deadlocks.
const SPIN_CHECK: Duration = Duration::from_millis(10);
/// How often a waiting rank checks that its peers live.
pub(crate) const PULSE: Duration = Duration::from_millis(400);

/// What a rank has learnt about waiting.
#[derive(Clone, Copy)]
pub struct Pace {
    wait: Wait,
    spins: u32,
}

impl Pace {
    pub(super) fn new(wait: Wait) -> Self {
        Self { wait, spins: if wait == Wait::Sleep { 0 } else { SPINS.1 } }
    }

    /// The polls worth making before anything else.
    #[inline(always)]
    pub(crate) fn spins(&self) -> u32 {
        self.spins
    }

    /// Whether the rank may ever give up its CPU.
    pub(crate) fn sleeps(&self) -> bool {
        self.wait != Wait::Spin
    }

    fn yield_cpu(&mut self, before: Instant) {
        std::thread::yield_now();
        let spins = if before.elapsed() < QUICK_YIELD { self.spins * 2 } else { self.spins / 4 };
        self.spins = spins.clamp(SPINS.0, SPINS.1);
    }
}

/// One stretch of idleness.
#[derive(Default)]
pub(crate) struct Backoff {
    polls: u32,
    pauses: Option<(crossbeam_utils::Backoff, Instant)>,
}

impl Backoff {
    /// Counts a poll that found nothing. True while the next should follow at once.
    #[inline(always)]
    pub(crate) fn is_spinning(&mut self, pace: &Pace) -> bool {
        self.polls = self.polls.saturating_add(1);
        std::hint::spin_loop();
        self.polls <= pace.spins
    }

    /// Passes a little time when spinning has failed. False once it is time to sleep.
    #[cold]
    pub(crate) fn snooze(&mut self, pace: &mut Pace) -> bool {
        let patience = match pace.wait {
            Wait::Adaptive => BACK_OFF,
            Wait::Spin => SPIN_CHECK,
            Wait::Sleep => return false,
        };
        let now = Instant::now();
        let (pauses, since) = self.pauses.get_or_insert((crossbeam_utils::Backoff::new(), now));
        if now - *since >= patience {
            return false;
        }
        if pace.wait == Wait::Spin {
            self.polls = 0;
            return true;
        }
        self.polls = u32::MAX;
        pace.yield_cpu(now);
        if pace.spins == SPINS.1 {
            pauses.spin();
        }
        true
    }
}
