//! Tagged messages of any size within a memory budget: the level of an Open MPI PML.
//!
//! The semantics are MPI's. A small message is sent *eagerly*, and if no receive wants it yet, it
//! is kept as *unexpected* and charged to the receiver's *budget*. A large one waits in its
//! sender's buffer for a *rendezvous*. Past the budget, sends are *parked* at their sender, where
//! receives and probes still find them. Ranks that wait for each other get a [`Deadlock`].
//!
//! [`Endpoint`] has the calls for bytes, and [`Typed`] those for other plain types. [`within`] gives any
//! of them a deadline, and a [`Request`] can be awaited.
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
mod address;
mod awaiting;
mod barrier;
mod buffer;
mod completion;
mod deadline;
mod driver;
mod endpoint;
mod flow;
mod items;
mod matching;
mod observe;
mod packing;
mod probe;
mod progress;
mod request;
mod requests;
mod scope;
mod table;
mod threading;
mod transfer;
mod typed;
mod waiting;
mod waits;
mod wire;

pub use self::accounts::{Accounts, Level, PeerAccounts};
pub use self::address::{Address, Pattern, Status};
pub use self::buffer::{Buffer, BufferMut};
pub use self::deadline::within;
pub use self::endpoint::{Endpoint, SharedEndpoint};
pub(crate) use self::observe::notice;
pub use self::packing::{Sink, Source};
pub use self::probe::Message;
pub use self::progress::Progress;
pub use self::request::Request;
pub use self::scope::Scope;
pub use self::threading::{ManyThreads, OneThread, Threading};
pub use self::typed::Typed;
pub use crate::deadlock::{Blocked, Deadlock, Reason};
#[doc(hidden)]
pub use crate::report::Site;
pub use crate::report::{Call, Label, Labels};
