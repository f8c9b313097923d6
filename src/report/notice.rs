//! The message layer's part of a rank's notice: what it waits for, and its queues by peer and tag.
//!
//! | Words | Field |
//! |---|---|
//! | 1 | whether the rank can do nothing but wait, and in the high half the bytes of the text |
//! | 19 | its [`Record`] |
//! | 4 each | groups: label, peer and queue, count, bytes |
//! | the rest | the [text](super::notice_text), which format version 1 lacks |

use super::labels::Label;
use super::notice_text::NoticeText;
use super::waits::{Group, Queue, Waiting};
use crate::address::{ANY, Key};
use crate::segment::notices::{MOST_BODY, Notice};
use crate::wait::{Record, Words};

const HEAD: usize = 1 + size_of::<Words>() / 8;
/// The groups of each queue.
const GROUPS: usize = 32;
/// The entries of each queue that are looked at.
pub const MOST_SAMPLED: usize = 1 << 16;
/// The most bytes of a notice's text.
pub const TEXT_ROOM: usize = 8 * (MOST_BODY - HEAD - 3 * 4 * GROUPS);

/// A table of groups that never allocates. When it is crowded, the first to come stay.
#[derive(Default)]
pub struct QueueSummary([[[u64; 4]; GROUPS]; 3]);

impl QueueSummary {
    pub fn clear(&mut self) {
        self.0.as_flattened_mut().fill([0; 4]);
    }

    pub fn count(&mut self, queue: Queue, key: Key, bytes: u64) {
        let name = [key.label, u64::from(key.peer) | (queue as u64) << 32];
        let hash = (name[0] ^ name[1].rotate_left(16)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        for probe in 0..8 {
            let group = &mut self.0[queue as usize][(hash as usize + probe) % GROUPS];
            if group[2] == 0 || group[..2] == name {
                *group = [name[0], name[1], group[2] + 1, group[3].saturating_add(bytes)];
                return;
            }
        }
    }

    fn entries(&self) -> impl Iterator<Item = &[u64; 4]> + Clone {
        self.0.as_flattened().iter().filter(|group| group[2] > 0)
    }

    /// The groups, with no labels, in the order in which they are written.
    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.entries().map(group)
    }

    /// The words of a notice's body. The text must fit in [`TEXT_ROOM`].
    pub fn body<'a>(
        &'a self,
        (is_blocked, record): (bool, &'a Record),
        text: &'a str,
    ) -> impl Iterator<Item = u64> + Clone {
        let first = u64::from(is_blocked) | (text.len() as u64) << 32;
        let text = text.as_bytes().chunks(8).map(|bytes| {
            u64::from_le_bytes(std::array::from_fn(|n| bytes.get(n).copied().unwrap_or(0)))
        });
        let words = record.0.iter().chain(self.entries().flatten()).copied();
        std::iter::once(first).chain(words).chain(text)
    }
}

fn group(&[label, place, count, bytes]: &[u64; 4]) -> Group {
    let key = Key::labelled(label, place as u32 as usize);
    let queue = [Queue::Pending, Queue::Unexpected, Queue::Posted][2.min(place >> 32) as usize];
    let tag = Some(key.tag()).filter(|&tag| tag != ANY);
    Group { queue, peer: key.source(), context: key.context(), tag, count, bytes, label: None }
}

/// The label of the library's own messages, whose context is no caller's.
pub fn own_label(context: u32) -> Option<Label> {
    (context == ANY).then(|| Label { purpose: Some("a barrier".into()), ..Label::default() })
}

/// A notice as another process reads it, at `now`. One from the fragment layer gives only times.
pub(crate) fn read(
    notice: &Notice<'_>,
    (rank, ranks): (usize, usize),
    now: u64,
) -> (Waiting, Vec<Group>) {
    let times = Waiting {
        for_ms: notice.posted.saturating_sub(notice.idle_since),
        age_ms: now.saturating_sub(notice.posted),
        ..Waiting::default()
    };
    let Some((head, rest)) = notice.body.split_first_chunk::<HEAD>() else {
        return (times, vec![]);
    };
    let record = Record(std::array::from_fn(|n| head[1 + n]));
    let len = (head[0] >> 32) as usize;
    let (groups, text) = rest.split_at(rest.len().saturating_sub(len.div_ceil(8)));
    let text = Vec::from_iter(text.iter().flat_map(|word| word.to_le_bytes()).take(len));
    let NoticeText { calls, cure, label, labels } =
        NoticeText::parse(&String::from_utf8_lossy(&text));

    let is_known = |peer: Option<usize>| peer.is_none_or(|peer| peer < ranks);
    let groups = groups.as_chunks().0.iter().map(group);
    // A group whose label did not fit is left out, rather than shown in the library's numbers.
    let labels = labels.unwrap_or_else(|| vec![None; 3 * GROUPS]);
    let groups = groups
        .zip(labels)
        .map(|(group, label)| Group { label: own_label(group.context).or(label), ..group });
    let wait = Waiting {
        is_blocked: head[0] & 1 == 1,
        operation: record.blocked(rank).filter(|operation| is_known(operation.peer)),
        awaited: record.awaited(ranks).collect(),
        label,
        calls,
        cure,
        ..times
    };
    (wait, groups.filter(|group| is_known(group.peer)).collect())
}
