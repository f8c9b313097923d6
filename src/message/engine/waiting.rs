//! What a call waits for, and what a rank does before it sleeps on that.

use std::mem::take;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use super::asking::Question;
use super::board::Board;
use super::op::{End, Kind, Stage};
use super::proof::{Record, find_knot};
use super::receiving::Claim;
use super::slab::NONE;
use super::{Engine, State};
use crate::deadlock::{Deadlock, Reason};
use crate::error::{Error, Result, warn};
use crate::fragment::{Alarm, PULSE};
use crate::message::address::{ANY, Key, Status};
use crate::segment::sys::coarse_millis;

/// Polls between rounds of housekeeping, for a rank that never gets to sleep.
const POLLS_PER_ROUND: u32 = 4096;

/// Milliseconds between rounds of checking on peers.
const ROUND_MS: u64 = PULSE.as_millis() as u64 / 2;

/// Something that a call waits for.
pub trait Goal {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool>;

    /// Reports each thing that would reach the goal.
    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64));
}

/// An operation, by its number.
impl Goal for u32 {
    #[inline(always)]
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        Ok(engine.state.is_done(*self))
    }

    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        // Housekeeping has made every waiting ticket an operation.
        let id = state.express.resolve(*self).unwrap_or(NONE);
        let Some(op) = state.ops.get(id).filter(|op| !matches!(op.stage, Stage::Done(_))) else {
            return;
        };
        let reason = match op.kind {
            Kind::Receive => Reason::Receive,
            // It was claimed while it was parked, so no credit can end it.
            Kind::Eager if op.stage == Stage::Announced => Reason::Synchronous,
            Kind::Eager => Reason::Budget,
            Kind::Rendezvous => Reason::Rendezvous,
            Kind::Synchronous => Reason::Synchronous,
        };
        report(reason, op.key, op.buffer.len() as u64);
    }
}

/// A message that matches a pattern: its [`Status`], or a [`Claim`] on it.
pub struct Search<T> {
    question: Question,
    look: fn(&mut Engine, &mut Question) -> Result<Option<T>>,
    pub(in crate::message) found: Option<T>,
}

impl Search<Status> {
    pub(in crate::message) fn probe(pattern: Key) -> Self {
        Self { question: Question::new(pattern), look: Engine::probe, found: None }
    }
}

impl Search<Claim> {
    pub(in crate::message) fn claim(pattern: Key) -> Self {
        Self { question: Question::new(pattern), look: Engine::claim, found: None }
    }
}

impl<T> Goal for Search<T> {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        if self.found.is_none() {
            self.found = (self.look)(engine, &mut self.question)?;
        }
        Ok(self.found.is_some())
    }

    fn explain(&self, _: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        report(Reason::Probe, self.question.pattern, 0);
    }
}

/// The end of every operation in a scope, or of all operations and all replies.
pub struct Settled {
    scope: Option<u32>,
    /// No operation before this one is known to be unfinished.
    next: u32,
}

impl Settled {
    pub(in crate::message) fn new(scope: Option<u32>) -> Self {
        Self { scope, next: 0 }
    }
}

impl Goal for Settled {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let state = &engine.state;
        let unfinished = state.next_unfinished(self.next, self.scope);
        self.next = unfinished.unwrap_or(u32::MAX);
        Ok(unfinished.is_none() && (self.scope.is_some() || state.replies.len() == 0))
    }

    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        self.next.explain(state, report);
    }
}

/// A sleep that has been announced, to be taken with the engine unlocked.
pub struct Nap {
    alarm: Alarm,
    timeout: Duration,
    sleep: bool,
}

impl Nap {
    pub(in crate::message) fn take(self) {
        self.alarm.wait(self.timeout, self.sleep);
    }
}

impl Engine {
    /// Makes progress, and now and then does the housekeeping.
    #[inline(always)]
    pub(in crate::message) fn step(&mut self, goal: &dyn Goal) -> Result<usize> {
        let moved = self.progress()?;
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_ROUND) {
            self.keep_house(goal, false)?;
        }
        Ok(moved)
    }

    /// One step for a caller who polls, however seldom.
    #[inline(never)]
    pub(in crate::message) fn poll(&mut self, goal: &dyn Goal) -> Result<usize> {
        let moved = self.progress()?;
        self.has_stirred |= moved > 0;
        if coarse_millis().abs_diff(self.last_round) >= ROUND_MS {
            self.keep_house(goal, false)?;
        }
        Ok(moved)
    }

    /// Fails if the rank that a search names is dead, and else has the next round check on it.
    pub(in crate::message) fn note_vain_search<T>(&mut self, search: &Search<T>) -> Result<()> {
        if search.question.pattern.peer != ANY {
            let rank = search.question.pattern.rank();
            if let Some(End::PeerDied { pid }) = self.state.peers[rank].gone {
                return Err(Error::PeerDied { rank, pid });
            }
            self.probed.add(rank);
        }
        Ok(())
    }

    /// Arms the descriptor for an event loop.
    pub(in crate::message) fn watch(&mut self) -> Result<BorrowedFd<'_>> {
        self.net.begin_watch(true)?;
        let mut moved = self.progress()?;
        self.last_round = 0;
        self.keep_house(&NONE, false)?;
        self.state.relieve_parked();
        moved += self.progress()?;
        // Testing one request may have ended another, which the caller had tested before.
        let stirred = take(&mut self.has_stirred) | take(&mut self.state.has_bad_news);
        Ok(self.net.end_watch(moved > 0 || stirred))
    }

    /// Checks on every rank that an operation, a probe, a parked send or lent credit depends on.
    fn check_on_peers(&mut self, now: Instant) {
        let mut involved = take(&mut self.probed);
        for id in 0..self.state.ops.end() {
            match self.state.ops.get(id) {
                Some(op) if op.key.peer != ANY && !matches!(op.stage, Stage::Done(_)) => {
                    involved.add(op.key.rank())
                }
                _ => {}
            }
        }
        for rank in 0..self.state.peers.len() {
            let peer = &self.state.peers[rank];
            // A message that will never be whole would keep matched probes from those behind it.
            let holds_something = peer.filling.is_some()
                || peer.need.is_some()
                || peer.account.window > self.state.ledger.base;
            if involved.awaits(rank) || holds_something && peer.gone.is_none() {
                self.is_gone(rank, now);
            }
        }
    }

    /// Looks for stalls, deaths and memory to give back, and tells observers of the wait.
    ///
    /// Returns who could reach the goal and, if only this rank still could, one that has gone.
    #[cold]
    pub(in crate::message) fn keep_house(
        &mut self,
        goal: &dyn Goal,
        is_blocked: bool,
    ) -> Result<(Record, Option<usize>)> {
        if self.is_committed && take(&mut self.state.has_missed_cancel) {
            // The caller then cancels again.
            return Err(Error::OutOfMemory { what: "cancelling a send" });
        }
        let now = Instant::now();
        self.state.trim_after_burst(now);
        self.state.post_tickets()?;
        self.state.reserving(State::reserve_replies)?;
        self.state.report_stalls(now);
        if self.net.bulletin.is_due() {
            self.post_notice(goal, is_blocked);
        }
        for at in 0..self.state.busy.len() {
            self.is_gone(self.state.busy[at], now);
        }
        if coarse_millis().abs_diff(self.last_round) >= ROUND_MS {
            self.last_round = coarse_millis();
            self.check_on_peers(now);
            let mut present = self.state.peers.iter().enumerate().filter(|(_, p)| p.gone.is_none());
            present.try_for_each(|(rank, _)| self.net.outbox.require_intact(rank))?;
        }
        let (mut record, mut any_source) = (Record::default(), false);
        let (mut is_probe, mut is_barrier) = (false, false);
        goal.explain(&self.state, &mut |reason, key, len| {
            // Of several, a wait for credit is the one that a loan can end.
            if !record.is_described() || reason == Reason::Budget {
                record.describe(reason, key, len);
            }
            is_barrier |= key.context == ANY;
            is_probe |= reason == Reason::Probe;
            if key.peer == ANY { any_source = true } else { record.add(key.rank()) }
        });
        let (me, ranks) = (self.state.rank, self.state.peers.len());
        let gone = record.awaited(ranks).filter(|&rank| self.is_gone(rank, now)).last();
        // An operation with a rank that has gone has just ended, and the goal may have others.
        let mut gone = gone.filter(|_| is_probe);
        if any_source {
            let mut others = (1..ranks).map(|n| (me + n) % ranks);
            // A rank that seems to run keeps a deadlock from being proved, so find one that does.
            others.clone().any(|rank| {
                Board::of(&self.net.member, rank).read().is_none() && !self.is_gone(rank, now)
            });
            gone =
                others.clone().next_back().filter(|_| others.all(|rank| self.is_gone(rank, now)));
            for rank in 0..ranks {
                // A rank that has gone may yet have left something in its lane.
                if self.net.member.require(rank).is_ok() || !self.is_gone(rank, now) {
                    record.add(rank);
                }
            }
        }
        if is_barrier {
            // Every rank takes part, and the one that we wait for may have given up already.
            self.require_no_death()?;
        }
        Ok((record, gone))
    }

    /// Fails if any rank is known to have died.
    pub(in crate::message) fn require_no_death(&self) -> Result<()> {
        let ranks = 0..self.state.peers.len();
        let mut absences = ranks.filter_map(|rank| self.net.member.require(rank).err());
        absences.find(|error| matches!(error, Error::PeerDied { .. })).map_or(Ok(()), Err)
    }

    /// Whether `rank` has gone and left nothing unread. If so, what depends on it has failed.
    fn is_gone(&mut self, rank: usize, now: Instant) -> bool {
        let peer = &mut self.state.peers[rank];
        if peer.last_pulse.is_none_or(|then| now - then >= PULSE / 2) {
            peer.last_pulse = Some(now);
            self.net.member.check_pulse(rank);
        }
        self.net.member.require(rank).is_err_and(|error| self.bury_if_silent(rank, &error))
    }

    pub(super) fn bury_if_silent(&mut self, rank: usize, error: &Error) -> bool {
        let silent = !self.net.has_arrival_from(rank);
        if silent {
            let end = match *error {
                Error::PeerDied { pid, .. } => End::PeerDied { pid },
                _ => End::PeerClosed,
            };
            self.state.bury(rank, end);
        }
        silent
    }

    /// Gets ready to sleep, unless there turns out to be something to do.
    ///
    /// If the rank is `alone`, with no other thread that could act, it also says what it waits for
    /// and looks for a deadlock. Call [`wake_up`](Self::wake_up) after the nap.
    #[cold]
    pub(in crate::message) fn prepare_nap(
        &mut self,
        goal: &mut dyn Goal,
        alone: bool,
    ) -> Result<Option<Nap>> {
        self.state.reserving(State::reserve_replies)?;
        self.state.relieve_parked();
        if self.progress()? > 0 {
            return Ok(None);
        }
        let alarm = self.net.arm(!self.state.busy.is_empty());
        if self.progress()? > 0 || goal.is_reached(self)? {
            return Ok(None);
        }
        let (mut record, hopeless) = self.keep_house(goal, alone)?;
        if goal.is_reached(self)? || self.progress()? > 0 {
            return Ok(None);
        }
        // Another thread could still send to a receive from any source.
        if let Some(rank) = hopeless.filter(|&rank| alone || record.awaits(rank)) {
            self.net.member.require(rank)?;
        }
        let timeout = PULSE.min(self.state.stall_timeout.max(Duration::from_millis(1)));
        let nap = Nap { alarm, timeout, sleep: self.net.pace.sleeps() };
        if !self.state.busy.is_empty() {
            // Housekeeping may have left us short of room, which the alarm must know.
            return Ok(nap.alarm.wants_room().then_some(nap));
        }
        if !alone || !record.is_described() {
            return Ok(Some(nap));
        }
        if self.state.can_lend() {
            record.offer_loans();
        }
        self.board.block(&record.0);
        self.is_blocked = true;
        match find_knot(&self.net.member) {
            Some(knot) => self.untie(&knot, nap),
            None => Ok(Some(nap)),
        }
    }

    /// A waiting thread's turn while another naps. True if its goal is reached.
    pub(in crate::message) fn follow(&mut self, goal: &mut dyn Goal) -> Result<bool> {
        let replies = self.state.replies.len();
        let (record, hopeless) = self.keep_house(goal, false)?;
        let reached = goal.is_reached(self)?;
        if reached || replies != self.state.replies.len() {
            self.wake_self();
        }
        match hopeless {
            Some(rank) if !reached && record.awaits(rank) => {
                self.net.member.require(rank).map(|()| false)
            }
            _ => Ok(reached),
        }
    }

    pub(in crate::message) fn wake_up(&mut self) {
        if take(&mut self.is_blocked) {
            self.board.unblock();
        }
    }

    /// Tells the user, once, of an error that a committed caller cannot return.
    pub(in crate::message) fn warn_of(&mut self, error: &Error) {
        if !std::mem::replace(&mut self.has_warned_of_commitment, true) {
            warn(format_args!(
                "rank {} cannot return until a peer is done with a borrowed buffer: {error}",
                self.state.rank
            ));
        }
    }

    /// Lends, or wakes a rank that can and returns the nap, or reports the deadlock.
    fn untie(&mut self, knot: &[(usize, Record)], nap: Nap) -> Result<Option<Nap>> {
        let can_lend =
            |lender| knot.iter().any(|(rank, record)| *rank == lender && record.can_lend());
        let mut loans = knot.iter().filter_map(|(borrower, record)| {
            record.creditor().filter(|&lender| can_lend(lender)).map(|lender| (lender, *borrower))
        });
        let me = self.state.rank;
        if let Some((_, borrower)) = loans.clone().find(|&(lender, _)| lender == me) {
            self.wake_up();
            if self.state.lend(borrower, "is in a wait cycle with it") {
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
        ranks.try_reserve_exact(knot.len()).map_err(no_memory)?;
        ranks.extend(knot.iter().filter_map(|(rank, record)| record.blocked(*rank)));
        Err(Error::Deadlock(Deadlock { ranks }))
    }
}
