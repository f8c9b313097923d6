//! A launcher writes a rank off while that rank is attaching.
//!
//! An attach allocates both before and after it claims its rank. So this binary's allocator plays
//! the launcher, at each allocation in turn, and the race needs no timing.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use shmfifo::{Config, Error, Result, Segment, fragment, message};

thread_local! {
    static SEGMENT: Cell<Option<Segment>> = const { Cell::new(None) };
    /// How many more allocations this thread makes before the write-off, if one is due.
    static COUNTDOWN: Cell<Option<usize>> = const { Cell::new(None) };
    /// What the write-off returned.
    static WAS_ABSENT: Cell<Option<bool>> = const { Cell::new(None) };
}

struct Launcher;

#[global_allocator]
static LAUNCHER: Launcher = Launcher;

// SAFETY: the system's allocator does all the allocating, and a write-off never unwinds.
unsafe impl GlobalAlloc for Launcher {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match COUNTDOWN.take() {
            Some(0) => WAS_ABSENT.set(SEGMENT.take().map(|segment| segment.write_off(0))),
            Some(left) => COUNTDOWN.set(Some(left - 1)),
            None => {}
        }
        // SAFETY: the caller makes the same promises to us.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn exactly_one_wins<E>(attach: fn(&Segment, usize, &Config) -> Result<E>) {
    let config = Config::new().free_list_limit(1).attach_timeout(Duration::from_secs(10));
    for allocations in 0.. {
        let segment = Segment::create_unnamed(1, &config).unwrap();
        SEGMENT.set(Some(segment.clone()));
        COUNTDOWN.set(Some(allocations));
        let attached = attach(&segment, 0, &config);
        COUNTDOWN.set(None);
        if WAS_ABSENT.take() != Some(true) {
            assert!(attached.is_ok() && allocations > 0, "at allocation {allocations}");
            return;
        }
        assert_fails!(attached, Error::RankTaken { rank: 0, .. }, "written off");
        assert_fails!(segment.wait_for_ranks(Duration::ZERO), Error::NeverAttached { rank: 0, .. });
    }
}

#[test]
fn a_fragment_attach_fails_if_its_rank_is_written_off_first() {
    exactly_one_wins(fragment::Endpoint::attach);
}

#[test]
fn a_message_attach_fails_if_its_rank_is_written_off_first() {
    exactly_one_wins(message::Endpoint::attach);
}
