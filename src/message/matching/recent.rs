//! The youngest small receives, in the order posted: a short way round the table of posted ones.
//!
//! Most small messages match the oldest of these, and so need no hash and no counting, which halves
//! a nonblocking receive's instructions. Any other arrival first *files* them all in the table.

use crate::message::address::Key;
use crate::message::requests::OpId;
use crate::segment::tally::RecentWords;

/// A longer message is likely to come in chunks, which only a filed receive can take.
const MOST_ROOM: usize = 8192;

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

    /// The place for a receive with this much room, if it can have one.
    #[inline(always)]
    pub fn place_for(&self, room: usize) -> Option<u8> {
        (room <= MOST_ROOM && self.next.wrapping_add(1) != self.oldest).then_some(self.next)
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

    pub fn remove(&mut self, place: u8) {
        self.clear(place);
        while !self.is_empty() && self.oldest() == OpId::NONE {
            self.pop();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = OpId> {
        let places = (0..self.next.wrapping_sub(self.oldest)).map(|n| self.oldest.wrapping_add(n));
        places.filter_map(|place| self.ring[usize::from(place)].some())
    }
}
