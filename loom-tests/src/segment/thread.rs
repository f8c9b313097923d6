//! Threads that can be parked, over loom.
//!
//! Loom's own `unpark` would also end a wait on a futex, and so hide a lost wake-up. This one works
//! as the standard library's does, with a token on a futex of its own.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use super::atomic::AtomicU32;
use super::sys::{futex_wait, futex_wake};

loom::thread_local! {
    static CURRENT: OnceCell<Thread> = OnceCell::new();
}

#[derive(Clone, Default)]
pub(crate) struct Thread {
    token: Rc<AtomicU32>,
}

impl Thread {
    pub(crate) fn unpark(&self) {
        // Pairs with the Acquire in `park`.
        self.token.swap(1, Release);
        futex_wake(&self.token);
    }
}

pub(crate) fn park() {
    let thread = CURRENT.with(|current| current.get().cloned()).expect("`spawn` started it");
    // Pairs with the Release in `Thread::unpark`.
    while thread.token.swap(0, Acquire) == 0 {
        futex_wait(&thread.token, 0, Duration::MAX);
    }
}

pub(crate) struct JoinHandle<T> {
    thread: Thread,
    handle: loom::thread::JoinHandle<T>,
}

impl<T> JoinHandle<T> {
    pub(crate) fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Gives `None` at once in a model that has failed, where no other thread will run again.
    pub(crate) fn join(self) -> Option<T> {
        (!std::thread::panicking()).then(|| self.handle.join().unwrap())
    }
}

/// No model's task owns an endpoint, so none is dropped on its watcher's thread.
pub(crate) fn is_current(_: &JoinHandle<()>) -> bool {
    false
}

pub(crate) fn spawn(_name: &str, run: impl FnOnce() + 'static) -> io::Result<JoinHandle<()>> {
    let thread = Thread::default();
    let own = thread.clone();
    let handle = loom::thread::spawn(move || {
        CURRENT.with(|current| _ = current.set(own));
        run();
    });
    Ok(JoinHandle { thread, handle })
}
