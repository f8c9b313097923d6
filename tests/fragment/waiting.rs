//! What a rank costs while it waits, and while it is busy.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use shmfifo::{Config, WaitPolicy};

use crate::common::traffic::{Peer, mixed};
use crate::common::{Job, limits, rank};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: `System` does the work, and the counter needs no memory of its own.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_rank_that_waits_three_seconds_uses_under_one_percent_of_a_cpu() {
    const WAIT: Duration = Duration::from_secs(3);
    let config = Config::new();
    // Rank 1 waits for a delivery, rank 2 for room and rank 3 for a flush.
    Job::new(4, &config).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 0 {
            let totals = [1, 2, 3].map(|source| rank::fetch(&format!("from {source}")));
            std::thread::sleep(WAIT);
            peer.send_blocking(1, 8);
            (1..).zip(totals).for_each(|(source, total)| peer.receive(source, total));
            return peer.finish();
        }
        peer.fill(0, 8);
        let before = rank::cpu_time();
        rank::post(&format!("from {rank}"), peer.sent[0] + u64::from(rank == 2));
        match rank {
            1 => peer.receive(0, 1),
            2 => peer.send_blocking(0, 8),
            _ => peer.flush(None).unwrap(),
        }
        let used = rank::cpu_time() - before;
        assert!(used < WAIT / 100, "{used:?}");
        peer.finish();
    });
}

#[test]
fn every_way_of_waiting_delivers_and_honours_a_timeout() {
    for wait in [WaitPolicy::Adaptive, WaitPolicy::Spin, WaitPolicy::Sleep] {
        let config = Config::new().wait(wait);
        Job::new(2, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            mixed(5000).for_each(|len| peer.send_blocking(1 - rank, len));
            peer.receive(1 - rank, 5000);
            peer.flush(None).unwrap();
            for timeout in [Duration::ZERO, Duration::from_millis(30)] {
                let start = Instant::now();
                assert_eq!(peer.wait(Some(timeout)).unwrap(), 0);
                assert!(start.elapsed() >= timeout);
            }
            peer.finish();
        });
    }
}

#[test]
fn sending_queueing_receiving_and_waiting_never_allocate() {
    const EACH: u64 = 6000;
    for config in limits() {
        Job::new(2, &config).run(|segment, rank| {
            let (mut peer, other) = (Peer::attach(segment, rank, &config), 1 - rank);
            // The test's own payloads are made on first use.
            crate::common::traffic::content(0, 0, 0, 0);
            let before = ALLOCATIONS.get();
            mixed(EACH).for_each(|len| peer.queue(other, len));
            mixed(EACH).for_each(|len| peer.send_blocking(other, len));
            peer.receive(other, 2 * EACH);
            peer.flush(None).unwrap();
            assert_eq!(ALLOCATIONS.get(), before);
            assert!(before > 0, "the allocator counts");
            peer.finish();
        });
    }
}
