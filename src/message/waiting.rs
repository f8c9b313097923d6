//! The loop of every call that waits, and the embedder's progress engine within it.

use std::panic::{AssertUnwindSafe, Location};
use std::time::Duration;

use super::buffer::AbortOnUnwind;
use super::deadline::Deadline;
use super::driver::{Anything, Caller, Engine, Goal, Rest};
use super::endpoint::Endpoint;
use super::progress::Progress;
use super::requests::OpId;
use super::threading::{Look, Patience, Threading};
use crate::error::{Error, Result};

impl<T: Threading> Endpoint<T> {
    /// Makes progress, and calls `progress`, until that gives [`Progress::Done`].
    ///
    /// This is the wait of a runtime that has work of its own, or requests that the endpoint does
    /// not know. `progress` may call the endpoint. Its argument says that the wait is about to nap,
    /// which is when the difference between `Idle` and `Blocked` counts.
    ///
    /// The rank is taken to wait for any of its operations, so it gets loans like any other wait.
    ///
    /// ```
    /// # use shmfifo::{Config, Segment, message::{Endpoint, Progress}};
    /// # let config = Config::new();
    /// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    /// let mut receive = world.owned().irecv((0, 7), vec![0; 8])?;
    /// let timer = std::thread::spawn(|| std::thread::sleep(std::time::Duration::from_millis(5)));
    /// world.wait_with(|_| match receive.check() {
    ///     Ok(None) if !timer.is_finished() => Progress::Idle,
    ///     _ => Progress::Done,
    /// })?;
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    #[track_caller]
    pub fn wait_with(&self, mut progress: impl FnMut(bool) -> Progress) -> Result<()> {
        self.usable_ranks()?;
        if progress(false) == Progress::Done {
            return Ok(());
        }
        let (deadline, caller) = (Deadline::current(), Location::caller());
        match self.wait(&mut Anything, Some(&mut progress), true, deadline, caller) {
            Err(Error::Interrupted) => Ok(()),
            waited => waited,
        }
    }

    /// Has every other call that waits run `progress`, as [`wait_with`](Self::wait_with) does. It
    /// can be set only once.
    ///
    /// So that short waits cost no more, a wait first calls it when it is about to nap. Unless the
    /// answer is `Blocked`, it then calls it at each poll. `Done` makes the call fail with
    /// [`Error::Interrupted`], unless it is ending a scope or closing. `progress` may call the
    /// endpoint, but must not wait. If it panics, the process aborts.
    pub fn set_progress(
        &self,
        progress: impl Fn(bool) -> Progress + Send + Sync + 'static,
    ) -> Result<()> {
        let why =
            "the endpoint has a progress callback already: set one that does the work of both";
        let is_first = self.callback.set(AssertUnwindSafe(Box::new(progress))).is_ok();
        if is_first { Ok(()) } else { Err(Error::Argument { why: why.into() }) }
    }

    /// Makes progress until an operation has ended.
    #[inline(always)]
    pub(super) fn block_on(&self, mut id: OpId, caller: Caller) -> Result<()> {
        if self.access.with(|engine| T::may_linger(engine) && engine.await_in_lane(id)) {
            return Ok(());
        }
        std::hint::cold_path();
        self.block_until(&mut id, true, caller)
    }

    /// Makes progress until the goal is reached.
    #[inline(always)]
    #[track_caller]
    pub(super) fn block(&self, goal: &mut impl Goal) -> Result<()> {
        self.block_until(goal, true, Location::caller())
    }

    /// The same, where the callback or a deadline can end the wait only if `may_stop`.
    #[inline(never)]
    pub(super) fn block_until(
        &self,
        goal: &mut impl Goal,
        may_stop: bool,
        caller: Caller,
    ) -> Result<()> {
        let mut progress = self.callback.get().map(|callback| {
            move |before_nap| match AbortOnUnwind::during(|| callback.0(before_nap)) {
                Progress::Done if !may_stop => Progress::Idle,
                found => found,
            }
        });
        let deadline = Deadline::current().filter(|_| may_stop);
        self.wait(goal, progress.as_mut().map(|progress| progress as _), false, deadline, caller)
    }

    #[inline(always)]
    fn wait(
        &self,
        goal: &mut impl Goal,
        progress: Option<&mut dyn FnMut(bool) -> Progress>,
        is_engaged: bool,
        deadline: Option<Deadline>,
        caller: Caller,
    ) -> Result<()> {
        let waited = self
            .attention
            .during(|| self.poll_and_rest(goal, progress, is_engaged, deadline, caller));
        self.access.with(|engine| engine.leave_wait(goal));
        waited
    }

    /// While `is_engaged`, the embedder's `progress` runs after each step.
    #[inline(always)]
    fn poll_and_rest(
        &self,
        goal: &mut impl Goal,
        mut progress: Option<&mut dyn FnMut(bool) -> Progress>,
        mut is_engaged: bool,
        deadline: Option<Deadline>,
        caller: Caller,
    ) -> Result<()> {
        let mut patience = Patience::default();
        loop {
            let news =
                match self.access.look(goal, &mut patience, is_engaged || deadline.is_some())? {
                    Look::Reached => return Ok(()),
                    Look::Again => None,
                    Look::Tired => Some(self.access.with(|engine: &mut Engine| engine.news())),
                };
            let due = progress.as_mut().filter(|_| is_engaged || news.is_some());
            let found = due.map_or(Progress::Blocked, |call| call(news.is_some()));
            is_engaged |= found != Progress::Blocked;
            patience.set_serving(found == Progress::Serving);
            let left = deadline.map(Deadline::left);
            match (found, news) {
                (Progress::Done, _) => return Err(Error::Interrupted),
                _ if let (Some(deadline), Some(Duration::ZERO)) = (deadline, left) => {
                    return self.access.with(|engine| engine.time_out(goal, deadline.allowed));
                }
                (Progress::Moved, _) => patience = Patience::default(),
                (_, None) => {}
                (_, Some(news)) => {
                    // This wait may have ended their operations before the watcher's thread noticed.
                    self.wake_tasks();
                    let rest = Rest {
                        news,
                        is_brief: found != Progress::Blocked || T::IS_SHARED && progress.is_some(),
                        is_blocking: found != Progress::Idle && left.is_none(),
                        waited: patience.waited(),
                        left,
                        caller,
                    };
                    if found == Progress::Serving {
                        self.access.with(|engine| engine.prepare_to_follow(goal, rest))?;
                    } else {
                        self.access.rest(goal, &mut patience, rest)?;
                    }
                }
            }
        }
    }
}
