//! The one invitation to read that a rank may have open. See `driver::inviting`.

use std::time::{Duration, Instant};

use crate::message::requests::OpId;

/// A receiver that is on its way to a wait gets there within this time.
const TO_ACCEPT: Duration = Duration::from_micros(10);

#[derive(Default)]
pub struct Invitations {
    open: Option<Invitation>,
    /// A receiver may come upon an invitation long after its end, so no two have the same ticket.
    count: u64,
}

#[derive(Clone, Copy)]
pub struct Invitation {
    pub send: OpId,
    pub len: usize,
    pub ticket: u64,
    rank: usize,
    /// When the sender stops waiting, or `None` if it has had an answer.
    until: Option<Instant>,
}

impl Invitation {
    pub fn is_due(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}

impl Invitations {
    /// The ticket for a new invitation, unless one is open. It is above the number of any send.
    pub fn next_ticket(&self) -> Option<u64> {
        self.open.is_none().then_some((1 << 32) + self.count)
    }

    pub fn open(&mut self, rank: usize, send: OpId, len: usize, ticket: u64) {
        let until = Some(Instant::now() + TO_ACCEPT);
        (self.open, self.count) =
            (Some(Invitation { send, len, ticket, rank, until }), self.count + 1);
    }

    pub fn to(&self, rank: usize) -> Option<Invitation> {
        self.open.filter(|open| open.rank == rank)
    }

    /// Hears that a receiver has read a send, which may be the one that invited it.
    pub fn on_release(&mut self, send: u32) {
        if let Some(open) = self.open.as_mut().filter(|open| open.send.number() == send) {
            open.until = None;
        }
    }

    pub fn close(&mut self, rank: usize) {
        self.open.take_if(|open| open.rank == rank);
    }
}
