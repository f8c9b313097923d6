//! The message layer's part of a rank's notice: what it waits for, and its queues by peer and tag.
//!
//! | Words | Field |
//! |---|---|
//! | 1 | whether the rank can do nothing but wait |
//! | 19 | its [`Record`] |
//! | 4 each | groups: label, peer and queue, count, bytes |

use super::board::Words;
use super::op::{Kind, Stage};
use super::proof::Record;
use super::{Engine, Goal, State, wire};
use crate::deadlock::Blocked;
use crate::message::address::{ANY, Key};
use crate::segment::bulletin::MOST_BODY;
use crate::segment::tally::totals;

const HEAD: usize = 1 + size_of::<Words>() / 8;
/// The groups of each queue.
const GROUPS: usize = 32;
/// The entries of each queue that are looked at.
const MOST_SAMPLED: usize = 1 << 16;
const _: () = assert!(HEAD + 3 * 4 * GROUPS <= MOST_BODY);

/// A queue's number in a group.
pub(crate) const PENDING: u32 = 0;
pub(crate) const UNEXPECTED: u32 = 1;
pub(crate) const POSTED: u32 = 2;

/// A table of groups that never allocates. When it is crowded, the first to come stay.
struct Census([[[u64; 4]; GROUPS]; 3]);

impl Census {
    fn count(&mut self, queue: u32, key: Key, bytes: u64) {
        let name = [wire::label(key), wire::pair(key.peer, queue)];
        let hash = (name[0] ^ name[1].rotate_left(16)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        for probe in 0..8 {
            let group = &mut self.0[queue as usize][(hash as usize + probe) % GROUPS];
            if group[2] == 0 || group[..2] == name {
                *group = [name[0], name[1], group[2] + 1, group[3].saturating_add(bytes)];
                return;
            }
        }
    }
}

impl Engine {
    /// Posts a notice. A rank that is not `blocked` may be after any of its operations.
    #[cold]
    pub(super) fn post_notice(&mut self, goal: &dyn Goal, blocked: bool) {
        let (state, mut record) = (&self.state, Record::default());
        let mut any_source = false;
        let mut await_it = |reason, key: Key, len| {
            if !record.is_described() {
                record.describe(reason, key, len);
            }
            if key.peer == ANY { any_source = true } else { record.add(key.rank()) }
        };
        goal.explain(state, &mut await_it);
        let (mut census, mut progress) = (Census([[[0; 4]; GROUPS]; 3]), state.messages_moved());
        let ops = (0..state.ops.end()).filter_map(|id| Some((id, state.ops.get(id)?)));
        for (n, (id, op)) in ops.filter(|(_, op)| !matches!(op.stage, Stage::Done(_))).enumerate() {
            progress = progress.wrapping_add(op.at as u64 + 1);
            if !blocked {
                id.explain(state, &mut await_it);
            }
            if n < MOST_SAMPLED {
                let queue = if op.kind == Kind::Receive { POSTED } else { PENDING };
                census.count(queue, op.key, op.buffer.len() as u64);
            }
        }
        for (_, entry) in state.unexpected.iter().take(MOST_SAMPLED) {
            census.count(UNEXPECTED, entry.key, entry.value.len);
        }
        for rank in 0..state.peers.len() {
            let could_send =
                any_source && rank != state.rank && self.net.member.require(rank).is_ok();
            if could_send || !blocked && self.probed.awaits(rank) {
                record.add(rank);
            }
        }

        let (mut body, mut len) = ([0; MOST_BODY], HEAD);
        body[0] = blocked.into();
        body[1..HEAD].copy_from_slice(&record.0);
        for group in census.0.as_flattened().iter().filter(|group| group[2] > 0) {
            body[len..len + 4].copy_from_slice(group);
            len += 4;
        }
        state.count_queue_bytes();
        self.net.bulletin.post(&self.net.member, progress, &body[..len]);
    }
}

impl State {
    /// A number that changes whenever a message is sent or matched.
    fn messages_moved(&self) -> u64 {
        let moved = self.peers.iter().map(|peer| peer.spent.wrapping_add(peer.refunded()));
        moved.fold(self.rendezvous_finished, u64::wrapping_add)
    }

    /// Counts the requests that are alive, for a rank that is about to close.
    pub(in crate::message) fn count_leaks(&self) {
        let ops = (0..self.ops.end()).filter_map(|id| self.ops.get(id));
        let requests = ops.filter(|op| !op.detached).count() + self.express.in_use();
        self.totals.set(totals::LEAKED_REQUESTS, requests as u64);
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
            let key = wire::key(label, place as u32 as usize);
            let (peer, tag) = ((key.peer != ANY).then_some(key.rank()), Some(key.tag));
            let tag = tag.filter(|&tag| tag != ANY);
            Sample { queue: (place >> 32) as u32, peer, context: key.context, tag, count, bytes }
        })
    }
}
