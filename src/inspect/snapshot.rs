//! What a snapshot holds. These names are also the keys of its JSON.

#[cfg(feature = "json")]
use serde::{Deserialize, Serialize};

use crate::deadlock::Reason;
use crate::message::Level;
use crate::report::{Group, Waiting, capitalized};

/// The latest version of the format. A release that changes a key or its meaning raises it.
pub(super) const VERSION: u32 = 3;

/// The oldest version that can hold all that these ranks have said, so that more readers can load it.
pub(super) fn version_for(ranks: &[Rank]) -> u32 {
    let mut groups = ranks.iter().flat_map(|rank| &rank.messages).flat_map(|layer| &layer.groups);
    let waits = ranks.iter().flat_map(|rank| &rank.wait);
    let is_worded =
        |wait: &Waiting| wait.label.is_some() || wait.cure.is_some() || !wait.calls.is_empty();
    let has_words = groups.any(|group| group.label.is_some()) || waits.clone().any(is_worded);
    let has_callers =
        waits.clone().flat_map(|wait| &wait.calls).any(|call| !call.callers.is_empty());
    let mut reasons = waits.filter_map(|wait| wait.operation).map(|operation| operation.reason);
    if has_callers || reasons.any(|reason| reason == Reason::Collective) {
        VERSION
    } else {
        1 + u32::from(has_words)
    }
}

/// Declares a part of a snapshot.
macro_rules! part {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Eq, PartialEq)]
        #[cfg_attr(feature = "json", derive(Deserialize, Serialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        $item
    )*};
}

part! {
    /// A job's queues and memory at one moment. `None` always means unavailable, never zero.
    ///
    /// The job is not stopped, so the numbers of a busy one are not all from the same instant.
    pub struct Snapshot {
        /// The version of this format: 3 if a rank waits in a collective or a call has callers, 2 if it has labels, calls or
        /// cures, and otherwise 1.
        pub version: u32,
        /// When it was taken, in milliseconds since 1970.
        pub taken_ms: u64,
        /// The file.
        pub segment: SegmentInfo,
        /// Every rank, in order.
        pub ranks: Vec<Rank>,
        /// Every sender and receiver between which anything has happened, in order.
        pub pairs: Vec<Pair>,
        /// The diagnosis, gravest first. A healthy job has none.
        pub findings: Vec<Finding>,
    }

    /// The file that a snapshot is of.
    pub struct SegmentInfo {
        /// Its device and inode, which tell the snapshots of one job from another's.
        pub id: String,
        /// Its name, if it still has one.
        pub path: Option<String>,
        /// Its size.
        pub bytes: u64,
        /// The slots in each lane.
        pub free_list_limit: u64,
        /// The fragments in each rank's pool.
        pub fragments: u64,
    }

    /// One rank.
    pub struct Rank {
        /// Its number in the segment.
        pub rank: usize,
        /// What it is doing.
        pub state: State,
        /// Its process ID: as we see it if we can see the process, and else as it saw it.
        pub pid: Option<u32>,
        /// Its process, if that lives and we can see it.
        pub process: Option<Process>,
        /// Its fragments that receivers have not read.
        pub fragments: Level,
        /// Its sends that are accepted and not finished.
        pub pending_sends: Level,
        /// The user bytes that those hold.
        pub send_buffers: u64,
        /// The time that its sends have lacked room or credit, added over its receivers.
        pub stalled_ms: u64,
        /// What only the message layer knows.
        pub messages: Option<Messages>,
        /// What it waits for. If it is dead or stopped, this is the last that it said.
        pub wait: Option<Waiting>,
    }

    /// What a rank is doing.
    #[derive(Copy)]
    pub enum State {
        /// It has not attached.
        Absent,
        /// It is moving messages, or is busy outside the library.
        Running,
        /// It is in the library, and has lately finished nothing.
        Waiting,
        /// A signal or a debugger has stopped it.
        Stopped,
        /// It has closed its endpoint.
        Closed,
        /// Its process ended without closing, or without attaching.
        Dead,
    }

    /// A rank's process.
    pub struct Process {
        /// Its name. The process chooses it, so it may hold any character.
        pub name: String,
        /// Its resident bytes, with the pages of the segment that it has touched.
        pub resident: Level,
        /// The resident bytes that are its alone: heap and stacks.
        pub private: u64,
    }

    /// A rank's message layer.
    pub struct Messages {
        /// The cap on `unexpected`, apart from loans.
        pub budget: u64,
        /// How many messages have arrived and not been matched.
        pub unexpected_messages: u64,
        /// What they are charged: their buffered payloads, and 256 bytes each.
        pub unexpected: Level,
        /// How many receives have been posted and have not finished.
        pub posted_receives: u64,
        /// The user bytes that those hold.
        pub receive_buffers: u64,
        /// The heap bytes that hold unexpected payloads, requests and queues.
        pub heap: u64,
        /// How many requests had been neither finished nor dropped when it closed.
        pub leaked_requests: u64,
        /// Its queues by peer and tag: a bounded sample that favours the oldest entries.
        pub groups: Vec<Group>,
        /// The age of `groups`, which a rank renews only inside calls. `None` if it never has.
        pub groups_age_ms: Option<u64>,
    }

    /// What passes from one rank to another.
    pub struct Pair {
        /// The sending rank.
        pub sender: usize,
        /// The receiving rank.
        pub receiver: usize,
        /// The entries sent so far: small messages, chunks of large ones, and control messages.
        pub entries: u64,
        /// The bytes sent so far, counting whole slots.
        pub bytes: u64,
        /// The entries in the lane.
        pub unread_entries: u64,
        /// The sender's fragments that those hold.
        pub fragments_held: u64,
        /// The sends that are accepted and not finished.
        pub pending_sends: u64,
        /// The user bytes that those hold.
        pub send_buffers: Level,
        /// The time that the sender has lacked room or credit.
        pub stalled_ms: u64,
        /// Whether it has lacked either for most of the recent past.
        pub is_held_back: bool,
        /// What only the receiver's message layer knows.
        pub messages: Option<PairMessages>,
    }

    /// A receiver's queues for one sender.
    pub struct PairMessages {
        /// How many of the sender's messages have arrived and not been matched.
        pub unexpected_messages: u64,
        /// What they are charged.
        pub unexpected: Level,
        /// How many unfinished receives name the sender.
        pub posted_receives: u64,
        /// The user bytes that those hold.
        pub receive_buffers: Level,
    }

    /// One thing that is wrong with a job.
    pub struct Finding {
        /// What kind of thing.
        pub fault: Fault,
        /// The ranks at fault. Those of a wait cycle all wait for each other.
        pub ranks: Vec<usize>,
        /// The other ranks that suffer from it.
        pub affected: Vec<usize>,
        /// The same in plain words, with the cure. That of a wait cycle has several lines.
        pub text: String,
    }

    /// A kind of [`Finding`].
    #[derive(Copy)]
    pub enum Fault {
        /// A rank died.
        DeadRank,
        /// A rank is stopped, or has not attached.
        MissingRank,
        /// Ranks wait for each other.
        WaitCycle,
        /// A receive waits for one tag while messages with another pile up.
        TagMismatch,
        /// Ranks wait and nothing moves, though no cycle is known.
        Standstill,
        /// A rank holds senders back.
        SlowConsumer,
        /// A rank has much more memory than the others.
        UnusualMemory,
        /// A rank closed with fragments, messages or requests outstanding.
        Leak,
    }
}

impl Snapshot {
    pub(super) fn pair(&self, sender: usize, receiver: usize) -> Option<&Pair> {
        let at = self.pairs.binary_search_by_key(&(sender, receiver), |p| (p.sender, p.receiver));
        at.ok().map(|at| &self.pairs[at])
    }

    pub(super) fn pairs_into(&self, receiver: usize) -> impl Iterator<Item = &Pair> {
        (0..self.ranks.len()).filter_map(move |sender| self.pair(sender, receiver))
    }

    pub(super) fn ranks_that(&self, test: impl Fn(&Rank) -> bool) -> Vec<usize> {
        self.ranks.iter().filter(|rank| test(rank)).map(|rank| rank.rank).collect()
    }
}

impl Finding {
    pub(super) fn new(fault: Fault, ranks: Vec<usize>, affected: Vec<usize>, text: String) -> Self {
        Self { fault, ranks, affected, text: capitalized(text) }
    }
}
