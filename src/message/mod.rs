//! Tagged messages of any size within a memory budget: the level of an Open MPI PML.
//!
//! The semantics are MPI's. A small message is sent *eagerly*, and if no receive wants it yet, it
//! is kept as *unexpected* and charged to the receiver's *budget*. A large one waits in its
//! sender's buffer for a *rendezvous*. Past the budget, sends are *parked* at their sender, where
//! receives and probes still find them. Ranks that wait for each other get a [`Deadlock`].
//!
//! [`Endpoint`] has the calls for bytes, and [`Typed`] those for other plain types. [`Among`] has
//! the collectives. [`within`] gives any of them a deadline, and a [`Request`] can be awaited.
//!
//! ```
//! use shmfifo::message::{Endpoint, Pattern};
//!
//! shmfifo::launch(4, || {
//!     let world = Endpoint::join()?;
//!     if world.rank() > 0 {
//!         world.send((0, 7), b"hello")?;
//!     } else {
//!         for _ in 1..world.ranks() {
//!             let (got, bytes) = world.recv_vec(Pattern::ANY.tag(7))?;
//!             println!("rank {} says {}", got.rank, bytes.escape_ascii());
//!         }
//!     }
//!     world.close()
//! })?;
//! # Ok::<(), shmfifo::Error>(())
//! ```

mod accounts;
mod among;
mod awaiting;
mod barrier;
mod completion;
mod counters;
mod driver;
mod endpoint;
mod flow;
mod items;
mod matching;
mod probe;
mod request;
mod requests;
mod scope;
mod submission;
mod table;
mod threading;
mod transfer;
mod typed;
mod waiting;
mod wire;

pub use self::accounts::{Accounts, Level, PeerAccounts};
pub use self::among::{Among, Reduction};
pub use self::endpoint::{Endpoint, SharedEndpoint};
pub use self::probe::Message;
pub use self::request::Request;
#[doc(hidden)]
pub use self::requests::Record;
pub use self::scope::Scope;
pub use self::threading::{ManyThreads, OneThread, Threading};
pub use self::typed::Typed;
pub(crate) use self::wire::begins_message;
pub use crate::address::{Address, Pattern, Status};
pub use crate::buffer::{Buffer, BufferMut, Sink, Source};
pub use crate::collective::Operator;
pub use crate::deadlock::{Blocked, Deadlock, Reason};
pub use crate::group::Group;
pub use crate::report::{Call, Label, Labels};
#[doc(hidden)]
pub use crate::wait::IdleCheck;
pub use crate::wait::{Progress, within};

/// What the C library says of a collective. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::collective::{Blocks, Call, Fold, Kind, Number};
}
