//! Taking a send back without its receiver's answer.
//!
//! A send with a deadline has a *ticket*: its number, in a word that the two ranks share. The receiver takes the
//! ticket just before it matches the send, and the sender takes it when it stops waiting. Only one of
//! them can, so both know whether the message counts as sent. The number names no other send until the
//! receiver has answered. An invitation to read has a ticket too, whose number is never used again.
//!
//! The words guard no memory and need no ordering. A ticket is issued before the lane publishes its send.

use std::sync::atomic::Ordering::Relaxed;

use crate::segment::memory::{AtomicU64, Word};

/// The words of one lane. Each is zero, or one more than a ticket's number.
pub struct Tickets(pub(crate) Word<[AtomicU64; 7]>);

impl Tickets {
    /// False if other threads' sends have all the words.
    pub fn issue(&self, ticket: impl Into<u64>) -> bool {
        self.swap_any(0, ticket.into().saturating_add(1))
    }

    /// False if the other rank has taken it.
    pub fn take(&self, ticket: impl Into<u64>) -> bool {
        self.swap_any(ticket.into().saturating_add(1), 0)
    }

    fn swap_any(&self, old: u64, new: u64) -> bool {
        self.0.iter().any(|word| word.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
    }
}
