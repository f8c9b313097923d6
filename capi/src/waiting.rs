//! Waits that run the embedder's own progress engine.

use std::ffi::{c_int, c_void};

use shmfifo::message::Progress;

use crate::arguments::required;
use crate::error::boundary;
use crate::error::shmfifo_code::{self, ShmfifoOk};
use crate::message::{shmfifo_endpoint, world};

/// The wait is over.
pub const SHMFIFO_DONE: c_int = 0;
/// The callback has done something, so the wait keeps its CPU.
pub const SHMFIFO_MOVED: c_int = 1;
/// It has done nothing, but it may have work at any time. The wait sleeps for at most 4 ms.
pub const SHMFIFO_IDLE: c_int = 2;
/// It will have nothing to do until what is waited for happens. The wait can then sleep for good,
/// and prove a deadlock. In `shmfifo_wait_with`, that is the end of any operation of the endpoint.
/// In any other call it is that call's own end, so say `SHMFIFO_IDLE` there if the end of another
/// operation would bring work.
pub const SHMFIFO_BLOCKED: c_int = 3;
/// Its caller is as good as blocked, but other processes may need the engine at any time, and nothing
/// would wake this one. The wait goes on polling, and leaves it to the callback to yield the CPU.
pub const SHMFIFO_SERVING: c_int = 4;

/// Runs the embedder's progress engine once, and returns one of the five values above. Any other
/// counts as `SHMFIFO_IDLE`. `before_nap` says that the wait is about to sleep. Only then do the last
/// three differ.
pub type shmfifo_progress_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, before_nap: bool) -> c_int>;

/// # Safety
/// `callback` may be called with `user`, wherever and for as long as the result is.
#[allow(clippy::wildcard_in_or_patterns, reason = "it names the value that C passes")]
unsafe fn wrap(
    callback: unsafe extern "C" fn(*mut c_void, bool) -> c_int,
    user: *mut c_void,
) -> impl Fn(bool) -> Progress + Send + Sync {
    let user = user.expose_provenance();
    // SAFETY: the caller's promise.
    move |before_sleep| match unsafe {
        callback(std::ptr::with_exposed_provenance_mut(user), before_sleep)
    } {
        SHMFIFO_DONE => Progress::Done,
        SHMFIFO_MOVED => Progress::Moved,
        SHMFIFO_BLOCKED => Progress::Blocked,
        SHMFIFO_SERVING => Progress::Serving,
        SHMFIFO_IDLE | _ => Progress::Idle,
    }
}

/// Makes progress, and calls `callback`, until that gives `SHMFIFO_DONE`.
///
/// The callback may call the endpoint. The rank is taken to wait for any of its operations, so it
/// gets loans like any other wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_wait_with(
    endpoint: Option<&shmfifo_endpoint>,
    callback: shmfifo_progress_callback,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers, and it is called only in this call.
        let progress = unsafe { wrap(required(callback, "callback")?, user) };
        world(endpoint)?.wait_with(progress)?;
        Ok(ShmfifoOk)
    })
}

/// Has every other call that waits run `callback`, on the thread that waits, until the endpoint has
/// been closed. It can be set only once.
///
/// A wait first calls it when it is about to sleep. Unless the answer is `SHMFIFO_BLOCKED`, it then
/// calls it at each poll. `SHMFIFO_DONE` makes the call give `SHMFIFO_AGAIN`: a request is then
/// still under way, and a blocking send or receive has not happened. The callback may call the
/// endpoint, but must not wait, or touch a request that is being waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_set_progress(
    endpoint: Option<&shmfifo_endpoint>,
    callback: shmfifo_progress_callback,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the caller keeps both valid, on every thread that waits, until the close.
        let progress = unsafe { wrap(required(callback, "callback")?, user) };
        world(endpoint)?.set_progress(progress)?;
        Ok(ShmfifoOk)
    })
}
