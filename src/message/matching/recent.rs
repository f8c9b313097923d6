//! The youngest small receives, in the order posted: a short way round the table of posted ones.
//!
//! Most small messages match one of the oldest of these, and so need no hash and no counting, which
//! halves a nonblocking receive's instructions. Any other arrival first moves them all to the table.

use crate::address::Key;
use crate::message::requests::OpId;
use crate::message::wire::CHUNK;
use crate::segment::counters::RecentWords;

/// Looking at more than this many would cost more than moving them to the table. A cube has 26 neighbours.
const MOST_SEARCHED: u8 = 32;

pub struct Recent {
    /// From `oldest` up to `next`. All other places hold `NONE`, as does that of one that left.
    ring: [OpId; 256],
    oldest: u8,
    next: u8,
    words: RecentWords,
}

impl Recent {
    pub fn new(words: RecentWords) -> Self {
        Self { ring: [OpId::NONE; 256], oldest: 0, next: 0, words }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    /// The place for a receive with this much room, if it can have one. Only a receive in the table can take chunks.
    #[inline(always)]
    pub fn place_for(&self, room: usize) -> Option<u8> {
        (room <= CHUNK && self.next.wrapping_add(1) != self.oldest).then_some(self.next)
    }

    #[inline(always)]
    pub fn push(&mut self, place: u8, id: OpId, pattern: Key, room: usize) {
        (self.ring[usize::from(place)], self.next) = (id, place.wrapping_add(1));
        self.words.enter(place, pattern.peer, room);
    }

    /// It is `NONE` if there is none, or if that one has left.
    #[inline(always)]
    pub fn oldest(&self) -> OpId {
        self.ring[usize::from(self.oldest)]
    }

    #[inline(always)]
    pub fn pop(&mut self) {
        let place = self.oldest;
        self.oldest = place.wrapping_add(1);
        self.clear(place);
    }

    #[inline(always)]
    fn clear(&mut self, place: u8) {
        self.ring[usize::from(place)] = OpId::NONE;
        self.words.leave(place);
    }

    /// Offers the receives that come soon after the oldest to `take`, and removes the one that it takes.
    #[inline(always)]
    pub fn take_younger(&mut self, mut take: impl FnMut(OpId) -> bool) -> bool {
        let len = self.next.wrapping_sub(self.oldest).min(MOST_SEARCHED);
        let mut places = (1..len).map(|n| self.oldest.wrapping_add(n));
        let place = places.find(|&place| take(self.ring[usize::from(place)]));
        place.map(|place| self.remove(place)).is_some()
    }

    pub fn remove(&mut self, place: u8) {
        self.clear(place);
        while !self.is_empty() && self.oldest() == OpId::NONE {
            self.pop();
        }
        while !self.is_empty() && self.ring[usize::from(self.next.wrapping_sub(1))] == OpId::NONE {
            self.next = self.next.wrapping_sub(1);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = OpId> {
        let places = (0..self.next.wrapping_sub(self.oldest)).map(|n| self.oldest.wrapping_add(n));
        places.filter_map(|place| self.ring[usize::from(place)].some())
    }
}
