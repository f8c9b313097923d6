//! Who may use an endpoint, and how each kind polls and rests while it waits.

use std::cell::RefCell;
use std::fmt;
use std::time::{Duration, Instant};

use super::driver::{Engine, Goal, Rest};
use super::waits::{Sleep, Turns};
use crate::error::{Error, Result};
use crate::fragment::{Backoff, Pace};
use crate::segment::sys::thread_number;

/// The longest sleep of a thread that leaves the polling to others.
const LONGEST_DOZE: Duration = Duration::from_millis(1);

/// A thread that has had this many turns in a row probably has the endpoint to itself, as in most
/// programs that ask for threads. It may then spin with the lock, for some microseconds at a time.
const TURNS_ALONE: u64 = 1000;

/// A wait that serves does its timed work once in this many polls.
const SERVING_POLLS: u32 = 256;

/// Whether an endpoint is for [`OneThread`] or [`ManyThreads`].
pub trait Threading: Access {}

/// How far one wait has got.
#[derive(Default)]
pub struct Patience {
    backoff: Backoff,
    /// Since when it has been tired of polling.
    tired: Option<Instant>,
    /// Whether another thread has been seen at work since the last rest, and the news at that rest.
    has_company: bool,
    news: u64,
    /// While the embedder is serving, the polls since the timed work was last done.
    served: Option<u32>,
}

impl Patience {
    pub(super) fn waited(&mut self) -> Duration {
        self.tired.get_or_insert_with(Instant::now).elapsed()
    }

    /// Notes whether the embedder is serving, so that the wait must neither yield nor sleep.
    pub(super) fn set_serving(&mut self, is_serving: bool) {
        self.served = self.served.or(Some(0)).filter(|_| is_serving);
    }

    /// Counts a poll that found nothing. True if the next should follow at once, and `None` if it is
    /// time for the timed work of a wait that serves.
    #[inline(always)]
    fn is_spinning(&mut self, pace: &Pace) -> Option<bool> {
        let Some(polls) = &mut self.served else { return Some(self.backoff.is_spinning(pace)) };
        *polls = (*polls + 1) % SERVING_POLLS;
        (*polls > 0).then_some(true)
    }
}

/// How a stretch of polling ended.
pub enum Look {
    Reached,
    Again,
    /// It is time to rest.
    Tired,
}

/// What the two kinds do differently. It cannot be named outside the crate.
pub trait Access {
    const IS_SHARED: bool;

    /// Whether a call may spin for a while inside `with`.
    fn may_linger(engine: &Engine) -> bool;

    fn new(engine: Engine) -> Self;

    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R;

    /// Takes steps until the goal is reached or it is time to rest, or takes only `one`.
    fn look(&self, goal: &mut impl Goal, patience: &mut Patience, one: bool) -> Result<Look>;

    /// Sleeps once, unless there turns out to be something to do.
    fn rest(&self, goal: &mut impl Goal, patience: &mut Patience, rest: Rest) -> Result<()>;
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
    const IS_SHARED: bool = false;

    #[inline(always)]
    fn may_linger(_: &Engine) -> bool {
        true
    }

    fn new(engine: Engine) -> Self {
        Self(RefCell::new(engine))
    }

    #[inline(always)]
    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R {
        act(&mut self.0.borrow_mut())
    }

    #[inline(always)]
    fn look(&self, goal: &mut impl Goal, patience: &mut Patience, one: bool) -> Result<Look> {
        let engine = &mut *self.0.borrow_mut();
        while !goal.is_reached(engine)? {
            if engine.step(goal)? > 0 {
                *patience = Patience::default();
            } else if !patience
                .is_spinning(engine.pace())
                .is_some_and(|spins| spins || patience.backoff.snooze(engine.pace()))
            {
                return Ok(Look::Tired);
            }
            if one {
                return Ok(Look::Again);
            }
        }
        Ok(Look::Reached)
    }

    fn rest(&self, goal: &mut impl Goal, _: &mut Patience, rest: Rest) -> Result<()> {
        let engine = &mut *self.0.borrow_mut();
        if let Some(nap) = engine.prepare_nap(goal, rest, true)? {
            nap.take();
            engine.wake_up();
        }
        Ok(())
    }
}

/// An endpoint that threads share. Each call takes a lock, but none holds it while it sleeps.
///
/// Another thread might always act, so its waits prove no deadlock. They get loans, and warn of a
/// deadlock that is suspected.
pub struct ManyThreads(Turns<Engine>);

impl fmt::Debug for ManyThreads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ManyThreads")
    }
}

impl Threading for ManyThreads {}

#[cold]
fn change_worker(engine: &mut Engine, thread: usize) {
    (engine.worker, engine.turns) = (Some(thread), 0);
    engine.callers.note_caller();
}

impl Access for ManyThreads {
    const IS_SHARED: bool = true;

    #[inline(always)]
    fn may_linger(engine: &Engine) -> bool {
        engine.turns >= TURNS_ALONE
    }

    fn new(mut engine: Engine) -> Self {
        engine.callers.note_caller();
        Self(Turns::new(engine))
    }

    #[inline(always)]
    fn with<R>(&self, act: impl FnOnce(&mut Engine) -> R) -> R {
        self.0.with(|engine| {
            let me = thread_number();
            if engine.worker == Some(me) {
                engine.turns += 1
            } else {
                change_worker(engine, me)
            }
            act(engine)
        })
    }

    fn look(&self, goal: &mut impl Goal, patience: &mut Patience, one: bool) -> Result<Look> {
        let me = thread_number();
        loop {
            let stepped = self.0.with(|engine| {
                // A tired thread does not count as at work, or two would each leave it to the other.
                let worker =
                    std::mem::replace(&mut engine.worker, patience.tired.is_none().then_some(me));
                if worker.is_some_and(|worker| worker != me) {
                    (patience.has_company, engine.turns) = (true, 0);
                }
                if goal.is_reached(engine)? {
                    return Ok::<_, Error>(None);
                }
                let has_moved = engine.step(goal)? > 0;
                let is_reached = has_moved && goal.is_reached(engine)?;
                Ok((!is_reached).then_some((has_moved, *engine.pace())))
            })?;
            match stepped {
                None => return Ok(Look::Reached),
                // In company, what has moved is probably another thread's.
                Some((true, _)) if !patience.has_company => *patience = Patience::default(),
                Some((true, _)) => {}
                Some((false, mut pace)) => match patience.is_spinning(&pace) {
                    Some(true) => {}
                    Some(false) if patience.backoff.snooze(&mut pace) => {
                        self.0.with(|engine| *engine.pace() = pace)
                    }
                    _ => return Ok(Look::Tired),
                },
            }
            if one {
                return Ok(Look::Again);
            }
        }
    }

    /// While other threads move messages, each would end a nap. So the thread *dozes* instead: it
    /// sleeps briefly where no peer wakes it, and leaves the polling to them.
    fn rest(&self, goal: &mut impl Goal, patience: &mut Patience, rest: Rest) -> Result<()> {
        let had_company = std::mem::take(&mut patience.has_company);
        self.0.rest(|engine, another_naps| {
            let was_busy = std::mem::replace(&mut patience.news, engine.news()) != engine.news();
            Ok(if had_company && was_busy {
                let (doze, news) = (rest.brief().min(LONGEST_DOZE), engine.news());
                let longest = engine.prepare_to_follow(goal, Rest { news, ..rest })?;
                longest.map(|longest| Sleep::Follow(doze.min(longest)))
            } else if another_naps {
                engine.prepare_to_follow(goal, rest)?.map(Sleep::Follow)
            } else {
                engine.prepare_nap(goal, rest, false)?.map(|nap| Sleep::Nap(|| nap.take()))
            })
        })
    }
}
