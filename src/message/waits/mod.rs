//! Waiting: how a rank's threads share it, what the rank says of it, and the evidence of a deadlock.

mod board;
mod callers;
mod hearing;
mod proof;
mod suspicion;
mod turns;

pub use self::board::{Board, Words};
pub use self::callers::Callers;
pub use self::hearing::Hearing;
pub use self::proof::{Cycle, Record, find_cycle};
pub(crate) use self::suspicion::suspect_cycle;
pub use self::suspicion::{Effort, Evidence, Suspected, Suspicion};
pub use self::turns::{Shared, Sleep, Turns};
