//! What a rank does before it sleeps: it announces the sleep, and looks for a deadlock.

use std::time::Duration;

use super::cycles::Relief;
use super::engine::Engine;
use super::goal::Goal;
use super::maintain::Activity;
use super::voice::{Caller, envelope, has_room_for_words};
use crate::deadlock::Reason;
use crate::error::{Error, Result, warn};
use crate::fragment::{Alarm, PULSE};
use crate::message::address::ANY;
use crate::message::flow::PACE_STEP;
use crate::message::transfer::LEAST_TIMED;
use crate::message::waits::{Board, Record, find_cycle};

/// The bounds of a brief nap.
const SHORTEST_BRIEF: Duration = Duration::from_micros(50);
const LONGEST_BRIEF: Duration = Duration::from_millis(4);

/// The nap of a rank that has proved a deadlock, and waits for the others to name their calls.
const HEARING_NAP: Duration = Duration::from_millis(10);

/// What a wait knows when it wants to sleep.
#[derive(Clone, Copy)]
pub struct Rest {
    /// The news that its caller has seen. With any since, it must not sleep.
    pub news: u64,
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
    /// A sleep that makes the wait at most a sixteenth longer.
    pub fn brief(self) -> Duration {
        (self.waited / 16).clamp(SHORTEST_BRIEF, LONGEST_BRIEF)
    }
}

/// A sleep that has been announced, to be taken with the engine unlocked.
pub struct Nap {
    alarm: Alarm,
    timeout: Duration,
    sleep: bool,
}

impl Nap {
    pub fn take(self) {
        self.alarm.wait(self.timeout, self.sleep);
    }
}

impl Engine {
    /// Gets ready to sleep, unless there turns out to be something to do.
    ///
    /// A rank that is `alone` has no other thread that could act. Unless its rest is brief or has
    /// a deadline, it then looks for the proof of a deadlock. Call [`wake_up`](Self::wake_up) after the nap.
    #[cold]
    pub fn prepare_nap(
        &mut self,
        goal: &mut dyn Goal,
        rest: Rest,
        alone: bool,
    ) -> Result<Option<Nap>> {
        let is_passive = alone && !rest.is_brief;
        let is_sure = is_passive && rest.left.is_none();
        self.called_from(rest.caller);
        self.maintain(goal, if is_sure { Activity::Blocked } else { Activity::Idle })?;
        if self.read_from_absent(true)? > 0 {
            return Ok(None);
        }
        let alarm = self.net.arm(self.has_output());
        if self.progress()? > 0 || goal.is_reached(self)? {
            return Ok(None);
        }
        let (mut record, hopeless) = self.survey(goal)?;
        let timeout = self.longest_sleep(rest, is_sure);
        self.callers.note_blocked(rest.is_blocking);
        self.suspect(is_sure.then_some(record), timeout.as_millis() as u64)?;
        if goal.is_reached(self)? || self.progress()? > 0 || self.news() != rest.news {
            return Ok(None);
        }
        // Another thread could still send to a receive from any source.
        if let Some(rank) = hopeless.filter(|&rank| is_passive || record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        let nap = Nap { alarm, timeout, sleep: self.net.pace.sleeps() };
        if self.has_output() {
            // We may have become short of room only after arming the alarm, which must know of it.
            return Ok(nap.alarm.wants_room().then_some(nap));
        }
        if !is_sure || !record.is_described() {
            return Ok(Some(nap));
        }
        if self.parts.can_lend() {
            record.offer_loans();
        }
        self.board.block(&record.0);
        self.is_blocked = true;
        let Some(cycle) = find_cycle(&self.net.member) else { return Ok(Some(nap)) };
        match self.relieve_cycle(&cycle, true)? {
            Relief::Lent => return Ok(None),
            Relief::Elsewhere => return Ok(Some(nap)),
            Relief::None => {}
        }
        if !self.has_heard(&cycle) {
            return Ok(Some(Nap { timeout: HEARING_NAP, ..nap }));
        }
        let error = self.report_proved(&cycle);
        // Only another rank can act on the error, and it needs to find this one blocked.
        if self.is_committed && self.is_blocked {
            nap.take();
        }
        self.wake_up();
        self.end_inquiry(&cycle);
        Err(error)
    }

    /// A rank that is not sure to be blocked wakes early at first, to look for a suspected cycle.
    fn longest_sleep(&self, rest: Rest, is_sure: bool) -> Duration {
        let is_pacing = self.parts.is_paced() && self.parts.holds_senders();
        let longest = if is_pacing { PACE_STEP } else { PULSE };
        let longest = longest.min(self.stall_timeout.max(Duration::from_millis(1)));
        longest.min(rest.left.unwrap_or(longest)).min(match rest {
            _ if is_sure => longest,
            Rest { is_brief: true, .. } => rest.brief(),
            Rest { waited, .. } => waited.max(LONGEST_BRIEF),
        })
    }

    /// Whether something waits for room in a lane.
    fn has_output(&self) -> bool {
        !self.parts.outgoing.busy().is_empty()
    }

    /// Does the timed work of a wait that takes no nap: it goes on polling, or it sleeps while another
    /// thread polls or naps. It says for how long at most.
    pub fn prepare_to_follow(
        &mut self,
        goal: &mut dyn Goal,
        rest: Rest,
    ) -> Result<Option<Duration>> {
        self.called_from(rest.caller);
        self.maintain(goal, Activity::Idle)?;
        let ((record, hopeless), timeout) = (self.survey(goal)?, self.longest_sleep(rest, false));
        self.callers.note_blocked(rest.is_blocking);
        self.suspect(None, timeout.as_millis() as u64)?;
        if goal.is_reached(self)? || self.news() != rest.news {
            return Ok(None);
        }
        if let Some(rank) = hopeless.filter(|&rank| record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        goal.operation().into_iter().for_each(|id| self.parts.requests.summon_at_end(id));
        Ok(Some(timeout))
    }

    /// Ends a wait whose deadline has passed, unless its last step has reached the goal.
    #[cold]
    pub fn time_out(&mut self, goal: &mut dyn Goal, after: Duration) -> Result<()> {
        // A caller whose waits are too short to nap is polling, and must get its timed work done.
        self.tick(goal, Activity::Idle)?;
        if goal.is_reached(self)? {
            return Ok(());
        }
        let mut first = None;
        goal.explain(&self.parts.requests, &mut |reason, key, _| {
            _ = first.get_or_insert((reason, key))
        });
        let what = match first.filter(|_| has_room_for_words()) {
            None => "progress".into(),
            Some((_, key)) if key.context() == ANY => "the barrier".into(),
            Some((reason, key)) => {
                let is_incoming = matches!(reason, Reason::Receive | Reason::Probe);
                let what = if is_incoming { "a message from" } else { "a send to" };
                format!("{what} {} {}", envelope(key).peer_words(), self.voice.words_for(key))
            }
        };
        Err(Error::Timeout { what, after })
    }

    /// Ends a wait. It starts the pulls that were held back, since the caller may now leave for long. One
    /// that has waited for a long message most likely goes on to wait for the next.
    #[inline]
    pub fn leave_wait(&mut self, goal: &impl Goal) {
        if self.callers.is_any_blocked() {
            self.callers.note_blocked(false);
        }
        let is_long = |id| self.parts.requests[id].buffer().len() >= LEAST_TIMED;
        if self.has_output() && !goal.operation().is_some_and(is_long) {
            self.send_replies();
        }
    }

    pub fn wake_up(&mut self) {
        if std::mem::take(&mut self.is_blocked) {
            self.board.unblock();
        }
    }

    /// Deals with an error that a committed caller cannot return. A lack of memory spends the
    /// reserve. Otherwise the user is told, once.
    pub fn endure(&mut self, error: &Error) {
        let is_cured = matches!(error, Error::OutOfMemory { .. }) && self.reserve.spend();
        if !is_cured && !std::mem::replace(&mut self.has_warned_of_commitment, true) {
            warn(format_args!(
                "rank {} cannot return until a peer is done with a borrowed buffer: {error}",
                self.parts.rank
            ));
        }
    }

    /// Checks on the ranks that could reach a goal, and returns the record of the wait.
    ///
    /// If no other rank is left that could, it also returns one that has gone.
    pub(super) fn survey(&mut self, goal: &dyn Goal) -> Result<(Record, Option<usize>)> {
        let mut record = Record::default();
        let (mut any_source, mut is_probe, mut is_barrier) = (false, false, false);
        goal.explain(&self.parts.requests, &mut |reason, key, len| {
            any_source |= record.await_one(reason, key, len);
            is_barrier |= key.context() == ANY;
            is_probe |= reason == Reason::Probe;
        });
        let (me, ranks) = (self.parts.rank, self.parts.gone.len());
        let gone = record.awaited(ranks).filter(|&rank| self.is_gone(rank)).last();
        // An operation with a rank that has gone has just ended, and the goal may have others.
        let mut gone = gone.filter(|_| is_probe);
        if any_source {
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
        if is_barrier {
            // Every rank takes part, and the one that we wait for may have given up already.
            self.require_no_death()?;
        }
        Ok((record, gone))
    }
}
