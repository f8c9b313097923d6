//! Looking into a job from outside: where its memory went, and why it is stuck.
//!
//! It only reads the file and `/proc`. The job is not stopped, and need not help.
//!
//! ```
//! use shmfifo::fragment::Endpoint;
//! use shmfifo::inspect::Job;
//! use shmfifo::{Config, Segment};
//!
//! let config = Config::new();
//! let segment = Segment::create_unnamed(2, &config)?;
//! Endpoint::attach(&segment, 0, &config)?.try_send(1, 7, b"ping")?;
//!
//! let snapshot = Job::of(&segment)?.snapshot()?;
//! assert_eq!(snapshot.pairs[0].unread_entries, 1);
//! # Ok::<(), shmfifo::Error>(())
//! ```

mod diagnosis;
mod job;
#[cfg(feature = "json")]
mod json;
mod plan;
mod read;
mod snapshot;

pub use self::job::Job;
pub use self::plan::Plan;
pub use self::snapshot::{
    Fault, Finding, Messages, Pair, PairMessages, Process, Rank, SegmentInfo, Snapshot, State,
};
pub use crate::report::{Group, Queue, Waiting};
