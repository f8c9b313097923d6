//! Keeping a message that no receive has matched, and charging it to the budget.

use super::State;
use super::ledger::ENVELOPE;
use super::wire::Remote;
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::message::address::{Key, Status};
use crate::segment::tally::{pair, totals};

/// A payload this small is kept in its queue entry.
const SMALL: usize = 23;

pub(super) enum Body {
    Small([u8; SMALL]),
    /// It may still be filling.
    Heap(Vec<u8>),
    Remote(Remote),
}

/// A message that no receive has matched.
pub(super) struct Unexpected {
    pub(super) len: u64,
    pub(super) body: Body,
}

impl Unexpected {
    pub(super) fn remote(len: u64, remote: Remote) -> Self {
        Self { len, body: Body::Remote(remote) }
    }

    fn charge(&self) -> u64 {
        ENVELOPE + if let Body::Remote(_) = self.body { 0 } else { self.len }
    }

    fn heap_bytes(&self) -> usize {
        if let Body::Heap(bytes) = &self.body { bytes.capacity() } else { 0 }
    }
}

/// A message that has left the queues, for one receive alone.
pub struct Claim {
    pub(super) key: Key,
    pub(super) message: Unexpected,
}

impl Claim {
    pub(in crate::message) fn status(&self) -> Status {
        self.key.status(self.message.len)
    }
}

impl State {
    /// Copies an eager message, or its start, out of the lane.
    #[inline(never)]
    pub(super) fn store_eager(&mut self, key: Key, len: u64, start: &[u8]) -> Result<u32> {
        let body = self.reserving(|state| {
            state.unexpected.reserve()?;
            if len <= SMALL as u64 && start.len() as u64 == len {
                let mut bytes = [0; SMALL];
                copy(&mut bytes[..start.len()], start);
                return Ok(Body::Small(bytes));
            }
            let mut bytes = Vec::new();
            let no_memory = |_| Error::OutOfMemory { what: "an unexpected message" };
            bytes.try_reserve_exact(len as usize).map_err(no_memory)?;
            bytes.extend_from_slice(start);
            Ok(Body::Heap(bytes))
        })?;
        Ok(self.store(key, Unexpected { len, body }))
    }

    pub(super) fn store(&mut self, key: Key, message: Unexpected) -> u32 {
        self.ledger.hold(&mut self.peers[key.rank()].account, message.charge());
        self.payload_bytes.add(message.heap_bytes());
        self.peers[key.rank()].tally.enter(pair::UNEXPECTED, 1, message.charge());
        self.totals.raise(totals::MOST_UNEXPECTED, self.ledger.held);
        self.totals.set(totals::PAYLOAD_BYTES, self.payload_bytes.now as u64);
        let id = self.unexpected.push(key, message);
        self.count_growth(id);
        id
    }

    pub(super) fn unstore(&mut self, id: u32) -> Claim {
        let entry = self.unexpected.remove(id);
        let (key, message) = (entry.key, entry.value);
        self.ledger.unhold(&mut self.peers[key.rank()].account, message.charge());
        self.payload_bytes.now -= message.heap_bytes();
        self.peers[key.rank()].tally.leave(pair::UNEXPECTED, 1, message.charge());
        self.totals.set(totals::PAYLOAD_BYTES, self.payload_bytes.now as u64);
        self.refund(key.rank(), message.charge());
        Claim { key, message }
    }
}
