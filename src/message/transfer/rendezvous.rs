//! Moving a matched message from its sender's buffer to its receiver's.
//!
//! The receiver chooses the [`Method`] and *pulls*, and the sender *pushes* what was pulled. If the
//! kernel refuses either side its half, that half comes through fragments. An eager message that
//! matches before it has all come is finished here too.

use std::time::Instant;

use super::chooser::{Chooser, LEAST_TIMED};
use super::kernel::Window;
use super::memcheck;
use crate::copy::{copy, copy_bypassing};
use crate::error::Result;
use crate::message::observe::Tallies;
use crate::message::requests::{End, OpId, Requests, Stage};
use crate::message::table::{Id, List, Slab};
use crate::message::wire::{
    self, Control, Identity, Lanes, Method, Outgoing, Remote, chunk_for, garbled,
};
use crate::segment::tally::pair;

/// The bytes of timed transfers from one peer that may be under way when another starts. Overlap
/// keeps the pipeline full between short ones, but would blur the timing of long ones.
const MOST_TIMED: usize = 256 << 10;
/// The most fragments written to one peer before other work has its turn.
const CHUNKS_AT_ONCE: usize = 16;

struct Transfer {
    op: OpId,
    /// The other side's operation and buffer.
    remote: Remote,
    method: Method,
    /// A send's next byte, or how many a receive has.
    at: usize,
    /// Where the stretch that a send is pushing ends.
    end: usize,
    /// What a send must still push from its start, once the receiver has said.
    unread: Option<usize>,
    /// When a timed receive began.
    start: Option<Instant>,
}

/// What is kept for each peer.
pub struct Route {
    /// The receive that its eager message is filling, and how many bytes have come.
    filling: Option<(OpId, usize)>,
    to_pull: List<Transfer>,
    to_push: List<Transfer>,
    /// The bytes of the timed transfers under way.
    timed: usize,
    chooser: Chooser,
    window: Window,
    kernel_copies: u64,
}

impl Route {
    /// With no `identity`, the kernel copy is not used.
    pub fn new(identity: Option<Identity>) -> Self {
        let (to_pull, to_push, chooser) = (List::EMPTY, List::EMPTY, Chooser::default());
        let window = Window::new(identity);
        Self { filling: None, to_pull, to_push, timed: 0, chooser, window, kernel_copies: 0 }
    }

    fn next_pull(&self) -> Option<Id<Transfer>> {
        self.to_pull.first().filter(|_| self.timed <= MOST_TIMED)
    }
}

pub struct Transfers {
    table: Slab<Transfer>,
    routes: Box<[Route]>,
    /// How many chunks have gone or come.
    steps: u64,
    tallies: Tallies,
}

impl Transfers {
    pub fn new(routes: Box<[Route]>, tallies: Tallies) -> Self {
        Self { table: Slab::new(), routes, steps: 0, tallies }
    }

    #[inline(always)]
    pub fn reserve(&mut self, transfers: usize) -> Result<()> {
        self.table.reserve(transfers)
    }

    fn add(&mut self, op: OpId, remote: Remote, method: Method) -> Id<Transfer> {
        self.table.insert(Transfer { op, remote, method, at: 0, end: 0, unread: None, start: None })
    }

    pub fn has_output(&self, rank: usize) -> bool {
        self.routes[rank].to_push.first().or(self.routes[rank].next_pull()).is_some()
    }

    /// Forgets the transfers with a rank that has gone.
    pub fn close(&mut self, rank: usize, requests: &Requests) {
        let route = &mut self.routes[rank];
        (route.filling, route.timed, route.to_pull, route.to_push) =
            (None, 0, List::EMPTY, List::EMPTY);
        let (mut next, is_its) = (Id::new(0), |op: OpId| requests[op].key().rank() == rank);
        while let Some((id, _)) = { self.table.iter_from(next).find(|(_, t)| is_its(t.op)) } {
            self.table.remove(id);
            next = id;
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn kernel_copies(&self, rank: usize) -> u64 {
        self.routes[rank].kernel_copies
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes()
    }

    pub fn shrink(&mut self, spare: usize) {
        self.table.shrink(spare);
    }
}

/// The receiver's side.
impl Transfers {
    pub fn is_filling(&self, rank: usize) -> bool {
        self.routes[rank].filling.is_some()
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
            out.reply(rank, Control::Release { send: remote.op, unread: 0 });
            return requests.complete(id, End::Moved);
        }
        let transfer = self.add(id, remote, Method::Pipeline);
        requests[id].advance(Stage::Matched, transfer.number().into());
        self.table.push(&mut self.routes[rank].to_pull, transfer);
        out.mark_busy(rank);
    }

    /// Starts the pulls that may start, and counts them.
    pub fn pump_pulls(
        &mut self,
        lanes: &mut impl Lanes,
        rank: usize,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        let (route, mut started) = (&mut self.routes[rank], 0);
        while let Some(id) = route.next_pull().filter(|_| !out.has_replies(rank)) {
            let transfer = &mut self.table[id];
            let (recv, op) = (transfer.op.number(), &mut requests[transfer.op]);
            let len = op.wanted();
            if len >= LEAST_TIMED {
                transfer.method = route.chooser.choose(len, route.window.is_open());
                transfer.start = Some(Instant::now());
            }
            let (Remote { op: send, address: source }, method) = (transfer.remote, transfer.method);
            let half = if method == Method::Kernel { (len / 2).next_multiple_of(4096) } else { 0 };
            let (start, end, address) = (half as u64, len as u64, op.buffer().address());
            if !lanes
                .write_control(rank, Control::Pull { send, recv, start, end, address, method })?
            {
                break;
            }
            op.step(Stage::Pulling);
            route.timed += transfer.start.map_or(0, |_| len);
            if half > 0 && route.window.read(op.room(0, half), source) {
                transfer.at = half;
            }
            let unread = (half - transfer.at) as u64;
            self.table.unlink(&mut route.to_pull, id);
            if half > 0 {
                out.reply(rank, Control::Release { send, unread });
                started += out.pump(lanes, rank)?;
            }
            started += 1;
        }
        Ok(started)
    }

    /// Takes `len` bytes of the receive that `rank` named: a `chunk` for an offset, or else bytes
    /// that the kernel has written. It returns whether another pull may now start.
    pub fn on_data(
        &mut self,
        (rank, recv): (usize, u32),
        len: u64,
        chunk: Option<(u64, &[u8])>,
        requests: &mut Requests,
    ) -> Result<bool> {
        let id = requests.named(rank, recv, &[Stage::Pulling])?;
        let (op, route) = (&mut requests[id], &mut self.routes[rank]);
        let (transfer, wanted) = (&mut self.table[op.entry()], op.wanted());
        let fits = |from: u64| from.checked_add(len).is_some_and(|end| end <= wanted as u64);
        match chunk.filter(|&(offset, _)| fits(offset)) {
            _ if !fits(transfer.at as u64) => return Err(garbled(rank)),
            Some((offset, chunk)) if transfer.method.receiver_bypasses_caches() => {
                copy_bypassing(op.room(offset as usize, chunk.len()), chunk)
            }
            Some((offset, chunk)) => copy(op.room(offset as usize, chunk.len()), chunk),
            None if chunk.is_none() => {
                // The sender's part is the end of the message.
                memcheck::mark_written(op.room(wanted - len as usize, len as usize));
                route.kernel_copies += 1;
            }
            None => return Err(garbled(rank)),
        }
        transfer.at += len as usize;
        self.steps += 1;
        if transfer.at == wanted {
            if let Transfer { start: Some(start), method, .. } = self.table.remove(op.entry()) {
                route.chooser.record(method, wanted, start, Instant::now());
                route.timed -= wanted;
            }
            requests.complete(id, End::Moved);
        }
        Ok(route.next_pull().is_some())
    }
}

/// The sender's side.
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
        if start >= end || end > requests[op].len() {
            return Err(garbled(rank));
        }
        let id = self.add(op, remote, method);
        self.table[id].unread = (start == 0).then_some(0);
        self.push(id, (start as usize, end as usize), requests);
        Ok(())
    }

    pub fn on_release(
        &mut self,
        (rank, send): (usize, u32),
        unread: u64,
        requests: &mut Requests,
    ) -> Result<()> {
        let id = requests.named(rank, send, &[Stage::Announced, Stage::Pushing, Stage::Pushed])?;
        let (stage, transfer) = (requests[id].stage(), requests[id].entry());
        match stage {
            _ if unread > requests[id].len() => return Err(garbled(rank)),
            Stage::Announced => requests.complete(id, End::Moved),
            _ => self.table[transfer].unread = Some(unread as usize),
        }
        if stage == Stage::Pushed {
            self.after_push(transfer, requests);
        }
        Ok(())
    }

    fn push(&mut self, id: Id<Transfer>, stretch: (usize, usize), requests: &mut Requests) {
        let transfer = &mut self.table[id];
        (transfer.at, transfer.end) = stretch;
        let op = &mut requests[transfer.op];
        op.advance(Stage::Pushing, id.number().into());
        self.table.push(&mut self.routes[op.key().rank()].to_push, id);
    }

    /// Goes on to what the receiver could not read, waits to hear of it, or finishes.
    fn after_push(&mut self, id: Id<Transfer>, requests: &mut Requests) {
        let transfer = &mut self.table[id];
        match transfer.unread {
            None => requests[transfer.op].step(Stage::Pushed),
            Some(0) => requests.complete(self.table.remove(id).op, End::Moved),
            Some(unread) => {
                (transfer.unread, transfer.method) = (Some(0), Method::Pipeline);
                self.push(id, (0, unread), requests);
            }
        }
    }

    /// Pushes some of what `rank` has pulled, and counts the steps.
    pub fn pump_pushes(
        &mut self,
        lanes: &mut impl Lanes,
        rank: usize,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        let mut steps = 0;
        while let Some(id) = self.routes[rank].to_push.first().filter(|_| steps < CHUNKS_AT_ONCE) {
            let transfer = &mut self.table[id];
            let (recv, op) = (transfer.remote.op, &requests[transfer.op]);
            let rest = &op.buffer().bytes()[transfer.at..transfer.end];
            if transfer.method == Method::Kernel {
                let address = transfer.remote.address.wrapping_add(transfer.at as u64);
                if !self.routes[rank].window.write(rest, address) {
                    transfer.method = Method::Pipeline;
                    continue;
                }
                // This counts the half that the receiver reads too.
                self.tallies.row(rank).add(pair::BULK_BYTES, transfer.end as u64);
                out.reply(rank, Control::Written { recv, len: rest.len() as u64 });
                out.pump(lanes, rank).ok();
                transfer.at = transfer.end;
            } else {
                let bypass = transfer.method.sender_bypasses_caches();
                let chunk = &rest[..rest.len().min(chunk_for(op.len(), bypass))];
                let words = [recv.into(), transfer.at as u64];
                let Some(taken) = lanes.write(rank, wire::DATA, &words, chunk, bypass)? else {
                    break;
                };
                transfer.at += taken;
            }
            steps += 1;
            if transfer.at == transfer.end {
                self.table.unlink(&mut self.routes[rank].to_push, id);
                self.after_push(id, requests);
            }
        }
        self.steps += steps as u64;
        Ok(steps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::address::Key;
    use crate::message::requests::Kind;
    use crate::message::wire::Tape;

    #[test]
    fn a_receive_pulls_only_what_it_has_room_for_and_refuses_more() {
        let mut transfers = Transfers::new([Route::new(None)].into(), Tallies::private(1));
        let (requests, out) = (&mut Requests::private(1), &mut Outgoing::new(1));
        let (tape, key) = (&mut Tape::default(), Key::new(0, 1, 0));
        let bytes: Vec<u8> = (0..20_000).map(|n| (n % 251) as u8).collect();
        let send = requests.add_leaked(key, bytes.clone(), Kind::Rendezvous);
        [Stage::Queued, Stage::Announced].into_iter().for_each(|stage| requests[send].step(stage));
        let receive = requests.add_leaked(key, vec![0; 10_000], Kind::Receive);
        requests.matched(receive, key, 20_000);

        transfers.begin(receive, requests[send].remote(send), requests, out);
        transfers.pump_pulls(tape, 0, requests, out).unwrap();
        let [Control::Pull { send: number, recv, start, end, address, method }] =
            tape.controls()[..]
        else {
            panic!("one pull is due")
        };
        let remote = Remote { op: recv, address };
        transfers.on_pull((0, number), remote, (start, end), method, requests).unwrap();
        transfers.pump_pushes(tape, 0, requests, out).unwrap();
        assert!(transfers.on_data((0, recv), 2, Some((9999, b"no")), requests).is_err());
        for (_, fragment) in &tape.0 {
            let ([_, offset], chunk) = wire::split(fragment).unwrap();
            transfers
                .on_data((0, recv), chunk.len() as u64, Some((offset, chunk)), requests)
                .unwrap();
        }
        assert!(requests.is_done(send) && requests.is_done(receive) && transfers.table.len() == 0);
        assert!(requests[receive].buffer().bytes() == &bytes[..10_000]);
    }
}
