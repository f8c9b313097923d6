//! Waiting: how a rank's threads share it, what the rank says of it, and the proof of a deadlock.

mod board;
mod proof;
mod turns;

pub use self::board::{Board, Words};
pub use self::proof::{Record, find_cycle};
pub use self::turns::{Shared, Turns};
