//! The async tasks that wait on a rank.
//!
//! Only a task's poll makes progress. So when the rank would be woken, the watcher's thread wakes one
//! task, which looks on behalf of all, wakes those whose work is done, and *answers* by watching again.
//! That task may have lost interest, or be slow to run. So until an answer comes, the thread wakes
//! twice as many more each millisecond.
//!
//! While any task waits, the thread is therefore either under a watch or asking for an answer.
//!
//! A waker runs the executor's code, which may call the endpoint. None is woken or dropped under a lock.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::PoisonError;
use std::task::Waker;
use std::time::Duration;

use crate::segment::sys::{Condvar, Mutex, MutexGuard};

/// How long the thread waits for an answer before it wakes more tasks.
const PATIENCE: Duration = Duration::from_millis(1);

struct Table {
    wakers: BTreeMap<u32, Waker>,
    /// Whether there has been no watch for tasks since the thread last woke, or none at all.
    is_asking: bool,
}

impl Table {
    fn needs_answer(&self) -> bool {
        self.is_asking && !self.wakers.is_empty()
    }
}

pub(crate) struct Tasks {
    table: Mutex<Table>,
    answered: Condvar,
}

impl Tasks {
    pub(super) fn new() -> Self {
        let table = Table { wakers: BTreeMap::new(), is_asking: true };
        Self { table: Mutex::new(table), answered: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the table, and tells the thread if it no longer needs an answer.
    fn change<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let mut table = self.lock();
        let (needed, result) = (table.needs_answer(), change(&mut table));
        if needed && !table.needs_answer() {
            self.answered.notify_one();
        }
        result
    }

    /// Keeps the waker of the task that waits for `id`. It must then watch if that `needs_answer`.
    pub(crate) fn add(&self, id: u32, waker: Waker) {
        drop(self.change(|table| table.wakers.insert(id, waker)));
    }

    pub(crate) fn take(&self, id: u32) -> Option<Waker> {
        self.change(|table| table.wakers.remove(&id))
    }

    /// Whether tasks wait with no watch in force. If so, any task that polls must watch, even one that is done.
    pub(crate) fn needs_answer(&self) -> bool {
        self.lock().needs_answer()
    }

    pub(super) fn answer(&self) {
        self.change(|table| table.is_asking = false);
    }

    /// Wakes tasks until one answers, or none is left, and says whether one did.
    pub(super) fn ask(&self) -> bool {
        let (mut table, mut woken) = (self.lock(), 0_usize);
        table.is_asking = true;
        while table.is_asking
            && let Some((_, waker)) = table.wakers.pop_first()
        {
            drop(table);
            // One task's panic must not leave the others with no thread.
            let _ = catch_unwind(|| waker.wake());
            (table, woken) = (self.lock(), woken + 1);
            if woken.is_power_of_two() && table.needs_answer() {
                let waited = self.answered.wait_timeout(table, PATIENCE);
                table = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        !table.is_asking
    }
}
