//! The watchdog, which reports a job in which ranks wait and no message moves, and may end it.
//!
//! One thread on each machine reads the ranks' recorders about once a second. A rank that has waited for some
//! seconds starts it, or else the embedder does, and tells it how to reach the job's other machines. They talk
//! only about a machine that has stood still for the whole timeout. All that is public here is for the C
//! library, and may change in any release.

mod inquiry;
mod machines;
mod rank;
mod stillness;
mod thread;

pub use self::machines::{Answer, Machine, Machines, Question, Status};
pub use self::rank::Watchdog;
pub(crate) use self::thread::last_look;
pub use crate::report::Needs;
#[cfg(feature = "symbols")]
pub use crate::report::{Finder, locate};
pub use crate::segment::sys::spawn;
