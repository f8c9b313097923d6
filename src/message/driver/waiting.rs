//! The engine's side of a wait: its steps, and what it does before each sleep.

use std::time::Duration;

use super::engine::Engine;
use super::maintain::Activity;
use crate::address::ANY;
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::fragment::{HEARTBEAT, Pace};
use crate::message::flow::PACE_STEP;
use crate::message::transfer::LEAST_TIMED;
use crate::wait::{self, Board, Goal, PreparedSleep, Record, Rest, Shared};

/// The steps of a wait between two looks at the clock. A wait that is idle sleeps much sooner.
const STEPS_PER_LOOK: u64 = 4096;

impl Shared for Engine {
    type Changes = (u64, Option<u64>, bool);

    /// The news, any new output that must wait for room, and whether a completion can still come.
    fn changes(&self) -> Self::Changes {
        let parts = &self.parts;
        (self.news(), parts.outgoing.backed_up(), parts.requests.expected_completions() == 0)
    }

    fn followed_ends(&self) -> u64 {
        self.parts.requests.followed_ends()
    }

    fn wake_leader(&self) {
        self.net.outbox.wake(self.parts.rank);
    }

    fn note_caller(&mut self) {
        self.detector.callers.note_caller();
    }
}

impl wait::Engine for Engine {
    #[inline(always)]
    fn step(&mut self, goal: &dyn Goal<Self>) -> Result<usize> {
        let moved = self.progress_while(true)?;
        self.timers.steps += 1;
        if self.timers.steps.is_multiple_of(STEPS_PER_LOOK) {
            self.maintain(goal, Activity::Busy)?;
            // Questions and offers can keep a wait from ever sleeping.
            if moved == 0 {
                self.suspect(None, 0)?;
            }
        }
        Ok(moved)
    }

    fn news(&self) -> u64 {
        self.news()
    }

    fn pace(&mut self) -> &mut Pace {
        &mut self.net.pace
    }

    fn prepare_sleep(
        &mut self,
        goal: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<PreparedSleep>> {
        let is_for_good = rest.is_for_good();
        self.reporter.caller = rest.caller;
        self.maintain(goal, if is_for_good { Activity::Blocked } else { Activity::Idle })?;
        if self.read_from_absent(true)? > 0 {
            return Ok(None);
        }
        let alarm = self.net.arm(self.has_output());
        if self.progress()? + self.advance_collectives(true) > 0 || goal.is_reached(self)? {
            return Ok(None);
        }
        let (record, hopeless) = self.survey(goal)?;
        let timeout = self.note_rest(rest, is_for_good.then_some(record))?;
        if goal.is_reached(self)? || self.progress()? > 0 || self.news() != rest.news {
            return Ok(None);
        }
        // Another thread could still send to a receive from any source.
        if let Some(rank) = hopeless.filter(|&rank| rest.is_passive() || record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        let pace = &self.net.pace;
        let sleep = PreparedSleep {
            alarm,
            timeout,
            sleeps: pace.sleeps(),
            awake_for: pace.awake_for(rest.waited),
        };
        if self.has_output() {
            // We may have become short of room only after arming the alarm, which must know of it.
            return Ok(sleep.alarm.wants_room().then_some(sleep));
        }
        if is_for_good && record.is_described() {
            self.block(record, sleep)
        } else {
            Ok(Some(sleep))
        }
    }

    fn wake_up(&mut self) {
        self.detector.unblock();
    }

    fn prepare_to_follow(
        &mut self,
        goal: &mut dyn Goal<Self>,
        rest: Rest,
    ) -> Result<Option<Duration>> {
        self.reporter.caller = rest.caller;
        self.maintain(goal, Activity::Idle)?;
        let ((record, hopeless), timeout) = (self.survey(goal)?, self.note_rest(rest, None)?);
        if goal.is_reached(self)? || self.news() != rest.news {
            return Ok(None);
        }
        if let Some(rank) = hopeless.filter(|&rank| record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        if !rest.is_alone {
            goal.follow(self);
        }
        Ok(Some(timeout))
    }

    fn time_out(&mut self, goal: &mut dyn Goal<Self>, after: Duration) -> Result<()> {
        // A caller whose waits are too short to sleep is polling, and must get its timed work done.
        self.tick(goal, Activity::Idle)?;
        if goal.is_reached(self)? {
            return Ok(());
        }
        let mut first = None;
        goal.explain(self, &mut |reason, key, _| _ = first.get_or_insert((reason, key)));
        Err(Error::Timeout { what: self.reporter.awaited(first), after })
    }
}

impl Engine {
    /// Shows the rank to be idle, as in [`suspect`](Self::suspect), and says for how long it may sleep.
    fn note_rest(&mut self, rest: Rest, only: Option<Record>) -> Result<Duration> {
        let period = if self.parts.is_pacing() { PACE_STEP } else { HEARTBEAT };
        let stall = self.detector.stall_timeout.max(Duration::from_millis(1));
        let timeout = rest.longest_sleep().min(period).min(stall);
        self.detector.callers.note_blocked(rest.is_blocking);
        self.suspect(only, timeout.as_millis() as u64).map(|()| timeout)
    }

    /// Whether something waits for room in a lane.
    fn has_output(&self) -> bool {
        !self.parts.outgoing.busy().is_empty()
    }

    /// Ends a wait. It starts the pulls that were held back, since the caller may now leave for long. One
    /// that has waited for a long message most likely goes on to wait for the next.
    #[inline]
    pub fn leave_wait(&mut self, goal: &dyn Goal<Self>) {
        if self.detector.callers.is_any_blocked() {
            self.detector.callers.note_blocked(false);
        }
        if self.has_output() && goal.len(self) < LEAST_TIMED {
            self.send_replies();
        }
    }

    /// Says whether the caller must go on waiting whatever it is told.
    pub fn set_committed(&mut self, is_committed: bool) {
        self.reserve.is_committed = is_committed;
    }

    /// Deals with an error that a committed caller cannot return.
    pub fn endure(&mut self, error: &Error) {
        self.reserve.endure(self.parts.rank, error);
    }

    /// Checks on the ranks that could reach a goal, and returns the record of the wait.
    ///
    /// If no other rank is left that could, it also returns one that has gone.
    pub(super) fn survey(&mut self, goal: &dyn Goal<Self>) -> Result<(Record, Option<usize>)> {
        let (mut record, mut is_probe, mut is_barrier) = (Record::default(), false, false);
        goal.explain(self, &mut |reason, key, len| {
            record.await_one(reason, key, len);
            is_barrier |= key.context() == ANY;
            is_probe |= reason == Reason::Probe;
        });
        let (me, ranks) = (self.parts.rank, self.parts.ranks());
        let gone = record.awaited(ranks).filter(|&rank| self.is_gone(rank)).last();
        // An operation with a rank that has gone has just ended, and the goal may have others.
        let mut gone = gone.filter(|_| is_probe);
        if record.is_for_any() {
            let mut others = (1..ranks).map(|n| (me + n) % ranks);
            // A dead rank that seems to run would keep a deadlock from being proved. So check on
            // those that seem to, until one does.
            others.clone().any(|rank| {
                Board::of(&self.net.member, rank).read().is_none() && !self.is_gone(rank)
            });
            gone = others.clone().next_back().filter(|_| others.all(|rank| self.is_gone(rank)));
            // A rank that has gone counts while it has left something in its lane.
            (0..ranks).filter(|&rank| !self.is_known_gone(rank)).for_each(|rank| record.add(rank));
        }
        // Whatever the goal is, a rank that takes a collective further gives this one work.
        self.explain_collectives(None, &mut |_, key, _| record.add(key.rank()));
        if is_barrier {
            // Every rank takes part, and the one that we wait for may have given up already.
            self.require_no_death()?;
        }
        Ok((record, gone))
    }
}
