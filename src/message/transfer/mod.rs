//! Moving the bytes of a message that has matched.

mod chooser;
mod kernel;
mod memcheck;
mod rendezvous;

pub use self::kernel::Cookie;
pub use self::rendezvous::{Route, Transfers};
