//! A process's handle on a mapped segment.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;

use super::header::{self, Start};
use super::layout::Layout;
use super::memory::Region;
use super::sys::{self, Lineage};
use super::{file, pages};
use crate::error::{Error, Named, Result};

/// A mapped file through which a fixed number of ranks talk. Clones share the mapping.
///
/// One process creates it, and need not be a rank. The others [`open`](Self::open) it by name or
/// [inherit its descriptor](Self::from_fd), in any order. The name is removed when the last rank
/// attaches, or else when the creator has dropped the segment and its endpoints. A file that a
/// killed job left behind is removed by the next job to create one in its directory.
///
/// ```
/// use shmfifo::{Config, Segment};
///
/// let (name, config) = (format!("doc-{}", std::process::id()), Config::new());
/// let created = Segment::create(&name, 4, &config)?;
/// let opened = Segment::open(&name, &config)?; // usually in another process
/// assert_eq!((opened.ranks(), opened.file_size()), (4, created.file_size()));
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[derive(Clone)]
pub struct Segment {
    pub(super) shared: Arc<Shared>,
}

pub(super) struct Shared {
    pub(super) file: File,
    path: Option<PathBuf>,
    is_kept: bool,
    /// Set in the process that created the file.
    creator: Option<Lineage>,
    pub(super) layout: Layout,
    mapping: Arc<MmapRaw>,
    pub(super) memory: Region,
}

impl Segment {
    /// Maps a finished file. `created` says whether this process made it.
    pub(super) fn map(
        file: File,
        layout: Layout,
        path: Option<PathBuf>,
        created: bool,
    ) -> Result<Self> {
        let len = file::addressable(layout.file_len())?;
        let mapping =
            MmapOptions::new().len(len).map_raw(&file).map(Arc::new).map_err(|cause| {
                path.iter().filter(|_| created).for_each(|path| _ = file::remove(path, &file));
                Error::os(format!("map a segment of {len} bytes"), cause)
            })?;
        let memory = Region::whole(Arc::clone(&mapping));
        let is_kept = matches!(header::read_start(&file), Ok(Start::Finished { kept: true }));
        let creator = created.then(Lineage::current);
        let shared = Shared { file, path, is_kept, creator, layout, mapping, memory };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// The name that the file had when it was created or opened, if it had one.
    pub fn path(&self) -> Option<&Path> {
        self.shared.path.as_deref()
    }

    /// How many ranks the segment is for.
    pub fn ranks(&self) -> usize {
        self.shared.layout.ranks
    }

    /// The slots in each lane, and the most fragments in each pool.
    pub fn free_list_limit(&self) -> usize {
        self.shared.layout.limit
    }

    /// The file's size in bytes, which never changes.
    pub fn file_size(&self) -> u64 {
        self.shared.layout.file_len()
    }

    /// Waits until every rank has attached. The error names those that have not.
    pub fn wait_for_ranks(&self, timeout: Duration) -> Result<()> {
        let (start, attached) = (Instant::now(), self.shared.memory.u32_at(header::ATTACHED));
        loop {
            // Pairs with the Release in `Member::announce`.
            let count = attached.load(Acquire);
            let absent = self.absent_ranks();
            if let Some(rank) = self.written_off_rank() {
                return Err(Error::NeverAttached { rank });
            }
            if absent.is_empty() {
                return Ok(());
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                let what = format!(
                    "ranks {absent:?} to attach: start them, or raise {}",
                    Named("attach_timeout")
                );
                return Err(Error::Timeout { what, after: timeout });
            };
            sys::futex_wait(attached, count, left.min(Duration::from_millis(400)));
        }
    }

    /// Gets some bytes of a FIFO or pool their pages, on this process's NUMA node unless they have them.
    pub(super) fn reserve(&self, bytes: Range<usize>) -> Result<()> {
        let (Shared { file, layout, .. }, needed) = (&*self.shared, bytes.len() as u64);
        pages::exchange(file, layout, bytes).map_err(|errno| match errno {
            Errno::ENOSPC | Errno::EDQUOT => {
                let free = pages::free_space(file).ok().flatten().unwrap_or(0);
                Error::NoSpace { dir: file::dir_of(file), needed, free }
            }
            _ => Error::os("reserve a part of the segment", errno),
        })
    }

    /// Takes now the page faults that the first messages would take.
    pub(super) fn populate(&self, range: Range<usize>) {
        // Kernels before 5.14 refuse, and then fault each page when it is first touched.
        let _ = self.shared.mapping.advise_range(Advice::PopulateWrite, range.start, range.len());
    }
}

impl Shared {
    pub(super) fn remove_name(&self) {
        if let Some(path) = self.path.as_ref().filter(|_| !self.is_kept) {
            file::remove(path, &self.file);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.creator.is_some_and(|creator| !creator.has_forked()) {
            self.remove_name();
        }
    }
}

impl AsFd for Segment {
    /// The descriptor closes on `exec`; clear that flag on a duplicate to hand it to a child.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.file.as_fd()
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { path, layout, .. } = &*self.shared;
        f.debug_struct("Segment").field("path", path).field("layout", layout).finish()
    }
}
