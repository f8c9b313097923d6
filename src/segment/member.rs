//! A process's claim on a rank, and what it can learn of the others.
//!
//! A rank that is marked attached and does not hold its [lock](super::lock) is dead.
//!
//! To test a lock, the kernel walks every lock on the file. So a rank's board has a *heartbeat*: the time
//! when it was last known to live. The rank renews that while it waits, and so does whoever tests its
//! lock. Nobody tests the lock of a rank whose heartbeat is recent.
//!
//! ```text
//! ABSENT -+- announce --> ATTACHED -+- leave --------> CLOSED
//!         |                         +- check_lock ---> DEAD
//!         +- write_off -> WRITTEN_OFF
//! ```
//!
//! A rank that is closed, dead or written off must stay so, because peers then reuse the fragments
//! that they sent it. Several processes write a presence word, so each step is a compare-and-swap.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::layout::{Layout, board};
use super::lock::{self, RankLock};
use super::memory::{AtomicU32, Region, Word};
use super::sys::Lineage;
use super::{Segment, file, header, sys};
use crate::error::{Error, Result};

pub(super) const ABSENT: u32 = 0;
const ATTACHED: u32 = 1;
pub(super) const CLOSED: u32 = 2;
pub(super) const DEAD: u32 = 3;
pub(super) const WRITTEN_OFF: u32 = 4;

/// For how many milliseconds a heartbeat is recent. That is a little more than the longest sleep, and with one more sleep
/// it is well under the second in which a death must be noticed.
const RECENT_MS: u64 = 350;
/// A heartbeat younger than this is not renewed, since that takes its line from all who read it.
const RENEWED_MS: u64 = 20;

/// The sole right to act as one rank. Dropping it marks the rank closed.
pub(crate) struct Member {
    segment: Segment,
    rank: usize,
    pub(crate) lineage: Lineage,
    _lock: RankLock,
}

impl Member {
    /// Takes the rank. Others see it once it is [announced](Self::announce).
    pub(crate) fn claim(segment: &Segment, rank: usize) -> Result<Self> {
        if rank >= segment.ranks() {
            return Err(Error::NoSuchRank { rank, ranks: segment.ranks() });
        }
        let lock = RankLock::take(file::reopen(&segment.shared.file)?, rank)
            .map_err(|cause| Error::os("lock the segment", cause))?
            .filter(|_| segment.presence(rank).load(Relaxed) == ABSENT)
            .ok_or_else(|| segment.rank_taken(rank))?;
        segment.pid(rank).store(std::process::id(), Relaxed);
        let home = segment.shared.layout.home(rank);
        // The others would wait for this rank in vain.
        segment.reserve(home.clone()).inspect_err(|_| _ = segment.write_off(rank))?;
        segment.populate(home);
        segment.show_ancestors(rank);
        Ok(Self { segment: segment.clone(), rank, lineage: Lineage::current(), _lock: lock })
    }

    /// Marks the rank attached. The last rank to do so removes the file's name.
    ///
    /// It fails if the rank has been written off since the claim. The caller must then read
    /// nothing that was sent to it.
    pub(crate) fn announce(&self) -> Result<()> {
        let presence = self.segment.presence(self.rank);
        // Pairs with the Acquire in `Segment::absent_ranks`.
        if presence.compare_exchange(ABSENT, ATTACHED, Release, Relaxed).is_err() {
            return Err(self.segment.rank_taken(self.rank));
        }
        let attached = self.memory().u32_at(header::ATTACHED);
        // Pairs with the Acquire in `Segment::wait_for_ranks`.
        if attached.fetch_add(1, Release) as usize == self.layout().ranks - 1 {
            self.segment.shared.remove_name();
            sys::futex_wake(attached);
        }
        Ok(())
    }

    /// Call before first touching our lane to `receiver`, which has pages only once that has attached.
    pub(crate) fn reserve_lane(&self, receiver: usize) -> Result<()> {
        match self.segment.presence(receiver).load(Relaxed) {
            ATTACHED | CLOSED | DEAD => Ok(()),
            _ => self.segment.reserve(self.layout().lane(self.rank, receiver)),
        }
    }

    /// Lets the ranks that have attached use the kernel copy on this process, where that takes leave.
    pub(crate) fn admit_peers(&self) {
        self.segment.admit_peers(self.rank);
    }

    #[inline(always)]
    pub(crate) fn require_unforked(&self) -> Result<()> {
        if self.lineage.has_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(super) fn segment(&self) -> &Segment {
        &self.segment
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.segment.shared.layout
    }

    pub(crate) fn memory(&self) -> &Region {
        &self.segment.shared.memory
    }

    /// Fails if `rank` is known to be gone, in which case all that it ever wrote is visible.
    #[inline(always)]
    pub(crate) fn require(&self, rank: usize) -> Result<()> {
        // Pairs with the Release in `leave`.
        match self.segment.presence(rank).load(Acquire) {
            CLOSED => Err(Error::PeerClosed { rank }),
            DEAD => Err(Error::PeerDied { rank, pid: self.segment.pid(rank).load(Relaxed) }),
            WRITTEN_OFF => Err(Error::NeverAttached { rank }),
            _ => Ok(()),
        }
    }

    /// Says that this rank lives. Call it before each sleep, with the coarse time.
    pub(crate) fn renew_heartbeat(&self, now: u64) {
        if self.heartbeat_age(self.rank, now) >= RENEWED_MS {
            self.segment.heartbeat(self.rank)[0].store(now, Relaxed);
        }
    }

    /// A time from the future, as from another time namespace, counts as very old.
    fn heartbeat_age(&self, rank: usize, now: u64) -> u64 {
        now.wrapping_sub(self.segment.heartbeat(rank)[0].load(Relaxed))
    }

    /// [Checks the lock](Self::check_lock) of `rank`, unless its heartbeat is recent.
    pub(crate) fn check_heartbeat(&self, rank: usize) {
        if self.heartbeat_age(rank, sys::coarse_millis()) >= RECENT_MS {
            self.check_lock(rank);
        }
    }

    /// Asks the kernel whether `rank` lives, and if not, marks it dead for every rank.
    pub(crate) fn check_lock(&self, rank: usize) {
        let presence = self.segment.presence(rank);
        let seen = presence.load(Relaxed);
        // Garbage counts as attached, so that it cannot hide a death.
        if matches!(seen, ABSENT | CLOSED | DEAD | WRITTEN_OFF) {
            return;
        }
        let now = sys::coarse_millis();
        if !lock::is_free(&self.segment.shared.file, rank) {
            return self.segment.heartbeat(rank)[0].store(now, Relaxed);
        }
        // A rank that closed in the meantime stays closed. What a dead one wrote needs no
        // Release from us: the kernel drained its CPU before it dropped the lock.
        let before = self.count_gone();
        if presence.compare_exchange(seen, DEAD, Relaxed, Relaxed).is_ok() {
            self.segment.gone_before(rank)[0].store(before as u64, Relaxed);
        }
    }

    /// How many ranks are known to have gone.
    pub(crate) fn count_gone(&self) -> usize {
        (0..self.layout().ranks).filter(|&rank| self.require(rank).is_err()).count()
    }

    /// Marks the rank closed, if it was announced and this is its process.
    pub(crate) fn leave(&self) {
        if self.lineage.has_forked() {
            return;
        }
        if self.require(self.rank).is_ok() {
            self.segment.gone_before(self.rank)[0].store(self.count_gone() as u64, Relaxed);
        }
        // Pairs with the Acquire in `require`.
        let _ =
            self.segment.presence(self.rank).compare_exchange(ATTACHED, CLOSED, Release, Relaxed);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Segment {
    fn presence(&self, rank: usize) -> &AtomicU32 {
        self.shared.memory.u32_at(self.shared.layout.board(rank).start + board::PRESENCE)
    }

    fn pid(&self, rank: usize) -> &AtomicU32 {
        self.shared.memory.u32_at(self.shared.layout.board(rank).start + board::PID)
    }

    fn heartbeat(&self, rank: usize) -> Word<[std::sync::atomic::AtomicU64; 1]> {
        self.shared.memory.counters(self.shared.layout.board(rank).start + board::HEARTBEAT)
    }

    /// How many ranks were known to have gone when this one did. Only a launcher's words rest on it.
    fn gone_before(&self, rank: usize) -> Word<[std::sync::atomic::AtomicU64; 1]> {
        self.shared.memory.counters(self.shared.layout.board(rank).start + board::GONE_BEFORE)
    }

    /// For a launcher: a number that is higher for a rank that left after another, or `None` if the
    /// rank is not known to have left.
    pub(crate) fn departure(&self, rank: usize) -> Option<u64> {
        let has_left = matches!(self.presence(rank).load(Relaxed), CLOSED | DEAD | WRITTEN_OFF);
        has_left.then(|| self.gone_before(rank)[0].load(Relaxed))
    }

    /// Why `rank` cannot be attached.
    fn rank_taken(&self, rank: usize) -> Error {
        let is_written_off = self.presence(rank).load(Relaxed) == WRITTEN_OFF;
        let pid = if is_written_off { 0 } else { self.pid(rank).load(Relaxed) };
        Error::RankTaken { rank, pid, is_written_off }
    }

    /// For a launcher: says that the process meant to be `rank` has ended. If it never attached,
    /// this returns true, and those who wait for it get [`Error::NeverAttached`].
    ///
    /// From then on an attach as that rank fails with [`Error::RankTaken`], even one under way.
    pub fn write_off(&self, rank: usize) -> bool {
        let was_absent = rank < self.ranks()
            && self.presence(rank).compare_exchange(ABSENT, WRITTEN_OFF, Relaxed, Relaxed).is_ok();
        if was_absent {
            let attached = self.shared.memory.u32_at(header::ATTACHED);
            // It only stirs those who wait. One who misses the news has it after its next sleep.
            attached.fetch_add(1, Relaxed);
            sys::futex_wake(attached);
        }
        was_absent
    }

    pub(super) fn written_off_rank(&self) -> Option<usize> {
        (0..self.ranks()).find(|&rank| self.presence(rank).load(Relaxed) == WRITTEN_OFF)
    }

    /// The ranks that have not attached yet.
    pub fn absent_ranks(&self) -> Vec<usize> {
        // Pairs with the Release in `Member::announce`.
        (0..self.ranks()).filter(|&rank| self.presence(rank).load(Acquire) == ABSENT).collect()
    }
}
