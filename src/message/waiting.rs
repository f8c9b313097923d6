//! How the endpoint's calls wait, and the embedder's progress engine within those waits.

use std::panic::{AssertUnwindSafe, Location};

use super::driver::{Anything, Engine};
use super::endpoint::Endpoint;
use super::requests::OpId;
use super::threading::Threading;
use crate::error::{Error, Result};
use crate::unwind::AbortOnUnwind;
use crate::wait::{Caller, Deadline, Goal, Progress, Wait};

impl<T: Threading> Endpoint<T> {
    /// Makes progress, and calls `progress`, until that gives [`Progress::Done`].
    ///
    /// This is the wait of a runtime that has work of its own, or requests that the endpoint does
    /// not know. `progress` may call the endpoint. Its argument says that the wait is about to sleep,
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
    /// So that short waits cost no more, a wait first calls it when it is about to sleep. Unless the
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
        if self.access.with_spinning(|engine, may_spin| may_spin && engine.await_in_lane(id)) {
            return Ok(());
        }
        std::hint::cold_path();
        self.block_until(&mut id, true, caller)
    }

    /// Makes progress until the goal is reached.
    #[inline(always)]
    #[track_caller]
    pub(super) fn block(&self, goal: &mut dyn Goal<Engine>) -> Result<()> {
        self.block_until(goal, true, Location::caller())
    }

    /// The same, where the callback or a deadline can end the wait only if `may_stop`.
    #[inline(never)]
    pub(super) fn block_until(
        &self,
        goal: &mut dyn Goal<Engine>,
        may_stop: bool,
        caller: Caller,
    ) -> Result<()> {
        let mut progress = self.callback.get().map(|callback| {
            move |before_sleep| match AbortOnUnwind::during(|| callback.0(before_sleep)) {
                Progress::Done if !may_stop => Progress::Idle,
                found => found,
            }
        });
        let deadline = Deadline::current().filter(|_| may_stop);
        self.wait(goal, progress.as_mut().map(|progress| progress as _), false, deadline, caller)
    }

    fn wait(
        &self,
        goal: &mut dyn Goal<Engine>,
        progress: Option<&mut dyn FnMut(bool) -> Progress>,
        is_engaged: bool,
        deadline: Option<Deadline>,
        caller: Caller,
    ) -> Result<()> {
        let wait = Wait { turns: &self.access, goal, progress, is_engaged, deadline, caller };
        // The wait may have ended the tasks' operations before the watcher's thread noticed.
        let waited = self.attention.during(|| wait.run(&|| self.wake_tasks()));
        self.access.with(|engine| engine.leave_wait(goal));
        waited
    }

    /// A turn for a call that polls, and that the idle check may answer while it finds nothing.
    #[inline(always)]
    pub(super) fn polling<R>(
        &self,
        poll: impl FnOnce(&mut Engine) -> Result<Option<R>>,
    ) -> Result<Option<R>> {
        self.access.with(
            #[inline(always)]
            |engine| engine.poll_beside(T::MAY_SHARE.then_some(&self.access.idle_check), poll),
        )
    }
}
