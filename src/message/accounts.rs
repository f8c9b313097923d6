//! Where a rank's memory is.

use crate::fragment::Usage;
use crate::segment::counters::Gauge;

/// A number, and its high-water mark.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Deserialize, serde::Serialize))]
#[non_exhaustive]
pub struct Level {
    /// What it is now.
    pub now: u64,
    /// The most that it has been.
    pub most: u64,
}

impl Level {
    pub(crate) fn of(gauge: Gauge) -> Self {
        Self { now: gauge.bytes, most: gauge.most }
    }

    pub(super) fn add(&mut self, amount: u64) {
        self.now += amount;
        self.most = self.most.max(self.now);
    }
}

/// A rank's memory, over all its peers.
///
/// `payload_bytes + queue_bytes` is all that the endpoint holds, beyond the fixed tables that it
/// makes when it attaches. Payloads are in mappings of its own, and the rest is on the heap.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Accounts {
    /// The fragments, which are in the segment.
    pub pool: Usage,
    /// The cap on `unexpected`, apart from loans.
    pub budget: u64,
    /// What unexpected and claimed messages are charged: their buffered payloads, and 256 bytes each.
    pub unexpected: Level,
    /// How many messages have arrived and not been matched.
    pub unexpected_messages: usize,
    /// How many receives have been posted and not been matched.
    pub unmatched_receives: usize,
    /// Credit lent beyond the budget.
    pub loaned: Level,
    /// How many loans have been made.
    pub loans: u64,
    /// How many receivers this rank has warned about.
    pub stall_warnings: u64,
    /// The bytes of those messages' payloads.
    pub payload_bytes: u64,
    /// Heap bytes that hold requests, queues and their indexes.
    pub queue_bytes: u64,
    /// User bytes held by receives from any source that have not matched.
    pub any_source_buffers: Level,
}

/// The part of a rank's memory that concerns one peer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct PeerAccounts {
    /// Our fragments that the peer has not returned.
    pub fragments_held: usize,
    /// What the peer's unexpected messages are charged here.
    pub unexpected: Level,
    /// The peer's share of our budget at the moment.
    pub share: u64,
    /// Whether our sends to the peer wait for credit.
    pub is_parked: bool,
    /// User bytes held by unfinished sends to the peer.
    pub send_buffers: Level,
    /// User bytes held by unfinished receives from the peer. Up to 2 MiB of receives of at most
    /// 8 KiB count towards the high-water mark only if they are unfinished when it is read.
    pub receive_buffers: Level,
    /// How many of the peer's messages the kernel has copied.
    pub kernel_copies: u64,
}
