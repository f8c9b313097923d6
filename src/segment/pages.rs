//! Reserving the file's pages, since touching one that a full file system cannot supply raises SIGBUS.
//!
//! tmpfs puts a page on the NUMA node of whoever reserves it, so each rank should reserve its own FIFO
//! and pool. But their room must be certain from the file's creation. So the creator reserves as much
//! beyond the file's end, one file's length further on, and a rank frees that *placeholder* just before it
//! reserves the real pages. Doing so twice, or for a file that has no placeholder, changes nothing.
//!
//! Other file systems place a page when it is first touched, so there the creator reserves the real ones.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate, posix_fallocate};
use nix::libc::off_t;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{SysconfVar, ftruncate, sysconf};

use super::layout::{Layout, PAGE};

/// The bytes that are free in the file's file system, if it has a limit.
pub(super) fn free_space(file: &File) -> nix::Result<Option<u64>> {
    let space = fstatvfs(file)?;
    #[allow(clippy::unnecessary_cast, reason = "these are narrower on 32-bit targets")]
    Ok((space.blocks() > 0)
        .then_some(space.blocks_available() as u64 * space.fragment_size() as u64))
}

/// Whether this process may make a file so long. Trying would raise a signal that ends it.
pub(super) fn may_reach(len: u64) -> bool {
    #[allow(clippy::useless_conversion, reason = "it is narrower on 32-bit targets")]
    !getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(soft, _)| len > u64::from(soft))
}

/// Gives a new file its length, and makes sure of room for all of it. The layout must be addressable.
pub(super) fn set_aside(file: &File, layout: &Layout) -> nix::Result<()> {
    let (len, homes) = (layout.file_len() as off_t, layout.home(0).start as off_t);
    let shift = shift(layout);
    let end = shift + layout.file_len();
    if !is_in_tmpfs(file)? || off_t::try_from(end).is_err() || !may_reach(end) {
        return reserve(file, 0..len);
    }
    ftruncate(file, len)?;
    reserve(file, 0..homes)?;
    let beyond = |start, len| fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, start, len);
    let first = (homes as u64).next_multiple_of(page_size());
    in_steps((shift + first) as off_t..end as off_t, beyond)
}

/// Reserves the pages of some bytes in a FIFO or pool, in exchange for their placeholder.
///
/// It lacks room only if another program has taken what it freed a moment before.
pub(super) fn exchange(file: &File, layout: &Layout, bytes: Range<usize>) -> nix::Result<()> {
    if !is_in_tmpfs(file)? {
        return Ok(());
    }
    let (start, end) = (bytes.start as u64 / page_size() * page_size(), bytes.end as u64);
    if let Ok(at) = off_t::try_from(shift(layout) + start) {
        let free = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(file, free, at, (end - start).next_multiple_of(page_size()) as off_t)?;
    }
    reserve(file, start as off_t..end as off_t)
}

/// The kernel's, which may be larger than the layout's.
fn page_size() -> u64 {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(PAGE as u64, |size| size as u64)
}

/// How far beyond a page its placeholder lies.
fn shift(layout: &Layout) -> u64 {
    layout.file_len().next_multiple_of(page_size())
}

fn is_in_tmpfs(file: &File) -> nix::Result<bool> {
    Ok(fstatfs(file)?.filesystem_type() == TMPFS_MAGIC)
}

fn reserve(file: &File, bytes: Range<off_t>) -> nix::Result<()> {
    in_steps(bytes, |start, len| posix_fallocate(file, start, len))
}

/// Before Linux 6.11, a signal undoes a whole call on tmpfs. So each one halves the step, until
/// steps fit between the ticks of a profiler's timer.
fn in_steps(
    Range { mut start, end }: Range<off_t>,
    mut reserve: impl FnMut(off_t, off_t) -> nix::Result<()>,
) -> nix::Result<()> {
    let mut step = end - start;
    while start < end {
        step = step.min(end - start);
        match reserve(start, step) {
            Ok(()) => start += step,
            Err(Errno::EINTR) => step = (step / 2).max(PAGE as off_t),
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_is_reserved_though_signals_undo_every_long_call() {
        let (mut reserved, mut calls) = (7, 0);
        let reserve = |start, len| {
            calls += 1;
            assert!(start == reserved && calls < 1000);
            if len > 100_000 {
                return Err(Errno::EINTR);
            }
            reserved += len;
            Ok(())
        };
        assert_eq!((in_steps(7..9_999_999, reserve), reserved), (Ok(()), 9_999_999));
        assert_eq!(in_steps(0..1, |_, _| Err(Errno::ENOSPC)), Err(Errno::ENOSPC));
    }
}
