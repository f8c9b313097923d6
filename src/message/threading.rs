//! Who may use an endpoint, and how each kind waits.

use std::cell::RefCell;
use std::fmt;

use super::driver::{Engine, Goal};
use super::requests::OpId;
use super::waits::Turns;
use crate::error::{Error, Result};
use crate::fragment::{Backoff, Pace};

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
    fn block_on(&self, mut id: OpId) -> Result<()> {
        if Self::MAY_LINGER && self.with(|engine| engine.await_in_lane(id)) {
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
pub struct ManyThreads(Turns<Engine>);

impl fmt::Debug for ManyThreads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ManyThreads")
    }
}

impl Threading for ManyThreads {}

impl Access for ManyThreads {
    const MAY_LINGER: bool = false;

    fn new(engine: Engine) -> Self {
        Self(Turns::new(engine))
    }

    #[inline]
    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R {
        self.0.with(act)
    }

    fn block(&self, goal: &mut impl Goal) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let turn =
                self.0.waiting(|engine, another_naps| look(engine, goal, another_naps).transpose());
            match turn.transpose()? {
                Some(Look::Reached) => return Ok(()),
                Some(Look::Moved) => backoff = Backoff::default(),
                Some(Look::Idle(pace)) if backoff.is_spinning(&pace) => {}
                Some(Look::Idle(mut pace)) => match backoff.snooze(&mut pace) {
                    true => self.with(|engine| *engine.pace() = pace),
                    false => self.0.nap(|engine| {
                        Ok::<_, Error>(engine.prepare_nap(goal, false)?.map(|nap| || nap.take()))
                    })?,
                },
                None => {}
            }
        }
    }
}

/// What a waiting thread found in its turn.
enum Look {
    Reached,
    Moved,
    Idle(Pace),
}

/// Gives `None` if the thread should follow another's nap.
fn look(engine: &mut Engine, goal: &mut impl Goal, another_naps: bool) -> Result<Option<Look>> {
    if another_naps {
        return Ok(engine.follow(goal)?.then_some(Look::Reached));
    }
    if goal.is_reached(engine)? {
        return Ok(Some(Look::Reached));
    }
    Ok(Some(if engine.step(goal)? > 0 { Look::Moved } else { Look::Idle(*engine.pace()) }))
}
