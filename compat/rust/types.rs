//! The traits, fields and variants that programs may rely on. The compiler does the checking.

use std::fmt::{Debug, Display};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use shmfifo::fragment::{self, Delivery, Outbox, Rejected, Reservation, Sent, Usage};
use shmfifo::inspect::{
    Fault, Finding, Group, Job, Messages, Pair, PairMessages, Plan, Process, Queue, Rank,
    SegmentInfo, Snapshot, State, Waiting,
};
use shmfifo::message::{
    Accounts, Address, Blocked, Buffer, BufferMut, Call, Deadlock, Endpoint, Label, Level,
    ManyThreads, Message, OneThread, Pattern, PeerAccounts, Progress, Reason, Request, Scope,
    SharedEndpoint, Status, Threading,
};
use shmfifo::{BudgetPolicy, Config, Error, Segment, WaitPolicy};

/// Each of the types has each of the traits.
macro_rules! implement {
    ([$($traits:tt)*] $($type:ty),*) => {
        const _: () = {
            const fn has<T: $($traits)*>() {}
            $(has::<$type>();)*
        };
    };
}

implement!([Copy + Debug + Eq + Send + Sync] Sent, Usage, Address, Pattern, Status, Progress);
implement!([Copy + Debug + Eq + Send + Sync] Accounts, PeerAccounts, WaitPolicy, BudgetPolicy);
implement!([Copy] Delivery<'_>, Level, Blocked, Reason, State, Queue, Fault);
implement!([Clone + Debug + Eq + Send + Sync + Serialize + DeserializeOwned]
    Level, Blocked, Reason, Snapshot, SegmentInfo, Rank, State, Process, Messages, Group, Queue,
    Waiting, Pair, PairMessages, Finding, Fault, Label, Call);
implement!([Clone + Debug + Eq + Send + Sync] Config, Plan);
implement!([Clone + Debug + Send + Sync] Segment, Deadlock, Delivery<'_>);
implement!([Debug + Send + Sync] Job, SharedEndpoint, Buffer<'_>, BufferMut<'_>);
implement!([Debug + Send] fragment::Endpoint, Outbox, Reservation<'_>, Endpoint);
implement!([Debug + Send] Request<'_, ManyThreads>, Message<'_, ManyThreads>);
implement!([Debug] Request<'_>, Message<'_>, Scope<'_, '_>);
implement!([Debug + Threading] OneThread, ManyThreads);
implement!([Display] Blocked, Deadlock);
implement!([std::error::Error + Send + Sync] Error, Rejected<Vec<u8>>);
implement!([From<Rejected<Vec<u8>>>] Error);

/// Each struct has these fields, of these types.
macro_rules! fields {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        $(const _: fn($name) = |value| { $(let _: $type = value.$field;)* };)*
    };
}

fields! {
    Snapshot {
        version: u32, taken_ms: u64, segment: SegmentInfo, ranks: Vec<Rank>, pairs: Vec<Pair>,
        findings: Vec<Finding>
    }
    SegmentInfo {
        id: String, path: Option<String>, bytes: u64, free_list_limit: u64, fragments: u64
    }
    Rank {
        rank: usize, state: State, pid: Option<u32>, process: Option<Process>, fragments: Level,
        pending_sends: Level, send_buffers: u64, stalled_ms: u64, messages: Option<Messages>,
        wait: Option<Waiting>
    }
    Process { name: String, resident: Level, private: u64 }
    Messages {
        budget: u64, unexpected_messages: u64, unexpected: Level, posted_receives: u64,
        receive_buffers: u64, heap: u64, leaked_requests: u64, groups: Vec<Group>,
        groups_age_ms: Option<u64>
    }
    Group {
        queue: Queue, peer: Option<usize>, context: u32, tag: Option<u32>, count: u64, bytes: u64,
        label: Option<Label>
    }
    Waiting {
        for_ms: u64, age_ms: u64, is_blocked: bool, operation: Option<Blocked>, awaited: Vec<usize>,
        label: Option<Label>, calls: Vec<Call>, cure: Option<String>
    }
    Label { context: String, purpose: Option<String>, peer: Option<usize> }
    Call {
        text: String, place: Option<String>, detail: Option<String>, collective: Option<u32>,
        agreement: Option<String>, is_last: bool
    }
    Pair {
        sender: usize, receiver: usize, entries: u64, bytes: u64, unread_entries: u64,
        fragments_held: u64, pending_sends: u64, send_buffers: Level, stalled_ms: u64,
        is_held_back: bool, messages: Option<PairMessages>
    }
    PairMessages {
        unexpected_messages: u64, unexpected: Level, posted_receives: u64, receive_buffers: Level
    }
    Finding { fault: Fault, ranks: Vec<usize>, affected: Vec<usize>, text: String }
}

/// Each of these errors has these fields, of these types.
macro_rules! errors {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {
        $(const _: fn(Error) = |error| if let Error::$name { $($field,)* .. } = error {
            $(let _: $type = $field;)*
        };)*
    };
}

errors! {
    Setting { name: &'static str, value: String, allowed: String }
    Argument { why: String }
    Timeout { what: String, after: Duration }
    PeerDied { rank: usize, pid: u32 }
    Truncated { rank: usize, tag: u32, len: u64, room: usize }
    BadSegment { path: PathBuf, why: String }
    BadSnapshot { why: String }
    NoSpace { dir: PathBuf, needed: u64, free: u64 }
    Corrupt { rank: usize, what: &'static str }
    OutOfMemory { what: &'static str }
    Os { action: String, cause: io::Error }
}

/// Each enum has these variants.
macro_rules! variants {
    ($($name:ident { $($variant:ident),* })*) => { $($(const _: $name = $name::$variant;)*)* };
}

variants! {
    Error { Forked, Cancelled }
    Reason { Budget, Rendezvous, Synchronous, Receive, Probe, Barrier }
    State { Absent, Running, Waiting, Stopped, Closed, Dead }
    Queue { Pending, Unexpected, Posted }
    Fault {
        DeadRank, MissingRank, WaitCycle, TagMismatch, Standstill, SlowConsumer, UnusualMemory, Leak
    }
}
