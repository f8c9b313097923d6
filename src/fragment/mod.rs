//! Ordered, exactly-once delivery of bounded fragments: the level of an Open MPI BTL.
//!
//! A rank's FIFO is one *lane* of *slots* for each sender. A small send travels in the slots; a
//! larger one in a *fragment* from the sender's *pool*. When either is short, a send is refused,
//! waits, or joins a *pending* queue that is retried whenever there is room.
//!
//! ```
//! use shmfifo::fragment::Endpoint;
//! use shmfifo::{Config, Segment};
//!
//! let config = Config::new();
//! let segment = Segment::create_unnamed(2, &config)?;
//! // Ranks are usually processes, but they need not be.
//! let mut zero = Endpoint::attach(&segment, 0, &config)?;
//! let mut one = Endpoint::attach(&segment, 1, &config)?;
//!
//! zero.try_send(1, 7, b"ping")?;
//! one.wait(None, |outbox, got| {
//!     assert_eq!((got.source, got.tag, got.bytes), (0, 7, &b"ping"[..]));
//!     outbox.send(got.source, 8, b"pong".to_vec()).unwrap();
//! })?;
//! zero.wait(None, |_, got| assert_eq!(got.bytes, b"pong"))?;
//! # Ok::<(), shmfifo::Error>(())
//! ```

#![allow(
    clippy::needless_borrow,
    clippy::borrow_deref_ref,
    reason = "under loom, shared bytes are guards that must be borrowed"
)]

mod backoff;
mod doorbell;
mod endpoint;
mod inbox;
mod inlet;
mod lane;
mod link;
mod outbox;
mod pending;
mod polling;
mod pool;
mod ranks;
mod reservation;
mod retry;
mod room;
mod routing;
mod shuttle;
mod slot;
mod survey;
mod tasks;
mod waiting;
mod wake;
mod watcher;
mod writing;

use std::fmt;

pub(crate) use self::backoff::{Backoff, PULSE, Pace};
pub use self::endpoint::Endpoint;
pub(crate) use self::inlet::{BATCH, Flow};
pub(crate) use self::lane::lane_is_empty;
pub use self::outbox::Outbox;
pub(crate) use self::ranks::RankSet;
pub use self::reservation::Reservation;
pub(crate) use self::room::Room;
pub(crate) use self::survey::Survey;
pub(crate) use self::tasks::Tasks;
pub(crate) use self::wake::Alarm;
pub(crate) use self::watcher::Audience;
use crate::error::Error;

/// One send, as its receiver sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Delivery<'a> {
    /// The rank that sent it.
    pub source: usize,
    /// The sender's tag.
    pub tag: u8,
    /// The bytes, valid until the handler returns.
    pub bytes: &'a [u8],
}

impl Delivery<'_> {
    /// Copies the bytes to `buffer` with the library's own routine, which has none of `memcpy`'s
    /// slow alignments.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline(always)]
    pub fn copy_to(&self, buffer: &mut [u8]) {
        crate::copy::copy(buffer, self.bytes);
    }
}

/// What became of a [`send`](Outbox::send) that was accepted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sent {
    /// It is in the lane.
    Now,
    /// It is in the pending queue.
    Pending,
}

/// A [`send`](Outbox::send) that was not accepted.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Rejected<B> {
    /// Why not.
    pub error: Error,
    /// The caller's buffer.
    pub buffer: B,
}

impl<B> fmt::Debug for Rejected<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<B> From<Rejected<B>> for Error {
    fn from(rejected: Rejected<B>) -> Self {
        rejected.error
    }
}

/// How much of a rank's pool and pending queues is in use.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The fragments that the pool has in all.
    pub fragments: usize,
    /// Those that receivers have not returned. The few that a message endpoint leaves with its peers
    /// for their answers do not count.
    pub fragments_held: usize,
    /// The most that were ever out of the pool.
    pub most_fragments_held: usize,
    /// The sends in the pending queues.
    pub pending: usize,
    /// The most that were ever there.
    pub most_pending: usize,
}
