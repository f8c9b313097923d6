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

use super::slot::{HEADER, Header, INLINE_MAX, Kind, Position, SINGLE_MAX, span};
use crate::segment::Member;
use crate::segment::counters::{CounterRow, pair};
use crate::segment::layout::{SLOT, lane};
use crate::segment::memory::{AtomicU32, AtomicU64, Bytes, BytesMut, Region, Word};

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

    /// The header word at the position.
    #[inline(always)]
    fn head(&self) -> &AtomicU64 {
        self.head_at(self.position)
    }

    /// The same, for a copy of the position.
    #[inline(always)]
    fn head_at(&self, position: Position) -> &AtomicU64 {
        // SAFETY: a position's index is always below the limit, and slots are aligned.
        unsafe { self.slots.u64_unchecked(position.offset()) }
    }

    /// The header word that lies `ahead` slots past the position.
    #[inline(always)]
    fn word(&self, ahead: u32) -> &AtomicU64 {
        self.slots.u64_at(self.position.offset() + ahead as usize * SLOT)
    }

    /// The slots that `len` inline bytes take at the position.
    #[inline(always)]
    fn slots_for(&self, len: usize) -> u32 {
        if len <= SINGLE_MAX { 1 } else { self.position.slots(span(len), self.limit) }
    }
}

/// The sending end.
///
/// A send stores nothing here but the position. Stores queue behind one that waits for its line,
/// so the fewer a send makes, the more sends overlap.
pub(super) struct Writer {
    ring: Ring,
    /// The cursor, as last read.
    seen: Position,
    /// Slots of this lap below this index are known to be free. Zero until the lane is opened, and
    /// while slots are reserved, so that the next send takes the long way.
    end: u32,
    /// Slots taken by a reservation that was not committed.
    reserved: u32,
    /// The entries published since anything was received, up to `STREAM`.
    pub(super) run: u32,
    pub(super) counters: CounterRow,
}

/// This many entries in a row are a stream, and not one side of a conversation.
const STREAM: u32 = 2;

/// The cursor is somewhere that the reader cannot be.
pub(super) struct BadCursor;

impl Writer {
    pub(super) fn new(member: &Member, receiver: usize) -> Self {
        let ring = Ring::new(member, member.rank(), receiver);
        let counters = CounterRow::of(member, receiver);
        Self { ring, seen: Position::START, end: 0, reserved: 0, run: 0, counters }
    }

    /// Lets sends in, once the lane's memory may be touched.
    pub(super) fn open(&mut self) {
        self.find_end();
    }

    /// Whether an entry with `len` inline bytes is known to fit.
    #[inline(always)]
    pub(super) fn has_room(&self, len: usize) -> bool {
        len <= INLINE_MAX && self.ring.position.index() + self.ring.slots_for(len) <= self.end
    }

    /// The most inline bytes that are known to fit. There must be room for some.
    pub(super) fn capacity(&self) -> usize {
        if self.has_room(INLINE_MAX) {
            INLINE_MAX
        } else {
            (self.end - self.ring.position.index()) as usize * SLOT - HEADER
        }
    }

    /// Reads the cursor.
    pub(super) fn refresh(&mut self) -> Result<(), BadCursor> {
        self.blank_lent(1);
        // Pairs with the Release in `Reader::release`.
        let cursor = Position::from_cursor(self.ring.cursor.load(Acquire));
        self.ring.position.ahead_of(cursor, self.ring.limit).ok_or(BadCursor)?;
        if std::mem::replace(&mut self.seen, cursor) != cursor {
            self.counters.stall(pair::NO_ROOM, false);
        }
        self.find_end();
        Ok(())
    }

    /// Whether the oldest unread entry still has its header. If not, the reader waits for ever.
    pub(super) fn is_intact(&self) -> bool {
        let cursor = Position::from_cursor(self.ring.cursor.load(Relaxed));
        // A cursor older than the last one read could not be loaded, and only we write headers.
        match self.ring.position.ahead_of(cursor, self.ring.limit) {
            None => false,
            Some(0) => true,
            Some(_) => {
                Header(self.ring.slots.u64_at(cursor.offset()).load(Relaxed)).lap() == cursor.lap()
            }
        }
    }

    /// The cursor, if a refresh would find it moved.
    pub(super) fn news(&self) -> Option<u32> {
        Some(self.ring.cursor.load(Relaxed)).filter(|&cursor| cursor != self.seen.to_cursor())
    }

    #[inline(always)]
    fn find_end(&mut self) {
        let same_lap = self.seen.lap() == self.ring.position.lap();
        self.end = if same_lap { self.ring.limit } else { self.seen.index() };
    }

    /// Whether the reader was known, at the last refresh, to have read everything.
    pub(super) fn is_drained(&self) -> bool {
        self.seen == self.ring.position
    }

    /// Whether several entries have been published since anything was received.
    pub(super) fn is_in_stream(&self) -> bool {
        self.run == STREAM
    }

    /// Identifies the entry published last, for [`has_returned`](Self::has_returned).
    pub(super) fn mark(&self) -> Position {
        self.ring.position
    }

    pub(super) fn has_returned(&self, mark: Position) -> bool {
        self.seen.has_reached(mark)
    }

    /// The bytes of the next entry, which must be published with this length.
    #[inline(always)]
    pub(super) fn inline(&mut self, len: usize) -> BytesMut<'_> {
        assert!(self.has_room(len));
        // SAFETY: the overhang leaves room for the longest entry after any slot. These slots are
        // free, so the reader touches only the first one's header word.
        unsafe { self.ring.slots.bytes_mut(self.ring.position.offset() + HEADER, len) }
    }

    /// Sets aside `len` bytes for a caller who may [commit](Self::take_back) fewer, or none.
    pub(super) fn reserve(&mut self, len: usize) {
        assert!(self.has_room(len));
        (self.reserved, self.end) = (self.ring.slots_for(len), 0);
    }

    /// The bytes that are reserved.
    pub(super) fn reserved(&mut self, len: usize) -> BytesMut<'_> {
        assert!(len <= INLINE_MAX && self.ring.slots_for(len) <= self.reserved);
        // SAFETY: as in `inline`; `reserve` found these slots free, and nothing was published since.
        unsafe { self.ring.slots.bytes_mut(self.ring.position.offset() + HEADER, len) }
    }

    /// Ends a reservation of which `len` bytes will be published.
    pub(super) fn take_back(&mut self, len: usize) {
        self.blank_lent(self.ring.slots_for(len));
        self.find_end();
    }

    /// The borrower may have left something like a header in slots that no entry covers.
    fn blank_lent(&mut self, from: u32) {
        for ahead in from..std::mem::take(&mut self.reserved) {
            self.ring.word(ahead).store(Header::blank(self.ring.position.lap()).0, Relaxed);
        }
    }

    /// Hands the reader the next entry, which covers `inline` bytes of the lane and must fit.
    #[inline(always)]
    pub(super) fn publish(&mut self, tag: u8, len: usize, kind: Kind, inline: usize) {
        self.fill_and_publish((tag, len, kind), inline, |_| ());
    }

    /// Has `fill` write an entry of one slot, which must be free, and publishes it.
    #[inline(always)]
    pub(super) fn write_single(&mut self, tag: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        assert!(len <= SINGLE_MAX && self.has_room(0));
        self.fill_and_publish(
            (tag, len, Kind::Inline),
            0,
            #[inline(always)]
            |ring| {
                // SAFETY: as in `inline`.
                fill(&mut unsafe { ring.slots.bytes_mut(ring.position.offset() + HEADER, len) });
            },
        );
    }

    /// What is read before `fill` need not be read again after its stores.
    #[inline(always)]
    fn fill_and_publish(
        &mut self,
        (tag, len, kind): (u8, usize, Kind),
        inline: usize,
        fill: impl FnOnce(&mut Ring),
    ) {
        let ring = &mut self.ring;
        let (position, slots) = (ring.position, ring.slots_for(inline));
        let header = Header::new(position.lap(), tag, len, kind);
        fill(ring);
        // Pairs with the Acquire in `Reader::published`.
        ring.head_at(position).store(header.0, Release);
        ring.position = position.after(slots, ring.limit);
        if slots > 1 {
            self.counters.add(pair::EXTRA_SLOTS, u64::from(slots - 1));
        }
        if position.index() + slots >= ring.limit {
            std::hint::cold_path();
            self.counters.add(pair::LAPS, 1);
            self.find_end();
            return;
        }
        // Far enough ahead to be in time, and no further: the reader's CPU prefetches too, and
        // takes back any line that we own for long.
        let ahead = 2 + 2 * slots;
        if self.run < STREAM {
            // Writing ahead would slow a lone entry.
            self.run += 1;
            if self.run == STREAM {
                self.own(1, ahead);
            } else if slots > 1 {
                self.own(1, slots);
            }
        } else if position.index() + ahead + slots <= self.end {
            for slot in ahead..ahead + slots {
                ring.slots.prefetch_for_write(position.offset() + slot as usize * SLOT);
            }
        }
    }

    /// Asks for the lines that lie `from..to` slots past the position, as far as they are free.
    #[inline(never)]
    fn own(&self, from: u32, to: u32) {
        let index = self.ring.position.index();
        for slot in index + from..self.end.min(index + to) {
            self.ring.slots.prefetch_for_write(slot as usize * SLOT);
        }
    }
}

/// Whether another pair's lane has nothing unread. The answer holds only if both stood still.
pub(crate) fn lane_is_empty(member: &Member, sender: usize, receiver: usize) -> bool {
    let mut ring = Ring::new(member, sender, receiver);
    let cursor = Position::from_cursor(ring.cursor.load(Relaxed));
    cursor.index() < ring.limit && {
        ring.position = cursor;
        Header(ring.head().load(Relaxed)).lap() != cursor.lap()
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

    pub(super) fn position(&self) -> Position {
        self.ring.position
    }

    /// The header of the next entry, if it has been published.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Header> {
        Self::published(self.ring.head(), self.ring.position)
    }

    #[inline(always)]
    fn published(head: &AtomicU64, position: Position) -> Option<Header> {
        // Pairs with the Release in `Writer::publish`.
        let header = Header(head.load(Acquire));
        (header.lap() == position.lap()).then_some(header)
    }

    /// The next header's word and what it holds, unless that has been published.
    #[inline(always)]
    pub(super) fn vacancy(&self) -> Option<(&AtomicU64, u64)> {
        let (head, position) = (self.ring.head(), self.ring.position);
        Some((head, head.load(Relaxed))).filter(|&(_, word)| Header(word).lap() != position.lap())
    }

    /// Spins for the next header.
    #[inline(always)]
    pub(super) fn spin(&self, mut give_up: impl FnMut() -> bool) -> Option<Header> {
        let (head, position) = (self.ring.head(), self.ring.position);
        loop {
            match Self::published(head, position) {
                None if !give_up() => {
                    self.fetch_second();
                    // A loop that never pauses takes longer to leave, and longer to get the rest.
                    std::hint::spin_loop();
                }
                found => return found,
            }
        }
    }

    /// Spins for an entry of one slot and, if `take` accepts it, steps over it and releases it.
    #[inline(always)]
    pub(super) fn catch<T>(
        &mut self,
        give_up: impl FnMut() -> bool,
        take: impl FnOnce(u8, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let next = self.ring.position.after(1, self.ring.limit);
        let header = self.spin(give_up).filter(|header| header.is_single())?;
        let taken = take(header.tag(), &self.inline(header.inline_len()))?;
        self.ring.position = next;
        self.release();
        Some(taken)
    }

    /// The `len` bytes after a header that `peek` returned.
    #[inline(always)]
    pub(super) fn inline(&self, len: usize) -> Bytes<'_> {
        assert!(len <= INLINE_MAX);
        // SAFETY: the overhang leaves room for the longest entry after any slot. The entry is
        // ours until `release`, which this borrow of `self` rules out.
        unsafe { self.ring.slots.bytes(self.ring.position.offset() + HEADER, len) }
    }

    /// Keeps asking for the line after the header's, or it would come a whole miss later.
    #[inline(always)]
    pub(super) fn fetch_second(&self) {
        self.ring.slots.prefetch(self.ring.position.offset() + SLOT);
    }

    /// Asks at once for the other lines of an entry with `len` inline bytes.
    #[inline(always)]
    pub(super) fn fetch(&self, len: usize) {
        for slot in 1..span(len) as usize {
            self.ring.slots.prefetch(self.ring.position.offset() + slot * SLOT);
        }
    }

    /// Steps over an entry with `len` inline bytes.
    #[inline(always)]
    pub(super) fn advance(&mut self, len: usize) {
        let ring = &mut self.ring;
        let (slots, next_lap) = (ring.slots_for(len), ring.position.lap().wrapping_add(1));
        for ahead in 1..slots as usize {
            // SAFETY: an entry's slots end at the limit, and are aligned.
            let word = unsafe { ring.slots.u64_unchecked(ring.position.offset() + ahead * SLOT) };
            if Header(word.load(Relaxed)).lap() == next_lap {
                std::hint::cold_path();
                word.store(Header::blank(next_lap).0, Relaxed);
            }
        }
        ring.position = ring.position.after(slots, ring.limit);
    }

    /// Hands back every slot and fragment that has been stepped over. It cannot fail.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        // Pairs with the Acquire in `Writer::refresh`.
        self.ring.cursor.store(self.ring.position.to_cursor(), Release);
    }
}
