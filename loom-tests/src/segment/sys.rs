//! The futex and the asymmetric fences, over loom.
//!
//! The futex never times out, so a lost wake-up is a deadlock, which loom reports.
//!
//! Each process that has light fences has a *clock*. A light fence updates its own clock and a heavy
//! one updates them all, with `AcqRel`. So a light fence is ordered against every heavy fence, one
//! way or the other, and against nothing else.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::thread::panicking;
use std::time::Duration;

pub(crate) use loom::sync::{Condvar, Mutex, MutexGuard};
use loom::thread::{self, Thread};

pub(crate) use super::atomic::AtomicBool;
use super::atomic::AtomicU32;
pub(crate) use super::event::Event;
pub(crate) use super::thread::{JoinHandle, is_current, park, spawn};

/// The entries that a rank receives before it goes `BUSY`: few, so that models get there.
pub const FENCES_PER_HEAVY_FENCE: usize = 2;

// The kernel's books. All of a model's threads share these, and using them orders nothing.
std::thread_local! {
    static SLEEPERS: RefCell<Vec<(*const AtomicU32, Thread)>> = RefCell::default();
    static CLOCKS: RefCell<Vec<Weak<AtomicU32>>> = RefCell::default();
}

loom::thread_local! {
    static OWN_CLOCK: RefCell<Option<Rc<AtomicU32>>> = RefCell::default();
}

/// A process, as the fences see it.
#[derive(Clone)]
pub struct Process {
    clock: Option<Rc<AtomicU32>>,
}

impl Process {
    /// A process to which the kernel grants light fences, or not. Make all before any thread.
    pub fn new(light_fences: bool) -> Self {
        let clock = light_fences.then(Rc::default);
        CLOCKS.with_borrow_mut(|clocks| {
            clocks.retain(|clock| clock.strong_count() > 0);
            clocks.extend(clock.iter().map(Rc::downgrade));
        });
        Self { clock }
    }

    /// Runs `code` as part of this process.
    pub fn run<T>(&self, code: impl FnOnce() -> T) -> T {
        OWN_CLOCK.with(|own| own.replace(self.clock.clone()));
        let result = code();
        OWN_CLOCK.with(RefCell::take);
        result
    }
}

fn own_clock() -> Option<Rc<AtomicU32>> {
    if panicking() { None } else { OWN_CLOCK.with(|own| own.borrow().clone()) }
}

pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, _timeout: Duration) {
    // The kernel sees the latest value, as an exchange that fails does in loom. Threads switch before
    // an atomic operation and not after it, so none can run between the check and the sleep.
    if word.compare_exchange(u32::MAX, u32::MAX, Relaxed, Relaxed) == Err(expected) {
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.push((word, thread::current())));
        thread::park();
    }
}

pub(crate) fn futex_wake(word: &AtomicU32) {
    if panicking() {
        return;
    }
    let woken: Vec<_> = SLEEPERS.with_borrow_mut(|sleepers| {
        sleepers.extract_if(.., |(key, _)| std::ptr::eq(*key, word)).collect()
    });
    woken.iter().for_each(|(_, thread)| thread.unpark());
}

loom::thread_local! {
    static OWN_BYTE: Box<u8> = Box::default();
}

pub(crate) fn thread_number() -> usize {
    if panicking() { 0 } else { OWN_BYTE.with(|byte| (&raw const **byte).addr()) }
}

/// Loom would let pollers take turns for ever, so they sleep until the flag's next store.
pub(crate) fn poll_until_clear(flag: &AtomicBool) {
    futex_wait(&flag.0, 1, Duration::MAX);
}

/// Loom fails the model if two calls are not ordered.
pub(crate) struct Exclusive<T>(loom::cell::UnsafeCell<T>);

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::cell::UnsafeCell::new(value))
    }

    /// # Safety
    /// No other call may overlap this one.
    pub(crate) unsafe fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's promise, which loom checks.
        self.0.with_mut(|value| act(unsafe { &mut *value }))
    }
}

/// Time stands still, so that no notice is ever due.
pub(crate) fn coarse_millis() -> u64 {
    0
}

pub(crate) fn involuntary_switches() -> u64 {
    0
}

pub(crate) fn enable_light_fences() -> bool {
    own_clock().is_some()
}

pub(crate) fn light_fence() {
    if let Some(clock) = own_clock() {
        clock.fetch_add(1, AcqRel);
    }
}

pub(crate) fn heavy_fence() -> bool {
    let granted = enable_light_fences();
    if granted {
        for clock in CLOCKS.with_borrow(Vec::clone).iter().filter_map(Weak::upgrade) {
            clock.fetch_add(1, AcqRel);
        }
    }
    granted
}

/// Nothing forks in a model.
#[derive(Clone, Copy)]
pub(crate) struct Lineage;

impl Lineage {
    pub(crate) fn current() -> Self {
        Self
    }

    pub(crate) fn has_forked(self) -> bool {
        false
    }
}
