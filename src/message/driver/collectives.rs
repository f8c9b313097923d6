//! Running collectives: the engine is their host, and each that has to wait gets an operation.

use std::sync::Arc;

use super::collective_state::CollectiveState;
use super::engine::Engine;
use super::parts::Parts;
use super::sending::Mode;
use crate::address::Key;
use crate::buffer::Held;
use crate::collective::{Call, Collectives, Failure, Host, Manner, Roster, Run, Step};
use crate::deadlock::{Reason, collective_name};
use crate::error::Result;
use crate::message::flow::Question;
use crate::message::requests::{NO_SCOPE, OpId, Outcome, ScopeId, Started};
use crate::message::wire::Control;
use crate::report::{MismatchWarning, with_stack};
use crate::segment::sys::coarse_millis;
use crate::wait::{Board, Caller, Goal, Record, Report};

/// A collective that never has to wait polls the lanes once in this many calls.
const CALLS_PER_POLL: u32 = 16;
/// One that spins or yields looks at them once in this many turns.
const SPINS_PER_LOOK: u32 = 16;
const YIELDS_PER_LOOK: u32 = 4;

impl Engine {
    /// Begins a collective, and returns its run unless it has ended. If it `blocks`, it meets the other
    /// members' blocking calls.
    ///
    /// # Safety
    /// The call's memory is the library's until the collective ends, as `collective::Lent` says. A run must
    /// be given to `go_on_with` within this turn.
    #[inline(always)]
    pub unsafe fn begin_collective(
        &mut self,
        roster: &Arc<Roster>,
        (call, blocks): (&mut Call, bool),
        (may_spin, caller): (bool, Caller),
    ) -> Result<Option<Box<Run>>> {
        self.reporter.caller = caller;
        self.collective_state.calls = self.collective_state.calls.wrapping_add(1);
        if self.collective_state.calls.is_multiple_of(CALLS_PER_POLL) || !self.has_only_to_listen()
        {
            self.poll(&OpId::NONE, true, caller)?;
        }
        self.parts.requests.note_progress();
        self.parts.counters.moves.add();
        let mut collectives = self.take_collectives();
        // SAFETY: the caller's promise.
        let run = unsafe { collectives.begin((self, may_spin), roster, (call, blocks)) };
        self.collective_state.collectives = Some(collectives);
        run
    }

    /// They must be put back within this turn.
    #[inline(always)]
    fn take_collectives(&mut self) -> Box<Collectives> {
        let mut collectives =
            self.collective_state.collectives.take().expect("no collective is advancing");
        self.parts.queues.retired.sweep(|from| {
            collectives.cell_table.discard(from.group, from.rank, from.era, from.cells)
        });
        collectives
    }

    /// Takes a run that has just begun as far as it goes. Its status is to have the length `len`.
    #[inline(never)]
    pub fn go_on_with(
        &mut self,
        mut run: Box<Run>,
        may_spin: bool,
        len: usize,
        scope: ScopeId,
    ) -> Started {
        let manner = if may_spin { Manner::Spins } else { self.manner() };
        if self.advance(&mut run, manner).1 {
            Started::Done(self.end_run(run, len))
        } else {
            self.keep_run(run, len, scope)
        }
    }

    /// Waits a little for a collective, if it is the only one. False if a wait must follow.
    #[inline(never)]
    pub(super) fn spin_for(&mut self, id: OpId) -> bool {
        if self.collective_state.waiting.len() == 1 && self.has_only_to_listen() {
            self.advance_all(Manner::Spins);
        }
        self.collective_state.waiting.iter().all(|(waiting, ..)| *waiting != id)
    }

    /// A rank that has left its sleep to a watcher must be woken for whatever it waits for.
    fn manner(&self) -> Manner {
        if self.detector.is_watched { Manner::Enlists } else { Manner::Returns }
    }

    /// Says whether anything moved, and whether the run has ended.
    #[inline(always)]
    fn advance(&mut self, run: &mut Run, manner: Manner) -> (bool, bool) {
        let mut collectives = self.take_collectives();
        let advanced = collectives.advance(run, self, manner);
        self.collective_state.collectives = Some(collectives);
        advanced
    }

    fn keep_run(&mut self, mut run: Box<Run>, len: usize, scope: ScopeId) -> Started {
        if self.parts.reserving(Parts::reserve_op).is_err()
            || self.collective_state.waiting.try_reserve(1).is_err()
        {
            // Its messages still have its buffers.
            run.fail(Failure::OutOfMemory);
            while !self.advance(&mut run, Manner::Returns).1 {
                let _ = self.progress();
            }
            return Started::Done(self.end_run(run, len));
        }
        let id = self.parts.requests.add_collective(run.head().key(self.parts.rank), scope);
        self.collective_state.waiting.push((id, len, run));
        // No poll may be skipped while there is one.
        self.timers.countdown = 0;
        Started::Pending(id)
    }

    #[inline(always)]
    fn end_run(&mut self, run: Box<Run>, len: usize) -> Outcome {
        if run.dispute().is_some() {
            self.report_dispute(&run);
        }
        let key = run.head().key(self.parts.rank);
        let result =
            self.collective_state.collectives.as_mut().expect("none is advancing").end(run);
        self.collective_state.has_failed |= result.is_err();
        Outcome::of_collective(key, len, result)
    }

    /// Takes each collective as far as it goes, and counts those that moved. A rank that `is_leaving` to
    /// sleep has the ranks that they wait for wake it.
    #[inline(never)]
    pub(super) fn advance_collectives(&mut self, is_leaving: bool) -> usize {
        let manner = if is_leaving { Manner::Enlists } else { self.manner() };
        if self.collective_state.collectives.is_some() { self.advance_all(manner) } else { 0 }
    }

    fn advance_all(&mut self, manner: Manner) -> usize {
        let (mut waiting, mut moved) = (std::mem::take(&mut self.collective_state.waiting), 0);
        let mut at = 0;
        while let Some((.., run)) = waiting.get_mut(at) {
            let (has_moved, has_ended) = self.advance(run, manner);
            moved += usize::from(has_moved);
            if !has_ended {
                at += 1;
                continue;
            }
            let (id, len, run) = waiting.remove(at);
            let outcome = self.end_run(run, len);
            self.parts.requests.complete_as(id, outcome);
            self.tell_watcher();
        }
        self.collective_state.waiting = waiting;
        if moved > 0 {
            self.parts.requests.note_progress();
        }
        moved
    }

    pub(super) fn cancel_collective(&mut self, id: OpId) {
        let own = self.collective_state.waiting.iter_mut().filter(|(own, ..)| *own == id);
        own.for_each(|(.., run)| run.fail(Failure::Cancelled));
        self.advance_collectives(false);
    }

    /// Reports what one collective waits for, or what all do.
    pub(super) fn explain_collectives(&self, only: Option<OpId>, report: &mut Report<'_>) {
        let Some(collectives) = &self.collective_state.collectives else { return };
        let all = self.collective_state.waiting.iter();
        for (.., run) in all.filter(|(id, ..)| only.is_none_or(|only| only == *id)) {
            let (head, missing) = (run.head(), collectives.missing(run));
            missing.for_each(|rank| report(Reason::Collective, head.key(rank), head.len()));
            run.awaited_transfer().into_iter().for_each(|id| OpId::new(id).explain(self, report));
        }
    }

    /// Gives this rank's call to the job's one report of members that disagree.
    #[cold]
    fn report_dispute(&mut self, run: &Run) {
        let Some(dispute) =
            run.dispute().filter(|_| !MismatchWarning::of(&self.net.member).is_over())
        else {
            return;
        };
        let (key, own) = (run.head().key(dispute.rank), dispute.ours(run.head()));
        let operation = Record::of(Reason::Collective, key, own.len()).blocked(self.parts.rank);
        let name = collective_name(key.tag());
        self.review_suspicion();
        self.reporter.name_disputed_call(
            operation.as_slice(),
            (name, &own.arguments()),
            coarse_millis(),
        );
        self.post_notice(&OpId::NONE, false);
        let other = dispute.theirs.map(|theirs| (dispute.rank, theirs.arguments()));
        let what = dispute.difference.name();
        with_stack(|| {
            MismatchWarning::of(&self.net.member).give(run.roster().ranks(), (name, what), other)
        });
        self.reporter.forget_calls();
    }

    /// Warns if another rank has begun a collective with this one, which is closing, and never will take part.
    pub fn warn_of_unread_cells(&mut self) {
        let (member, CollectiveState { collectives, has_failed, waiting, .. }) =
            (&self.net.member, &self.collective_state);
        let unread = collectives.as_ref().and_then(|own| own.cell_table.unread());
        if let Some((rank, head)) = unread.filter(|_| !has_failed && waiting.is_empty()) {
            let name = collective_name(head.key(rank).tag());
            MismatchWarning::of(member).warn_of_unread(rank, name, &head.arguments());
        }
    }
}

impl Host for Engine {
    fn send(&mut self, to: Key, bytes: Held, is_awaited: bool) -> Result<Option<u32>> {
        if !is_awaited && !bytes.packs() && self.send_now(to, bytes.bytes()) {
            return Ok(None);
        }
        match self.start_send(to, bytes, (is_awaited, Mode::Collective), NO_SCOPE)? {
            Started::Pending(id) => Ok(Some(id.number())),
            Started::Done(_) => Ok(None),
        }
    }

    fn receive(&mut self, from: Key, room: Held) -> Result<u32> {
        // A receive that may give its message back always has an operation, unless its sender has gone.
        match self.start_recv(from, room, NO_SCOPE, true)? {
            Started::Pending(id) => Ok(id.number()),
            Started::Done(outcome) => {
                Err(outcome.result(usize::MAX).expect_err("its sender has gone"))
            }
        }
    }

    #[inline(always)]
    fn probe(&mut self, from: Key, asked: &mut Option<u64>) -> Step<Option<usize>> {
        if self.parts.knows_of_no_message() {
            return Ok(None);
        }
        let mut question = Question { asked_at: *asked, ..Question::new(from, false) };
        let found = self.look_among_known(&mut question, |parts, key| Ok(parts.peek(key)))?;
        *asked = question.asked_at;
        Ok(found.map(|status| status.len))
    }

    fn collect(&mut self, transfer: u32) -> Option<Result<u64>> {
        let outcome = Engine::collect(self, OpId::new(transfer))?;
        Some(outcome.result(usize::MAX).map(|status| status.len as u64))
    }

    fn cancel(&mut self, transfer: u32) {
        Engine::cancel(self, OpId::new(transfer));
    }

    #[inline(always)]
    fn may_be_stale(&self, group: u32, rank: usize) -> bool {
        self.parts.queues.retired.may_be_stale(group, rank)
    }

    fn eager_limit(&self) -> usize {
        self.reporter.config.eager_limit
    }

    fn require(&self, rank: usize) -> Step {
        let Some(end) = self.parts.departures.ends[rank] else { return Ok(()) };
        // A rank that left because of a death is not the cause.
        self.require_no_death()?;
        Ok(Outcome::of(Key::new(0, 0, rank as u32), 0, end).result(0).map(drop)?)
    }

    #[cold]
    fn wake(&mut self, rank: usize) {
        let parts = &mut self.parts;
        if parts.departures.ends[rank].is_some()
            || parts.outgoing.reserve(1 + parts.replies_in_a_step()).is_err()
        {
            return self.net.outbox.wake(rank);
        }
        parts.outgoing.reply(rank, Control::Nudge);
        self.send_replies();
    }

    #[inline(always)]
    fn spins(&self) -> u32 {
        self.net.pace.spins()
    }

    #[inline(always)]
    fn spin_once(&mut self, turn: u32) -> bool {
        let Some(yields) = turn.checked_sub(self.net.pace.spins() + 1) else {
            std::hint::spin_loop();
            return !turn.is_multiple_of(SPINS_PER_LOOK) || self.net.is_quiet();
        };
        self.net.pace.yield_in_crowd(yields / YIELDS_PER_LOOK)
            && (!(yields + 1).is_multiple_of(YIELDS_PER_LOOK) || self.net.is_quiet())
    }

    fn place(&self, rank: usize) -> u64 {
        Board::of(&self.net.member, rank).introduction()[4]
    }
}
