//! Fetching messages from their senders, and giving back those of receives that were dropped.

use super::engine::Engine;
use super::parts::Parts;
use crate::buffer::{Allocation, Held, Lease};
use crate::error::{Error, Result};
use crate::message::matching::{Arrival, Body, FetchId, Step, Taken};
use crate::message::requests::{End, Kind, NO_SCOPE, OpId, Stage};

impl Engine {
    /// Ends a dropped receive into a vector. A message that it has matched, and has room for, goes back
    /// to its place among the unexpected ones, or to the oldest receive that wants it.
    pub fn give_back(&mut self, id: OpId, vector: Allocation) {
        let parts = &mut self.parts;
        let (key, age) = (parts.requests[id].key(), parts.requests[id].age);
        let reserve = |parts: &mut Parts| {
            parts.move_recent_to_table()?;
            parts.reserve_step()?;
            parts.queues.unexpected.reserve_for(key).and_then(|()| parts.queues.fetches.reserve())
        };
        let Some(len) =
            parts.requests.whole_message(id).filter(|_| parts.reserving(reserve).is_ok())
        else {
            return self.detach(id, Some(vector));
        };
        let fetch = parts.queues.fetches.adopt(key, len, vector);
        parts.requests.keep_for_engine(id, fetch.number().into());
        let arrival = Arrival { len, body: Body::Fetch(fetch), is_charged: false };
        let taken = Taken { key, arrival, age, so_far: None };
        match parts.queues.posted.take(key, &mut parts.requests) {
            Some(receive) => parts.deliver(&taken, receive),
            None => parts.queues.unexpected.restore(taken),
        }
        parts.end_fetches();
        self.moved += 1;
        self.tell_watcher();
    }
}

impl Parts {
    /// Begins fetches from `rank`, oldest first, and returns what is left of `credit`. That is a part
    /// of the sender's share which it cannot spend, and the spare makes up the rest. If a fetch lacks
    /// memory, maintenance tries it again.
    pub(super) fn fetch_with(&mut self, rank: usize, mut credit: u64) -> u64 {
        while let Some((id, lacking)) = self.queues.fetches.next_from(rank)
            && self.credit.hold_with_spare(rank, lacking, lacking.saturating_sub(credit))
        {
            credit = credit.saturating_sub(lacking);
            self.queues.fetches.note_charged(id);
            if self.fetch(id).is_err() {
                break;
            }
        }
        credit
    }

    /// Begins a fetch that has been charged for, with a receive of the engine's own.
    pub(super) fn fetch(&mut self, id: FetchId) -> Result<()> {
        let fetch = &self.queues.fetches.table()[id];
        let (key, len, &Step::Possible(remote)) = (fetch.key, fetch.len, &fetch.step) else {
            return Ok(());
        };
        let mut room = Lease::<u8>::from(self.reserving(|parts| {
            parts.reserve_op()?;
            let no_memory = |()| Error::OutOfMemory { what: "an unexpected message" };
            bytemuck::try_zeroed_vec(len as usize).map_err(no_memory)
        })?);
        // SAFETY: the fetch keeps the vector, and does not touch it, until `end_fetches` has seen
        // the receive end. If the engine is dropped first, the fetch leaks it.
        let op = self.requests.add(key, unsafe { Held::new(room.span) }, Kind::Receive, NO_SCOPE);
        self.requests.keep_for_engine(op, id.number().into());
        self.queues.fetches.begin(id, room.take_allocation());
        self.pull(op, (key, len, 0), remote);
        self.end_fetches();
        Ok(())
    }

    /// Notes the fetches that have ended, and gives each to any receive that waits for it.
    pub(super) fn end_fetches(&mut self) {
        while let Some((word, outcome)) = self.requests.next_for_engine() {
            let id = FetchId::new(word as u32);
            // A departure fails a fetch and ends that receive too, whose number may be another's by now.
            match self.queues.fetches.end(id, outcome.end()) {
                Some(receive) if outcome.end() == End::Moved => self.deliver_fetch(id, receive),
                Some(_) => self.discard_fetch(id),
                None => self.queues.fetches.store(id, &mut self.queues.payloads),
            }
            self.show_payloads();
        }
    }

    /// Gives a fetch, at any step, to the receive that has matched its message.
    pub(super) fn deliver_fetch(&mut self, id: FetchId, receive: OpId) {
        let (fetch, op) = (&self.queues.fetches.table()[id], &mut self.requests[receive]);
        match fetch.step {
            Step::Possible(remote) => {
                let message = (fetch.key, fetch.len, op.age);
                self.pull(receive, message, remote);
            }
            Step::UnderWay(_) => {
                op.step(Stage::Filling);
                return self.queues.fetches.await_end(id, receive);
            }
            Step::Ended(end) => {
                if end == End::Moved {
                    op.fill(0, fetch.bytes(&self.queues.payloads));
                }
                self.requests.complete(receive, end);
            }
        }
        self.discard_fetch(id);
    }

    /// Frees a fetch that is not under way, and refunds it.
    pub(super) fn discard_fetch(&mut self, id: FetchId) {
        let fetch = self.queues.fetches.remove(id, &mut self.queues.payloads);
        if fetch.charged > 0 {
            self.credit.release_bytes(fetch.key.rank(), fetch.charged, &mut self.outgoing);
        }
    }
}
