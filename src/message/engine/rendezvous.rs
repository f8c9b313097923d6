//! Moving a matched message from its sender's buffer to its receiver's.
//!
//! The receiver chooses the [`Method`] and pulls. If the kernel refuses either side its half, that
//! half comes through fragments.

use std::time::Instant;

use super::chooser::{LEAST_TIMED, Method};
use super::op::{End, Stage, Transfer};
use super::sending::{chunk_for, write_control};
use super::slab::NONE;
use super::wire::{self, Control, LONG_HEADER, Remote};
use super::{Outbox, State, garbled};
use crate::copy::{copy, copy_streaming};
use crate::error::Result;
use crate::segment::tally::pair;

/// The bytes of timed transfers from one peer that may be under way when another starts. Overlap
/// keeps the pipeline full between short ones, but would blur the timing of long ones.
const MOST_TIMED: usize = 256 << 10;
/// The most fragments written to one peer before other work has its turn.
const CHUNKS_AT_ONCE: usize = 16;

/// The receiver's side.
impl State {
    pub(super) fn begin_rendezvous(&mut self, id: u32, remote: Remote) {
        let op = &mut self.ops[id];
        let rank = op.key.rank();
        let peer = &mut self.peers[rank];
        if op.wanted() == 0 {
            self.reply(rank, Control::Release { send: remote.op, unread: 0 });
            return self.finish(id, End::Moved);
        }
        if let Some(end) = peer.gone {
            return self.finish(id, end);
        }
        let transfer =
            Transfer { remote, method: Method::Pipeline, end: 0, unread: None, start: None };
        (op.stage, op.transfer) = (Stage::Matched, self.transfers.insert(transfer));
        self.ops.push(&mut peer.pulls, id);
        self.mark_busy(rank);
    }

    pub(super) fn can_pull(&self, rank: usize) -> bool {
        self.peers[rank].timed <= MOST_TIMED && self.peers[rank].pulls.first().is_some()
    }

    /// Starts the rendezvous that may start, and counts them.
    pub(super) fn pump_pulls(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let mut started = 0;
        while self.can_pull(rank) && self.peers[rank].replies.first().is_none() {
            let peer = &mut self.peers[rank];
            let id = peer.pulls.head;
            let op = &mut self.ops[id];
            let (transfer, len) = (&mut self.transfers[op.transfer], op.wanted());
            let timed = len >= LEAST_TIMED;
            if timed {
                transfer.method = peer.chooser.choose(len, peer.window.is_open());
                transfer.start = Some(Instant::now());
            }
            let (Remote { op: send, address: source }, method) = (transfer.remote, transfer.method);
            let half = if method == Method::Kernel { (len / 2).next_multiple_of(4096) } else { 0 };
            let (start, end, address) = (half as u64, len as u64, op.buffer.address());
            if !write_control(
                outbox,
                rank,
                Control::Pull { send, recv: id, start, end, address, method },
            )? {
                break;
            }
            op.stage = Stage::Filling;
            peer.timed += if timed { len } else { 0 };
            if half > 0 {
                op.at =
                    if peer.window.read(op.buffer.part_mut(0, half), source) { half } else { 0 };
            }
            let unread = (half - op.at) as u64;
            self.ops.unlink(&mut peer.pulls, id);
            if half > 0 {
                self.reply(rank, Control::Release { send, unread });
                started += self.pump_replies(outbox, rank)?;
            }
            started += 1;
        }
        Ok(started)
    }

    /// The rendezvous that `rank` named, if it can take `len` more bytes at `offset`.
    fn pulling(&self, rank: usize, recv: u32, offset: u64, len: u64) -> Result<u32> {
        let op = &self.ops[self.named(rank, recv, &[Stage::Filling])?];
        let fits = |from: u64| from.checked_add(len).is_some_and(|end| end <= op.wanted() as u64);
        if op.transfer != NONE && fits(offset) && fits(op.at as u64) {
            Ok(recv)
        } else {
            Err(garbled(rank))
        }
    }

    pub(super) fn on_data(
        &mut self,
        rank: usize,
        recv: u32,
        offset: u64,
        chunk: &[u8],
    ) -> Result<()> {
        let id = self.pulling(rank, recv, offset, chunk.len() as u64)?;
        let op = &mut self.ops[id];
        let method = self.transfers[op.transfer].method;
        let to = op.buffer.part_mut(offset as usize, chunk.len());
        if method.receiver_streams() {
            copy_streaming(to, chunk)
        } else {
            copy(to, chunk)
        }
        self.arrived(id, chunk.len());
        Ok(())
    }

    pub(super) fn on_written(&mut self, rank: usize, recv: u32, len: u64) -> Result<()> {
        let id = self.pulling(rank, recv, 0, len)?;
        self.peers[rank].kernel_copies += 1;
        self.arrived(id, len as usize);
        Ok(())
    }

    fn arrived(&mut self, id: u32, len: usize) {
        let op = &mut self.ops[id];
        op.at += len;
        if op.at < op.wanted() {
            return;
        }
        let rank = op.key.rank();
        if let Transfer { start: Some(start), method, .. } = self.transfers[op.transfer] {
            let peer = &mut self.peers[rank];
            peer.chooser.record(method, op.at, start, Instant::now());
            peer.timed -= op.at;
            if self.can_pull(rank) {
                self.mark_busy(rank);
            }
        }
        self.finish(id, End::Moved);
    }
}

/// The sender's side.
impl State {
    pub(super) fn on_pull(
        &mut self,
        rank: usize,
        send: u32,
        remote: Remote,
        (start, end): (u64, u64),
        method: Method,
    ) -> Result<()> {
        let id = self.named(rank, send, &[Stage::Announced])?;
        let op = &mut self.ops[id];
        if start >= end || end > op.len || op.transfer != NONE {
            return Err(garbled(rank));
        }
        let unread = (start == 0).then_some(0);
        let transfer = Transfer { remote, method, end: end as usize, unread, start: None };
        (op.at, op.transfer) = (start as usize, self.transfers.insert(transfer));
        self.stream(id);
        Ok(())
    }

    pub(super) fn on_release(&mut self, rank: usize, send: u32, unread: u64) -> Result<()> {
        let id = self.named(rank, send, &[Stage::Announced, Stage::Streaming])?;
        let op = &self.ops[id];
        if unread > op.len {
            return Err(garbled(rank));
        }
        if op.transfer == NONE {
            self.finish(id, End::Moved);
            return Ok(());
        }
        self.transfers[op.transfer].unread = Some(unread as usize);
        if op.stage == Stage::Announced {
            self.stretch_done(id);
        }
        Ok(())
    }

    fn stream(&mut self, id: u32) {
        let rank = self.ops[id].key.rank();
        self.ops[id].stage = Stage::Streaming;
        self.ops.push(&mut self.peers[rank].streams, id);
        self.mark_busy(rank);
    }

    /// Goes on to what the receiver could not read, waits to hear of it, or finishes.
    fn stretch_done(&mut self, id: u32) {
        let op = &mut self.ops[id];
        let transfer = &mut self.transfers[op.transfer];
        match transfer.unread {
            None => op.stage = Stage::Announced,
            Some(0) => self.finish(id, End::Moved),
            Some(unread) => {
                (op.at, transfer.end) = (0, unread);
                (transfer.unread, transfer.method) = (Some(0), Method::Pipeline);
                self.stream(id);
            }
        }
    }

    /// Moves some of what `rank` has pulled, and counts the steps.
    pub(super) fn pump_streams(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let mut steps = 0;
        while steps < CHUNKS_AT_ONCE
            && let Some(id) = self.peers[rank].streams.first()
        {
            let op = &mut self.ops[id];
            let transfer = &mut self.transfers[op.transfer];
            let (recv, rest) = (transfer.remote.op, &op.buffer.bytes()[op.at..transfer.end]);
            if transfer.method == Method::Kernel {
                let address = transfer.remote.address.wrapping_add(op.at as u64);
                if !self.peers[rank].window.write(rest, address) {
                    transfer.method = Method::Pipeline;
                    continue;
                }
                let len = rest.len() as u64;
                // The receiver reads what comes before, itself.
                self.peers[rank].tally.add(pair::BULK_BYTES, transfer.end as u64);
                self.reply(rank, Control::Written { recv, len });
                self.pump_replies(outbox, rank).ok();
            } else {
                let streaming = transfer.method.sender_streams();
                let wanted = LONG_HEADER + rest.len().min(chunk_for(op.len, streaming));
                let Some(room) = outbox.find_room(rank, wanted)? else { break };
                let (chunk, words) = (&rest[..room.len - LONG_HEADER], [recv.into(), op.at as u64]);
                outbox.fill(room, wire::DATA, |to| wire::put_chunk(&words, chunk, streaming, to));
                op.at += chunk.len();
                if op.at < transfer.end {
                    steps += 1;
                    continue;
                }
            }
            steps += 1;
            self.ops.unlink(&mut self.peers[rank].streams, id);
            self.stretch_done(id);
        }
        Ok(steps)
    }
}
