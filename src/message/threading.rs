//! Who may use an endpoint, and how each kind waits.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crossbeam_utils::CachePadded;

use super::engine::{Engine, Goal};
use crate::error::Result;
use crate::fragment::Backoff;

/// Whether an endpoint is for [`OneThread`] or [`ManyThreads`].
pub trait Threading: Access {}

/// What the two kinds do differently. It cannot be named outside the crate.
pub trait Access {
    fn new(engine: Engine) -> Self;

    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R;

    /// Makes progress until the goal is reached.
    fn block(&self, goal: &mut impl Goal) -> Result<()>;

    /// The same for an operation.
    #[inline(always)]
    fn block_on(&self, mut id: u32) -> Result<()> {
        if Self::MAY_LINGER && self.with(|engine| engine.await_ticket(id)) {
            return Ok(());
        }
        self.block(&mut id)
    }

    /// Whether a call may spin for a while inside `with`.
    const MAY_LINGER: bool;
}

/// An endpoint that one thread uses at a time. It takes no locks, and its waits can prove deadlocks.
pub struct OneThread(RefCell<Engine>);

impl fmt::Debug for OneThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneThread")
    }
}

impl Threading for OneThread {}

impl Access for OneThread {
    const MAY_LINGER: bool = true;

    fn new(engine: Engine) -> Self {
        Self(RefCell::new(engine))
    }

    #[inline(always)]
    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R {
        act(&mut self.0.borrow_mut())
    }

    #[inline(never)]
    fn block(&self, goal: &mut impl Goal) -> Result<()> {
        let (engine, mut backoff) = (&mut *self.0.borrow_mut(), Backoff::default());
        while !goal.is_reached(engine)? {
            if engine.step(goal)? > 0 {
                backoff = Backoff::default();
            } else if !backoff.is_spinning(engine.pace())
                && !backoff.snooze(engine.pace())
                && let Some(nap) = engine.prepare_nap(goal, true)?
            {
                nap.take();
                engine.wake_up();
            }
        }
        Ok(())
    }
}

/// An endpoint that threads share. Each call takes a lock, but none holds it while it waits.
///
/// Another thread might always act, so its waits prove no deadlock.
pub struct ManyThreads {
    guarded: CachePadded<Mutex<Guarded>>,
    /// One thread naps for the rank, and any others wait here for it.
    nap_over: Condvar,
}

impl fmt::Debug for ManyThreads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ManyThreads")
    }
}

struct Guarded {
    engine: Engine,
    is_napping: bool,
}

impl ManyThreads {
    fn lock(&self) -> MutexGuard<'_, Guarded> {
        // No user code runs under the lock.
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Threading for ManyThreads {}

impl Access for ManyThreads {
    const MAY_LINGER: bool = false;

    fn new(engine: Engine) -> Self {
        let guarded = Mutex::new(Guarded { engine, is_napping: false });
        Self { guarded: CachePadded::new(guarded), nap_over: Condvar::new() }
    }

    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R {
        let mut guarded = self.lock();
        let result = act(&mut guarded.engine);
        if guarded.is_napping {
            // We may have done what the napper waits for, or made work for it.
            guarded.engine.wake_self();
        }
        result
    }

    fn block(&self, goal: &mut impl Goal) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let mut guarded = self.lock();
            if guarded.is_napping {
                if guarded.engine.follow(goal)? {
                    return Ok(());
                }
                drop(self.nap_over.wait(guarded));
                continue;
            }
            if goal.is_reached(&mut guarded.engine)? {
                return Ok(());
            }
            let engine = &mut guarded.engine;
            if engine.step(goal)? > 0 {
                backoff = Backoff::default();
                continue;
            }
            let mut pace = *engine.pace();
            drop(guarded);
            if backoff.is_spinning(&pace) {
                continue;
            }
            if backoff.snooze(&mut pace) {
                *self.lock().engine.pace() = pace;
            } else {
                self.nap(goal)?;
            }
        }
    }
}

impl ManyThreads {
    fn nap(&self, goal: &mut impl Goal) -> Result<()> {
        let mut guarded = self.lock();
        if !guarded.is_napping
            && let Some(nap) = guarded.engine.prepare_nap(goal, false)?
        {
            guarded.is_napping = true;
            drop(guarded);
            nap.take();
            self.lock().is_napping = false;
            self.nap_over.notify_all();
        }
        Ok(())
    }
}
