//! What a rank does before it sleeps: it announces the sleep, and looks for a deadlock.

use std::mem::take;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::proof::{Record, find_knot};
use super::slab::NONE;
use super::{Engine, Goal, State};
use crate::deadlock::Deadlock;
use crate::error::{Error, Result, warn};
use crate::fragment::{Alarm, PULSE};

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
