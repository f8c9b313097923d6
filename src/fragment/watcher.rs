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
//!
//! A watch for async tasks leaves out step 1, and in step 4 resets the wake word if there is work. The
//! thread always tells both audiences: see `tasks`.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::backoff::HEARTBEAT;
use super::tasks::Tasks;
use super::wake::ProxySleeper;
use crate::error::{Error, Result};
use crate::segment::memory::AtomicU32;
use crate::segment::sys::{self, AtomicBool, Event, JoinHandle};
use crate::segment::{Member, notices};

/// Whom a watch is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    Descriptor,
    Tasks,
}

struct Shared {
    ready: Event,
    tasks: Arc<Tasks>,
    is_over: AtomicBool,
    /// Whether the next timeout must end the sleep, as when that rests on a heavy fence.
    ends_at_timeout: AtomicBool,
    /// How many ranks were known to have gone at the last watch.
    known_gone: AtomicU32,
    proxy: ProxySleeper,
    member: Arc<Member>,
}

pub(super) struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub(super) fn start(member: &Arc<Member>, tasks: &Arc<Tasks>) -> Result<Self> {
        let ready = Event::new().map_err(|cause| Error::os("create an eventfd", cause))?;
        let shared = Arc::new(Shared {
            ready,
            tasks: Arc::clone(tasks),
            is_over: AtomicBool::default(),
            ends_at_timeout: AtomicBool::default(),
            known_gone: AtomicU32::default(),
            proxy: ProxySleeper::new(member),
            member: Arc::clone(member),
        });
        let theirs = Arc::clone(&shared);
        let thread = sys::spawn("shmfifo-watch", move || theirs.run());
        let thread = thread.map_err(|cause| Error::os("start a thread", cause))?;
        Ok(Self { shared, thread: Some(thread) })
    }

    /// Makes the descriptor unreadable. Call it before announcing the sleep.
    pub(super) fn clear(&self) {
        self.shared.ready.clear();
    }

    pub(super) fn end_at_timeout(&self, is_needed: bool) {
        self.shared.ends_at_timeout.fetch_or(is_needed, Relaxed);
    }

    /// Makes the descriptor readable: now, or when the announced sleep ends.
    pub(super) fn signal(&self, now: bool) -> BorrowedFd<'_> {
        let is_news = self.has_lost_one();
        if now || is_news {
            self.shared.ready.set()
        } else {
            self.unpark()
        }
        self.shared.ready.as_fd()
    }

    /// Has a task woken: now, or when the announced sleep ends.
    pub(super) fn signal_tasks(&self, now: bool) {
        self.shared.tasks.answer();
        if self.has_lost_one() || now {
            self.shared.proxy.interrupt();
        }
        self.unpark();
    }

    /// Whether a rank has gone since the last watch. The signal of that may just have been erased.
    fn has_lost_one(&self) -> bool {
        let gone = self.shared.count_gone();
        self.shared.known_gone.swap(gone, Relaxed) != gone
    }

    fn unpark(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Shared {
    fn count_gone(&self) -> u32 {
        self.member.count_gone() as u32
    }

    fn run(&self) {
        let mut is_answered = false;
        loop {
            // A waker that parks may have used up the unpark of an answer, or of the end.
            if !is_answered && !self.is_over.load(Relaxed) {
                sys::park();
            }
            while !self.is_over.load(Relaxed) && self.proxy.sleep(HEARTBEAT) {
                notices::note_watching(&self.member);
                self.member.renew_heartbeat(sys::coarse_millis());
                (0..self.member.layout().ranks).for_each(|rank| self.member.check_heartbeat(rank));
                let has_lost_one = self.count_gone() != self.known_gone.load(Relaxed);
                if has_lost_one || self.ends_at_timeout.swap(false, Relaxed) {
                    break;
                }
            }
            if self.is_over.load(Relaxed) {
                return;
            }
            self.ready.set();
            is_answered = self.tasks.ask();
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
        self.shared.proxy.interrupt();
        // The thread may itself be dropping the last waker of a task that owned the endpoint.
        if !sys::is_current(&thread) {
            let _ = thread.join();
        }
    }
}
