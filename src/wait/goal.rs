//! What a wait needs of the engine that it runs, and of the goal that it waits for.

use std::panic::Location;
use std::time::Duration;

use super::proof::Record;
use super::turns::Shared;
use crate::address::Key;
use crate::deadlock::Reason;
use crate::error::Result;
use crate::fragment::{Alarm, Pace};

/// The bounds of a brief sleep.
const SHORTEST_BRIEF: Duration = Duration::from_micros(50);
const LONGEST_BRIEF: Duration = Duration::from_millis(4);

/// Where the program called the library.
pub type Caller = &'static Location<'static>;

/// Hears of one thing that is waited for: why, its key and its length.
pub type Report<'a> = dyn FnMut(Reason, Key, u64) + 'a;

/// Something that a call waits for. Its methods run under the endpoint's lock.
pub trait Goal<E> {
    fn is_reached(&mut self, engine: &mut E) -> Result<bool>;

    /// Reports each thing that would reach the goal. A goal that reports none is in no proof of a deadlock.
    fn explain(&self, engine: &E, report: &mut Report<'_>);

    /// Asks the engine to wake the followers when the goal is reached, since its thread is about to be one.
    fn follow(&self, _: &mut E) {}

    /// The length of the message that it waits for, if there is just one.
    fn len(&self, _: &E) -> usize {
        0
    }

    /// All that it reports, as one record.
    fn record(&self, engine: &E) -> Record {
        let mut record = Record::default();
        self.explain(engine, &mut |reason, key, len| record.await_one(reason, key, len));
        record
    }
}

/// What moves a rank's work on.
pub trait Engine: Shared + Sized {
    /// Does what can be done now, and says how much that was.
    fn step(&mut self, goal: &dyn Goal<Self>) -> Result<usize>;

    /// A number that changes whenever a goal may have been reached.
    fn news(&self) -> u64;

    fn pace(&mut self) -> &mut Pace;

    /// Announces a sleep as the leader and looks for a deadlock, unless there turns out to be something to do.
    fn prepare_sleep(
        &mut self,
        goal: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<PreparedSleep>>;

    /// Ends the leader's sleep, before anything more is read.
    fn wake_up(&mut self);

    /// Does the timed work of a wait that will not be the leader: it goes on polling, or it sleeps while
    /// another thread polls or leads. It says for how long at most.
    fn prepare_to_follow(
        &mut self,
        goal: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<Duration>>;

    /// Ends a wait whose deadline has passed, unless its last step has reached the goal.
    fn time_out(&mut self, goal: &mut dyn Goal<Self>, after: Duration) -> Result<()>;
}

/// What a wait knows when it wants to sleep.
#[derive(Clone, Copy)]
pub struct Rest {
    /// The news that its caller has seen. With any since, it must not sleep.
    pub news: u64,
    /// Whether no other thread can call the endpoint.
    pub is_alone: bool,
    /// Whether the embedder may have work that nothing would wake it for.
    pub is_brief: bool,
    /// Whether its thread can do nothing else until the wait ends, as far as the embedder knows.
    pub is_blocking: bool,
    pub waited: Duration,
    /// The time to its deadline, if it has one.
    pub left: Option<Duration>,
    pub caller: Caller,
}

impl Rest {
    /// Whether only another rank can give this one anything to do.
    pub fn is_passive(self) -> bool {
        self.is_alone && !self.is_brief
    }

    /// Whether only another rank can end the wait, so that it may be part of a proof.
    pub fn is_for_good(self) -> bool {
        self.is_passive() && self.left.is_none()
    }

    /// A sleep that makes the wait at most a sixteenth longer.
    pub(super) fn brief(self) -> Duration {
        (self.waited / 16).clamp(SHORTEST_BRIEF, LONGEST_BRIEF)
    }

    /// How long it may sleep. One that is not for good wakes early at first, to look for a suspected cycle.
    pub fn longest_sleep(self) -> Duration {
        self.left.unwrap_or(Duration::MAX).min(match self {
            _ if self.is_for_good() => Duration::MAX,
            Self { is_brief: true, .. } => self.brief(),
            Self { waited, .. } => waited.max(LONGEST_BRIEF),
        })
    }
}

/// The leader's sleep, which has been announced, to be taken without the lock.
pub struct PreparedSleep {
    pub(crate) alarm: Alarm,
    pub timeout: Duration,
    /// False if the rank may never give up its CPU.
    pub sleeps: bool,
    /// Unless this is zero, the rank stays awake instead, for at most this long.
    pub awake_for: Duration,
}

impl PreparedSleep {
    pub fn take(self) {
        match self.awake_for {
            Duration::ZERO => self.alarm.wait(self.timeout, self.sleeps),
            awake_for => self.alarm.stay_awake(awake_for.min(self.timeout)),
        }
    }
}
