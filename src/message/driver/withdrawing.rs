//! Ending a blocking send at its deadline, with no word from its receiver. See `transfer::tickets`.

use super::engine::Engine;
use super::parts::Parts;
use super::receiving::Found;
use crate::address::Key;
use crate::buffer::{Held, Lease};
use crate::message::matching::Body;
use crate::message::requests::{End, OpId, Outcome, Stage};
use crate::message::wire::Remote;

/// What became of a send whose caller stopped waiting for it.
pub enum Fate {
    /// No receive will get it.
    Withdrawn,
    /// It was too late for that, so the engine finishes it from a copy.
    Sent(Outcome),
    /// It still has its buffer, and must be cancelled and waited for.
    Undecided,
}

impl Engine {
    /// Frees a blocking send's buffer at once, if it has a ticket and there is the memory.
    #[cold]
    pub fn withdraw(&mut self, id: OpId) -> Fate {
        let parts = &mut self.parts;
        let may_reply = parts.outgoing.reserve(1 + parts.replies_in_a_step()).is_ok();
        let op = &parts.requests[id];
        let (key, rank, len) = (op.key(), op.key().rank(), op.buffer().len());
        if !op.has_ticket || op.stage() == Stage::Done || !may_reply {
            return Fate::Undecided;
        }
        if parts.tickets[rank][1].take(id.number()) && !parts.backlogs[rank].has_begun(id) {
            self.cancel(id);
            if self.parts.requests.collect(id).is_none() {
                self.parts.requests.withdraw_send(id);
            }
            return Fate::Withdrawn;
        }
        let mut copy = Vec::new();
        if copy.try_reserve_exact(len).is_err() {
            return Fate::Undecided;
        }
        copy.extend_from_slice(op.buffer().bytes());
        let mut copy = Lease::<u8>::from(copy);
        // SAFETY: the table keeps the vector, untouched, until the send is done. The receiver has
        // no address of the old buffer.
        parts.requests.replace_buffer(id, unsafe { Held::new(copy.span) });
        parts.requests.detach(id, copy.take_allocation());
        Fate::Sent(Outcome::of(key, len as u64, End::Moved))
    }

    /// Frees the word of a send's ticket, if no rank has taken it. The send must be done.
    #[inline(always)]
    pub fn return_ticket(&mut self, id: OpId) {
        let op = &self.parts.requests[id];
        if op.has_ticket {
            self.parts.tickets[op.key().rank()][1].take(id.number());
        }
    }
}

impl Parts {
    /// Whether a send of `rank` may be matched, which must then be done at once.
    pub(super) fn take_ticket(&self, rank: usize, send: Remote) -> bool {
        !send.has_ticket || self.tickets[rank][0].take(send.op)
    }

    /// The same for a message that a search has found. One that has been taken back is forgotten.
    #[inline(always)]
    pub(super) fn secure(&mut self, found: Found) -> bool {
        let (key, send) = match found {
            Found::Offer(offer) => (offer.key, offer.remote),
            Found::Unexpected(id) => match self.queues.unexpected.queue()[id].value.body {
                Body::Remote(send) => (self.queues.unexpected.queue()[id].key, send),
                _ => return true,
            },
        };
        self.take_ticket(key.rank(), send) || self.forget(key, send)
    }

    #[cold]
    fn forget(&mut self, key: Key, send: Remote) -> bool {
        // Any number may be found in one step, so each makes room for its own answer if it can.
        let _ = self.reserve_step();
        self.on_cancel(key, send.op);
        false
    }
}
