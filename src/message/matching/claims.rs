//! Messages that a matched probe has set aside, each for one receive alone.
//!
//! A claimed eager send that was parked has left its bytes with its sender, who cannot go on until
//! they move. If that closes a cycle of waits, the receiver *fetches* them into its own memory.

use super::payloads::{Payload, Payloads};
use super::unexpected::{Arrival, Body};
use crate::error::Result;
use crate::message::address::Key;
use crate::message::buffer::Lease;
use crate::message::requests::OpId;
use crate::message::table::{Id, List, Slab};

pub type ClaimId = Id<Claim>;

enum Fetch {
    Needless,
    /// The claim is on its sender's list.
    Possible,
    /// The bytes are coming to `room`, and a `receive` may already wait for them.
    UnderWay {
        room: Lease,
        payload: Payload,
        receive: Option<OpId>,
    },
}

pub struct Claim {
    pub key: Key,
    pub arrival: Arrival,
    /// Whether it counts against the budget. An offer that was taken does not.
    pub is_charged: bool,
    fetch: Fetch,
}

pub struct Claims {
    table: Slab<Claim>,
    fetchable: Box<[List<Claim>]>,
}

impl Claim {
    /// The bytes that it is charged for, if it is charged.
    pub fn charged_bytes(&self) -> Option<u64> {
        self.is_charged.then_some(match self.fetch {
            Fetch::UnderWay { .. } => self.arrival.len,
            _ => self.arrival.buffered(),
        })
    }
}

impl Claims {
    pub fn new(ranks: usize) -> Self {
        Self { table: Slab::new(), fetchable: (0..ranks).map(|_| List::EMPTY).collect() }
    }

    #[inline(always)]
    pub fn table(&self) -> &Slab<Claim> {
        &self.table
    }

    pub fn reserve(&mut self) -> Result<()> {
        self.table.reserve(1)
    }

    pub fn add(
        &mut self,
        key: Key,
        arrival: Arrival,
        is_charged: bool,
        may_fetch: bool,
    ) -> ClaimId {
        let fetch = if may_fetch { Fetch::Possible } else { Fetch::Needless };
        let id = self.table.insert(Claim { key, arrival, is_charged, fetch });
        if may_fetch {
            self.table.push(&mut self.fetchable[key.rank()], id);
        }
        id
    }

    pub fn is_fetching(&self, id: ClaimId) -> bool {
        matches!(self.table[id].fetch, Fetch::UnderWay { .. })
    }

    /// Removes a claim that is not being fetched.
    pub fn take(&mut self, id: ClaimId) -> Claim {
        if let Claim { key, fetch: Fetch::Possible, .. } = self.table[id] {
            self.table.unlink(&mut self.fetchable[key.rank()], id);
        }
        self.table.remove(id)
    }

    pub fn next_to_fetch(&self, rank: usize) -> Option<ClaimId> {
        self.fetchable[rank].first()
    }

    pub fn begin_fetch(&mut self, id: ClaimId, room: Lease, payload: Payload) {
        let claim = &mut self.table[id];
        (claim.fetch, claim.is_charged) = (Fetch::UnderWay { room, payload, receive: None }, true);
        let rank = claim.key.rank();
        self.table.unlink(&mut self.fetchable[rank], id);
    }

    /// Has `end_fetch` return this receive.
    pub fn await_fetch(&mut self, id: ClaimId, op: OpId) {
        if let Fetch::UnderWay { receive, .. } = &mut self.table[id].fetch {
            *receive = Some(op);
        }
    }

    /// Stores the bytes that were fetched, and returns the receive that waits for them, if any.
    pub fn end_fetch(&mut self, id: ClaimId, has_moved: bool, to: &mut Payloads) -> Option<OpId> {
        let claim = &mut self.table[id];
        let fetch = std::mem::replace(&mut claim.fetch, Fetch::Needless);
        let Fetch::UnderWay { mut room, payload, receive } = fetch else { return None };
        if has_moved {
            to.write(&payload, 0, &room.take_vec().unwrap_or_default());
            claim.arrival.body = Body::Stored(payload);
        } else {
            to.free(payload);
            claim.is_charged = false;
        }
        receive
    }

    pub fn shrink(&mut self) {
        self.table.shrink(0);
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        // A peer may still be copying to the room of a fetch.
        if self.table.iter_from(Id::new(0)).any(|(id, _)| self.is_fetching(id)) {
            std::mem::forget(std::mem::replace(&mut self.table, Slab::new()));
        }
    }
}
