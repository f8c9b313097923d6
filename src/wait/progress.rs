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
    /// It has done nothing, but it may have work at any time. The wait sleeps for at most 4 ms.
    Idle,
    /// It will have nothing to do until what is waited for happens. The wait can then sleep for good,
    /// and prove a deadlock.
    ///
    /// In `wait_with`, that is the end of any operation of the endpoint. In any other call it is that
    /// call's own end, so say `Idle` there if the end of another operation would bring work.
    ///
    /// On a `SharedEndpoint` another thread may give it work, so the wait still sleeps for at most 4 ms.
    Blocked,
    /// Its caller is as good as `Blocked`, but other processes may need the engine at any time, and
    /// nothing would wake this one. The wait goes on polling, and leaves it to the callback to yield the CPU.
    Serving,
}

/// A panic in it aborts the process, so nothing can see its state half changed.
pub(crate) type Callback = AssertUnwindSafe<Box<dyn Fn(bool) -> Progress + Send + Sync>>;
