//! How threads take turns at one rank.
//!
//! A thread holds the lock only while it acts. At most one thread *naps* for the rank, on its wake
//! word. Others that must wait *follow*: they sleep until the nap is over, and then look again.
//! Peers wake the napper for arrivals. A thread of this rank must wake it after anything else that
//! the napper or a follower could be waiting for.

use std::sync::PoisonError;

use crossbeam_utils::CachePadded;

use crate::segment::sys::{Condvar, Mutex, MutexGuard};

/// What the threads share.
pub trait Shared {
    /// A value that changes with anything that a sleeping thread should look at.
    fn changes(&self) -> impl PartialEq + use<Self>;

    /// Ends the nap that was last prepared, even if it has not begun.
    fn wake_napper(&self);
}

struct Guarded<S> {
    shared: S,
    is_napping: bool,
}

pub struct Turns<S> {
    guarded: CachePadded<Mutex<Guarded<S>>>,
    nap_over: Condvar,
}

impl<S: Shared> Guarded<S> {
    #[inline(always)]
    fn act<R>(&mut self, act: impl FnOnce(&mut S) -> R) -> R {
        let before = self.is_napping.then(|| self.shared.changes());
        let result = act(&mut self.shared);
        if before.is_some_and(|before| before != self.shared.changes()) {
            self.shared.wake_napper();
        }
        result
    }
}

impl<S: Shared> Turns<S> {
    pub fn new(shared: S) -> Self {
        let guarded = Mutex::new(Guarded { shared, is_napping: false });
        Self { guarded: CachePadded::new(guarded), nap_over: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Guarded<S>> {
        // No user code runs under the lock.
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The turn of a call that does not wait.
    #[inline]
    pub fn with<R>(&self, act: impl FnOnce(&mut S) -> R) -> R {
        self.lock().act(act)
    }

    /// The turn of a thread that waits. `act` is told whether another thread naps. If so, and it
    /// gives `None`, this follows that nap to its end.
    pub fn waiting<R>(&self, act: impl FnOnce(&mut S, bool) -> Option<R>) -> Option<R> {
        let mut guarded = self.lock();
        let is_napping = guarded.is_napping;
        let result = guarded.act(|shared| act(shared, is_napping));
        if result.is_none() && is_napping {
            drop(self.nap_over.wait(guarded));
        }
        result
    }

    /// Takes the nap that `prepare` gives, if any, unless another thread naps already.
    pub fn nap<N: FnOnce(), E>(
        &self,
        prepare: impl FnOnce(&mut S) -> Result<Option<N>, E>,
    ) -> Result<(), E> {
        let mut guarded = self.lock();
        if !guarded.is_napping
            && let Some(nap) = prepare(&mut guarded.shared)?
        {
            guarded.is_napping = true;
            drop(guarded);
            nap();
            self.lock().is_napping = false;
            self.nap_over.notify_all();
        }
        Ok(())
    }
}
