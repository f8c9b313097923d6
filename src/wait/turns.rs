//! How threads take turns at one rank's engine.
//!
//! A *turn* is one hold of the lock. Sleeping threads are a leader and its followers. At most one thread,
//! the *leader*, sleeps on the word by which peers wake the rank for arrivals. The *followers* wake when the
//! leader does, when what they wait for has ended, or after a time. So each turn that finds sleepers ends by
//! waking those that it concerns.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::idle_check::IdleCheck;
use super::lock::{Lock, Sharing};
use crate::segment::memory::AtomicU32;
use crate::segment::sys::{futex_wait, futex_wake, thread_number};

/// A thread that has had this many turns in a row probably has the endpoint to itself, as in most
/// programs that ask for threads. It may then spin with the lock, for some microseconds at a time.
const TURNS_ALONE: u64 = 1000;

/// What the threads share.
pub trait Shared {
    type Changes: PartialEq;

    /// A value that changes with anything that the leader should look at.
    fn changes(&self) -> Self::Changes;

    /// A number that changes when something ends that a follower is known to wait for.
    fn followed_ends(&self) -> u64;

    /// Ends the leader's sleep that was last prepared, even if it has not begun.
    fn wake_leader(&self);

    /// Hears that the current thread has taken over from another.
    fn note_caller(&mut self);
}

pub enum Sleep<N> {
    Lead(N),
    Follow(Duration),
}

/// All that the lock guards.
struct Guarded<S: Shared> {
    shared: S,
    /// Once the lock is shared, the thread that had the last turn, and how many it has had in a row.
    thread: usize,
    streak: u64,
    /// How many threads sleep, as leader or followers.
    sleepers: usize,
    /// While there is a leader, the changes that it has been woken for.
    leader_knows: Option<S::Changes>,
    followers_know: u64,
}

pub struct Turns<S: Shared, K> {
    guarded: Lock<Guarded<S>, K>,
    /// The futex of the followers. Only a thread that has the lock adds to it, which wakes them all.
    calls: AtomicU32,
    /// A turn begins by disarming it. Only a kind that may be shared uses it, as the C library's does.
    pub idle_check: IdleCheck,
}

impl<S: Shared> Guarded<S> {
    #[cold]
    fn change_thread(&mut self) {
        (self.thread, self.streak) = (thread_number(), 0);
        self.shared.note_caller();
    }
}

impl<S: Shared, K: Sharing> Turns<S, K> {
    /// # Safety
    /// Until [`share`](Self::share) has been called, only one thread at a time may take turns.
    pub unsafe fn new(shared: S) -> Self {
        let guarded = Guarded {
            shared,
            thread: 0,
            streak: TURNS_ALONE,
            sleepers: 0,
            leader_knows: None,
            followers_know: 0,
        };
        // SAFETY: the caller's promise.
        let guarded = unsafe { Lock::new(guarded) };
        Self { guarded, calls: AtomicU32::default(), idle_check: IdleCheck::new() }
    }

    /// Lets any number of threads take turns from now on.
    pub fn share(&self) {
        self.guarded.share();
        self.with(|_| ());
    }

    pub fn is_shared(&self) -> bool {
        self.guarded.is_shared()
    }

    /// A turn that adds `weight` to the streak. `act` is told whether another thread had the last one.
    #[inline(always)]
    fn turn<R>(&self, weight: u64, act: impl FnOnce(&mut Guarded<S>, bool) -> R) -> R {
        self.guarded.with(
            #[inline(always)]
            |guarded, is_shared| {
                if K::MAY_SHARE {
                    self.idle_check.disarm();
                }
                let is_handover = is_shared && guarded.thread != thread_number();
                if is_handover {
                    guarded.change_thread();
                } else if is_shared {
                    guarded.streak += weight;
                }
                let result = act(guarded, is_handover);
                if is_shared && guarded.sleepers > 0 {
                    self.wake_sleepers(guarded);
                }
                result
            },
        )
    }

    #[cold]
    fn wake_sleepers(&self, guarded: &mut Guarded<S>) {
        let Guarded { shared, leader_knows, followers_know, .. } = guarded;
        if leader_knows.as_ref().is_some_and(|known| *known != shared.changes()) {
            *leader_knows = Some(shared.changes());
            shared.wake_leader();
        }
        if std::mem::replace(followers_know, shared.followed_ends()) != *followers_know {
            self.wake_followers();
        }
    }

    fn wake_followers(&self) {
        self.calls.fetch_add(1, Relaxed);
        futex_wake(&self.calls);
    }

    /// One turn.
    #[inline(always)]
    pub fn with<R>(&self, act: impl FnOnce(&mut S) -> R) -> R {
        self.turn(
            1,
            #[inline(always)]
            |guarded, _| act(&mut guarded.shared),
        )
    }

    /// The same, where `act` is told whether it may spin for a while, since no other thread seems to call.
    #[inline(always)]
    pub fn with_spinning<R>(&self, act: impl FnOnce(&mut S, bool) -> R) -> R {
        self.turn(
            1,
            #[inline(always)]
            |guarded, _| act(&mut guarded.shared, !K::MAY_SHARE || guarded.streak >= TURNS_ALONE),
        )
    }

    /// A turn for one step of a wait, which adds nothing to the streak. `act` is told whether another
    /// thread had the last turn.
    #[inline(always)]
    pub fn stepping<R>(&self, act: impl FnOnce(&mut S, bool) -> R) -> R {
        self.turn(0, |guarded, is_handover| act(&mut guarded.shared, is_handover))
    }

    /// A turn only if it needs no waiting, handing over or waking, so that a short `act` calls nothing.
    /// It leaves the idle check armed, so `act` must bring no news.
    #[inline(always)]
    pub fn try_with<R>(&self, act: impl FnOnce(&mut S) -> Option<R>) -> Option<R> {
        self.guarded.try_with(
            #[inline(always)]
            |guarded, is_shared| {
                if is_shared {
                    (guarded.thread == thread_number() && guarded.sleepers == 0).then_some(())?;
                    guarded.streak += 1;
                }
                act(&mut guarded.shared)
            },
        )
    }

    /// Sleeps without the lock as `prepare` says, if it says to. It is told whether there is a leader
    /// already, and may then only follow. `after_leading` is the first thing in a leader's next turn.
    pub fn rest<N: FnOnce(), E>(
        &self,
        prepare: impl FnOnce(&mut S, bool) -> Result<Option<Sleep<N>>, E>,
        after_leading: impl FnOnce(&mut S),
    ) -> Result<(), E> {
        let prepared = self.turn(0, |guarded, _| {
            let sleep = prepare(&mut guarded.shared, guarded.leader_knows.is_some())?;
            // Those who sleep already hear of what preparing did, and this thread knows of it.
            if guarded.sleepers > 0 {
                self.wake_sleepers(guarded);
            }
            guarded.followers_know = guarded.shared.followed_ends();
            guarded.sleepers += usize::from(sleep.is_some());
            if let Some(Sleep::Lead(_)) = sleep {
                guarded.leader_knows = Some(guarded.shared.changes());
            }
            Ok(sleep.map(|sleep| (sleep, self.calls.load(Relaxed))))
        })?;
        match prepared {
            None => {}
            Some((Sleep::Follow(timeout), calls)) => {
                futex_wait(&self.calls, calls, timeout);
                self.turn(0, |guarded, _| guarded.sleepers -= 1);
            }
            Some((Sleep::Lead(sleep), _)) => {
                sleep();
                self.turn(0, |guarded, _| {
                    after_leading(&mut guarded.shared);
                    (guarded.leader_knows, guarded.sleepers) = (None, guarded.sleepers - 1);
                    if guarded.sleepers > 0 {
                        self.wake_followers();
                    }
                });
            }
        }
        Ok(())
    }
}
