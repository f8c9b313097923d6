//! What travels in lanes, and the control messages that wait for room there.

mod format;
mod lanes;
mod outgoing;

pub use self::format::*;
#[cfg(test)]
pub use self::lanes::Tape;
pub use self::lanes::{CHUNK, Lanes};
pub use self::outgoing::Outgoing;
