//! The floor: half a round trip of a bare counter between the two processes.
//!
//! A virtual machine's CPUs can move between sharing a cache and not, which changes every figure
//! several-fold, so each sample is taken between two floors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::Result;
use crossbeam_utils::CachePadded;
use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};

const LINES: usize = 16;
const TRIPS: usize = 1000;

type Lines = [[CachePadded<AtomicU64>; LINES]; 2];

/// Counters that stay shared across a fork.
pub struct Page(MmapRaw);

impl Page {
    pub fn new() -> Result<Self> {
        let file = std::fs::File::from(memfd_create("floor", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(size_of::<Lines>() as u64)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    pub fn probe(&self, rank: usize, shares_cpu: bool) -> Floor<'_> {
        // SAFETY: the mapping is page-aligned, large enough, zeroed, and reached only as atomics.
        let lines = unsafe { &*self.0.as_ptr().cast() };
        Floor { lines, rank, shares_cpu, count: 0 }
    }
}

pub struct Floor<'a> {
    lines: &'a Lines,
    rank: usize,
    shares_cpu: bool,
    count: u64,
}

impl Floor<'_> {
    /// Nanoseconds. Both ranks call it together.
    pub fn measure(&mut self) -> f64 {
        self.trips(LINES);
        let start = Instant::now();
        self.trips(TRIPS);
        start.elapsed().as_secs_f64() * 1e9 / (2 * TRIPS) as f64
    }

    fn trips(&mut self, trips: usize) {
        for _ in 0..trips {
            self.count += 1;
            let (count, line) = (self.count, self.count as usize % LINES);
            let (mine, theirs) = (&self.lines[self.rank][line], &self.lines[1 - self.rank][line]);
            if self.rank == 0 {
                mine.store(count, Relaxed);
            }
            while theirs.load(Relaxed) != count {
                if self.shares_cpu {
                    std::thread::yield_now();
                }
            }
            if self.rank == 1 {
                mine.store(count, Relaxed);
            }
        }
    }
}
