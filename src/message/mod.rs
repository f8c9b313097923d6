//! Tagged messages of any size within a memory budget: the level of an Open MPI PML.
//!
//! The semantics are MPI's. A small message is sent *eagerly*, and if no receive wants it yet, it
//! is kept as *unexpected* and charged to the receiver's *budget*. A large one waits in its
//! sender's buffer for a *rendezvous*. Past the budget, sends are *parked* at their sender, where
//! receives and probes still find them. Ranks that wait for each other get a [`Deadlock`].
//!
//! ```no_run
//! // Start with `shmfifo run -n 4 PROGRAM`.
//! use shmfifo::message::{Endpoint, Pattern};
//!
//! let world = Endpoint::join()?;
//! if world.rank() > 0 {
//!     world.send((0, 7), b"hello")?;
//! } else {
//!     let mut buffer = [0; 64];
//!     for _ in 1..world.ranks() {
//!         let got = world.recv(Pattern::ANY.tag(7), &mut buffer)?;
//!         println!("{} bytes from rank {}", got.len, got.rank);
//!     }
//! }
//! world.close()?;
//! # Ok::<(), shmfifo::Error>(())
//! ```

mod accounts;
mod address;
mod barrier;
mod buffer;
mod completion;
mod driver;
mod endpoint;
mod flow;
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
mod waiting;
mod waits;
mod wire;

pub use self::accounts::{Accounts, Level, PeerAccounts};
pub use self::address::{Address, Pattern, Status};
pub use self::buffer::{Buffer, BufferMut};
pub use self::endpoint::{Endpoint, SharedEndpoint};
pub(crate) use self::observe::notice;
pub use self::packing::{Sink, Source};
pub use self::probe::Message;
pub use self::progress::Progress;
pub use self::request::Request;
pub use self::scope::Scope;
pub use self::threading::{ManyThreads, OneThread, Threading};
pub use crate::deadlock::{Blocked, Deadlock, Reason};
pub use crate::report::{Call, Label, Labels};
