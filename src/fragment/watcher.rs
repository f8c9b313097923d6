//! A descriptor that becomes readable when a rank would be woken.
//!
//! Peers wake a rank through its futex, which works across namespaces and which no event loop can
//! wait for. So a rank that asks for a descriptor gets a thread that sleeps in its place.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::backoff::PULSE;
use super::wake::Bystander;
use crate::error::{Error, Result};
use crate::segment::{Member, sys};

struct Shared {
    ready: EventFd,
    is_over: AtomicBool,
    /// Whether the next timeout must end the sleep, since it rests on a heavy fence.
    is_doubtful: AtomicBool,
    /// How many ranks were known to have gone at the last watch.
    known_gone: AtomicUsize,
    bystander: Bystander,
    member: Arc<Member>,
}

pub(super) struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn start(member: &Arc<Member>) -> Result<Self> {
        let ready = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| Error::os("create an eventfd", errno))?;
        let shared = Arc::new(Shared {
            ready,
            is_over: AtomicBool::new(false),
            is_doubtful: AtomicBool::new(false),
            known_gone: AtomicUsize::new(0),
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
        self.shared.is_doubtful.fetch_or(needs_heavy_fence, Relaxed);
        // It fails only if there is nothing to clear.
        let _ = self.shared.ready.read();
    }

    /// Makes the descriptor readable: now, or when the announced sleep ends.
    pub(super) fn signal(&self, now: bool) -> BorrowedFd<'_> {
        // A departure that was signalled after the caller's last look has just been cleared.
        let gone = self.shared.member.count_gone();
        let is_news = self.shared.known_gone.swap(gone, Relaxed) != gone;
        match &self.thread {
            Some(thread) if !now && !is_news => thread.thread().unpark(),
            _ => self.shared.signal(),
        }
        self.shared.ready.as_fd()
    }
}

impl Shared {
    fn signal(&self) {
        // It fails only if the counter is full, which is readable too.
        let _ = self.ready.write(1);
    }

    fn run(&self) {
        loop {
            thread::park();
            while !self.is_over.load(Relaxed) && self.bystander.sleep(PULSE) {
                (0..self.member.layout().ranks).for_each(|rank| self.member.check_pulse(rank));
                let has_lost_one = self.member.count_gone() != self.known_gone.load(Relaxed);
                if has_lost_one || self.is_doubtful.swap(false, Relaxed) {
                    break;
                }
            }
            if self.is_over.load(Relaxed) {
                return;
            }
            self.signal();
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
