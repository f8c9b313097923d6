//! The message layer's part of a rank's notice: what it waits for, and its queues by peer and tag.
//!
//! | Words | Field |
//! |---|---|
//! | 1 | whether the rank can do nothing but wait |
//! | 19 | its [`Record`] |
//! | 4 each | groups: label, peer and queue, count, bytes |

use crate::deadlock::Blocked;
use crate::message::address::{ANY, Key};
use crate::message::waits::{Record, Words};
use crate::message::wire;
use crate::segment::bulletin::MOST_BODY;

const HEAD: usize = 1 + size_of::<Words>() / 8;
/// The groups of each queue.
const GROUPS: usize = 32;
/// The entries of each queue that are looked at.
pub const MOST_SAMPLED: usize = 1 << 16;
const _: () = assert!(HEAD + 3 * 4 * GROUPS <= MOST_BODY);

/// A queue's number in a group.
pub(crate) const PENDING: u32 = 0;
pub(crate) const UNEXPECTED: u32 = 1;
pub(crate) const POSTED: u32 = 2;

/// A table of groups that never allocates. When it is crowded, the first to come stay.
pub struct Census([[[u64; 4]; GROUPS]; 3]);

impl Census {
    pub fn new() -> Self {
        Self([[[0; 4]; GROUPS]; 3])
    }

    pub fn count(&mut self, queue: u32, key: Key, bytes: u64) {
        let name = [key.label, wire::pair(key.peer, queue)];
        let hash = (name[0] ^ name[1].rotate_left(16)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        for probe in 0..8 {
            let group = &mut self.0[queue as usize][(hash as usize + probe) % GROUPS];
            if group[2] == 0 || group[..2] == name {
                *group = [name[0], name[1], group[2] + 1, group[3].saturating_add(bytes)];
                return;
            }
        }
    }

    /// Writes a notice's body, and returns its length.
    pub fn write(&self, is_blocked: bool, record: &Record, body: &mut [u64; MOST_BODY]) -> usize {
        body[0] = is_blocked.into();
        body[1..HEAD].copy_from_slice(&record.0);
        let groups = self.0.as_flattened().iter().filter(|group| group[2] > 0);
        let places = body[HEAD..].as_chunks_mut().0.iter_mut();
        HEAD + 4 * places.zip(groups).map(|(place, group)| *place = *group).count()
    }
}

/// Whether an entry with this tag is the first of a message.
pub(crate) fn begins_message(tag: u8) -> bool {
    matches!(tag, wire::EAGER | wire::HEAD | wire::ANNOUNCE)
}

/// A notice's body, as an outsider reads it.
pub(crate) struct Summary<'a> {
    pub(crate) is_blocked: bool,
    record: Record,
    groups: &'a [[u64; 4]],
}

/// The entries of one queue with one key. `None` is a wildcard.
pub(crate) struct Sample {
    pub(crate) queue: u32,
    pub(crate) peer: Option<usize>,
    pub(crate) context: u32,
    pub(crate) tag: Option<u32>,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
}

impl<'a> Summary<'a> {
    pub(crate) fn read(body: &'a [u64]) -> Option<Self> {
        let (head, groups) = body.split_at_checked(HEAD)?;
        let record = Record(head[1..].try_into().ok()?);
        Some(Self { is_blocked: head[0] == 1, record, groups: groups.as_chunks().0 })
    }

    pub(crate) fn operation(&self, rank: usize) -> Option<Blocked> {
        self.record.blocked(rank)
    }

    pub(crate) fn awaited(&self, ranks: usize) -> Vec<usize> {
        self.record.awaited(ranks).collect()
    }

    pub(crate) fn samples(&self) -> impl Iterator<Item = Sample> {
        self.groups.iter().map(|&[label, place, count, bytes]| {
            let key = Key::labelled(label, place as u32 as usize);
            let (peer, tag) = (key.source(), Some(key.tag()));
            let tag = tag.filter(|&tag| tag != ANY);
            Sample { queue: (place >> 32) as u32, peer, context: key.context(), tag, count, bytes }
        })
    }
}
