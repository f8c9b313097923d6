//! The invitations to read that a rank has sent and heard. See `driver::inviting`.

use std::time::{Duration, Instant};

use crate::address::Key;
use crate::message::wire::Remote;

/// A receiver that is on its way to a wait gets there within this time.
const TO_ACCEPT: Duration = Duration::from_micros(10);

#[derive(Clone, Copy)]
pub struct Invitation {
    /// The message, with the other rank as its peer.
    pub key: Key,
    pub len: u64,
    pub send: Remote,
    pub ticket: u64,
}

pub struct Invitations {
    /// This rank has one open at a time. It waits until the instant, unless it has had an answer.
    open: Option<(Invitation, Option<Instant>)>,
    /// A receiver may come upon an invitation long after its end, so no two have the same ticket.
    count: u64,
    /// The latest from each peer, until the next `write_queued` for that peer.
    pub heard: Box<[Option<Invitation>]>,
}

impl Invitations {
    pub fn new(ranks: usize) -> Self {
        Self { open: None, count: 0, heard: vec![None; ranks].into() }
    }

    /// The ticket for a new invitation, unless one is open. It is above the number of any send.
    pub fn next_ticket(&self) -> Option<u64> {
        self.open.is_none().then_some((1 << 32) + self.count)
    }

    pub fn open(&mut self, invitation: Invitation) {
        self.open = Some((invitation, Some(Instant::now() + TO_ACCEPT)));
        self.count += 1;
    }

    pub fn to(&self, rank: usize) -> Option<Invitation> {
        self.open.map(|(open, _)| open).filter(|open| open.key.rank() == rank)
    }

    pub fn is_due(&self) -> bool {
        self.open.is_some_and(|(_, until)| until.is_none_or(|until| Instant::now() >= until))
    }

    /// Hears that a receiver has read a send, which may be the one that invited it.
    pub fn on_release(&mut self, send: u32) {
        if let Some((_, until)) = self.open.as_mut().filter(|(open, _)| open.send.op == send) {
            *until = None;
        }
    }

    pub fn close(&mut self, rank: usize) {
        self.open.take_if(|(open, _)| open.key.rank() == rank);
    }
}
