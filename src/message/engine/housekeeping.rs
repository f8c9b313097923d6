//! What a rank does now and then: looking for stalls, departures and memory to give back.

use std::mem::take;
use std::time::Instant;

use super::board::Board;
use super::op::{End, Stage};
use super::proof::Record;
use super::{Engine, Goal, State};
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::fragment::PULSE;
use crate::message::address::ANY;
use crate::segment::sys::coarse_millis;

/// Polls between rounds of housekeeping, for a rank that never gets to sleep.
const POLLS_PER_ROUND: u32 = 4096;

/// Milliseconds between rounds of checking on peers.
const ROUND_MS: u64 = PULSE.as_millis() as u64 / 2;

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
                || peer.account.share > self.state.ledger.base;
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
        let now = Instant::now();
        self.state.trim_after_burst(now);
        self.state.post_tickets()?;
        self.state.reserving(State::reserve_replies)?;
        self.state.report_stalls(now);
        self.state.retry_cancels();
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
}
