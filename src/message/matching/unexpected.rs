//! The messages that no receive has matched.

use super::fetches::FetchId;
use super::payloads::{Payload, Payloads};
use crate::address::{ANY, Key, Status};
use crate::copy::copy;
use crate::error::Result;
use crate::message::table::{EntryId, Id, Queue};
use crate::message::wire::{Remote, garbled};

/// A payload this small is kept in its queue entry.
const SMALL: usize = 23;

pub enum Body {
    Small([u8; SMALL]),
    Stored(Payload),
    /// The bytes are still in the sender's buffer.
    Remote(Remote),
    /// The bytes are there too, or are being fetched, or have been.
    Fetch(FetchId),
}

/// A message that has come, whole, in part or only as word of it.
pub struct Arrival {
    pub len: u64,
    pub body: Body,
    /// Whether it counts against the budget. An offer that was taken does not, nor a message that a
    /// dropped receive gave back.
    pub is_charged: bool,
}

/// A message that has been taken out of matching, for a receive or by a claim.
pub struct Taken {
    pub key: Key,
    pub arrival: Arrival,
    /// Its place in the order of arrivals.
    pub age: u64,
    /// How much of it has come, if not all.
    pub so_far: Option<usize>,
}

pub type ClaimId = Id<Taken>;

impl Arrival {
    /// How many of its bytes this rank holds, or has set room aside for, apart from a fetch's.
    pub fn buffered(&self) -> u64 {
        if let Body::Remote(_) | Body::Fetch(_) = self.body { 0 } else { self.len }
    }

    pub fn bytes<'a>(&'a self, payloads: &'a Payloads) -> &'a [u8] {
        match &self.body {
            Body::Small(bytes) => &bytes[..self.len as usize],
            Body::Stored(payload) => payloads.read(payload),
            Body::Remote(_) | Body::Fetch(_) => &[],
        }
    }

    pub fn discard(self, payloads: &mut Payloads) {
        if let Body::Stored(payload) = self.body {
            payloads.free(payload);
        }
    }
}

pub type UnexpectedId = EntryId<Arrival, 4>;

pub struct Unexpected {
    queue: Queue<Arrival, 4>,
    /// For each sender, the message that has not all come, and how much of it has.
    filling: Box<[Option<(UnexpectedId, usize)>]>,
}

impl Unexpected {
    pub fn new(ranks: usize) -> Self {
        Self { queue: Queue::new(), filling: vec![None; ranks].into() }
    }

    #[inline(always)]
    pub fn queue(&self) -> &Queue<Arrival, 4> {
        &self.queue
    }

    pub fn reserve_for(&mut self, key: Key) -> Result<()> {
        // The index could not tell such a message from a pattern.
        if key.tag() == ANY { Err(garbled(key.rank())) } else { self.queue.reserve() }
    }

    /// Copies an eager message, or its start, out of the lane.
    pub fn store(&mut self, key: Key, len: u64, start: &[u8], to: &mut Payloads) -> Result<()> {
        self.reserve_for(key)?;
        let is_whole = start.len() as u64 == len;
        let body = if is_whole && start.len() <= SMALL {
            let mut bytes = [0; SMALL];
            copy(&mut bytes[..start.len()], start);
            Body::Small(bytes)
        } else {
            let payload = to.allocate(len)?;
            to.write(&payload, 0, start);
            Body::Stored(payload)
        };
        let id = self.queue.push(key, Arrival { len, body, is_charged: true });
        if !is_whole {
            self.filling[key.rank()] = Some((id, start.len()));
        }
        Ok(())
    }

    /// Adds a message whose bytes are elsewhere. There must be room.
    pub fn store_announced(&mut self, key: Key, len: u64, body: Body) {
        self.queue.push(key, Arrival { len, body, is_charged: true });
    }

    /// Puts a message back in the place that its age gives it. There must be room.
    pub fn restore(&mut self, Taken { key, arrival, age, .. }: Taken) {
        self.queue.insert(key, arrival, age);
    }

    /// Adds a chunk to the message that `rank` has begun.
    pub fn extend(&mut self, rank: usize, chunk: &[u8], to: &mut Payloads) -> Result<()> {
        let (id, at) = self.filling[rank].ok_or_else(|| garbled(rank))?;
        match &self.queue[id].value {
            Arrival { len, body: Body::Stored(payload), .. } if to.write(payload, at, chunk) => {
                self.filling[rank] = Some((id, at + chunk.len())).filter(|f| f.1 as u64 != *len);
                Ok(())
            }
            _ => Err(garbled(rank)),
        }
    }

    /// The message of `rank` that has not all come.
    pub fn filling(&self, rank: usize) -> Option<UnexpectedId> {
        self.filling[rank].map(|(id, _)| id)
    }

    /// The oldest message that `pattern` matches.
    #[inline(always)]
    pub fn find(&mut self, pattern: Key) -> Option<UnexpectedId> {
        self.queue.first_matched_by(pattern)
    }

    /// The oldest message with this key whose body is `wanted`.
    pub fn find_body(&mut self, key: Key, wanted: impl Fn(&Body) -> bool) -> Option<UnexpectedId> {
        self.queue.find(key, |_, arrival| wanted(&arrival.body))
    }

    pub fn status(&self, id: UnexpectedId) -> Status {
        self.queue[id].key.status(self.queue[id].value.len)
    }

    pub fn take(&mut self, id: UnexpectedId) -> Taken {
        let entry = self.queue.remove(id);
        let filling = self.filling[entry.key.rank()].take_if(|(filling, _)| *filling == id);
        let so_far = filling.map(|(_, at)| at);
        Taken { key: entry.key, arrival: entry.value, age: entry.age, so_far }
    }

    /// An age for a message that is known of and not here, to compare with those that are.
    #[inline(always)]
    pub fn take_age(&mut self) -> u64 {
        self.queue.take_age()
    }

    pub fn shrink(&mut self) {
        self.queue.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_in_chunks_takes_exactly_its_length() {
        let (mut unexpected, payloads) = (Unexpected::new(2), &mut Payloads::new());
        let key = Key::new(0, 7, 1);
        unexpected.store(key, 6, b"ab", payloads).unwrap();
        assert!(unexpected.extend(0, b"cd", payloads).is_err());
        assert!(unexpected.extend(1, b"cdefg", payloads).is_err());
        unexpected.extend(1, b"cdef", payloads).unwrap();
        let id = unexpected.find(key.with_wildcards(3)).unwrap();
        let Taken { arrival, so_far, .. } = unexpected.take(id);
        assert_eq!((arrival.bytes(payloads), so_far), (&b"abcdef"[..], None));
    }
}
