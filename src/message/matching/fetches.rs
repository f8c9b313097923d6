//! Messages whose bytes this rank gets by a receive of its own, before any of the program's wants them.
//!
//! An eager send that was deferred, or that was claimed while parked, has left its bytes with its sender,
//! who cannot go on until they move. So the receiver *fetches* them once it has the budget. A receive
//! that is dropped after it has matched becomes a fetch too, so that its message is not lost.

use super::payloads::{Payload, Payloads};
use crate::address::Key;
use crate::buffer::Allocation;
use crate::error::Result;
use crate::fragment::RankSet;
use crate::message::requests::{End, OpId};
use crate::message::table::{Id, List, Slab};
use crate::message::wire::Remote;

pub type FetchId = Id<Fetch>;

pub enum Step {
    /// It has not begun, and is on its sender's list.
    Possible(Remote),
    /// The bytes are coming to the room. A receive may already wait for them.
    UnderWay(Option<OpId>),
    Ended(End),
}

pub struct Fetch {
    pub key: Key,
    pub len: u64,
    /// What the budget is charged for its bytes.
    pub charged: u64,
    pub step: Step,
    /// A peer may write it while the fetch is under way.
    room: Option<Allocation>,
    /// Where the bytes go from there, unless memory is short, so that a burst leaves the heap alone.
    stored: Option<Payload>,
}

impl Fetch {
    /// The message, if it has come.
    pub fn bytes<'a>(&'a self, payloads: &'a Payloads) -> &'a [u8] {
        match (&self.step, &self.room, &self.stored) {
            (_, _, Some(payload)) => payloads.read(payload),
            // SAFETY: the operation that had the room has ended, so nothing writes it.
            (Step::Ended(_), Some(room), _) => unsafe { &room.bytes()[..self.len as usize] },
            _ => &[],
        }
    }

    fn room_bytes(&self) -> usize {
        self.room.as_ref().map_or(0, Allocation::size)
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        // An engine that is dropped does not wait for a peer that is copying to the room.
        if let Step::UnderWay(_) = self.step {
            std::mem::forget(self.room.take());
        }
    }
}

pub struct Fetches {
    table: Slab<Fetch>,
    possible: Box<[List<Fetch>]>,
    /// How many on each list have at most `short_limit` bytes.
    short: Box<[usize]>,
    short_limit: u64,
    /// The ranks whose lists are not empty.
    senders: RankSet,
    room_bytes: usize,
}

impl Fetches {
    pub fn new(ranks: usize, short_limit: u64) -> Self {
        let possible = (0..ranks).map(|_| List::EMPTY).collect();
        Self {
            table: Slab::new(),
            possible,
            short: vec![0; ranks].into(),
            short_limit,
            senders: RankSet::new(ranks),
            room_bytes: 0,
        }
    }

    pub fn table(&self) -> &Slab<Fetch> {
        &self.table
    }

    /// The ranks that wait for a fetch to begin.
    pub fn senders(&self) -> &RankSet {
        &self.senders
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.room_bytes
    }

    pub fn reserve(&mut self) -> Result<()> {
        self.table.reserve(1)
    }

    /// Adds a message that is still with its sender, and for whose bytes `charged` is held.
    pub fn add(&mut self, key: Key, len: u64, remote: Remote, charged: u64) -> FetchId {
        let step = Step::Possible(remote);
        let id = self.table.insert(Fetch { key, len, charged, step, room: None, stored: None });
        self.table.push(&mut self.possible[key.rank()], id);
        self.senders.insert(key.rank());
        self.short[key.rank()] += usize::from(len <= self.short_limit);
        id
    }

    /// Adds a message that an operation is bringing to `room`, or has brought.
    pub fn adopt(&mut self, key: Key, len: u64, room: Allocation) -> FetchId {
        self.room_bytes += room.size();
        let (step, room) = (Step::UnderWay(None), Some(room));
        self.table.insert(Fetch { key, len, charged: 0, step, room, stored: None })
    }

    /// The oldest fetch from `rank` that has not begun, and the charge that it lacks.
    pub fn next_from(&self, rank: usize) -> Option<(FetchId, u64)> {
        self.possible[rank].first().map(|id| (id, self.table[id].len - self.table[id].charged))
    }

    /// Whether a short one of those from `rank` has not begun.
    pub fn has_short_from(&self, rank: usize) -> bool {
        self.short[rank] > 0
    }

    pub fn note_charged(&mut self, id: FetchId) {
        self.table[id].charged = self.table[id].len;
    }

    pub fn begin(&mut self, id: FetchId, room: Option<Allocation>) {
        self.unlist(id);
        let fetch = &mut self.table[id];
        (fetch.step, fetch.room) = (Step::UnderWay(None), room);
        self.room_bytes += fetch.room_bytes();
    }

    /// Has `end` return this receive.
    pub fn await_end(&mut self, id: FetchId, receive: OpId) {
        self.table[id].step = Step::UnderWay(Some(receive));
    }

    /// Notes that a fetch's operation has ended, and returns the receive that waits for that, if any.
    pub fn end(&mut self, id: FetchId, end: End) -> Option<OpId> {
        match std::mem::replace(&mut self.table[id].step, Step::Ended(end)) {
            Step::UnderWay(receive) => receive,
            _ => None,
        }
    }

    /// Moves the bytes of a fetch that has brought them out of its room.
    pub fn store(&mut self, id: FetchId, to: &mut Payloads) {
        let fetch = &mut self.table[id];
        if let (Step::Ended(End::Moved), Some(room)) = (&fetch.step, &fetch.room)
            && let Ok(payload) = to.allocate(fetch.len)
        {
            // SAFETY: the operation that had the room has ended, so nothing writes it.
            to.write(&payload, 0, unsafe { &room.bytes()[..fetch.len as usize] });
            self.room_bytes -= room.size();
            (fetch.room, fetch.stored) = (None, Some(payload));
        }
    }

    /// Ends a fetch that has not begun, since its sender has gone.
    pub fn fail(&mut self, id: FetchId, end: End) {
        self.unlist(id);
        self.end(id, end);
    }

    /// Removes a fetch that is not under way.
    pub fn remove(&mut self, id: FetchId, payloads: &mut Payloads) -> Fetch {
        if let Step::Possible(_) = self.table[id].step {
            self.unlist(id);
        }
        let mut fetch = self.table.remove(id);
        self.room_bytes -= fetch.room_bytes();
        fetch.stored.take().into_iter().for_each(|payload| payloads.free(payload));
        fetch
    }

    fn unlist(&mut self, id: FetchId) {
        let rank = self.table[id].key.rank();
        self.table.unlink(&mut self.possible[rank], id);
        self.short[rank] -= usize::from(self.table[id].len <= self.short_limit);
        if self.possible[rank].first().is_none() {
            self.senders.remove(rank);
        }
    }

    pub fn shrink(&mut self) {
        self.table.shrink(0);
    }
}
