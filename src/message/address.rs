//! Where a message goes, what a receive wants, and what it got.

use crate::error::{Error, Result};

/// The wildcard, in a [`Key`]. As a context, it is the barrier's.
pub(super) const ANY: u32 = u32::MAX;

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
    pub(super) fn key(self, ranks: usize) -> Result<Key> {
        Pattern { source: Some(self.rank), tag: Some(self.tag), context: self.context }.key(ranks)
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

    #[inline(always)]
    pub(super) fn key(self, ranks: usize) -> Result<Key> {
        match self.source {
            Some(rank) if rank >= ranks => Err(Error::NoSuchRank { rank, ranks }),
            _ if self.tag == Some(ANY) || self.context == ANY => Err(reserved()),
            source => Ok(Key {
                context: self.context,
                tag: self.tag.unwrap_or(ANY),
                peer: source.map_or(ANY, |rank| rank as u32),
            }),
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
    /// The message's length in bytes.
    pub len: usize,
}

/// A checked address or pattern.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Key {
    pub(super) context: u32,
    pub(super) tag: u32,
    /// The other rank.
    pub(super) peer: u32,
}

impl Key {
    /// Whether this pattern matches the `message`, which has no wildcards.
    #[inline(always)]
    pub(super) fn matches(self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == ANY)
            && (self.peer == message.peer || self.peer == ANY)
    }

    /// Which wildcards this has: 1 for the tag, plus 2 for the peer.
    pub(super) fn wildcards(self) -> usize {
        usize::from(self.tag == ANY) | usize::from(self.peer == ANY) << 1
    }

    pub(super) fn with_wildcards(self, wildcards: usize) -> Self {
        let tag = if wildcards & 1 == 0 { self.tag } else { ANY };
        Self { tag, peer: if wildcards & 2 == 0 { self.peer } else { ANY }, ..self }
    }

    #[inline(always)]
    pub(super) fn rank(self) -> usize {
        self.peer as usize
    }

    /// The rank, unless it is the wildcard.
    #[inline(always)]
    pub(super) fn source(self) -> Option<usize> {
        (self.peer != ANY).then_some(self.rank())
    }

    #[inline(always)]
    pub(super) fn status(self, len: u64) -> Status {
        Status { rank: self.rank(), tag: self.tag, len: len.try_into().unwrap_or(usize::MAX) }
    }
}
