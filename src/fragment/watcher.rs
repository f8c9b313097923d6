//! A descriptor that becomes readable when a rank would be woken.
//!
//! Peers wake a rank through its futex, which works across namespaces and which no event loop can
//! wait for. So a rank that asks for a descriptor gets a thread that sleeps in its place.
//!
//! A watch has four steps, in this order:
//!
//! 1. The rank clears the descriptor. That may erase a signal, but step 3 finds the work behind it.
//! 2. It announces a sleep on its wake word, so that whoever publishes work from now on resets it.
//! 3. It looks for work that was published before.
//! 4. If there is some, it signals the descriptor itself. Otherwise it unparks the thread, which
//!    sleeps until the wake word is reset, signals the descriptor, and parks again.
//!
//! The thread may still be busy with an earlier watch. Then it signals once for no reason, and the
//! unpark, which is remembered, sends it round again.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::backoff::PULSE;
use super::wake::Bystander;
use crate::error::{Error, Result};
use crate::segment::memory::AtomicU32;
use crate::segment::sys::{self, AtomicBool, Event, JoinHandle};
use crate::segment::{Member, bulletin};

struct Shared {
    ready: Event,
    is_over: AtomicBool,
    /// Whether the next timeout must end the sleep, as when that rests on a heavy fence.
    ends_at_timeout: AtomicBool,
    /// How many ranks were known to have gone at the last watch.
    known_gone: AtomicU32,
    bystander: Bystander,
    member: Arc<Member>,
}

pub(super) struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn start(member: &Arc<Member>) -> Result<Self> {
        let ready = Event::new().map_err(|cause| Error::os("create an eventfd", cause))?;
        let shared = Arc::new(Shared {
            ready,
            is_over: AtomicBool::default(),
            ends_at_timeout: AtomicBool::default(),
            known_gone: AtomicU32::default(),
            bystander: Bystander::new(member),
            member: Arc::clone(member),
        });
        let theirs = Arc::clone(&shared);
        let thread = sys::spawn("shmfifo-watch", move || theirs.run());
        Ok(Self {
            shared,
            thread: Some(thread.map_err(|cause| Error::os("start a thread", cause))?),
        })
    }

    /// Makes the descriptor unreadable. Call it before announcing the sleep.
    pub(super) fn clear(&self, needs_heavy_fence: bool) {
        self.end_at_timeout(needs_heavy_fence);
        self.shared.ready.clear();
    }

    pub(super) fn end_at_timeout(&self, is_needed: bool) {
        self.shared.ends_at_timeout.fetch_or(is_needed, Relaxed);
    }

    /// Makes the descriptor readable: now, or when the announced sleep ends.
    pub(super) fn signal(&self, now: bool) -> BorrowedFd<'_> {
        // A departure that was signalled after the caller's last look has just been cleared.
        let gone = self.shared.count_gone();
        let is_news = self.shared.known_gone.swap(gone, Relaxed) != gone;
        match &self.thread {
            Some(thread) if !now && !is_news => thread.thread().unpark(),
            _ => self.shared.ready.set(),
        }
        self.shared.ready.as_fd()
    }
}

impl Shared {
    fn count_gone(&self) -> u32 {
        self.member.count_gone() as u32
    }

    fn run(&self) {
        loop {
            sys::park();
            while !self.is_over.load(Relaxed) && self.bystander.sleep(PULSE) {
                bulletin::note_watching(&self.member);
                self.member.renew_pulse();
                (0..self.member.layout().ranks).for_each(|rank| self.member.check_pulse(rank));
                let has_lost_one = self.count_gone() != self.known_gone.load(Relaxed);
                if has_lost_one || self.ends_at_timeout.swap(false, Relaxed) {
                    break;
                }
            }
            if self.is_over.load(Relaxed) {
                return;
            }
            self.ready.set();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.shared.member.require_unforked().is_err() {
            // A child has no such thread.
            return std::mem::forget(thread);
        }
        self.shared.is_over.store(true, Relaxed);
        thread.thread().unpark();
        self.shared.bystander.interrupt();
        let _ = thread.join();
    }
}
