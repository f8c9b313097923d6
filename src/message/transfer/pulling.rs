//! The receiver's side of a transfer.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::methods::{Case, Company, LEAST_TIMED};
use super::table::{Sender, Transfer, Transfers};
use crate::copy::copy_non_temporal;
use crate::error::Result;
use crate::memcheck;
use crate::message::requests::{End, OpId, Requests, Stage};
use crate::message::table::Id;
use crate::message::wire::{Control, Lanes, Method, Outgoing, Remote, garbled};
use crate::segment::counters::pair;

/// A sender that polls takes its first bytes within this time of the pull, and more within the second.
const TO_ANSWER: Duration = Duration::from_micros(1);
const TO_GO_ON: Duration = Duration::from_micros(25);
/// One that waits may first have to wake, or to finish another copy. After this, it has lost its CPU.
const TO_WAKE: Duration = Duration::from_micros(300);
/// The bounds of one read. Short ones leave more for a sender that comes back, and long ones cost less.
const READ: Range<usize> = 256 << 10..1 << 20;

impl Transfers {
    pub fn is_filling(&self, rank: usize) -> bool {
        self.routes[rank].filling.is_some()
    }

    pub fn is_pulling(&self, rank: usize) -> bool {
        self.routes[rank].pulling > 0
    }

    /// Gives a receive the `start` of an eager message, and makes it wait for the rest.
    pub fn begin_filling(&mut self, id: OpId, start: &[u8], requests: &mut Requests) {
        let op = &mut requests[id];
        op.step(Stage::Filling);
        op.fill(0, start);
        self.steps += 1;
        self.routes[op.key().rank()].filling = Some((id, start.len()));
    }

    pub fn on_more(&mut self, rank: usize, chunk: &[u8], requests: &mut Requests) -> Result<()> {
        let filling = &mut self.routes[rank].filling;
        let fits = |&(id, at): &(OpId, usize)| (at + chunk.len()) as u64 <= requests[id].len();
        let (id, at) = filling.filter(fits).ok_or_else(|| garbled(rank))?;
        requests[id].fill(at, chunk);
        *filling = Some((id, at + chunk.len())).filter(|&(_, at)| at as u64 != requests[id].len());
        if filling.is_none() {
            requests.complete(id, End::Moved);
        }
        Ok(())
    }

    /// Plans to pull the message that a receive has matched.
    pub fn begin(&mut self, id: OpId, remote: Remote, requests: &mut Requests, out: &mut Outgoing) {
        let rank = requests[id].key().rank();
        if requests[id].wanted() == 0 {
            out.reply(rank, Control::Release { send: remote.op, unread: (0, 0) });
            return requests.complete(id, End::Moved);
        }
        let transfer = self.add(id, remote, Method::Pipeline);
        requests[id].advance(Stage::Matched, transfer.number().into());
        self.table.push(&mut self.routes[rank].to_pull, transfer);
        out.mark_busy(rank);
    }

    /// Whether a receive that matched now would be read in this step.
    pub fn may_read_now(&self, rank: usize) -> bool {
        let route = &self.routes[rank];
        route.window.is_open() && route.pulling == 0 && route.to_pull.first().is_none()
    }

    /// Makes the next receive from `rank` read its message, whichever method timing favours.
    pub fn insist_on_reading(&mut self, rank: usize) {
        if let Some(id) = self.routes[rank].to_pull.first() {
            self.table[id].method = Method::Read;
        }
    }

    /// Starts the pulls that may start, and counts them. A rank that `is_waiting` starts only a few at a
    /// time. Any other may be about to leave, so it starts all, and their sender can finish them alone.
    pub fn start_pulls(
        &mut self,
        lanes: &mut impl Lanes,
        (rank, is_waiting): (usize, bool),
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        let mut started = 0;
        while let Some(id) = self.routes[rank].to_pull.first().filter(|_| !out.has_replies(rank)) {
            if self.routes[rank].is_crowded() && is_waiting || !lanes.has_room_for_control(rank)? {
                break;
            }
            let len = self.plan(id, lanes.is_far(rank), requests);
            let is_read =
                self.table[id].method == Method::Read && self.read_whole(id, requests, out);
            if !is_read {
                self.pull(id, is_waiting, lanes, requests, out)?;
            }
            started += 1 + out.write_queued(lanes, rank)?;
            lanes.expect(rank, len);
        }
        Ok(started)
    }

    /// Chooses the method of the oldest transfer that has not started, and returns its length.
    fn plan(&mut self, id: Id<Transfer>, is_far: bool, requests: &mut Requests) -> usize {
        let op = &mut requests[self.table[id].op];
        let (rank, len) = (op.key().rank(), op.wanted());
        let route = &mut self.routes[rank];
        self.table.unlink(&mut route.to_pull, id);
        let transfer = &mut self.table[id];
        let has_choice = transfer.method != Method::Read && transfer.remote.address != 0;
        if has_choice && len >= LEAST_TIMED && !op.buffer().packs() {
            let company = match self.counters.row(rank).gauge(pair::SENDS).bytes {
                sending if sending >= LEAST_TIMED as u64 => Company::Exchange,
                _ if route.pulling > 0 || route.to_pull.first().is_some() => Company::Stream,
                _ => Company::None,
            };
            let (case, is_timed) = (Case::new(len, company, is_far), !route.is_crowded());
            transfer.method = route.methods.choose(case, is_timed, route.window.is_open());
            (transfer.is_timed, transfer.start) =
                (is_timed, is_timed.then(|| (Instant::now(), case)));
            route.timed += if is_timed { len } else { 0 };
        }
        op.step(Stage::Pulling);
        route.pulling += 1;
        len
    }

    /// Reads a whole message, so that its sender only has to be told. False if the kernel refuses.
    fn read_whole(
        &mut self,
        id: Id<Transfer>,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> bool {
        let len = requests[self.table[id].op].wanted();
        let has_read = self.try_read(id, 0..len, requests, out);
        if !has_read {
            (self.table[id].method, self.table[id].start) = (Method::Pipeline, None);
        }
        has_read
    }

    /// Asks the sender for its part of a message, and reads the rest. The lane must have room.
    fn pull(
        &mut self,
        id: Id<Transfer>,
        is_waiting: bool,
        lanes: &mut impl Lanes,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<()> {
        let transfer = &mut self.table[id];
        let (op, method) = (&requests[transfer.op], transfer.method);
        let (rank, len, recv) = (op.key().rank(), op.wanted(), transfer.op.number());
        let route = &mut self.routes[rank];
        let may_read = transfer.remote.address != 0 && route.window.is_open();
        let address = if may_read { op.buffer().address() } else { 0 };
        // A send whose receiver has read some of it ends only on that receiver's word, which comes
        // once all is taken. So a rank that may leave reads nothing unless it can see to that now.
        let shares = method == Method::Shared && (is_waiting || route.to_read.first().is_none());
        let half = if shares { (len / 2).next_multiple_of(4096) } else { 0 };
        let (send, start, end) = (transfer.remote.op, half as u64, len as u64);
        lanes.write_control(rank, Control::Pull { send, recv, start, end, address, method })?;
        if address == 0 {
            return Ok(());
        }
        if route.pulling == 1 {
            let by = Instant::now() + TO_ANSWER;
            route.sender = Sender::Due { offset: half, by, had_more: false };
        }
        transfer.start = transfer.start.filter(|_| shares || method != Method::Shared);
        let shared_range = *transfer.shared_range.insert(route.inward.add(half..len));
        self.table.push(&mut route.to_read, id);
        self.awaited.insert(rank);
        if shares {
            self.read(id, 0..half, requests, out);
            if !is_waiting
                && self.table[id].is_read
                && let Some(rest) = self.routes[rank].inward.take(shared_range, len)
            {
                self.read(id, rest, requests, out);
            }
            self.oldest_untaken(rank, out);
        }
        Ok(())
    }

    /// Whether some receive waits for bytes that it could read.
    #[inline(always)]
    pub fn awaits_senders(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Reads once from each sender that seems to be away, or with `at_once` from all, and counts them.
    pub fn read_from_absent(
        &mut self,
        at_once: bool,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> usize {
        let (now, mut reads) = (Instant::now(), 0);
        for at in (0..self.awaited.len()).rev() {
            let rank = self.awaited[at];
            let route = &mut self.routes[rank];
            // A look at the counter costs the sender a cache miss, so there is none before it is due.
            if !at_once && matches!(route.sender, Sender::Due { by, .. } if now < by) {
                continue;
            }
            let Some((id, next)) = self.oldest_untaken(rank, out) else {
                self.awaited.remove_at(at);
                continue;
            };
            let (route, transfer) = (&mut self.routes[rank], &mut self.table[id]);
            let time_left = match route.sender {
                _ if at_once => None,
                Sender::Due { offset, had_more, .. } if offset == next => {
                    (!had_more && route.attention.is_waiting()).then_some(TO_WAKE)
                }
                _ => Some(TO_GO_ON),
            };
            if let Some(time) = time_left {
                route.sender =
                    Sender::Due { offset: next, by: now + time, had_more: time == TO_WAKE };
                continue;
            }
            let most = transfer.at.clamp(READ.start, READ.end);
            let Some(stretch) = transfer
                .shared_range
                .and_then(|shared_range| route.inward.take(shared_range, most))
            else {
                continue;
            };
            // A trial of the kernel's way ends only once it has been timed, whoever does the copying.
            transfer.start = transfer.start.filter(|_| transfer.method.is_kernel());
            self.read(id, stretch, requests, out);
            reads += 1;
            // The sender has had the time of this read to come back.
            if let Some((_, offset)) = self.oldest_untaken(rank, out) {
                self.routes[rank].sender = Sender::Due { offset, by: now, had_more: false };
            }
        }
        reads
    }

    /// The oldest receive from `rank` with bytes to take and to read, and the offset of the first. It
    /// releases the senders of older ones, which need not wait until the rest has been taken in.
    fn oldest_untaken(&mut self, rank: usize, out: &mut Outgoing) -> Option<(Id<Transfer>, usize)> {
        let route = &mut self.routes[rank];
        while let Some(id) = route.to_read.first() {
            let shared_range = self.table[id].shared_range.filter(|_| route.window.is_open());
            if let Some(next) =
                shared_range.and_then(|shared_range| route.inward.next(shared_range))
            {
                return Some((id, next));
            }
            let transfer = &mut self.table[id];
            transfer.shared_range = None;
            if std::mem::take(&mut transfer.is_read) {
                out.reply(rank, Control::Release { send: transfer.remote.op, unread: (0, 0) });
            }
            self.table.unlink(&mut route.to_read, id);
        }
        None
    }

    /// Reads a stretch that is ours to copy, or else asks for it.
    fn read(
        &mut self,
        id: Id<Transfer>,
        stretch: Range<usize>,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) {
        let Transfer { op, remote, .. } = self.table[id];
        if !self.try_read(id, stretch.clone(), requests, out) {
            let unread = (stretch.start as u64, stretch.end as u64);
            out.reply(requests[op].key().rank(), Control::Release { send: remote.op, unread });
        }
    }

    fn try_read(
        &mut self,
        id: Id<Transfer>,
        stretch: Range<usize>,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> bool {
        let transfer = &mut self.table[id];
        let op = &mut requests[transfer.op];
        let route = &mut self.routes[op.key().rank()];
        let to = op.buffer_mut().part_mut(stretch.start, stretch.len());
        let from = transfer.remote.address.wrapping_add(stretch.start as u64);
        let has_read = self.attention.apart(|| route.window.read(to, from));
        route.kernel_copies += u64::from(has_read && !transfer.is_read);
        transfer.is_read = has_read;
        if has_read {
            self.advance(id, stretch.len(), requests, out);
        }
        has_read
    }

    /// Takes `len` bytes of the receive that `rank` named: a `chunk` for an offset, or else bytes
    /// that the kernel has written.
    pub fn on_data(
        &mut self,
        (rank, recv): (usize, u32),
        len: u64,
        chunk: Option<(u64, &[u8])>,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<()> {
        let op = requests.named(rank, recv, &[Stage::Pulling])?;
        let (id, wanted) = (requests[op].entry(), requests[op].wanted());
        let (transfer, buffer) = (&self.table[id], requests[op].buffer_mut());
        let fits = |from: u64| from.checked_add(len).is_some_and(|end| end <= wanted as u64);
        match chunk {
            _ if !fits(transfer.at as u64) => return Err(garbled(rank)),
            // A sink is promised its bytes in order.
            Some((offset, chunk)) if buffer.packs() && offset == transfer.at as u64 => {
                buffer.write(transfer.at, chunk)
            }
            _ if buffer.packs() => return Err(garbled(rank)),
            Some((offset, _)) if !fits(offset) => return Err(garbled(rank)),
            Some((offset, chunk)) if transfer.method == Method::Uncached => {
                copy_non_temporal(buffer.part_mut(offset as usize, chunk.len()), chunk)
            }
            Some((offset, chunk)) => buffer.write(offset as usize, chunk),
            // What the sender writes is the end of the message.
            None => memcheck::mark_written(buffer.part_mut(wanted - len as usize, len as usize)),
        }
        if chunk.is_none() && !transfer.method.is_kernel() {
            // The sender has written these because we were away.
            self.table[id].start = None;
        }
        self.routes[rank].sender = Sender::Pushing;
        self.advance(id, len as usize, requests, out);
        Ok(())
    }

    /// Counts bytes that a receive has got, and ends it with the last.
    fn advance(
        &mut self,
        id: Id<Transfer>,
        len: usize,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) {
        let transfer = &mut self.table[id];
        let (rank, wanted) = (requests[transfer.op].key().rank(), requests[transfer.op].wanted());
        transfer.at += len;
        self.steps += 1;
        if transfer.at < wanted {
            return;
        }
        let route = &mut self.routes[rank];
        if transfer.shared_range.is_some() {
            self.table.unlink(&mut route.to_read, id);
        }
        let Transfer { op, remote, method, is_read, is_timed, start, .. } = self.table.remove(id);
        if is_read {
            out.reply(rank, Control::Release { send: remote.op, unread: (0, 0) });
        }
        route.timed -= if is_timed { wanted } else { 0 };
        if let Some((start, case)) = start {
            let times = (start, Instant::now());
            route.methods.record((case, method, wanted), times, route.window.is_open());
        }
        route.pulling -= 1;
        requests.complete(op, End::Moved);
    }
}
