//! The eventfd, over loom.
//!
//! Its state is one of loom's atomics. The kernel takes a lock to set or clear the real one, so
//! both are `AcqRel` here. A real descriptor gives it a number, by which a model finds it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::Duration;

use super::atomic::AtomicU32;
use super::sys::{futex_wait, futex_wake};

std::thread_local! {
    static STATES: RefCell<BTreeMap<RawFd, Weak<AtomicU32>>> = RefCell::default();
}

pub(crate) struct Event {
    file: File,
    is_readable: Rc<AtomicU32>,
}

impl Event {
    pub(crate) fn new() -> io::Result<Self> {
        let (file, is_readable) = (File::open("/dev/null")?, Rc::default());
        STATES
            .with_borrow_mut(|states| states.insert(file.as_raw_fd(), Rc::downgrade(&is_readable)));
        Ok(Self { file, is_readable })
    }

    pub(crate) fn set(&self) {
        self.is_readable.swap(1, AcqRel);
        futex_wake(&self.is_readable);
    }

    pub(crate) fn clear(&self) {
        self.is_readable.swap(0, AcqRel);
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// An endpoint's descriptor, as an event loop sees it.
pub struct Descriptor(Rc<AtomicU32>);

impl Descriptor {
    /// The one that a watch returned.
    pub fn of(fd: BorrowedFd<'_>) -> Self {
        let state = STATES.with_borrow(|states| states[&fd.as_raw_fd()].upgrade());
        Self(state.expect("a borrowed descriptor is open"))
    }

    /// Whether it is readable now. An exchange that fails sees the latest value, as `poll` does.
    pub fn is_readable(&self) -> bool {
        self.0.compare_exchange(u32::MAX, u32::MAX, Relaxed, Relaxed) == Err(1)
    }

    /// Sleeps until it is readable. If it never is, loom reports a deadlock.
    pub fn wait(&self) {
        while !self.is_readable() {
            futex_wait(&self.0, 0, Duration::MAX);
        }
    }
}
