//! A time limit on the calls that a thread makes.

use std::cell::Cell;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Deadline {
    end: Instant,
    /// The time that was allowed, for the error.
    pub(crate) allowed: Duration,
}

thread_local! {
    static CURRENT: Cell<Option<Deadline>> = const { Cell::new(None) };
}

impl Deadline {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get()
    }

    pub(crate) fn left(self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }
}

/// Puts the outer deadline back, however the inner one's calls end.
struct Outer(Option<Deadline>);

impl Drop for Outer {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Runs `calls`, whose waits give [`Error::Timeout`](crate::Error::Timeout) once `allowed` has passed.
///
/// It covers every receive, probe, send, barrier and wait of a request that this thread makes in
/// `calls`, on any message endpoint. Of nested deadlines, the earliest counts.
///
/// A timeout loses nothing. A request is still under way, a blocking receive has taken no message,
/// and a blocking send has sent none. A send needs no word from its receiver for that. If its message has
/// been matched or has begun to leave by the deadline, it succeeds then, and this rank's later calls finish
/// it from a copy. Only a blocking receive can be late, as it takes all of a message that has begun to
/// arrive. Ending a scope and closing an endpoint have no deadline.
///
/// A wait with a deadline will end, so it never counts towards the proof of a deadlock.
///
/// ```
/// # use std::time::Duration;
/// # use shmfifo::{Config, Error, Segment, message::{Endpoint, within}};
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let receive = || within(Duration::from_millis(10), || world.recv_vec((0, 7)));
/// assert!(matches!(receive(), Err(Error::Timeout { .. })));
/// world.send((0, 7), b"late")?;
/// assert_eq!(receive()?.1, b"late");
/// # Ok::<(), shmfifo::Error>(())
/// ```
pub fn within<R>(allowed: Duration, calls: impl FnOnce() -> R) -> R {
    let outer = Outer(CURRENT.get());
    let inner = Instant::now().checked_add(allowed).map(|end| Deadline { end, allowed });
    CURRENT.set(outer.0.into_iter().chain(inner).min_by_key(|deadline| deadline.end));
    calls()
}
