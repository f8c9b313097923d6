//! Calls that poll, and all the timed work, whether the caller blocks, polls or waits on the descriptor.

use std::time::{Duration, Instant};

use super::engine::{Engine, Stalls};
use super::parts::Parts;
use crate::error::Result;
use crate::fragment::BATCH;
use crate::message::requests::{OpId, Outcome};
use crate::segment::sys::coarse_millis;
use crate::wait::{Caller, Detector, Goal, IdleCheck};

/// Milliseconds between *rounds*, which do the work that grows with the ranks and the operations.
const ROUND_MS: u64 = 200;
/// Giving memory back, and faulting it in again, is slow. Bursts closer than this are one.
const TRIM_INTERVAL: Duration = Duration::from_millis(250);
/// The most calls that pass without a look at the clock.
const MOST_STRIDE: u32 = 15;

/// The most polls in one call that does not wait, so that a flood cannot keep it from returning.
pub(super) const MOST_POLLS: usize = 128;

/// What the rank was doing when maintenance fell due.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Busy,
    /// It has found nothing to do, but it or another thread may yet act.
    Idle,
    /// It can do nothing but wait.
    Blocked,
}

impl Engine {
    /// One step for a caller who polls, however seldom. With `to_catch_up`, it takes more until it
    /// finds nothing or ends an operation, so that the caller hears of a message however many
    /// others are ahead of it. It returns how much the first step did.
    #[inline(always)]
    pub fn poll(
        &mut self,
        goal: &dyn Goal<Self>,
        to_catch_up: bool,
        caller: Caller,
    ) -> Result<usize> {
        if self.is_quiet() {
            return Ok(0);
        }
        self.reporter.caller = caller;
        self.poll_fully(goal, to_catch_up)
    }

    /// Polls for an operation, and removes it if it is done.
    #[inline(always)]
    pub fn test(&mut self, id: OpId, caller: Caller) -> Result<Option<Outcome>> {
        if !self.parts.requests.is_done(id) {
            if self.is_quiet() {
                return Ok(None);
            }
            self.reporter.caller = caller;
            self.poll_fully(&{ id }, true)?;
        }
        Ok(self.collect(id))
    }

    /// Whether a poll would have nothing to read, write or time. If so, this counts as one.
    #[inline(always)]
    pub fn is_quiet(&mut self) -> bool {
        let is_quiet =
            self.timers.countdown > 0 && self.has_only_to_listen() && self.net.is_quiet();
        self.timers.countdown -= u32::from(is_quiet);
        is_quiet
    }

    /// Whether only an arrival can give the rank something to do.
    #[inline(always)]
    pub(super) fn has_only_to_listen(&self) -> bool {
        self.parts.outgoing.busy().is_empty() && !self.parts.transfers.awaits_senders()
    }

    /// Has each poll that goes through `poll_beside` keep the idle check up to date from now on.
    pub fn use_idle_check(&mut self) {
        self.timers.has_idle_check = true;
    }

    /// Counts the polls that the idle check has answered, runs `poll`, and arms the check if that found nothing.
    #[inline(always)]
    pub fn poll_beside<T>(
        &mut self,
        idle_check: Option<&IdleCheck>,
        poll: impl FnOnce(&mut Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Some(idle_check) = idle_check.filter(|_| self.timers.has_idle_check) else {
            return poll(self);
        };
        self.timers.countdown = self.timers.countdown.min(idle_check.polls_left());
        let found = poll(self)?;
        idle_check.set_clock(self.timers.countdown, self.timers.look);
        if found.is_none() && self.timers.countdown > 0 {
            self.arm(idle_check);
        }
        Ok(found)
    }

    #[inline(never)]
    fn arm(&self, idle_check: &IdleCheck) {
        if self.has_only_to_listen() && self.parts.requests.ended.is_empty() {
            // A probe that the detector has yet to hear of must come to the engine.
            let Detector { vain_probes, probed, .. } = &self.detector;
            let all = if self.parts.has_nothing_to_probe() { u64::MAX } else { 0 };
            let known = vain_probes.bits().iter().zip(probed.bits()).map(|(a, b)| a & b & all);
            let words = self.parts.ranks().div_ceil(64);
            idle_check.allow_probes(known.take(words), vain_probes.is_for_any() && all != 0);
            idle_check.arm(self.net.idle_words());
        }
    }

    #[inline(never)]
    fn poll_fully(&mut self, goal: &dyn Goal<Self>, to_catch_up: bool) -> Result<usize> {
        let completed = self.parts.requests.completed();
        let moved = self.progress_while(false)?;
        if moved == 0 && !self.parts.transfers.awaits_senders() {
            return self.tick(goal, Activity::Idle).map(|()| 0);
        }
        if self.is_copying(moved) {
            self.finish_copies()?;
        }
        self.go_on(goal, if to_catch_up { moved } else { 0 }, completed).map(|()| moved.max(1))
    }

    /// Whether a long message is under way that this rank can take further, whatever its peer does.
    #[inline(always)]
    fn is_copying(&self, moved: usize) -> bool {
        let parts = &self.parts;
        parts.transfers.len() > 0
            && (parts.transfers.awaits_senders()
                || moved > 0 && parts.transfers.is_pushing(parts.outgoing.busy()))
    }

    /// Takes long messages as far as they go, since the caller's next poll may be far off.
    #[inline(never)]
    fn finish_copies(&mut self) -> Result<()> {
        self.attention().also_during(|| {
            loop {
                let moved = self.progress()?;
                if !self.is_copying(moved) {
                    return Ok(());
                }
            }
        })
    }

    #[inline(never)]
    fn go_on(&mut self, goal: &dyn Goal<Self>, mut moved: usize, completed: u64) -> Result<()> {
        let has_ended = |engine: &Self| engine.parts.requests.completed() != completed;
        for polls in 1.. {
            // Looking behind a lone message that has ended a request would delay the caller. But a
            // transfer to ourselves waits for nobody, so one call takes it to its end.
            let is_own = std::mem::take(&mut self.reminders.has_own_mail);
            let is_long = polls >= MOST_POLLS && !self.parts.transfers.is_pulling(self.parts.rank);
            if moved == 0 || is_long || moved < BATCH && has_ended(self) && !is_own {
                break;
            }
            moved = self.progress()?;
            if self.is_copying(moved) {
                self.finish_copies()?;
            }
        }
        // Questions and offers move without getting anything done.
        self.tick(goal, if has_ended(self) { Activity::Busy } else { Activity::Idle })
    }

    /// Counts a call that does not wait, and now and then looks at the clock.
    #[inline(always)]
    pub(super) fn tick(&mut self, goal: &dyn Goal<Self>, activity: Activity) -> Result<()> {
        let Some(left) = self.timers.countdown.checked_sub(1) else {
            return self.look_at_clock(goal, activity);
        };
        self.timers.countdown = left;
        Ok(())
    }

    /// Maintains if the clock has moved. While it has not, looks grow rarer, so that a caller who
    /// polls often seldom reads it, and one who polls seldom always does.
    #[cold]
    fn look_at_clock(&mut self, goal: &dyn Goal<Self>, activity: Activity) -> Result<()> {
        let (timers, now) = (&mut self.timers, coarse_millis());
        let has_moved = std::mem::replace(&mut timers.look, now) != now;
        timers.polls += u64::from(timers.stride) + 1;
        // A collective moves with nothing arriving, so no poll may be skipped while there is one.
        timers.stride = if has_moved || !self.collective_state.is_idle() {
            0
        } else {
            MOST_STRIDE.min(timers.stride + 1)
        };
        timers.countdown = timers.stride;
        if has_moved {
            self.maintain(goal, activity)?;
        }
        if has_moved && activity == Activity::Idle { self.suspect_poller() } else { Ok(()) }
    }

    /// Relieves parked senders, looks for stalls, departures and spare memory, and tells observers.
    #[cold]
    pub(super) fn maintain(&mut self, goal: &dyn Goal<Self>, activity: Activity) -> Result<()> {
        let millis = coarse_millis();
        let is_round = millis.abs_diff(self.timers.round) >= ROUND_MS;
        self.net.member.renew_heartbeat(millis);
        self.parts.reserving(Parts::reserve_step)?;
        if is_round
            || activity != Activity::Busy
            || self.parts.is_paced() && self.parts.loans.pacer.is_trickle_due(millis)
        {
            self.parts.relieve(millis);
        }
        self.report_stalls();
        self.send_replies();
        self.retry_cancels();
        if activity != Activity::Busy && self.detector.must_name_call(millis) {
            self.name_call(goal, activity == Activity::Blocked, millis);
        }
        // An event loop may be idle for ever, with work to come from elsewhere.
        if !self.detector.is_watched && activity != Activity::Busy {
            self.tell_watchdog(activity, millis);
        }
        if self.net.notice_writer.is_due() {
            self.post_notice(goal, activity == Activity::Blocked);
        }
        if is_round {
            self.timers.round = millis;
            self.trim_after_burst();
            self.reserve.restore();
            self.parts.has_run_out = false;
            self.net.recall_reply_buffers();
            self.check_on_peers();
            let mut present =
                (0..self.parts.ranks()).filter(|&p| self.parts.departures.ends[p].is_none());
            present.try_for_each(|rank| self.net.outbox.require_intact(rank))?;
            self.survey(goal)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn tell_watchdog(&mut self, activity: Activity, now: u64) {
        let is_blocked =
            || activity == Activity::Blocked || self.detector.callers.are_all_blocked();
        self.watchdog.note_idle(now, self.reporter.has_named_call(), is_blocked, self.effort(now));
    }

    /// Gives memory back if a burst has mostly passed, unless that was done just now.
    #[cold]
    pub(super) fn trim_after_burst(&mut self) {
        let is_due = self.timers.trim.is_none_or(|then| then.elapsed() >= TRIM_INTERVAL);
        if is_due && self.parts.has_spare_memory() {
            self.timers.trim = Some(Instant::now());
            self.parts.trim();
        }
    }

    /// Tells the user, once for each receiver, of sends that are parked for long. Paced lending leaves no
    /// sender stalled, and so has nothing to tell.
    fn report_stalls(&mut self) {
        let (is_paced, timeout) = (self.parts.is_paced(), self.detector.stall_timeout);
        let (Stalls { parked_at, warned_about }, parts) = (&mut self.stalls, &mut self.parts);
        for at in (0..parked_at.len()).rev() {
            let (rank, backlog) = (parked_at[at], &mut parts.backlogs[parked_at[at]]);
            if !backlog.is_parked() {
                parked_at.remove_at(at);
            }
            if let Some((oldest, stalled)) = backlog.stalled(Instant::now(), timeout)
                && !(is_paced || parts.has_run_out || warned_about.has(rank))
            {
                warned_about.insert(rank);
                let oldest = (parts.requests[oldest].key(), parts.requests[oldest].len());
                self.reporter.warn_of_stall(parts.rank, backlog.queue().len(), stalled, oldest);
            }
        }
    }
}
