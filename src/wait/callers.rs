//! The threads that have called an endpoint, and which of them are in a blocking wait.
//!
//! A thread that has called and is now elsewhere may yet send what the others wait for. So only if
//! all are blocked does a suspected cycle get called a deadlock.

use crate::segment::sys::{is_thread_alive, thread_id};

#[derive(Default)]
pub struct Callers {
    /// The kernel's ID of each thread, and whether it is blocked. It stays empty at an endpoint that is
    /// for one thread at a time.
    threads: Vec<(i32, bool)>,
    is_any_blocked: bool,
}

impl Callers {
    /// Notes this thread, at an endpoint that threads share.
    pub fn note_caller(&mut self) {
        let me = thread_id();
        if self.threads.iter().all(|&(id, _)| id != me) {
            if self.threads.len() == self.threads.capacity() {
                self.threads.retain(|&(id, _)| is_thread_alive(id));
            }
            // A thread that is left out can only bring a warning forward.
            if self.threads.try_reserve(1).is_ok() {
                self.threads.push((me, false));
            }
        }
    }

    /// Notes whether this thread is in a wait that has found nothing to do, and has no deadline.
    pub fn note_blocked(&mut self, is_blocked: bool) {
        let me = thread_id();
        self.threads.iter_mut().filter(|(id, _)| *id == me).for_each(|own| own.1 = is_blocked);
        self.is_any_blocked = is_blocked || self.threads.iter().any(|&(_, is_blocked)| is_blocked);
    }

    #[inline(always)]
    pub fn is_any_blocked(&self) -> bool {
        self.is_any_blocked
    }

    pub fn are_all_blocked(&self) -> bool {
        self.is_any_blocked
            && self.threads.iter().all(|&(id, is_blocked)| is_blocked || !is_thread_alive(id))
    }
}
