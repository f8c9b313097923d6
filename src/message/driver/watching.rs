//! What a rank does before it leaves its sleep to the watcher's thread, for the descriptor or for tasks.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::engine::Engine;
use super::maintain::Activity;
use super::parts::Parts;
use crate::error::Result;
use crate::fragment::{Audience, Tasks};
use crate::message::requests::OpId;
use crate::wait::Caller;

impl Engine {
    /// Arms the descriptor for an event loop.
    pub fn watch(&mut self, caller: Caller) -> Result<BorrowedFd<'_>> {
        let has_moved = self.begin_watch(Audience::Descriptor, caller)?;
        // Any call since the last watch may have ended a request that had been tested before it.
        let news = self.news();
        let has_news = self.news_at_watch.replace(news).unwrap_or(0) != news;
        Ok(self.net.end_watch(has_moved || has_news))
    }

    pub(crate) fn tasks(&self) -> Arc<Tasks> {
        Arc::clone(&self.net.tasks)
    }

    /// Polls for an operation, and says whether it is done.
    pub fn poll_for(&mut self, id: OpId, caller: Caller) -> Result<bool> {
        if !self.parts.requests.is_done(id) {
            self.poll(&{ id }, true, caller)?;
        }
        Ok(self.parts.requests.is_done(id))
    }

    /// Has an operation's end reported to its task.
    ///
    /// A watch reads a line for each rank, and any number of tasks may come here in a row. So the one
    /// that is in force stands, unless the thread `needs_answer` or a long message may have to be read.
    pub fn leave_to_task(&mut self, id: OpId, needs_answer: bool, caller: Caller) -> Result<()> {
        self.parts.requests.await_end(id);
        if needs_answer || self.parts.transfers.awaits_senders() {
            return self.watch_for_tasks(caller);
        }
        // Receives since that watch may have made room in the budget.
        self.parts.reserving(Parts::reserve_step)?;
        self.parts.credit.relieve(false, &mut self.parts.outgoing);
        self.send_replies();
        Ok(())
    }

    /// Has a task woken when there may be something to do.
    pub fn watch_for_tasks(&mut self, caller: Caller) -> Result<()> {
        let has_moved = self.begin_watch(Audience::Tasks, caller)?;
        // The thread may not yet have seen the wake-up that brought this news, and now never will.
        if self.news_at_watch.is_some_and(|news| news != self.news()) {
            self.net.end_watch(true);
        }
        self.net.end_watch_for_tasks(has_moved);
        Ok(())
    }

    /// Announces the sleep, does what there is to do, and says whether there was anything.
    #[inline(always)]
    fn begin_watch(&mut self, audience: Audience, caller: Caller) -> Result<bool> {
        self.reporter.caller = caller;
        self.net.begin_watch(audience)?;
        self.detector.is_watched = true;
        let moved = self.progress()? + self.read_from_absent(true)?;
        // The watcher's thread has checked that they live, and may have woken us for a death.
        (0..self.parts.ranks()).for_each(|rank| _ = self.is_known_gone(rank));
        let round = self.timers.round;
        self.maintain(&OpId::NONE, Activity::Idle)?;
        // A rank that expects something must come back now and then, to be seen waiting and to lend.
        let has_probed = self.detector.vain_probes.is_described();
        if self.parts.requests.table().len() > 0 || has_probed || self.parts.is_pacing() {
            self.net.end_watch_soon();
            if self.timers.round != round {
                self.suspect_poller()?;
            }
        }
        Ok(moved + self.progress()? > 0)
    }
}
