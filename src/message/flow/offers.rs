//! The offers of parked senders that no receive wanted when they came.
//!
//! A few are *kept* unanswered, so that a probe or a later receive finds them. A kept offer is
//! younger than every unexpected message from its sender, and matches no posted receive.

use crate::address::{ANY, Key};
use crate::message::wire::{Remote, Traits};

/// The most offers kept, from all senders.
pub const MOST_KEPT: usize = 32;

#[derive(Clone, Copy)]
pub struct Offer {
    pub key: Key,
    pub len: u64,
    pub remote: Remote,
    pub traits: Traits,
    /// The age that it would have had as an unexpected message.
    pub age: u64,
}

impl Offer {
    /// Whether `pattern` matches this send, and no older one that is parked.
    pub fn is_oldest_for(&self, pattern: Key) -> bool {
        pattern.matches(self.key) && (pattern.tag() != ANY || self.traits.is_first)
    }
}

pub(super) struct Kept {
    offers: [Option<Offer>; MOST_KEPT],
    random: u64,
}

impl Kept {
    pub(super) fn new() -> Self {
        Self { offers: [None; MOST_KEPT], random: 0x9e37_79b9_7f4a_7c15 }
    }

    /// A number below [`MOST_KEPT`], which is `n` with odds of one in 2ⁿ⁺¹.
    pub(super) fn draw(&mut self) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random.trailing_zeros() as usize).min(MOST_KEPT - 1)
    }

    /// Keeps an offer, and returns the one that had to make way.
    ///
    /// The place is drawn, so the last places change very seldom. However many patterns a program
    /// tries in turn, some offers therefore stay until their pattern comes round again.
    pub(super) fn keep(&mut self, offer: Offer) -> Option<Offer> {
        let drawn = self.draw();
        self.offers[self.offers.iter().rposition(Option::is_none).unwrap_or(drawn)].replace(offer)
    }

    /// The oldest offer that `pattern` may take.
    pub(super) fn find(&self, pattern: Key) -> Option<Offer> {
        let offers = self.offers.iter().flatten().filter(|offer| offer.is_oldest_for(pattern));
        offers.min_by_key(|offer| offer.age).copied()
    }

    /// Removes an offer that `pattern` matches, from a sender of whom it may take none.
    pub(super) fn take_useless(&mut self, pattern: Key) -> Option<Offer> {
        let is_useless = |offer: &Offer| {
            pattern.matches(offer.key)
                && self.find(Key { peer: offer.key.peer, ..pattern }).is_none()
        };
        let at = self.offers.iter().position(|offer| offer.as_ref().is_some_and(is_useless))?;
        self.offers[at].take()
    }

    /// Removes the offer of one send of `rank`, or of all. False if there was none.
    pub(super) fn remove(&mut self, rank: usize, send: Option<u32>) -> bool {
        let is_it = |o: &mut Offer| o.key.rank() == rank && send.is_none_or(|n| o.remote.op == n);
        self.offers.iter_mut().filter_map(|offer| offer.take_if(is_it)).count() > 0
    }
}
