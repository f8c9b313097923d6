//! The loop of every call that waits: it polls, runs the embedder's engine, and sleeps when polling
//! has found nothing for long enough.

use std::time::{Duration, Instant};

use super::deadline::Deadline;
use super::goal::{Caller, Engine, Goal, Rest};
use super::lock::Sharing;
use super::progress::Progress;
use super::turns::{Sleep, Turns};
use crate::error::{Error, Result};
use crate::fragment::Backoff;

/// The longest sleep of a thread that leaves the polling to others.
const LONGEST_SHORT_SLEEP: Duration = Duration::from_millis(1);

/// A wait whose embedder is serving does its timed work once in this many polls.
const SERVING_POLLS: u32 = 256;

/// One call's wait.
pub struct Wait<'a, 'p, E: Engine, K> {
    pub turns: &'a Turns<E, K>,
    pub goal: &'a mut dyn Goal<E>,
    /// The embedder's progress engine. It runs before each sleep.
    pub progress: Option<&'p mut dyn FnMut(bool) -> Progress>,
    /// Whether it also runs after each step, as it does once it has had work.
    pub is_engaged: bool,
    pub deadline: Option<Deadline>,
    pub caller: Caller,
}

/// A stretch of a wait in which nothing has moved.
#[derive(Default)]
struct Idleness {
    backoff: Backoff,
    /// When it first wanted to sleep.
    since: Option<Instant>,
    /// Whether another thread has taken a turn since the last sleep, and the news at that sleep.
    has_company: bool,
    news: u64,
    /// While the embedder is serving, the polls since the timed work was last done.
    served: Option<u32>,
}

enum Step {
    /// The wait is over.
    Reached,
    /// Another step should follow, with no sleep.
    Again,
    /// It is time to sleep, unless there is more news than this.
    Rest { news: u64 },
}

impl<E: Engine, K: Sharing> Wait<'_, '_, E, K> {
    /// Returns when the goal is reached. It calls `before_rest`, without the lock, before each sleep.
    pub fn run(mut self, before_rest: &dyn Fn()) -> Result<()> {
        let mut idle = Idleness::default();
        loop {
            let news = match self.step(&mut idle)? {
                Step::Reached => return Ok(()),
                Step::Again if !self.is_engaged && self.deadline.is_none() => continue,
                Step::Again => None,
                Step::Rest { news } => Some(news),
            };
            let due = self.progress.as_mut().filter(|_| self.is_engaged || news.is_some());
            let found = due.map_or(Progress::Blocked, |call| call(news.is_some()));
            self.is_engaged |= found != Progress::Blocked;
            idle.served = idle.served.or(Some(0)).filter(|_| found == Progress::Serving);
            let left = self.deadline.map(Deadline::left);
            match (found, news) {
                (Progress::Done, _) => return Err(Error::Interrupted),
                _ if let (Some(deadline), Some(Duration::ZERO)) = (self.deadline, left) => {
                    return self.turns.with(|engine| engine.time_out(self.goal, deadline.allowed));
                }
                (Progress::Moved, _) => idle = Idleness::default(),
                (_, None) => {}
                (_, Some(news)) => {
                    before_rest();
                    let is_alone = !self.turns.is_shared();
                    let rest = Rest {
                        news,
                        is_alone,
                        // Another thread may give the embedder work.
                        is_brief: found != Progress::Blocked
                            || !is_alone && self.progress.is_some(),
                        is_blocking: found != Progress::Idle && left.is_none(),
                        waited: idle.since.get_or_insert_with(Instant::now).elapsed(),
                        left,
                        caller: self.caller,
                    };
                    self.rest(rest, &mut idle)?;
                }
            }
        }
    }

    /// Takes one step and, if that finds nothing, passes a little time without the lock.
    #[inline(always)]
    fn step(&mut self, idle: &mut Idleness) -> Result<Step> {
        let stepped = self.turns.stepping(|engine, is_handover| {
            idle.has_company |= is_handover;
            if self.goal.is_reached(engine)? {
                return Ok::<_, Error>(None);
            }
            let has_moved = engine.step(self.goal)? > 0;
            let is_reached = has_moved && self.goal.is_reached(engine)?;
            Ok((!is_reached).then_some((has_moved, *engine.pace())))
        })?;
        let Some((has_moved, mut pace)) = stepped else { return Ok(Step::Reached) };
        // In company, what has moved is probably another thread's.
        if has_moved && !idle.has_company {
            *idle = Idleness::default();
        }
        let goes_on = match &mut idle.served {
            _ if has_moved => true,
            Some(polls) => {
                *polls += 1;
                polls.is_multiple_of(SERVING_POLLS).then(|| *polls = 0).is_none()
            }
            None if idle.backoff.is_spinning(&pace) => true,
            None => {
                let goes_on = idle.backoff.snooze(&mut pace);
                self.turns.stepping(|engine, is_handover| {
                    idle.has_company |= is_handover;
                    *engine.pace() = pace;
                });
                goes_on
            }
        };
        let news = || self.turns.stepping(|engine, _| engine.news());
        Ok(if goes_on { Step::Again } else { Step::Rest { news: news() } })
    }

    /// Sleeps once, unless there turns out to be something to do.
    ///
    /// While other threads move messages, each message would wake a leader. So the thread takes a short
    /// sleep as a follower instead, which no peer ends, and leaves the polling to those threads.
    #[cold]
    fn rest(&mut self, rest: Rest, idle: &mut Idleness) -> Result<()> {
        let (had_company, goal) = (std::mem::take(&mut idle.has_company), &mut *self.goal);
        let prepare = |engine: &mut E, has_leader| {
            let news = engine.news();
            let was_busy = std::mem::replace(&mut idle.news, news) != news;
            Ok(if idle.served.is_some() {
                engine.prepare_to_follow(goal, rest).map(|_| None)?
            } else if had_company && was_busy {
                let longest = engine.prepare_to_follow(goal, Rest { news, ..rest })?;
                longest.map(|longest| {
                    Sleep::Follow(longest.min(rest.brief()).min(LONGEST_SHORT_SLEEP))
                })
            } else if has_leader {
                engine.prepare_to_follow(goal, rest)?.map(Sleep::Follow)
            } else {
                engine.prepare_sleep(goal, rest)?.map(|sleep| Sleep::Lead(|| sleep.take()))
            })
        };
        self.turns.rest(prepare, E::wake_up)
    }
}
