//! Starting a send, at once or through its destination's backlog, and cancelling operations.

use super::engine::Engine;
use crate::address::Key;
use crate::buffer::{Allocation, Held};
use crate::copy::gather_long;
use crate::error::{Error, Result};
use crate::fragment::{Outbox, Room};
use crate::message::flow::{Allowance, charge};
use crate::message::requests::{Cancel, End, Kind, OpId, Outcome, ScopeId, Stage, Started};
use crate::message::wire::{self, CHUNK, Control, Lanes};

/// A shorter send is not deferred. It costs less to copy than to ask for, and the pool has room for many.
const LEAST_DEFERRED: usize = 1024;
/// The longest send that `try_send` never refuses while there is room and credit.
const MOST_TRIED: usize = 4096;

/// How a send's caller waits for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// It may make no more calls for a long time.
    Nonblocking,
    Blocking,
    /// It blocks until a deadline.
    Timed,
    /// It is a collective, which may start more sends meanwhile.
    Collective,
}

impl Engine {
    /// Sends a message with no operation, if it is small and nothing is in its way.
    #[inline(always)]
    pub fn send_now(&mut self, key: Key, bytes: &[u8]) -> bool {
        let Some((allowance, outbox)) = self.way_for(key, bytes.len()) else { return false };
        let has_gone = write_single(allowance, outbox, key, bytes)
            || bytes.len() <= CHUNK && write_whole(allowance, outbox, key, bytes);
        has_gone.then(|| self.parts.counters.moves.add()).is_some()
    }

    /// The same for a message of one slot.
    #[inline(always)]
    pub fn send_single(&mut self, key: Key, bytes: &[u8]) -> bool {
        let Some((allowance, outbox)) = self.way_for(key, bytes.len()) else { return false };
        write_single(allowance, outbox, key, bytes)
            .then(|| self.parts.counters.moves.add())
            .is_some()
    }

    /// What sends a message of `len` bytes, if it is eager, has credit and would overtake nothing.
    #[inline(always)]
    fn way_for(&mut self, key: Key, len: usize) -> Option<(&mut Allowance, &mut Outbox)> {
        let allowance = &mut self.parts.backlogs.get_mut(key.rank())?.allowance;
        let may_go = allowance.covers(charge(len as u64)) && allowance.is_eager(len);
        (may_go && !self.parts.outgoing.busy().has(key.rank()))
            .then_some((allowance, &mut self.net.outbox))
    }

    /// Tries `send_now` again, if all that it lacked was news of credit.
    #[inline(never)]
    pub fn send_on_new_credit(&mut self, key: Key, bytes: &[u8]) -> Result<()> {
        let (rank, charge) = (key.rank(), charge(bytes.len() as u64));
        self.net.member.require(rank)?;
        let backlog = &mut self.parts.backlogs[rank];
        let may_help = bytes.len() <= CHUNK && self.parts.departures.ends[rank].is_none();
        let is_news = may_help && !backlog.allowance.covers(charge) && backlog.refresh(charge);
        if is_news && self.send_now(key, bytes) { Ok(()) } else { Err(Error::Full { rank }) }
    }

    /// What `send_now` does, for a source.
    fn pack_now(&mut self, key: Key, source: &mut Held) -> bool {
        let len = source.len();
        let Some((allowance, outbox)) = self.way_for(key, len) else { return false };
        let Some(room) = find_whole_room(outbox, key.rank(), len) else { return false };
        outbox.fill_chunk(room, (wire::EAGER, &[key.label]), (source, 0..len));
        allowance.spend(charge(len as u64));
        true
    }

    /// Starts a send that `send_now` could not make.
    #[inline(never)]
    pub fn start_send(
        &mut self,
        key: Key,
        mut buffer: Held,
        (synchronous, mode): (bool, Mode),
        scope: ScopeId,
    ) -> Result<Started> {
        self.parts.counters.moves.add();
        if buffer.packs() && !synchronous && self.pack_now(key, &mut buffer) {
            return Ok(Started::Done(Outcome::of(key, buffer.len() as u64, End::Moved)));
        }
        let (parts, rank) = (&mut self.parts, key.rank());
        // A send that has failed gives no request, which could be dropped with nobody told.
        let over = |outcome: Outcome| outcome.result(usize::MAX).map(|_| Started::Done(outcome));
        if let Some(end) = parts.departures.ends[rank] {
            return over(Outcome::of(key, 0, end));
        }
        parts
            .reserving(|parts| parts.reserve_op().and_then(|()| parts.backlogs[rank].reserve()))?;
        let backlog = &mut parts.backlogs[rank];
        let kind = match synchronous {
            true => Kind::Synchronous,
            false if backlog.allowance.is_eager(buffer.len()) => Kind::Eager,
            false => Kind::Rendezvous,
        };
        let may_be_read = kind == Kind::Eager
            && buffer.len() >= LEAST_DEFERRED
            && !buffer.packs()
            && rank != parts.rank
            && parts.transfers.may_copy(rank)
            && !parts.outgoing.has_replies(rank);
        // A rank that has stopped spinning shares its CPU, so its receiver most likely lacks one.
        let has_cpu = self.net.pace.spins() > 0;
        let invites = has_cpu && self.net.outbox.should_be_read(rank, buffer.len());
        let (id, is_first) =
            (parts.requests.add(key, buffer, kind, scope), backlog.queue().is_empty());
        let op = &mut parts.requests[id];
        op.has_ticket = mode == Mode::Timed && parts.tickets[rank][1].issue(id.number());
        let is_draining = || has_cpu && parts.transfers.is_waiting(rank);
        let is_told = match mode {
            _ if !may_be_read => Ok(false),
            Mode::Nonblocking => backlog.defer(&mut self.net.outbox, (id, op), is_draining),
            Mode::Blocking if invites => parts.invite(&mut self.net.outbox, id),
            _ => Ok(false),
        };
        if is_told.unwrap_or(false) {
            parts.show_growth(parts.requests.table().len());
            return Ok(Started::Pending(id));
        }
        parts.backlogs[rank].push(id, &mut parts.requests);
        parts.outgoing.mark_busy(rank);
        parts.show_growth(parts.requests.table().len());
        // The send is accepted. The next progress meets any error again, and reports it.
        let _ = self.write_queued(rank);
        if !is_first {
            // A rank that only sends must still hear that it may go on.
            let _ = self.progress();
        }
        if self.parts.requests.is_done(id) {
            self.return_ticket(id);
        }
        self.collect(id).map_or(Ok(Started::Pending(id)), over)
    }

    /// Cancels an operation if it has not matched. A send may have to ask its receiver.
    pub fn cancel(&mut self, id: OpId) {
        if self.parts.requests[id].stage() == Stage::Collective {
            return self.cancel_collective(id);
        }
        let parts = &mut self.parts;
        // This reply is beyond a step's, so that queueing it cannot stop the lanes being read.
        let can_reply = parts.outgoing.reserve(1 + parts.replies_in_a_step()).is_ok();
        let op = &mut parts.requests[id];
        let (rank, stage) = (op.key().rank(), op.stage());
        let must_tell = match stage {
            Stage::Recent | Stage::Posted => false,
            Stage::Queued | Stage::Listed if !parts.backlogs[rank].has_begun(id) => {
                parts.backlogs[rank].was_offered(op)
            }
            Stage::Offered | Stage::Announced if op.cancel != Cancel::Asked => true,
            _ => return,
        };
        if must_tell && !can_reply {
            (op.cancel, self.reminders.has_postponed_cancel) = (Cancel::Postponed, true);
            return;
        }
        if must_tell {
            op.cancel = Cancel::Asked;
            let cancel = Control::Cancel { label: op.key().label, send: id.number() };
            parts.outgoing.reply(rank, cancel);
        }
        if op.is_unmatched() {
            parts.queues.unpost(id, &mut parts.requests);
            parts.requests.complete(id, End::Cancelled);
        } else if let Stage::Queued | Stage::Listed = stage {
            parts.backlogs[rank].withdraw(id, &mut parts.requests);
            parts.requests.complete(id, End::Cancelled);
            parts.outgoing.mark_busy(rank);
        }
        self.send_replies();
        self.tell_watcher();
    }

    pub(super) fn retry_cancels(&mut self) {
        let mut next =
            std::mem::take(&mut self.reminders.has_postponed_cancel).then_some(OpId::new(0));
        while let Some(id) = next.and_then(|next| self.parts.requests.next_in(next, None)) {
            if self.parts.requests[id].cancel == Cancel::Postponed {
                self.cancel(id);
            }
            next = Some(id.after());
        }
    }

    /// Cancels the receives, and if `sends` the sends, of one scope or of all. A collective keeps its own.
    pub fn cancel_all(&mut self, scope: Option<ScopeId>, sends: bool) {
        let mut next = OpId::new(0);
        while let Some(id) = self.parts.requests.next_in(next, scope) {
            let is_meant = sends || self.parts.requests[id].kind() == Kind::Receive;
            if is_meant && !self.collective_state.has_transfer(id) {
                self.cancel(id);
            }
            next = id.after();
        }
    }

    /// Lets an operation end with nobody to tell, keeping its vector until then. A receive is
    /// cancelled.
    pub fn detach(&mut self, id: OpId, vector: Option<Allocation>) {
        if self.parts.requests[id].is_unmatched() {
            self.cancel(id);
        }
        self.parts.requests.detach(id, vector);
    }
}

#[inline(always)]
fn write_single(allowance: &mut Allowance, outbox: &mut Outbox, key: Key, bytes: &[u8]) -> bool {
    let spend = || allowance.spend(charge(bytes.len() as u64));
    outbox.write_single(key.rank(), wire::EAGER, (&key.label.to_le_bytes(), bytes), spend)
}

/// Writes a message of several slots, or of one fragment. Any error is left for the backlog to find.
#[inline(never)]
fn write_whole(allowance: &mut Allowance, outbox: &mut Outbox, key: Key, bytes: &[u8]) -> bool {
    let (rank, header) = (key.rank(), &key.label.to_le_bytes());
    if !outbox.write_slots(rank, wire::EAGER, header, bytes) {
        // As in `Backlog::defer`, a long send leaves credit for announcing the sends that follow.
        if bytes.len() > MOST_TRIED && !allowance.covers(charge(2 * bytes.len() as u64)) {
            return false;
        }
        let Some(room) = find_whole_room(outbox, rank, bytes.len()) else { return false };
        outbox.fill(room, wire::EAGER, room.len, |to| {
            gather_long(to, header, bytes, room.non_temporal)
        });
    }
    allowance.spend(charge(bytes.len() as u64));
    true
}

/// Room for a label and `len` bytes, if they are best sent whole.
#[inline(always)]
fn find_whole_room(outbox: &mut Outbox, rank: usize, len: usize) -> Option<Room> {
    if len > CHUNK || outbox.should_be_read(rank, len) {
        return None;
    }
    let room = outbox.find_room(rank, 8 + len, len).ok()?.filter(|room| room.len == 8 + len)?;
    outbox.begin_send(rank, len);
    Some(room)
}
