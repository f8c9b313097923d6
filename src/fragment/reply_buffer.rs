//! Reply buffers: fragments that carry a send one way, and its answer back.
//!
//! Reading a fragment moves its cache lines to the reader's CPU, and writing it again moves them
//! back. If the reader writes its answer there instead, each line crosses once and not twice.
//!
//! So in a conversation, the owner of a fragment may send it as a reply buffer. The cursor does not return
//! it. Its receiver keeps it, and later either sends it back with bytes of its own, or drops it unused.
//! It does so in the order in which they came, so a reply buffer that comes back also tells of those that
//! were dropped before it. The others are counted in a word beside the cursor.
//!
//! No send ever waits for a reply buffer, and at most half of a class is ever away.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::pool::Pool;
use crate::segment::Member;
use crate::segment::layout::lane;
use crate::segment::memory::{AtomicU32, BytesMut, Region, Word};

/// The most reply buffers that one rank has at another.
const MOST: u16 = 32;

/// Fragments' numbers, oldest first.
#[derive(Default)]
struct Line {
    numbers: [u16; MOST as usize],
    /// How many have ever left, and ever come. Both wrap.
    start: u16,
    end: u16,
    /// How many of those that left were sent back.
    sent_back: u16,
}

impl Line {
    fn len(&self) -> u16 {
        self.end.wrapping_sub(self.start)
    }

    fn at(&self, index: u16) -> u16 {
        self.numbers[usize::from(self.start.wrapping_add(index) % MOST)]
    }

    fn position(&self, is_wanted: impl Fn(u16) -> bool) -> Option<u16> {
        (0..self.len()).find(|&index| is_wanted(self.at(index)))
    }

    fn push(&mut self, number: u16) {
        self.numbers[usize::from(self.end % MOST)] = number;
        self.end = self.end.wrapping_add(1);
    }

    fn pop(&mut self) -> u16 {
        let number = self.at(0);
        self.start = self.start.wrapping_add(1);
        number
    }
}

/// The reply buffers between this rank and one peer.
pub(super) struct ReplyBuffers {
    /// Our buffers that the peer keeps, and the word in which it counts those that it has dropped.
    away: Line,
    heard: Word<AtomicU32>,
    /// The peer's buffers that we keep, the word in which we count those dropped, and the peer's pool.
    kept: Line,
    told: Word<AtomicU32>,
    pool: Region,
    /// The fragments that have come from the peer, less those that have gone to it since.
    unanswered: u16,
}

impl ReplyBuffers {
    pub(super) fn new(member: &Member, peer: usize) -> Self {
        let (memory, layout, me) = (member.memory(), member.layout(), member.rank());
        let word = |from, to| memory.word32(layout.lane(from, to).start + lane::DROPPED);
        Self {
            away: Line::default(),
            heard: word(me, peer),
            kept: Line::default(),
            told: word(peer, me),
            pool: memory.part(layout.pool(peer)),
            unanswered: 0,
        }
    }

    #[inline]
    pub(super) fn count_arrival(&mut self) {
        self.unanswered = MOST.min(self.unanswered + 1);
    }

    #[inline]
    pub(super) fn count_send(&mut self) {
        self.unanswered = self.unanswered.saturating_sub(1);
    }

    /// Whether the next fragment is an answer, and so likely to get one.
    #[inline]
    pub(super) fn is_conversation(&self) -> bool {
        self.unanswered > 0 && self.away.len() < MOST
    }

    pub(super) fn send_away(&mut self, number: u16) {
        self.away.push(number);
    }

    /// Frees a reply buffer of ours that has come back and been read, and those dropped before it.
    pub(super) fn free_returned(&mut self, number: u16, pool: &mut Pool) {
        // A damaged entry may name any fragment, which must not then be freed twice.
        if let Some(dropped) = self.away.position(|away| away == number) {
            (0..=dropped).for_each(|_| pool.free_reply_buffer(self.away.pop()));
            self.away.sent_back = self.away.sent_back.wrapping_add(1);
        }
    }

    /// Frees the reply buffers that the peer says it has dropped.
    #[inline]
    pub(super) fn reclaim(&mut self, pool: &mut Pool) {
        if self.away.len() == 0 {
            return;
        }
        // Pairs with the Release in `drop_oldest`.
        let word = self.heard.load(Acquire);
        let dropped = (word as u16).wrapping_sub(self.away.start);
        // Until we have read all that it had sent back by then, some of these still carry bytes.
        if (word >> 16) as u16 == self.away.sent_back && dropped <= self.away.len() {
            (0..dropped).for_each(|_| pool.free_reply_buffer(self.away.pop()));
        }
    }

    pub(super) fn has_any_away(&self) -> bool {
        self.away.len() > 0
    }

    /// Frees every reply buffer at a peer that has gone, and whose entries have all been read.
    pub(super) fn reclaim_all(&mut self, pool: &mut Pool) {
        (0..self.away.len()).for_each(|_| pool.free_reply_buffer(self.away.pop()));
    }

    /// Keeps a reply buffer of the peer's that has been read.
    pub(super) fn keep(&mut self, number: u16) {
        if self.kept.len() == MOST {
            self.drop_oldest(1);
        }
        self.kept.push(number);
    }

    /// Whether a kept reply buffer has room for `len` bytes. If so, it is now the oldest.
    #[inline]
    pub(super) fn find_kept(&mut self, len: usize, pool: &Pool) -> bool {
        let found = self.kept.position(|number| len <= pool.place(number).1);
        found.map(|too_small| self.drop_oldest(too_small)).is_some()
    }

    /// The first `len` bytes of the oldest kept reply buffer.
    pub(super) fn oldest_kept(&mut self, len: usize, pool: &Pool) -> BytesMut<'_> {
        let (offset, size) = pool.place(self.kept.at(0));
        assert!(self.kept.len() > 0 && len <= size);
        // SAFETY: every pool has `size` bytes at `offset`. The owner leaves a reply buffer alone until it
        // comes back or is dropped, and this borrow of `self` rules out both.
        unsafe { self.pool.bytes_mut(offset, len) }
    }

    /// Takes the oldest kept reply buffer, which must be published next.
    pub(super) fn send_back(&mut self) -> u16 {
        self.kept.sent_back = self.kept.sent_back.wrapping_add(1);
        self.kept.pop()
    }

    pub(super) fn drop_all(&mut self) {
        self.drop_oldest(self.kept.len());
    }

    #[inline]
    fn drop_oldest(&mut self, count: u16) {
        if count > 0 {
            self.kept.start = self.kept.start.wrapping_add(count);
            let word = u32::from(self.kept.start) | u32::from(self.kept.sent_back) << 16;
            // Pairs with the Acquire in `reclaim`.
            self.told.store(word, Release);
        }
    }
}
