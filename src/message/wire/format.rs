//! What the message layer puts in fragments. A fragment's tag is its kind.
//!
//! | Kind | Bytes |
//! |---|---|
//! | `EAGER` | context, tag, a whole payload |
//! | `HEAD` | context, tag, length, the start of a payload |
//! | `MORE` | more of the payload that the last `HEAD` began |
//! | `DATA` | receive, offset, part of a rendezvous |
//! | any other | a [`Control`], as five 64-bit words |
//!
//! Numbers are little-endian. `send` and `recv` are operations' numbers at their own ranks.

use crate::error::Error;

pub const EAGER: u8 = 0;
pub const HEAD: u8 = 1;
pub const MORE: u8 = 2;
pub const DATA: u8 = 3;
pub const ANNOUNCE: u8 = 4;

/// Whether a fragment of this kind is the first of a message.
pub fn begins_message(kind: u8) -> bool {
    matches!(kind, EAGER | HEAD | ANNOUNCE)
}

#[cold]
pub fn garbled(rank: usize) -> Error {
    Error::Corrupt { rank, what: "a message that makes no sense" }
}

#[inline(always)]
pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// Splits `N` words from the front of `bytes`.
#[inline(always)]
pub fn split<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (words, rest) = bytes.split_at_checked(8 * N)?;
    Some((std::array::from_fn(|n| u64::from_le_bytes(words.as_chunks().0[n])), rest))
}

/// How the bytes of a rendezvous are copied.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Method {
    /// Through fragments, each side copying while the other does.
    Pipeline,
    /// The same, where the receiver's stores are non-temporal: for buffers that are in no cache.
    Uncached,
    /// The kernel copies once: the receiver reads the first half while the sender writes the other.
    Shared,
    /// The receiver reads it all with the kernel, and sends no `Pull`.
    Read,
}

impl Method {
    const PULLED: [Self; 3] = [Self::Pipeline, Self::Uncached, Self::Shared];

    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Shared | Self::Read)
    }
}

/// How to reach a rank's memory with the kernel copy. The rank publishes it on its board.
#[derive(Clone, Copy)]
pub struct Identity {
    pub pid: u64,
    pub cookie_address: u64,
    pub cookie: u64,
}

/// An operation at the other rank, and its buffer's address, which is zero if it has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remote {
    pub op: u32,
    pub address: u64,
    /// Whether it is a send that its sender may take back, until its ticket has been taken.
    pub has_ticket: bool,
}

impl Remote {
    pub fn new(op: u32, address: u64) -> Self {
        Self { op, address, has_ticket: false }
    }

    fn first_word(self) -> u64 {
        pair(self.op, self.has_ticket.into())
    }
}

/// Why an eager send has been announced, and not sent. Its receiver fetches it without a receive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deferred {
    /// The pool had no room for it. The sender has spent credit on its bytes.
    ForRoom,
    /// The sender had no credit for its bytes. `worked` is as in [`Control::Parked`].
    ForCredit { worked: u32 },
}

/// What a parked sender needs to go on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    /// The credit for its oldest send.
    pub credit: u64,
    /// Whether all its sends are too long for a loan on a guess.
    pub are_long: bool,
}

/// What an offer says of its send.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traits {
    /// Whether it is also the oldest parked send in its context.
    pub is_first: bool,
    /// Whether credit alone would have ended it.
    pub is_eager: bool,
    /// Whether a probe asked for it.
    pub is_for_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    /// A rendezvous begins. It is ordered and charged like an eager message.
    Announce { label: u64, len: u64, remote: Remote, deferred: Option<Deferred> },
    /// Read this eager message now, if a receive wants it and the ticket can be taken. It is charged nothing.
    Invite { label: u64, len: u64, remote: Remote, ticket: u64 },
    /// Send `start..end`. If there is an `address`, that is the receive's buffer, and the two ranks
    /// take these bytes from their counter. The receiver reads what comes before `start`.
    Pull { send: u32, recv: u32, start: u64, end: u64, address: u64, method: Method },
    /// The receiver, which has read some of the sender's buffer or wants none, is done with it. It has
    /// still to be sent the stretch that it could not read.
    Release { send: u32, unread: (u64, u64) },
    /// The sender has written `len` bytes to the receive's buffer.
    Written { recv: u32, len: u64 },

    /// The sender is out of credit, and sends no message until it is resumed. Since it last said
    /// so, it has `worked` for this many microseconds without waiting for credit or room.
    Parked { need: Need, worked: u32 },
    /// What the parked sends need has changed. From a sender that is not parked, it asks for
    /// a wider share.
    Need { need: Need },
    /// There is credit. Every offer is void.
    Resume,
    /// Offer the oldest parked send that matches.
    Ask { label: u64, is_probe: bool },
    /// This is the oldest parked send with its tag.
    Offer { label: u64, len: u64, remote: Remote, traits: Traits },
    /// The offer has matched, and goes on as if announced.
    Take { send: u32 },
    /// The offer has not matched. With `again`, it soon may.
    Decline { send: u32, again: bool },

    /// Give back unspent credit.
    Recall,
    /// The answer to `Recall`: the sender has given up this much.
    Return { credit: u64 },
    /// Forget this announcement, offer or probed send, unless it has matched.
    Cancel { label: u64, send: u32 },
    /// The send is forgotten, and no receive will get it.
    Cancelled { send: u32 },
    /// The sender has retired the group with this id, and begun this `era` of its cells. The receiver may still
    /// have some `cells` of the group, for each of which there is a bit.
    EndMarker { group: u32, era: u32, cells: u64 },
    /// The sender has filled or given back a cell that the receiver may be waiting for.
    Nudge,
}

impl Control {
    /// The fragment's tag and words. Operations' numbers are always in the first word.
    pub fn encode(self) -> (u8, [u64; 5]) {
        match self {
            Self::Announce { label, len, remote, deferred } => {
                let deferred = match deferred {
                    None => 0,
                    Some(Deferred::ForRoom) => 1,
                    Some(Deferred::ForCredit { worked }) => pair(2, worked),
                };
                (ANNOUNCE, [remote.first_word(), label, len, remote.address, deferred])
            }
            Self::Pull { send, recv, start, end, address, method } => {
                (5, [pair(send, recv), start, end, address, method as u64])
            }
            Self::Release { send, unread } => (6, [send.into(), unread.0, unread.1, 0, 0]),
            Self::Written { recv, len } => (7, [pair(0, recv), len, 0, 0, 0]),
            Self::Parked { need, worked } => {
                (8, [0, need.credit, need.are_long.into(), worked.into(), 0])
            }
            Self::Need { need } => (9, [0, need.credit, need.are_long.into(), 0, 0]),
            Self::Invite { label, len, remote, ticket } => {
                (10, [remote.first_word(), label, len, remote.address, ticket])
            }
            Self::Resume => (11, [0; 5]),
            Self::Ask { label, is_probe } => (12, [0, label, is_probe.into(), 0, 0]),
            Self::Offer { label, len, remote, traits } => {
                let Traits { is_first, is_eager, is_for_probe } = traits;
                let traits =
                    u64::from(is_first) | u64::from(is_eager) << 1 | u64::from(is_for_probe) << 2;
                (13, [remote.first_word(), label, len, remote.address, traits])
            }
            Self::Take { send } => (14, [send.into(), 0, 0, 0, 0]),
            Self::Decline { send, again } => (15, [send.into(), again.into(), 0, 0, 0]),
            Self::Recall => (16, [0; 5]),
            Self::Return { credit } => (17, [0, credit, 0, 0, 0]),
            Self::Cancel { label, send } => (18, [send.into(), label, 0, 0, 0]),
            Self::Cancelled { send } => (19, [send.into(), 0, 0, 0, 0]),
            Self::EndMarker { group, era, cells } => (20, [era.into(), group.into(), cells, 0, 0]),
            Self::Nudge => (21, [0; 5]),
        }
    }

    pub fn decode(tag: u8, bytes: &[u8]) -> Option<Self> {
        let ([ops, a, b, c, d], _) = split(bytes)?;
        let (send, recv) = (ops as u32, (ops >> 32) as u32);
        let remote = Remote { op: send, address: c, has_ticket: recv != 0 };
        let need = Need { credit: a, are_long: b != 0 };
        Some(match tag {
            ANNOUNCE => {
                let for_credit = Deferred::ForCredit { worked: (d >> 32) as u32 };
                let all = [None, Some(Deferred::ForRoom), Some(for_credit)];
                Self::Announce { label: a, len: b, remote, deferred: *all.get(d as u32 as usize)? }
            }
            5 => {
                let method = *Method::PULLED.get(usize::try_from(d).ok()?)?;
                Self::Pull { send, recv, start: a, end: b, address: c, method }
            }
            6 => Self::Release { send, unread: (a, b) },
            7 => Self::Written { recv, len: a },
            8 => Self::Parked { need, worked: c as u32 },
            9 => Self::Need { need },
            10 => Self::Invite { label: a, len: b, remote, ticket: d },
            11 => Self::Resume,
            12 => Self::Ask { label: a, is_probe: b != 0 },
            13 => {
                let [is_first, is_eager, is_for_probe] = [1, 2, 4].map(|bit| d & bit != 0);
                let traits = Traits { is_first, is_eager, is_for_probe };
                Self::Offer { label: a, len: b, remote, traits }
            }
            14 => Self::Take { send },
            15 => Self::Decline { send, again: a != 0 },
            16 => Self::Recall,
            17 => Self::Return { credit: a },
            18 => Self::Cancel { label: a, send },
            19 => Self::Cancelled { send },
            20 => Self::EndMarker { group: a as u32, era: send, cells: b },
            21 => Self::Nudge,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_control_reads_back_and_nothing_else_reads() {
        let (mut random, mut kinds) = (fastrand::Rng::with_seed(3), 0);
        for tag in 0..=u8::MAX {
            let words = [random.u64(..), random.u64(..), random.u64(..), random.u64(..), 1];
            let bytes = words.map(u64::to_le_bytes).concat();
            assert_eq!(Control::decode(tag, &bytes[1..]), None);
            let Some(control) = Control::decode(tag, &bytes) else { continue };
            let (encoded_tag, words) = control.encode();
            let bytes = words.map(u64::to_le_bytes).concat();
            assert_eq!((encoded_tag, Control::decode(tag, &bytes)), (tag, Some(control)));
            kinds += 1;
        }
        assert_eq!(kinds, 18);
    }
}
