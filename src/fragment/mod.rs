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
mod delivery;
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
mod reply_buffer;
mod reservation;
mod retry;
mod room;
mod routing;
mod slot;
mod survey;
mod tasks;
mod tuner;
mod waiting;
mod wake;
mod watcher;
mod ways;
mod writing;

pub(crate) use self::backoff::{Backoff, HEARTBEAT, Pace};
pub use self::delivery::Delivery;
pub use self::endpoint::Endpoint;
pub(crate) use self::inlet::{BATCH, Flow};
pub(crate) use self::lane::lane_is_empty;
pub use self::outbox::{Outbox, Rejected, Sent, Usage};
pub(crate) use self::ranks::RankSet;
pub use self::reservation::Reservation;
pub(crate) use self::room::Room;
pub(crate) use self::survey::Survey;
pub(crate) use self::tasks::Tasks;
pub(crate) use self::tuner::{Rules, Tuner};
pub(crate) use self::wake::Alarm;
pub(crate) use self::watcher::Audience;
