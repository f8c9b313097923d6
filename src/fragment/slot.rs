//! The words of the lane protocol: a place in a lane, and the header that starts an entry.

use crate::segment::layout::{MAX_SPAN, SLOT};

/// The bytes of a slot that its header takes.
pub(super) const HEADER: usize = 8;
/// The most bytes that fit one slot.
pub(super) const SINGLE_MAX: usize = SLOT - HEADER;
/// The most bytes that travel in the lane itself.
pub(crate) const INLINE_MAX: usize = MAX_SPAN * SLOT - HEADER;

/// The slots that a header and `len` bytes cover.
#[inline(always)]
pub(super) fn span(len: usize) -> u32 {
    (HEADER + len).div_ceil(SLOT) as u32
}

/// A lap in the high half and a slot's index in the low half.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Position(u32);

impl Position {
    /// Lanes start on the last lap before the count wraps, so that every job tests the wrap.
    pub(super) const START: Self = Self(0xffff_0000);

    #[inline(always)]
    pub(super) fn lap(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        self.0 & 0xffff
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.index() as usize * SLOT
    }

    /// The slots that an entry of `span` takes here. What passes the lane's end lies in the
    /// overhang, which is free whenever the last slot is.
    #[inline(always)]
    pub(super) fn slots(self, span: u32, limit: u32) -> u32 {
        span.min(limit - self.index())
    }

    #[inline(always)]
    pub(super) fn after(self, slots: u32, limit: u32) -> Self {
        if self.index() + slots < limit {
            Self(self.0 + slots)
        } else {
            std::hint::cold_path();
            Self((self.0 | 0xffff).wrapping_add(1))
        }
    }

    /// How far `self` is ahead of `cursor`, if a cursor can be there at all.
    pub(super) fn ahead_of(self, cursor: Self, limit: u32) -> Option<u32> {
        let laps = u32::from(self.lap().wrapping_sub(cursor.lap()));
        let slots = (laps * limit + self.index()).checked_sub(cursor.index())?;
        (cursor.index() < limit && slots <= limit).then_some(slots)
    }

    /// Whether `self` is at or past `other`, which must be within a few laps.
    pub(super) fn has_reached(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() >= 0
    }

    /// The position as it is stored, where zero is the start.
    #[inline(always)]
    pub(super) fn to_cursor(self) -> u32 {
        self.0 ^ Self::START.0
    }

    pub(super) fn from_cursor(cursor: u32) -> Self {
        Self(cursor ^ Self::START.0)
    }
}

/// Where an entry's bytes are.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Kind {
    /// After the header.
    Inline,
    /// In the fragment of the sender's pool that has this number.
    Fragment(u16),
    /// The same, and the receiver keeps the fragment: see [`reply_buffer`](super::reply_buffer).
    ReplyBuffer(u16),
    /// In the reply buffer of the receiver's own pool that has this number.
    Reply(u16),
    /// After the header, with more to follow in later entries.
    Piece,
    /// After the header, completing the pieces before it.
    LastPiece,
}

impl Kind {
    /// Whether the bytes are in a pool, and not in the lane.
    #[inline(always)]
    pub(super) fn is_in_pool(self) -> bool {
        matches!(self, Self::Fragment(_) | Self::ReplyBuffer(_) | Self::Reply(_))
    }
}

/// From the low bit: lap (16), tag (8), length (22), kind (2), fragment (16).
///
/// Reply buffers have the kinds of pieces, and one more than their number, where a piece has zero.
#[derive(Clone, Copy)]
pub(super) struct Header(pub(super) u64);

impl Header {
    #[inline(always)]
    pub(super) fn new(lap: u16, tag: u8, len: usize, kind: Kind) -> Self {
        let kind = match kind {
            Kind::Inline => 0,
            Kind::Fragment(number) => 1 | u64::from(number) << 2,
            Kind::Piece => 2,
            Kind::LastPiece => 3,
            Kind::ReplyBuffer(number) => 2 | (u64::from(number) + 1) << 2,
            Kind::Reply(number) => 3 | (u64::from(number) + 1) << 2,
        };
        Self(u64::from(lap) | u64::from(tag) << 16 | (len as u64) << 24 | kind << 46)
    }

    /// A word that will not pass for a header on `lap`.
    pub(super) fn blank(lap: u16) -> Self {
        Self(u64::from(lap.wrapping_sub(1)))
    }

    #[inline(always)]
    pub(super) fn lap(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub(super) fn tag(self) -> u8 {
        (self.0 >> 16) as u8
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.0 >> 24) as usize & 0x3f_ffff
    }

    /// Whether the entry is inline and within one slot, in one comparison.
    #[inline(always)]
    pub(super) fn is_single(self) -> bool {
        self.0 >> 24 <= SINGLE_MAX as u64
    }

    /// Whether the entry is inline and of a possible length, likewise.
    #[inline(always)]
    pub(super) fn is_inline(self) -> bool {
        self.0 >> 24 <= INLINE_MAX as u64
    }

    /// The length of an entry that `is_inline`.
    #[inline(always)]
    pub(super) fn inline_len(self) -> usize {
        (self.0 >> 24) as usize
    }

    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        match (self.0 >> 46 & 3, (self.0 >> 48) as u16) {
            (0, _) => Kind::Inline,
            (1, number) => Kind::Fragment(number),
            (2, 0) => Kind::Piece,
            (2, number) => Kind::ReplyBuffer(number - 1),
            (_, 0) => Kind::LastPiece,
            (_, number) => Kind::Reply(number - 1),
        }
    }
}
