//! How threads take turns at one rank.
//!
//! A thread holds the lock only while it acts. At most one thread *naps* for the rank, on its wake
//! word. Others that must sleep *follow*: they look again when a nap ends, or after a time.
//! Peers wake the napper for arrivals. A thread of this rank must wake it after anything else that
//! the napper or a follower could be waiting for.

use std::sync::PoisonError;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use crate::segment::sys::{Condvar, Mutex, MutexGuard};

/// What the threads share.
pub trait Shared {
    /// A value that changes with anything that the napper should look at.
    fn changes(&self) -> impl PartialEq + use<Self>;

    /// A number that changes when something ends that a follower is known to wait for.
    fn summons(&self) -> u64;

    /// Ends the nap that was last prepared, even if it has not begun.
    fn wake_napper(&self);
}

pub enum Sleep<N> {
    Nap(N),
    Follow(Duration),
}

struct Guarded<S> {
    shared: S,
    is_napping: bool,
    followers: usize,
}

pub struct Turns<S> {
    guarded: CachePadded<Mutex<Guarded<S>>>,
    look_again: Condvar,
}

impl<S: Shared> Turns<S> {
    pub fn new(shared: S) -> Self {
        let guarded = Mutex::new(Guarded { shared, is_napping: false, followers: 0 });
        Self { guarded: CachePadded::new(guarded), look_again: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Guarded<S>> {
        // A panic of the user's code under the lock aborts the process, so no state is half changed.
        self.guarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Acts, and wakes the threads that should hear of what that did.
    #[inline(always)]
    fn act<R>(&self, guarded: &mut Guarded<S>, act: impl FnOnce(&mut S) -> R) -> R {
        let shared = &mut guarded.shared;
        let (changes, summons) = (guarded.is_napping.then(|| shared.changes()), shared.summons());
        let result = act(shared);
        if changes.is_some_and(|before| before != shared.changes()) {
            shared.wake_napper();
        }
        if guarded.followers > 0 && summons != shared.summons() {
            self.look_again.notify_all();
        }
        result
    }

    /// One turn.
    #[inline]
    pub fn with<R>(&self, act: impl FnOnce(&mut S) -> R) -> R {
        self.act(&mut self.lock(), act)
    }

    /// Sleeps as `prepare` says, if it says to. It is told whether another thread naps, and may then
    /// only follow.
    pub fn rest<N: FnOnce(), E>(
        &self,
        prepare: impl FnOnce(&mut S, bool) -> Result<Option<Sleep<N>>, E>,
    ) -> Result<(), E> {
        let mut guarded = self.lock();
        let another_naps = guarded.is_napping;
        match self.act(&mut guarded, |shared| prepare(shared, another_naps))? {
            None => {}
            Some(Sleep::Follow(timeout)) => {
                guarded.followers += 1;
                let woken = self.look_again.wait_timeout(guarded, timeout);
                woken.unwrap_or_else(PoisonError::into_inner).0.followers -= 1;
            }
            Some(Sleep::Nap(nap)) => {
                guarded.is_napping = true;
                drop(guarded);
                nap();
                let mut guarded = self.lock();
                guarded.is_napping = false;
                if guarded.followers > 0 {
                    self.look_again.notify_all();
                }
            }
        }
        Ok(())
    }
}
