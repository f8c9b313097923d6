//! Sleeping with no lost wake-up, and with no fence on the busy path.
//!
//! A sleeper stores to its wake word, fences, and looks once more for work. A waker publishes work,
//! fences, and loads the wake word. One of them must see the other's store.
//!
//! A fence for every send would halve the message rate. So a busy rank sets its word to [`BUSY`],
//! which lets its peers use a light fence, and pays with a heavy one when it next sleeps. A rank
//! that sleeps often stays at [`AWAKE`], where both sides use ordinary fences. A heavy fence interrupts
//! every running rank, so the more ranks there are, the busier one must be to earn it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::segment::layout::board;
use crate::segment::memory::{AtomicU32, Word, fence};
use crate::segment::{Member, sys};

const AWAKE: u32 = 0;
const BUSY: u32 = 1;
/// Asleep until something arrives.
const ASLEEP: u32 = 2;
/// Asleep until something arrives or a receiver makes room.
const ASLEEP_FOR_ROOM: u32 = 3;

fn wake_word(member: &Member, rank: usize) -> Word<AtomicU32> {
    member.memory().word32(member.layout().board(rank).start + board::WAKE)
}

/// Wakes one peer.
pub(super) struct Waker {
    word: Word<AtomicU32>,
    /// The state in which a light fence is enough: `BUSY`, or none if heavy fences miss us.
    light_in: u32,
}

impl Waker {
    pub(super) fn new(member: &Member, peer: usize, light_fences: bool) -> Self {
        Self { word: wake_word(member, peer), light_in: if light_fences { BUSY } else { u32::MAX } }
    }

    /// Call after publishing an entry.
    #[inline(always)]
    pub(super) fn sent(&self) {
        self.notify(ASLEEP);
    }

    /// Call after publishing a cursor.
    #[inline(always)]
    pub(super) fn made_room(&self) {
        self.notify(ASLEEP_FOR_ROOM);
    }

    #[inline(always)]
    fn notify(&self, lightest_sleep: u32) {
        // Pairs with the heavy fence in `Sleeper::announce`.
        sys::light_fence();
        if self.word.load(Relaxed) != self.light_in {
            self.fence_and_wake(lightest_sleep);
        }
    }

    #[cold]
    fn fence_and_wake(&self, lightest_sleep: u32) {
        // Pairs with the fence in `Sleeper::announce`.
        fence(SeqCst);
        if self.word.load(Relaxed) >= lightest_sleep && rouse(&self.word) {
            sys::futex_wake(&self.word);
        }
    }
}

/// Moves a word from either sleep to `AWAKE`. True for the one caller who did so.
fn rouse(word: &AtomicU32) -> bool {
    word.fetch_update(Relaxed, Relaxed, |state| (state >= ASLEEP).then_some(AWAKE)).is_ok()
}

/// A rank's own wake word.
pub(super) struct Sleeper {
    word: Word<AtomicU32>,
    heavy_fences: bool,
    /// Whether a peer may have seen `BUSY` since the last heavy fence.
    was_busy: bool,
    /// Entries to receive before going `BUSY`: after any sleep, and now.
    threshold: usize,
    countdown: usize,
}

impl Sleeper {
    pub(super) fn new(member: &Member, heavy_fences: bool) -> Self {
        let word = wake_word(member, member.rank());
        let threshold = sys::FENCES_PER_HEAVY_FENCE * (member.layout().ranks / 2).max(1);
        Self { word, heavy_fences, was_busy: false, threshold, countdown: threshold }
    }

    /// Counts entries received, and goes `BUSY` once their fences have cost a heavy one.
    #[inline(always)]
    pub(super) fn received(&mut self, entries: usize) {
        if !self.was_busy {
            self.count_down(entries);
        }
    }

    #[inline(never)]
    fn count_down(&mut self, entries: usize) {
        self.countdown = self.countdown.saturating_sub(entries);
        self.was_busy = self.countdown == 0
            && self.heavy_fences
            && self.word.compare_exchange(AWAKE, BUSY, Relaxed, Relaxed).is_ok();
    }

    /// Whether the next sleep needs a heavy fence.
    pub(super) fn was_busy(&self) -> bool {
        self.was_busy
    }

    /// Announces a sleep. Work published before this returns is visible; later work wakes us.
    pub(super) fn arm(&mut self, for_room: bool, has_watcher: bool) -> Alarm {
        Alarm { state: self.announce(for_room), word: self.word.clone(), has_watcher }
    }

    /// The same, for a sleep that a [`ProxySleeper`] takes. Only a waker ends it.
    pub(super) fn announce(&mut self, for_room: bool) -> u32 {
        let state = if for_room { ASLEEP_FOR_ROOM } else { ASLEEP };
        self.word.swap(state, Relaxed);
        // Pairs with the fence in `Waker::fence_and_wake`.
        fence(SeqCst);
        if std::mem::take(&mut self.was_busy) {
            // Pairs with the light fence in `Waker::notify`. Should the kernel skip a CPU, or a
            // filter installed since the attach refuse it, this one sleep relies on its timeout.
            self.heavy_fences = sys::heavy_fence();
        }
        self.countdown = self.threshold;
        state
    }
}

/// An announced sleep. Dropping it calls the sleep off.
pub(crate) struct Alarm {
    word: Word<AtomicU32>,
    state: u32,
    /// Whether a [`ProxySleeper`] may sleep on the word too. No peer wakes it once this is called off.
    has_watcher: bool,
}

impl Alarm {
    /// Sleeps, or else spins, until woken or for `timeout`. Look for work between arming and this.
    ///
    /// The timeout also covers a waker that is stopped or killed half way through waking us.
    pub(crate) fn wait(self, timeout: Duration, sleep: bool) {
        if sleep {
            return sys::futex_wait(&self.word, self.state, timeout);
        }
        let start = Instant::now();
        while self.word.load(Relaxed) == self.state && start.elapsed() < timeout {
            std::hint::spin_loop();
        }
    }

    /// Yields until woken or for `time`.
    pub(crate) fn stay_awake(self, time: Duration) {
        let start = Instant::now();
        while self.word.load(Relaxed) == self.state && start.elapsed() < time {
            std::thread::yield_now();
        }
    }

    pub(crate) fn wants_room(&self) -> bool {
        self.state == ASLEEP_FOR_ROOM
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if rouse(&self.word) && self.has_watcher {
            sys::futex_wake(&self.word);
        }
    }
}

/// Sleeps in a rank's place, on another thread.
pub(super) struct ProxySleeper(Word<AtomicU32>);

impl ProxySleeper {
    pub(super) fn new(member: &Member) -> Self {
        Self(wake_word(member, member.rank()))
    }

    /// Sleeps for at most `timeout`, and says whether the rank has yet to be woken.
    pub(super) fn sleep(&self, timeout: Duration) -> bool {
        let state = self.0.load(Relaxed);
        if state >= ASLEEP {
            sys::futex_wait(&self.0, state, timeout);
        }
        self.0.load(Relaxed) >= ASLEEP
    }

    pub(super) fn interrupt(&self) {
        rouse(&self.0);
        sys::futex_wake(&self.0);
    }
}
