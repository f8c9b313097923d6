//! How an operation ended.

use crate::address::{Key, Status};
use crate::collective::{Difference, Failure, Step};
use crate::error::{Error, Result};
use crate::message::wire;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum End {
    Moved,
    Cancelled,
    PeerClosed,
    PeerDied { pid: u32 },
    Corrupt,
}

impl End {
    /// The kind of end, and the message's length or else a dead peer's process ID.
    #[inline(always)]
    pub(super) fn encode(self, len: u64) -> (u8, u64) {
        match self {
            Self::Moved => (0, len),
            Self::Cancelled => (1, 0),
            Self::PeerClosed => (2, 0),
            Self::PeerDied { pid } => (3, pid.into()),
            Self::Corrupt => (4, 0),
        }
    }
}

/// An end with its message's key.
///
/// It is all whole words, because a copy of narrower fields that were just stored would have to
/// wait for the send before them to reach the cache.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Outcome {
    label: u64,
    /// The peer, then the kind of end, then whether the user has been told.
    summary: u64,
    detail: u64,
}

/// The kinds of end that only a collective has.
const OUT_OF_MEMORY: u8 = 5;
const MISMATCH: u8 = 6;

const REPORTED: u64 = 1 << 63;
/// It makes the high half of a record's summary zero only if there is a status, so that C need look at no more.
const CUT_SHORT: u64 = 1 << 62;

impl Outcome {
    #[inline(always)]
    pub(super) fn from_words(label: u64, summary: u64, detail: u64) -> Self {
        Self { label, summary, detail }
    }

    #[inline(always)]
    pub fn of(key: Key, len: u64, end: End) -> Self {
        let (code, detail) = end.encode(len);
        Self::from_words(key.label, wire::pair(key.peer, code.into()), detail)
    }

    /// How a collective with this key and a result of `len` bytes has ended.
    #[inline(always)]
    pub fn of_collective(key: Key, len: usize, result: Step) -> Self {
        let (rank, (code, detail)) = match result {
            Ok(()) => return Self::of(key, len as u64, End::Moved),
            Err(Failure::Closed(rank)) => (rank, End::PeerClosed.encode(0)),
            Err(Failure::Died(rank, pid)) => (rank, End::PeerDied { pid }.encode(0)),
            Err(Failure::Corrupt(rank)) => (rank, End::Corrupt.encode(0)),
            Err(Failure::Mismatch(rank, what, is_cut)) => {
                (rank, (MISMATCH, (what as u64) << 1 | u64::from(is_cut)))
            }
            Err(Failure::Cancelled) => (key.peer as u16, End::Cancelled.encode(0)),
            Err(Failure::OutOfMemory) => (key.peer as u16, (OUT_OF_MEMORY, 0)),
        };
        Self::from_words(key.label, wire::pair(rank.into(), code.into()), detail)
    }

    #[inline(always)]
    fn code(self) -> u8 {
        (self.summary >> 32) as u8
    }

    #[inline(always)]
    pub(super) fn key(self) -> Key {
        Key::labelled(self.label, self.summary as u32 as usize)
    }

    pub(super) fn encoded(self) -> (u8, u64) {
        (self.code(), self.detail)
    }

    /// The result, for a buffer of `room` bytes.
    #[inline(always)]
    pub fn result(self, room: usize) -> Result<Status> {
        let key = self.key();
        if self.code() == 0 && self.detail <= room as u64 {
            Ok(key.status(self.detail))
        } else {
            Err(error(self.code(), key, self.detail, room))
        }
    }

    /// The status, if a message of just `room` bytes has moved.
    #[inline(always)]
    pub fn filling(self, room: usize) -> Option<Status> {
        (self.code() == 0 && self.detail == room as u64).then(|| self.key().status(self.detail))
    }

    pub fn end(self) -> End {
        match self.code() {
            0 => End::Moved,
            1 => End::Cancelled,
            2 => End::PeerClosed,
            3 => End::PeerDied { pid: self.detail as u32 },
            _ => End::Corrupt,
        }
    }

    /// The same for a record, whose buffer has `room` bytes.
    pub(super) fn marked(self, room: usize) -> Self {
        let mark = if self.detail > room as u64 { CUT_SHORT } else { 0 };
        Self { summary: self.summary & !REPORTED | mark, ..self }
    }

    pub(super) fn is_failure(self) -> bool {
        self.code() > 1
    }

    #[inline(always)]
    pub fn is_reported(self) -> bool {
        self.summary & REPORTED != 0
    }

    #[inline(always)]
    pub fn reported(self) -> Self {
        Self { summary: self.summary | REPORTED, ..self }
    }
}

#[cold]
fn error(code: u8, key: Key, detail: u64, room: usize) -> Error {
    let rank = key.rank();
    match code {
        0 => Error::Truncated { rank, tag: key.tag(), len: detail, room },
        1 => Error::Cancelled,
        2 => Error::PeerClosed { rank },
        3 => Error::PeerDied { rank, pid: detail as u32 },
        OUT_OF_MEMORY => Error::OutOfMemory { what: "a collective, which this rank has given up" },
        MISMATCH => {
            let what = Difference::numbered((detail >> 1) as u8).name();
            Error::Mismatch { rank, what, is_cut: detail & 1 == 1 }
        }
        _ => wire::garbled(rank),
    }
}
