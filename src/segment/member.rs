//! A process's claim on a rank, and what it can learn of the others.
//!
//! A rank holds a lock on the byte of the file that has its number. The kernel drops the lock when
//! the process ends, and never while it is only stopped or slow, so a rank that is marked attached
//! and holds no lock is dead. No process ID and no clock is involved.

use std::fs::File;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::layout::{Layout, board};
use super::memory::{AtomicU32, Region};
use super::{Segment, file, header, sys};
use crate::error::{Error, Result};

const ABSENT: u32 = 0;
const ATTACHED: u32 = 1;
const CLOSED: u32 = 2;
const DEAD: u32 = 3;

/// The sole right to act as one rank. Dropping it marks the rank closed.
pub(crate) struct Member {
    segment: Segment,
    rank: usize,
    lock: File,
}

impl Member {
    /// Takes the rank. Others see it once it is [announced](Self::announce).
    pub(crate) fn claim(segment: &Segment, rank: usize) -> Result<Self> {
        if rank >= segment.ranks() {
            return Err(Error::NoSuchRank { rank, ranks: segment.ranks() });
        }
        let lock = file::reopen(&segment.shared.file)?;
        let taken = || Error::RankTaken { rank, pid: segment.pid(rank).load(Relaxed) };
        match fcntl(&lock, FcntlArg::F_OFD_SETLK(&byte_lock(rank))) {
            Ok(_) if segment.presence(rank).load(Relaxed) == ABSENT => {}
            Ok(_) | Err(Errno::EAGAIN | Errno::EACCES) => return Err(taken()),
            Err(errno) => return Err(Error::os("lock the segment", errno)),
        }
        segment.pid(rank).store(std::process::id(), Relaxed);
        segment.populate(segment.shared.layout.home(rank));
        Ok(Self { segment: segment.clone(), rank, lock })
    }

    /// Marks the rank attached. The last rank to do so removes the file's name.
    pub(crate) fn announce(&self) {
        // Pairs with the Acquire in `Segment::absent_ranks`.
        self.segment.presence(self.rank).store(ATTACHED, Release);
        let attached = self.memory().u32_at(header::ATTACHED);
        // Pairs with the Acquire in `Segment::wait_for_ranks`.
        if attached.fetch_add(1, Release) as usize == self.layout().ranks - 1 {
            self.segment.shared.remove_name();
            sys::futex_wake(attached);
        }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.segment.shared.layout
    }

    pub(crate) fn memory(&self) -> &Region {
        &self.segment.shared.memory
    }

    /// Fails if `rank` is known to be gone, in which case all that it ever wrote is visible.
    pub(crate) fn require(&self, rank: usize) -> Result<()> {
        // Pairs with the Release in `leave`.
        match self.segment.presence(rank).load(Acquire) {
            CLOSED => Err(Error::PeerClosed { rank }),
            DEAD => Err(Error::PeerDied { rank, pid: self.segment.pid(rank).load(Relaxed) }),
            _ => Ok(()),
        }
    }

    /// Asks the kernel whether `rank` lives, and if not, marks it dead for every rank.
    pub(crate) fn check_pulse(&self, rank: usize) {
        let presence = self.segment.presence(rank);
        let mut lock = byte_lock(rank);
        if rank != self.rank
            && presence.load(Relaxed) == ATTACHED
            && fcntl(&self.lock, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
            && i32::from(lock.l_type) == libc::F_UNLCK
        {
            // A rank that closed in the meantime stays closed. What a dead one wrote needs no
            // Release from us: the kernel drained its CPU before it dropped the lock.
            let _ = presence.compare_exchange(ATTACHED, DEAD, Relaxed, Relaxed);
        }
    }

    /// Marks the rank closed, if it was announced.
    pub(crate) fn leave(&self) {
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

    /// The ranks that have not attached yet.
    pub fn absent_ranks(&self) -> Vec<usize> {
        // Pairs with the Release in `Member::announce`.
        (0..self.ranks()).filter(|&rank| self.presence(rank).load(Acquire) == ABSENT).collect()
    }
}

fn byte_lock(rank: usize) -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: rank as _,
        l_len: 1,
        l_pid: 0,
    }
}
