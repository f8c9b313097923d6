//! Waiting for any kind of goal: the loop, the threads' turns, and the evidence of a deadlock.
//!
//! Nothing here knows what a message is. An [`Engine`] takes steps and prepares sleeps, a [`Goal`] says
//! when the wait is over and which ranks could end it, and [`Wait`] runs the two. Each rank's [`Detector`]
//! shows that to the other ranks, and finds those that wait for each other.

mod board;
mod call_request;
mod callers;
mod deadline;
mod detector;
mod goal;
mod idle_check;
mod lock;
mod progress;
mod proof;
mod run;
mod suspicion;
#[cfg(test)]
mod tests;
mod turns;

pub use self::board::{Board, Words};
pub use self::call_request::{CallRequest, PATIENCE_MS};
pub use self::deadline::{Deadline, within};
pub use self::detector::Detector;
pub use self::goal::{Caller, Engine, Goal, PreparedSleep, Report, Rest};
pub use self::idle_check::IdleCheck;
pub use self::lock::Sharing;
pub(crate) use self::progress::Callback;
pub use self::progress::Progress;
pub use self::proof::{Cycle, Record};
pub use self::run::Wait;
pub use self::suspicion::Effort;
pub use self::turns::{Shared, Turns};
