//! Locks on single bytes of the file, which say who is alive.
//!
//! The kernel drops such a lock when its holder ends, and never while it is only stopped or slow.
//! No process ID and no clock is involved.
//!
//! | Byte | Lock | Held by |
//! |---|---|---|
//! | a rank's number | exclusive | that rank |
//! | [`IN_USE`] | shared | every process that has the segment open |
//! | [`REAPING`] | exclusive | whoever is removing the file as a leftover |

use std::fs::File;
use std::io;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};

use super::layout::PAGE;
use super::sys::Lineage;

pub(crate) const IN_USE: usize = 2048;
pub(super) const REAPING: usize = 2049;

fn byte(number: usize, kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: number as _,
        l_len: 1,
        l_pid: 0,
    }
}

/// Locks a byte for as long as `file`'s description lasts. False if another description has it.
pub(super) fn take(file: &File, number: usize) -> io::Result<bool> {
    let kind = if number == IN_USE { libc::F_RDLCK } else { libc::F_WRLCK };
    match fcntl(file, FcntlArg::F_OFD_SETLK(&byte(number, kind))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Whether it is certain that no other description has locked a byte.
pub(super) fn is_free(file: &File, number: usize) -> bool {
    let mut lock = byte(number, libc::F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) == libc::F_UNLCK
}

/// A rank's lock, which a forked child does not inherit if that can be helped.
pub(super) enum RankLock {
    /// A child would share a descriptor, and so keep its dead parent's lock. So the description is
    /// held only by a mapping that is left out of every child.
    Mapping(Option<MmapRaw>, Lineage),
    /// On a stacked file system, such as overlayfs, a mapping holds only the file beneath.
    Descriptor { _holder: File },
}

impl RankLock {
    /// `file` must be a description of its own. `None` if the rank is locked already.
    pub(super) fn take(file: File, rank: usize) -> io::Result<Option<Self>> {
        let unstacked = [TMPFS_MAGIC, EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC];
        if !unstacked.contains(&fstatfs(&file)?.filesystem_type()) {
            return Ok(take(&file, rank)?.then_some(Self::Descriptor { _holder: file }));
        }
        let holder = MmapOptions::new().len(PAGE).map_raw_read_only(&file)?;
        holder.advise(Advice::DontFork)?;
        Ok(take(&file, rank)?.then(|| Self::Mapping(Some(holder), Lineage::current())))
    }
}

impl Drop for RankLock {
    fn drop(&mut self) {
        if let Self::Mapping(holder, lineage) = self
            && lineage.has_forked()
        {
            // In a child the address is free, and may have been given to something else.
            std::mem::forget(holder.take());
        }
    }
}
