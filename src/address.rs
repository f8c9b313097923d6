//! Where a message goes, what a receive wants, and what it got.

use crate::error::{Error, Result};

/// The wildcard, in a [`Key`]. As a context, it is the barrier's.
pub(crate) const ANY: u32 = u32::MAX;

/// Where a message goes. `(rank, tag)` converts to one, in context 0.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[must_use]
pub struct Address {
    rank: usize,
    tag: u32,
    context: u32,
}

impl Address {
    /// A rank and a tag, in context 0. Tags and contexts may be anything below `u32::MAX`.
    #[inline]
    pub const fn new(rank: usize, tag: u32) -> Self {
        Self { rank, tag, context: 0 }
    }

    /// Moves to another context. A message only ever matches a receive in its own.
    #[inline]
    pub const fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    #[inline(always)]
    pub(crate) fn key(self, ranks: usize) -> Result<Key> {
        Pattern::from(self).key(ranks)
    }
}

impl From<Address> for Pattern {
    #[inline(always)]
    fn from(Address { rank, tag, context }: Address) -> Self {
        Self { source: Some(rank), tag: Some(tag), context }
    }
}

impl From<(usize, u32)> for Address {
    #[inline]
    fn from((rank, tag): (usize, u32)) -> Self {
        Self::new(rank, tag)
    }
}

/// Which messages a receive or probe matches. `(source, tag)` converts to one, in context 0.
///
/// ```
/// # use shmfifo::message::Pattern;
/// let from_anyone = Pattern::ANY.tag(7);
/// assert_eq!(from_anyone.source(3), (3, 7).into());
/// ```
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[must_use]
pub struct Pattern {
    source: Option<usize>,
    tag: Option<u32>,
    context: u32,
}

impl Pattern {
    /// Any source and any tag, in context 0.
    pub const ANY: Self = Self { source: None, tag: None, context: 0 };

    /// Only from this rank.
    #[inline]
    pub const fn source(self, rank: usize) -> Self {
        Self { source: Some(rank), ..self }
    }

    /// Only with this tag.
    #[inline]
    pub const fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// In this context.
    #[inline]
    pub const fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// Its key, if it can be used among so many ranks.
    #[inline(always)]
    pub(crate) fn checked(self, ranks: usize) -> Option<Key> {
        if self.source.is_some_and(|rank| rank >= ranks)
            || self.tag == Some(ANY)
            || self.context == ANY
        {
            std::hint::cold_path();
            return None;
        }
        let peer = self.source.map_or(ANY, |rank| rank as u32);
        Some(Key::new(self.context, self.tag.unwrap_or(ANY), peer))
    }

    #[inline(always)]
    pub(crate) fn key(self, ranks: usize) -> Result<Key> {
        match (self.checked(ranks), self.source) {
            (Some(key), _) => Ok(key),
            (None, Some(rank)) if rank >= ranks => Err(Error::NoSuchRank { rank, ranks }),
            _ => Err(reserved()),
        }
    }
}

#[cold]
fn reserved() -> Error {
    let why = format!("a tag or context cannot be {ANY}: it takes 0 to {}", ANY - 1);
    Error::Argument { why }
}

impl From<(usize, u32)> for Pattern {
    #[inline]
    fn from((source, tag): (usize, u32)) -> Self {
        Self::ANY.source(source).tag(tag)
    }
}

/// A message that was received, probed or sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The other rank: a receive's source, or a send's destination.
    pub rank: usize,
    /// The message's tag.
    pub tag: u32,
    /// The message's length in bytes, or in items for a [typed](crate::message::Typed) call.
    pub len: usize,
}

/// A checked address or pattern.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Key {
    /// The context in the low half and the tag in the high one, as they travel in a lane.
    pub(crate) label: u64,
    /// The other rank.
    pub(crate) peer: u32,
}

/// The bits of a label that hold the tag.
const TAG_BITS: u64 = (ANY as u64) << 32;

/// The wildcards that a pattern can have, as bits. They combine in four ways.
pub(crate) const ANY_TAG: usize = 1;
pub(crate) const ANY_SOURCE: usize = 2;

impl Key {
    #[inline(always)]
    pub(crate) fn new(context: u32, tag: u32, peer: u32) -> Self {
        Self { label: u64::from(context) | u64::from(tag) << 32, peer }
    }

    #[inline(always)]
    pub(crate) fn labelled(label: u64, rank: usize) -> Self {
        Self { label, peer: rank as u32 }
    }

    #[inline(always)]
    pub(crate) fn context(self) -> u32 {
        self.label as u32
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u32 {
        (self.label >> 32) as u32
    }

    /// Whether this pattern matches the `message`, which has no wildcards.
    #[inline(always)]
    pub(crate) fn matches(self, message: Self) -> bool {
        let is_wild = |label| {
            std::hint::cold_path();
            label == message.label | TAG_BITS
        };
        (self.label == message.label || is_wild(self.label))
            && (self.peer == message.peer || self.peer == ANY)
    }

    pub(crate) fn wildcards(self) -> usize {
        usize::from(self.tag() == ANY) * ANY_TAG + usize::from(self.peer == ANY) * ANY_SOURCE
    }

    #[inline(always)]
    pub(crate) fn with_wildcards(self, wildcards: usize) -> Self {
        let label = if wildcards & ANY_TAG == 0 { self.label } else { self.label | TAG_BITS };
        Self { label, peer: if wildcards & ANY_SOURCE == 0 { self.peer } else { ANY } }
    }

    #[inline(always)]
    pub(crate) fn rank(self) -> usize {
        self.peer as usize
    }

    /// The rank, unless it is the wildcard.
    #[inline(always)]
    pub(crate) fn source(self) -> Option<usize> {
        (self.peer != ANY).then_some(self.rank())
    }

    #[inline(always)]
    pub(crate) fn status(self, len: u64) -> Status {
        Status { rank: self.rank(), tag: self.tag(), len: len.try_into().unwrap_or(usize::MAX) }
    }
}
