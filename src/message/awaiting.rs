//! Waiting for an operation in an async task. `fragment::tasks` says who is woken when.

use std::task::Waker;

use super::endpoint::Endpoint;
use super::requests::OpId;
use super::threading::Threading;
use crate::error::Result;
use crate::wait::Caller;

impl<T: Threading> Endpoint<T> {
    /// Makes some progress, and says whether an operation has ended. If not, `waker` will be woken.
    pub(super) fn poll_for_task(&self, id: OpId, waker: &Waker, caller: Caller) -> Result<bool> {
        self.usable_ranks()?;
        let has_ended = self.poll_and_watch(id, waker, caller);
        self.wake_tasks();
        has_ended
    }

    fn poll_and_watch(&self, id: OpId, waker: &Waker, caller: Caller) -> Result<bool> {
        let has_ended = self.access.with(|engine| engine.poll_for(id, caller))?;
        if !has_ended {
            self.tasks.add(id.number(), waker.clone());
            let needs_answer = self.tasks.needs_answer();
            self.access.with(|engine| engine.leave_to_task(id, needs_answer, caller))?;
            return Ok(false);
        }
        // This comes before the operation is collected, after which its id may be another's.
        self.tasks.take(id.number());
        if self.tasks.needs_answer() {
            // If it fails, another task is woken, and meets the error again.
            let _ = self.access.with(|engine| engine.watch_for_tasks(caller));
        }
        Ok(true)
    }
}
