//! Loom's atomics, made fit to stand in a mapping.
//!
//! They can also be reached as plain bytes. And they do nothing during a panic, when destructors
//! would otherwise call into a model that has already failed, and abort the process.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::thread::panicking;

macro_rules! atomic {
    ($name:ident, $int:ty) => {
        #[derive(Default)]
        pub(crate) struct $name {
            word: RefCell<loom::sync::atomic::$name>,
            /// Only zero is ever stored, so loom need not try each stale read of it.
            pub(super) stays_zero: bool,
        }

        impl $name {
            fn run<T>(&self, op: impl FnOnce(&loom::sync::atomic::$name) -> T) -> Option<T> {
                (!panicking() && !self.stays_zero).then(|| op(&self.word.borrow()))
            }

            /// A plain access, which fails the model if any other access races with it.
            pub(super) fn plain(&self, access: impl FnOnce(&mut $int)) {
                let word = self.word.try_borrow_mut();
                word.expect("Causality violation: bytes overlay a word in use").with_mut(access);
            }

            pub(crate) fn load(&self, order: Ordering) -> $int {
                self.run(|word| word.load(order)).unwrap_or(0)
            }

            pub(crate) fn store(&self, value: $int, order: Ordering) {
                assert!(value == 0 || !self.stays_zero);
                self.run(|word| word.store(value, order));
            }

            pub(crate) fn swap(&self, value: $int, order: Ordering) -> $int {
                self.run(|word| word.swap(value, order)).unwrap_or(0)
            }

            pub(crate) fn fetch_add(&self, value: $int, order: Ordering) -> $int {
                self.run(|word| word.fetch_add(value, order)).unwrap_or(0)
            }

            pub(crate) fn fetch_or(&self, value: $int, order: Ordering) -> $int {
                self.run(|word| word.fetch_or(value, order)).unwrap_or(0)
            }

            pub(crate) fn compare_exchange(
                &self,
                old: $int,
                new: $int,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$int, $int> {
                self.run(|word| word.compare_exchange(old, new, success, failure)).unwrap_or(Err(0))
            }

            pub(crate) fn fetch_update(
                &self,
                set: Ordering,
                fetch: Ordering,
                update: impl FnMut($int) -> Option<$int>,
            ) -> Result<$int, $int> {
                self.run(|word| word.fetch_update(set, fetch, update)).unwrap_or(Err(0))
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);

#[derive(Default)]
pub(crate) struct AtomicBool(pub(super) AtomicU32);

impl AtomicBool {
    pub(crate) fn load(&self, order: Ordering) -> bool {
        self.0.load(order) != 0
    }

    pub(crate) fn store(&self, value: bool, order: Ordering) {
        self.0.store(value.into(), order);
        super::sys::futex_wake(&self.0);
    }

    pub(crate) fn compare_exchange(
        &self,
        old: bool,
        new: bool,
        success: Ordering,
        failure: Ordering,
    ) -> Result<bool, bool> {
        let found = self.0.compare_exchange(old.into(), new.into(), success, failure);
        if panicking() { Ok(old) } else { found.map(|_| old).map_err(|_| !old) }
    }

    pub(crate) fn swap(&self, value: bool, order: Ordering) -> bool {
        self.0.swap(value.into(), order) != 0
    }

    pub(crate) fn fetch_or(&self, value: bool, order: Ordering) -> bool {
        self.0.fetch_or(value.into(), order) != 0
    }
}

pub(crate) fn fence(order: Ordering) {
    if !panicking() {
        loom::sync::atomic::fence(order);
    }
}
