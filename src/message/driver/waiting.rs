//! What a rank does before it sleeps: it announces the sleep, and looks for a deadlock.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::goal::Goal;
use super::maintain::Activity;
use crate::deadlock::{Deadlock, Reason};
use crate::error::{Error, Result, warn};
use crate::fragment::{Alarm, PULSE};
use crate::message::address::ANY;
use crate::message::requests::OpId;
use crate::message::waits::{Board, Record, find_cycle};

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
    /// Arms the descriptor for an event loop.
    pub fn watch(&mut self) -> Result<BorrowedFd<'_>> {
        self.net.begin_watch(true)?;
        self.is_watched = true;
        let mut moved = self.progress()?;
        // The descriptor's thread has checked that they live, and may have woken us for a death.
        (0..self.parts.gone.len()).for_each(|rank| _ = self.is_known_gone(rank));
        self.maintain(&OpId::NONE, Activity::Idle)?;
        moved += self.progress()?;
        // Any call since the last watch may have ended a request that had been tested before it.
        let news = self.news();
        let has_news = std::mem::replace(&mut self.news_at_watch, news) != news;
        Ok(self.net.end_watch(moved > 0 || has_news))
    }

    /// Gets ready to sleep, unless there turns out to be something to do.
    ///
    /// If the rank is `alone`, with no other thread that could act, it also says what it waits for
    /// and looks for a deadlock. Call [`wake_up`](Self::wake_up) after the nap.
    #[cold]
    pub fn prepare_nap(&mut self, goal: &mut dyn Goal, alone: bool) -> Result<Option<Nap>> {
        self.maintain(goal, if alone { Activity::Blocked } else { Activity::Idle })?;
        let alarm = self.net.arm(self.has_output());
        if self.progress()? > 0 || goal.is_reached(self)? {
            return Ok(None);
        }
        let (mut record, hopeless) = self.survey(goal)?;
        if goal.is_reached(self)? || self.progress()? > 0 {
            return Ok(None);
        }
        // Another thread could still send to a receive from any source.
        if let Some(rank) = hopeless.filter(|&rank| alone || record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        let timeout = PULSE.min(self.stall_timeout.max(Duration::from_millis(1)));
        let nap = Nap { alarm, timeout, sleep: self.net.pace.sleeps() };
        if self.has_output() {
            // We may have become short of room only after arming the alarm, which must know of it.
            return Ok(nap.alarm.wants_room().then_some(nap));
        }
        if !alone || !record.is_described() {
            return Ok(Some(nap));
        }
        if self.parts.can_lend() {
            record.offer_loans();
        }
        self.board.block(&record.0);
        self.is_blocked = true;
        match find_cycle(&self.net.member) {
            Some(cycle) => self.break_cycle(&cycle, nap),
            None => Ok(Some(nap)),
        }
    }

    /// Whether something waits for room in a lane.
    fn has_output(&self) -> bool {
        !self.parts.outgoing.busy().is_empty()
    }

    /// A waiting thread's turn while another naps. True if its goal is reached.
    pub fn follow(&mut self, goal: &mut dyn Goal) -> Result<bool> {
        self.maintain(goal, Activity::Idle)?;
        let (record, hopeless) = self.survey(goal)?;
        let is_reached = goal.is_reached(self)?;
        if let Some(rank) = hopeless.filter(|&rank| !is_reached && record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        Ok(is_reached)
    }

    pub fn wake_up(&mut self) {
        if std::mem::take(&mut self.is_blocked) {
            self.board.unblock();
        }
    }

    /// Tells the user, once, of an error that a committed caller cannot return.
    pub fn warn_of(&mut self, error: &Error) {
        if !std::mem::replace(&mut self.has_warned_of_commitment, true) {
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
        let (mut record, now) = (Record::default(), Instant::now());
        let (mut any_source, mut is_probe, mut is_barrier) = (false, false, false);
        goal.explain(&self.parts.requests, &mut |reason, key, len| {
            any_source |= record.await_one(reason, key, len);
            is_barrier |= key.context() == ANY;
            is_probe |= reason == Reason::Probe;
        });
        let (me, ranks) = (self.parts.rank, self.parts.gone.len());
        let gone = record.awaited(ranks).filter(|&rank| self.is_gone(rank, now)).last();
        // An operation with a rank that has gone has just ended, and the goal may have others.
        let mut gone = gone.filter(|_| is_probe);
        if any_source {
            let mut others = (1..ranks).map(|n| (me + n) % ranks);
            // A dead rank that seems to run would keep a deadlock from being proved. So check on
            // those that seem to, until one does.
            others.clone().any(|rank| {
                Board::of(&self.net.member, rank).read().is_none() && !self.is_gone(rank, now)
            });
            gone =
                others.clone().next_back().filter(|_| others.all(|rank| self.is_gone(rank, now)));
            // A rank that has gone counts while it has left something in its lane.
            (0..ranks).filter(|&rank| !self.is_known_gone(rank)).for_each(|rank| record.add(rank));
        }
        if is_barrier {
            // Every rank takes part, and the one that we wait for may have given up already.
            self.require_no_death()?;
        }
        Ok((record, gone))
    }

    /// Lends, or wakes a rank that can and returns the nap, or reports the deadlock.
    fn break_cycle(&mut self, cycle: &[(usize, Record)], nap: Nap) -> Result<Option<Nap>> {
        let can_lend =
            |lender| cycle.iter().any(|(rank, record)| *rank == lender && record.can_lend());
        let mut loans = cycle.iter().filter_map(|(borrower, record)| {
            record.creditor().filter(|&lender| can_lend(lender)).map(|lender| (lender, *borrower))
        });
        let me = self.parts.rank;
        if let Some((_, borrower)) = loans.clone().find(|&(lender, _)| lender == me) {
            self.wake_up();
            if self.parts.lend(borrower, "is in a wait cycle with it")? {
                return Ok(None);
            }
        } else if let Some((lender, _)) = loans.next() {
            self.net.outbox.wake(lender);
            return Ok(Some(nap));
        } else if self.is_committed {
            // Only another rank can act on the error, and it needs to find this one blocked.
            nap.take();
        }
        self.wake_up();
        let mut ranks = Vec::new();
        let no_memory = |_| Error::OutOfMemory { what: "the report of a deadlock" };
        ranks.try_reserve_exact(cycle.len()).map_err(no_memory)?;
        ranks.extend(cycle.iter().filter_map(|(rank, record)| record.blocked(*rank)));
        Err(Error::Deadlock(Deadlock { ranks }))
    }
}
