//! A lane: a ring of slots with one writer and one reader.
//!
//! The writer owns the slots from its position up to the cursor, one lap on. It fills an entry and
//! then stores the entry's header, which carries the lap. That hands the entry's slots, and its
//! fragment if it has one, to the reader, who polls the header at its own position. The reader
//! hands them back by storing the cursor. Neither side uses a read-modify-write.
//!
//! An entry's bytes run on over the header words of the slots that follow, and the reader may poll
//! any of those a lap later. So it blanks those that would pass for the next lap's header before it
//! hands them back. Every slot is covered on every lap, so nothing older survives.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::slot::{HEADER, Header, INLINE_MAX, Kind, Position, span};
use crate::segment::Member;
use crate::segment::layout::{SLOT, lane};
use crate::segment::memory::{AtomicU32, AtomicU64, Bytes, BytesMut, Region, Word};

/// How many slots ahead the writer asks for ownership of a line.
const WRITE_AHEAD: u32 = 8;

/// What the two ends of a lane have in common.
struct Ring {
    slots: Region,
    cursor: Word<AtomicU32>,
    position: Position,
    limit: u32,
}

impl Ring {
    fn new(member: &Member, sender: usize, receiver: usize) -> Self {
        let (memory, range) = (member.memory(), member.layout().lane(sender, receiver));
        Self {
            slots: memory.part(range.start + lane::SLOTS..range.end),
            cursor: memory.word32(range.start + lane::CURSOR),
            position: Position::START,
            limit: member.layout().limit as u32,
        }
    }

    /// The header word that lies `ahead` slots past the position.
    #[inline(always)]
    fn word(&self, ahead: u32) -> &AtomicU64 {
        self.slots.u64_at(self.position.offset() + ahead as usize * SLOT)
    }

    /// The slots that `len` inline bytes take at the position.
    #[inline(always)]
    fn slots_for(&self, len: usize) -> u32 {
        if len <= SLOT - HEADER { 1 } else { self.position.slots(span(len), self.limit) }
    }
}

/// The sending end.
pub(super) struct Writer {
    ring: Ring,
    /// Slots known to be free. Zero while `lent` is not, so that the next send refreshes.
    room: u32,
    /// Slots written, ever, wrapping.
    written: u32,
    /// Slots lent out by a reservation that was not committed.
    lent: u32,
}

/// The cursor is somewhere that the reader cannot be.
pub(super) struct BadCursor;

impl Writer {
    pub(super) fn new(member: &Member, receiver: usize) -> Self {
        let ring = Ring::new(member, member.rank(), receiver);
        Self { room: ring.limit, ring, written: u32::MAX - 1, lent: 0 }
    }

    /// Whether an entry with `len` inline bytes is known to fit.
    #[inline(always)]
    pub(super) fn has_room(&self, len: usize) -> bool {
        len <= INLINE_MAX && self.ring.slots_for(len) <= self.room
    }

    /// The most inline bytes that are known to fit.
    pub(super) fn capacity(&self) -> usize {
        if self.has_room(INLINE_MAX) {
            INLINE_MAX
        } else {
            (self.room as usize * SLOT).saturating_sub(HEADER)
        }
    }

    /// Reads the cursor, and returns how many slots the reader has yet to hand back.
    pub(super) fn refresh(&mut self) -> Result<u32, BadCursor> {
        self.blank_lent(1);
        // Pairs with the Release in `Reader::release`.
        let cursor = Position::from_cursor(self.ring.cursor.load(Acquire));
        let unread = self.ring.position.ahead_of(cursor, self.ring.limit).ok_or(BadCursor)?;
        self.room = self.ring.limit - unread;
        Ok(unread)
    }

    /// Whether the reader was known, at the last refresh, to have read everything.
    pub(super) fn is_drained(&self) -> bool {
        self.room == self.ring.limit
    }

    /// Identifies the entry published last, for [`has_returned`](Self::has_returned).
    pub(super) fn mark(&self) -> u32 {
        self.written
    }

    pub(super) fn has_returned(&self, mark: u32) -> bool {
        self.written.wrapping_sub(mark) >= self.ring.limit - self.room
    }

    /// The bytes of the next entry, which must be published with this length or more.
    #[inline(always)]
    pub(super) fn inline(&mut self, len: usize) -> BytesMut<'_> {
        assert!(self.has_room(len));
        // SAFETY: the slots are free, so the reader touches only the first one's header word.
        unsafe { self.ring.slots.bytes_mut(self.ring.position.offset() + HEADER, len) }
    }

    /// Like `inline`, for a caller who may [commit](Self::take_back) fewer bytes, or none.
    pub(super) fn lend(&mut self, len: usize) -> u32 {
        assert!(self.has_room(len));
        self.lent = self.ring.slots_for(len);
        std::mem::take(&mut self.room)
    }

    /// The bytes that are lent.
    pub(super) fn lent(&mut self, len: usize) -> BytesMut<'_> {
        assert!(len <= INLINE_MAX && self.ring.slots_for(len) <= self.lent);
        // SAFETY: as in `inline`; `lend` found these slots free, and nothing was published since.
        unsafe { self.ring.slots.bytes_mut(self.ring.position.offset() + HEADER, len) }
    }

    /// Ends a loan of which `len` bytes will be published. `room` is what `lend` returned.
    pub(super) fn take_back(&mut self, len: usize, room: u32) {
        self.blank_lent(self.ring.slots_for(len));
        self.room = room;
    }

    /// The borrower may have left something like a header in slots that no entry covers.
    fn blank_lent(&mut self, from: u32) {
        for ahead in from..std::mem::take(&mut self.lent) {
            self.ring.word(ahead).store(Header::blank(self.ring.position.lap()).0, Relaxed);
        }
    }

    /// Hands the next entry to the reader. There must be room for it.
    #[inline(always)]
    pub(super) fn publish(&mut self, tag: u8, len: usize, kind: Kind) {
        let ring = &mut self.ring;
        let slots = if let Kind::Fragment(_) = kind { 1 } else { ring.slots_for(len) };
        let position = ring.position;
        // Pairs with the Acquire in `Reader::peek`.
        ring.word(0).store(Header::new(position.lap(), tag, len, kind).0, Release);
        ring.position = position.after(slots, ring.limit);
        self.room -= slots;
        self.written = self.written.wrapping_add(slots);
        if self.room > WRITE_AHEAD + slots {
            for slot in 0..slots {
                ring.slots
                    .prefetch_for_write(position.offset() + (WRITE_AHEAD + slot) as usize * SLOT);
            }
        }
    }
}

/// The receiving end.
pub(super) struct Reader {
    ring: Ring,
}

impl Reader {
    pub(super) fn new(member: &Member, sender: usize) -> Self {
        Self { ring: Ring::new(member, sender, member.rank()) }
    }

    /// The header of the next entry, if it has been published.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Header> {
        // Pairs with the Release in `Writer::publish`.
        let header = Header(self.ring.word(0).load(Acquire));
        (header.lap() == self.ring.position.lap()).then_some(header)
    }

    /// The bytes after a header that `peek` returned, unless there cannot be that many.
    #[inline(always)]
    pub(super) fn inline(&self, header: Header) -> Option<Bytes<'_>> {
        let (offset, len) = (self.ring.position.offset() + HEADER, header.len());
        // SAFETY: the entry is ours until `release`, which this loan of `self` rules out.
        (len <= INLINE_MAX).then(|| unsafe { self.ring.slots.bytes(offset, len) })
    }

    /// Steps over an entry with `len` inline bytes.
    #[inline(always)]
    pub(super) fn advance(&mut self, len: usize) {
        let ring = &mut self.ring;
        let (slots, next_lap) = (ring.slots_for(len), ring.position.lap().wrapping_add(1));
        for word in (1..slots).map(|ahead| ring.word(ahead)) {
            if Header(word.load(Relaxed)).lap() == next_lap {
                word.store(Header::blank(next_lap).0, Relaxed);
            }
        }
        ring.position = ring.position.after(slots, ring.limit);
    }

    /// Asks for the line `ahead` slots on.
    #[inline(always)]
    pub(super) fn prefetch(&self, ahead: usize) {
        self.ring.slots.prefetch(self.ring.position.offset() + ahead * SLOT);
    }

    /// Hands back every slot and fragment that has been stepped over. It cannot fail.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        // Pairs with the Acquire in `Writer::refresh`.
        self.ring.cursor.store(self.ring.position.to_cursor(), Release);
    }
}
