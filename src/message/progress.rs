//! What an embedder's progress callback tells a wait.

use std::panic::AssertUnwindSafe;

/// What an embedder's own progress engine has found, in a wait.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// The wait is over.
    Done,
    /// It has done something, so the wait keeps its CPU.
    Moved,
    /// It has done nothing, but it may have work at any time. The wait naps for at most 4 ms.
    Idle,
    /// It will have nothing to do until an operation of this endpoint ends. The wait can then sleep
    /// for good, and prove a deadlock.
    Blocked,
}

/// No state of the endpoint is half changed while a callback runs, so a panic there breaks nothing.
pub(super) type Callback = AssertUnwindSafe<Box<dyn Fn(bool) -> Progress + Send + Sync>>;
