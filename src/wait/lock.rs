//! The one lock of an endpoint.
//!
//! Giving a mutex back takes an atomic read-modify-write, which would wait for the last send's cache
//! miss. This lock is given back with a plain store, so a thread that finds it held polls until it is
//! free. A thread gives a shared lock back before it sleeps.
//!
//! Until the lock is [shared](Lock::share), only one thread uses it, so taking it needs no atomic
//! instruction either. It then only catches a callback that calls the endpoint from inside.

use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::segment::sys::{AtomicBool, Exclusive, poll_until_clear};

/// A kind of lock. One that is never shared spares its users even the look at whether it is.
pub trait Sharing {
    const MAY_SHARE: bool;
}

pub struct Lock<T, K> {
    kind: PhantomData<fn() -> K>,
    is_shared: AtomicBool,
    is_held: AtomicBool,
    /// Only the thread that has set `is_held` touches it.
    value: Exclusive<T>,
}

// SAFETY: a shared lock admits one thread at a time, and `new`'s caller keeps others from the rest.
unsafe impl<T: Send, K> Sync for Lock<T, K> {}

// A panic of the user's code under the lock aborts the process, so no state is half changed.
impl<T, K> RefUnwindSafe for Lock<T, K> {}
impl<T, K> UnwindSafe for Lock<T, K> {}

struct Unlock<'a>(&'a AtomicBool);

impl Drop for Unlock<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the Acquire in `Lock::try_take`.
        self.0.store(false, Release);
    }
}

impl<T, K: Sharing> Lock<T, K> {
    /// # Safety
    /// Until [`share`](Self::share) has been called, only one thread at a time may use the lock.
    pub unsafe fn new(value: T) -> Self {
        let (is_shared, is_held) = Default::default();
        Self { kind: PhantomData, is_shared, is_held, value: Exclusive::new(value) }
    }

    /// Lets threads use the lock at once from now on. Whatever hands it to them orders this before.
    pub fn share(&self) {
        assert!(K::MAY_SHARE);
        self.is_shared.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        K::MAY_SHARE && self.is_shared.load(Relaxed)
    }

    #[inline(always)]
    fn try_take(&self, is_shared: bool) -> bool {
        if is_shared {
            // Pairs with the Release in `Unlock::drop`.
            return self.is_held.compare_exchange(false, true, Acquire, Relaxed).is_ok();
        }
        let is_free = !self.is_held.load(Relaxed);
        is_free.then(|| self.is_held.store(true, Relaxed)).is_some()
    }

    #[cold]
    fn take_when_free(&self) {
        while !self.try_take(true) {
            poll_until_clear(&self.is_held);
        }
    }

    /// Runs `act` under the lock, and tells it whether the lock is shared.
    #[inline(always)]
    pub fn with<R>(&self, act: impl FnOnce(&mut T, bool) -> R) -> R {
        let is_shared = self.is_shared();
        if !self.try_take(is_shared) {
            assert!(is_shared, "a callback has called its endpoint from inside it");
            self.take_when_free();
        }
        let _unlock = Unlock(&self.is_held);
        // SAFETY: this thread has the lock until `act` returns or unwinds.
        unsafe {
            self.value.with(
                #[inline(always)]
                |value| act(value, is_shared),
            )
        }
    }

    /// The same, unless the lock is held.
    #[inline(always)]
    pub fn try_with<R>(&self, act: impl FnOnce(&mut T, bool) -> Option<R>) -> Option<R> {
        let is_shared = self.is_shared();
        let _unlock = self.try_take(is_shared).then(|| Unlock(&self.is_held))?;
        // SAFETY: as in `with`.
        unsafe {
            self.value.with(
                #[inline(always)]
                |value| act(value, is_shared),
            )
        }
    }
}
