//! An allocator that counts each thread's bytes, and can be made to refuse it any more.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LIVE: Cell<isize> = const { Cell::new(0) };
    static IS_REFUSING: Cell<bool> = const { Cell::new(false) };
    static IS_KEEPING: Cell<bool> = const { Cell::new(false) };
}

struct Metered;

/// Counts a change in size, unless it is growth that must be refused.
fn admit(change: isize) -> bool {
    let admitted = change <= 0 || !IS_REFUSING.get() || std::thread::panicking();
    LIVE.set(LIVE.get() + if admitted { change } else { 0 });
    admitted
}

// SAFETY: `System` does the work, any request may be refused, and the books need no memory.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !admit(layout.size().cast_signed()) {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !admit(size.cast_signed() - layout.size().cast_signed()) {
            return std::ptr::null_mut();
        }
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        admit(-layout.size().cast_signed());
        if !IS_KEEPING.get() {
            // SAFETY: as in `realloc`.
            unsafe { System.dealloc(block, layout) }
        }
    }
}

#[global_allocator]
static ALLOCATOR: Metered = Metered;

/// The bytes that this thread has allocated, less those that it has freed.
pub fn live_bytes() -> isize {
    LIVE.get()
}

/// Starts or stops refusing this thread any more memory.
pub fn refuse(is_refusing: bool) {
    IS_REFUSING.set(is_refusing);
}

/// Runs `code` with no more memory to be had.
pub fn starved<T>(code: impl FnOnce() -> T) -> T {
    refuse(true);
    let result = code();
    refuse(false);
    result
}

/// Runs `code`, and leaves the blocks that it frees as they are, as some allocators do.
pub fn keeping_freed_blocks<T>(code: impl FnOnce() -> T) -> T {
    IS_KEEPING.set(true);
    let result = code();
    IS_KEEPING.set(false);
    result
}
