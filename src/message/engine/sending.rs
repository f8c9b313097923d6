//! A send's way into the lane: at once if it can, and otherwise through its destination's backlog.

use super::ledger::ENVELOPE;
use super::op::{End, Kind, Op, Outcome, Stage};
use super::slab::NONE;
use super::wire::{self, CONTROL_LEN, Control, EAGER_HEADER, LONG_HEADER, Remote};
use super::{Engine, Outbox, Started, State};
use crate::error::{Error, Result};
use crate::message::address::Key;
use crate::message::buffer::Held;

/// A longer eager payload goes in chunks, so that its receiver copies while its sender does.
const EAGER_CHUNK: usize = 4096;
/// In a stream, messages overlap each other, and so go whole up to this length.
const MOST_WHOLE: usize = 16 << 10;

/// Smaller chunks fill the pipeline sooner, and larger ones cost less each: much less if they are
/// streamed, since each ends in a fence.
pub(super) fn chunk_for(len: u64, streaming: bool) -> usize {
    let least = if streaming { 16 << 10 } else { EAGER_CHUNK };
    ((len / 4).min(32 << 10) as usize).next_multiple_of(4096).max(least)
}

impl Engine {
    /// Sends a message at once if it is small and nothing is in its way.
    #[inline(always)]
    pub(in crate::message) fn send_now(&mut self, key: Key, bytes: &[u8]) -> bool {
        let peer = &mut self.state.peers[key.rank()];
        let spent = peer.spent + bytes.len() as u64 + ENVELOPE;
        if spent > peer.clear_to || bytes.len() >= peer.eager_below {
            return false;
        }
        let (outbox, label) = (&mut self.net.outbox, wire::label(key));
        let sent = outbox.write_single(key.rank(), wire::EAGER, &label.to_le_bytes(), bytes)
            || bytes.len() <= MOST_WHOLE && write_whole(outbox, key, bytes);
        if sent {
            peer.spent = spent;
        }
        sent
    }

    /// Tries `send_now` again, if all that it lacked was news of credit.
    #[inline(never)]
    pub(in crate::message) fn send_on_new_credit(&mut self, key: Key, bytes: &[u8]) -> Result<()> {
        let (rank, len) = (key.rank(), bytes.len() as u64);
        self.net.member.require(rank)?;
        let peer = &self.state.peers[rank];
        if bytes.len() <= MOST_WHOLE
            && peer.spent + len + ENVELOPE > peer.clear_to
            && !self.state.has_output(rank)
        {
            self.state.peers[rank].refresh_credit();
            self.state.peers[rank].clear();
            if self.send_now(key, bytes) {
                return Ok(());
            }
        }
        Err(Error::Full { rank })
    }

    /// Starts a send that `send_now` could not make.
    #[inline(never)]
    pub(in crate::message) fn start_send(
        &mut self,
        key: Key,
        buffer: Held,
        synchronous: bool,
        scope: u32,
    ) -> Result<Started> {
        let (state, rank) = (&mut self.state, key.rank());
        if let Some(end) = state.peers[rank].gone {
            return Outcome::new(key, 0, end).into_start();
        }
        state.reserving(|state| {
            state.reserve_replies()?;
            state.ops.reserve(1)?;
            state.peers[rank].backlog.reserve()
        })?;
        let kind = match synchronous {
            true => Kind::Synchronous,
            false if buffer.len() < state.peers[rank].eager_below => Kind::Eager,
            false => Kind::Rendezvous,
        };
        let id = state.add_op(key, buffer, kind, scope);
        let first = state.peers[rank].backlog.is_empty();
        state.ops[id].entry = state.peers[rank].backlog.push(key, id);
        state.mark_busy(rank);
        if state.peers[rank].parked.is_some() {
            state.list_offer(key);
        }
        // The send is accepted. The next progress meets any error again, and reports it.
        let _ = self.pump(rank);
        if !first {
            // A rank that only sends must still hear that it may go on.
            let _ = self.progress();
        }
        match self.state.started(id) {
            Started::Done(outcome) => outcome.into_start(),
            started => Ok(started),
        }
    }
}

/// Anything amiss is left for the backlog to find.
#[inline(never)]
fn write_whole(outbox: &mut Outbox, key: Key, bytes: &[u8]) -> bool {
    if outbox.write_slots(key.rank(), wire::EAGER, &wire::label(key).to_le_bytes(), bytes) {
        return true;
    }
    if bytes.len() > EAGER_CHUNK && !outbox.is_streaming(key.rank()) {
        return false;
    }
    let len = EAGER_HEADER + bytes.len();
    let Ok(Some(room)) = outbox.find_room(key.rank(), len) else { return false };
    if room.len == len {
        let streaming = outbox.streams(key.rank(), bytes.len());
        outbox.fill(room, wire::EAGER, |to| {
            wire::put_chunk(&[wire::label(key)], bytes, streaming, to)
        });
    }
    room.len == len
}

/// False if there is no room.
pub(super) fn write_control(outbox: &mut Outbox, rank: usize, control: Control) -> Result<bool> {
    let Some(room) = outbox.find_room(rank, CONTROL_LEN)? else { return Ok(false) };
    let (tag, words) = control.encode();
    outbox.fill(room, tag, |to| _ = wire::put(&words, to));
    Ok(true)
}

impl Op {
    pub(super) fn charge(&self) -> u64 {
        ENVELOPE + if self.kind == Kind::Eager { self.len } else { 0 }
    }

    pub(super) fn remote(&self, send: u32) -> Remote {
        Remote { op: send, address: self.buffer.address() }
    }

    /// Writes the next fragment of an eager send. False if there is no room.
    fn write_eager(&mut self, outbox: &mut Outbox) -> Result<bool> {
        let (rest, label) = (&self.buffer.bytes()[self.at..], wire::label(self.key));
        let header = if self.at == 0 { LONG_HEADER } else { 0 };
        let streaming = outbox.streams(self.key.rank(), self.buffer.len());
        let wanted = header + rest.len().min(chunk_for(self.len, streaming));
        let Some(room) = outbox.find_room(self.key.rank(), wanted)? else { return Ok(false) };
        let (chunk, words) = (&rest[..room.len - header], [label, self.len]);
        let kind = if self.at == 0 { wire::HEAD } else { wire::MORE };
        outbox.fill(room, kind, |to| wire::put_chunk(&words[..header / 8], chunk, streaming, to));
        self.at += chunk.len();
        Ok(true)
    }
}

impl State {
    /// Moves sends from a backlog that is not parked into the lane, and counts the fragments.
    pub(super) fn pump_backlog(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let mut written = 0;
        while let Some(entry) = self.peers[rank].backlog.oldest() {
            let peer = &mut self.peers[rank];
            let id = peer.backlog[entry].value;
            let op = &mut self.ops[id];
            let charge = if op.at == 0 { op.charge() } else { 0 };
            if !peer.can_spend(charge) {
                self.park(rank, charge);
                return Ok(written + 1);
            }
            let wrote = if op.kind == Kind::Eager {
                op.write_eager(outbox)?
            } else {
                let (label, remote) = (wire::label(op.key), op.remote(id));
                write_control(outbox, rank, Control::Announce { label, len: op.len, remote })?
            };
            if !wrote {
                break;
            }
            peer.spent += charge;
            written += 1;
            if op.kind != Kind::Eager {
                op.stage = Stage::Announced;
                peer.backlog.remove(entry);
            } else if op.at == op.buffer.len() {
                peer.backlog.remove(entry);
                self.finish(id, End::Moved);
            }
        }
        Ok(written)
    }

    pub(super) fn cancel_send(&mut self, id: u32) {
        let op = &self.ops[id];
        match op.stage {
            // Part of it has gone.
            Stage::Queued if op.at > 0 => {}
            Stage::Queued | Stage::Listed => self.withdraw(id, Stage::Done(End::Cancelled)),
            _ if op.cancelling || op.transfer != NONE => {}
            _ => {
                let key = op.key;
                // With no memory to ask its receiver, the send goes on until housekeeping can.
                if self.reserve_spare_replies().is_err() {
                    (self.ops[id].missed_cancel, self.has_missed_cancel) = (true, true);
                    return;
                }
                self.ops[id].cancelling = true;
                self.reply(key.rank(), Control::Cancel { label: wire::label(key), send: id });
            }
        }
    }

    pub(super) fn retry_cancels(&mut self) {
        if std::mem::take(&mut self.has_missed_cancel) {
            for id in 0..self.ops.end() {
                if self.ops.get(id).is_some_and(|op| op.missed_cancel) {
                    self.ops[id].missed_cancel = false;
                    self.cancel(id);
                }
            }
        }
    }

    pub(super) fn on_cancelled(&mut self, rank: usize, send: u32) -> Result<()> {
        let id = self.named(rank, send, &[Stage::Announced, Stage::Offered])?;
        match self.ops[id].stage {
            Stage::Offered => self.withdraw(id, Stage::Done(End::Cancelled)),
            _ => self.finish(id, End::Cancelled),
        }
        Ok(())
    }

    pub(super) fn on_recall(&mut self, rank: usize) {
        let peer = &mut self.peers[rank];
        peer.refresh_credit();
        let unspent = peer.granted.saturating_sub(peer.spent);
        // The next send keeps its credit, or a recall behind each `Resume` would park it for ever.
        let next = peer.backlog.oldest().map(|entry| &self.ops[peer.backlog[entry].value]);
        let needed = next.filter(|op| op.at == 0).map_or(0, |op| op.charge());
        let credit = unspent.checked_sub(needed).unwrap_or(unspent);
        peer.spent += credit;
        self.reply(rank, Control::Return { credit });
    }
}
