//! The sender's side of a transfer.

use std::ops::Range;

use super::table::{Transfer, Transfers};
use crate::error::Result;
use crate::message::requests::{End, Requests, Stage};
use crate::message::table::Id;
use crate::message::wire::{self, CHUNK, Control, Lanes, Method, Outgoing, Remote, garbled};
use crate::segment::counters::pair;

/// The most fragments written to one peer before other work has its turn.
const CHUNKS_AT_ONCE: usize = 16;
/// The bytes of the words that a chunk starts with.
const HEADER: usize = 16;

impl Transfers {
    pub fn on_pull(
        &mut self,
        (rank, send): (usize, u32),
        remote: Remote,
        (start, end): (u64, u64),
        method: Method,
        requests: &mut Requests,
    ) -> Result<()> {
        let op = requests.named(rank, send, &[Stage::Announced])?;
        let is_shared = remote.address != 0;
        let is_possible = match is_shared {
            true => requests[op].remote(op).address != 0,
            false => start == 0 && !method.is_kernel(),
        };
        if !is_possible || start >= end || end > requests[op].len() {
            return Err(garbled(rank));
        }
        let (id, stretch) = (self.add(op, remote, method), start as usize..end as usize);
        self.table[id].shared_range =
            is_shared.then(|| self.routes[rank].outward.add(stretch.clone()));
        self.table[id].is_read = start > 0;
        self.push(id, stretch, requests);
        Ok(())
    }

    pub fn on_release(
        &mut self,
        (rank, send): (usize, u32),
        (start, end): (u64, u64),
        requests: &mut Requests,
    ) -> Result<()> {
        let id = requests.named(rank, send, &[Stage::Announced, Stage::Pushing, Stage::Pushed])?;
        let (stage, transfer) = (requests[id].stage(), requests[id].entry());
        let readable = if requests[id].buffer().packs() { 0 } else { requests[id].len() };
        match stage {
            _ if start > end || end > readable => return Err(garbled(rank)),
            Stage::Announced => {
                self.counters.row(rank).add(pair::BULK_BYTES, readable);
                requests.complete(id, End::Moved);
            }
            _ => self.table[transfer].unread = Some(start as usize..end as usize),
        }
        if stage == Stage::Pushed || stage == Stage::Pushing && self.end_if_taken(transfer, rank) {
            self.after_push(transfer, requests);
        }
        Ok(())
    }

    /// Stops a push whose other bytes the receiver has taken. That must not wait for room in the lane,
    /// since the receiver may have closed.
    fn end_if_taken(&mut self, id: Id<Transfer>, rank: usize) -> bool {
        let (Transfer { shared_range, method, at, end, .. }, route) =
            (&self.table[id], &mut self.routes[rank]);
        let is_taken = shared_range.is_some_and(|range| route.outward.has_passed(range));
        if is_taken {
            let uncounted = if method.is_kernel() { *end } else { end - at };
            self.counters.row(rank).add(pair::BULK_BYTES, uncounted as u64);
            self.table.unlink(&mut route.to_push, id);
        }
        is_taken
    }

    fn push(&mut self, id: Id<Transfer>, stretch: Range<usize>, requests: &mut Requests) {
        let transfer = &mut self.table[id];
        (transfer.at, transfer.end) = (stretch.start, stretch.end);
        let op = &mut requests[transfer.op];
        op.advance(Stage::Pushing, id.number().into());
        self.table.push(&mut self.routes[op.key().rank()].to_push, id);
    }

    /// Goes on to what the receiver could not read, waits to hear of it, or finishes.
    fn after_push(&mut self, id: Id<Transfer>, requests: &mut Requests) {
        let transfer = &mut self.table[id];
        match transfer.unread.take() {
            None if transfer.is_read => requests[transfer.op].step(Stage::Pushed),
            Some(unread) if !unread.is_empty() => {
                (transfer.shared_range, transfer.is_read, transfer.method) =
                    (None, false, Method::Pipeline);
                self.push(id, unread, requests);
            }
            _ => requests.complete(self.table.remove(id).op, End::Moved),
        }
    }

    /// Pushes some of what `rank` has pulled, and counts the steps.
    pub fn advance_pushes(
        &mut self,
        lanes: &mut impl Lanes,
        rank: usize,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        let mut steps = 0;
        while let Some(id) = self.routes[rank].to_push.first().filter(|_| steps < CHUNKS_AT_ONCE) {
            let is_kernel = self.table[id].method.is_kernel();
            if is_kernel || !self.push_chunk(id, lanes, requests)? {
                let route = &self.routes[rank];
                let is_away = || route.window.is_open() && !route.attention.is_waiting();
                let may_write = self.table[id].shared_range.is_some() && is_away();
                if !(is_kernel || may_write && lanes.has_room_for_control(rank)?) {
                    break;
                }
                self.write_rest(id, requests, out);
                // The next progress meets any error again.
                let _ = out.write_queued(lanes, rank);
            }
            steps += 1;
            if self.table[id].at == self.table[id].end {
                self.table.unlink(&mut self.routes[rank].to_push, id);
                self.after_push(id, requests);
            }
        }
        self.steps += steps as u64;
        Ok(steps)
    }

    /// Takes up to `most` of a send's next bytes, passing over those that the receiver has taken.
    fn take_next(&mut self, id: Id<Transfer>, rank: usize, most: usize) -> Range<usize> {
        let transfer = &mut self.table[id];
        let Transfer { at, end, shared_range, .. } = *transfer;
        let stretch = match shared_range {
            Some(shared_range) => {
                self.routes[rank].outward.take(shared_range, most).unwrap_or(end..end)
            }
            None => at..at + most.min(end - at),
        };
        transfer.is_read |= stretch.start != at;
        transfer.at = stretch.end;
        stretch
    }

    /// Has the kernel write all that is left. If it refuses, that goes through fragments.
    fn write_rest(&mut self, id: Id<Transfer>, requests: &Requests, out: &mut Outgoing) {
        let op = &requests[self.table[id].op];
        let rank = op.key().rank();
        let counted = if self.table[id].method.is_kernel() { 0 } else { self.table[id].at };
        let stretch = self.take_next(id, rank, usize::MAX);
        let (transfer, start, rest) =
            (&mut self.table[id], stretch.start, &op.buffer().bytes()[stretch]);
        if !self.routes[rank].window.write(rest, transfer.remote.address.wrapping_add(start as u64))
        {
            (transfer.shared_range, transfer.at, transfer.method) = (None, start, Method::Pipeline);
            return;
        }
        // This counts what the receiver reads too.
        self.counters.row(rank).add(pair::BULK_BYTES, (transfer.end - counted) as u64);
        if !rest.is_empty() {
            out.reply(rank, Control::Written { recv: transfer.remote.op, len: rest.len() as u64 });
        }
    }

    /// False if the lane is full.
    fn push_chunk(
        &mut self,
        id: Id<Transfer>,
        lanes: &mut impl Lanes,
        requests: &mut Requests,
    ) -> Result<bool> {
        let Transfer { op, remote, at, end, .. } = self.table[id];
        let op = &mut requests[op];
        let (rank, whole) = (op.key().rank(), op.buffer().len());
        let len = CHUNK.min(end - at);
        // Bytes are taken only once there is room for them, or the receiver could wait for them in vain.
        let Some((room, fits)) = lanes.find_room(rank, HEADER + len, whole)? else {
            return Ok(false);
        };
        if at == 0 {
            lanes.begin_send(rank, whole);
        }
        let stretch = self.take_next(id, rank, fits - HEADER);
        if stretch.start > at {
            self.counters.row(rank).add(pair::BULK_BYTES, (stretch.start - at) as u64);
        }
        if !stretch.is_empty() {
            let words = [remote.op.into(), stretch.start as u64];
            lanes.fill_chunk(room, (wire::DATA, &words), (op.buffer_mut(), stretch));
        }
        Ok(true)
    }
}
