//! The file that ranks share: its layout, how it is made and found, and who is attached.

pub(crate) mod bulletin;
mod file;
mod header;
mod launch;
pub(crate) mod layout;
mod leftovers;
mod lock;
mod member;
pub(crate) mod memory;
pub(crate) mod observer;
mod pages;
pub(crate) mod plan;
pub(crate) mod sys;
pub(crate) mod tally;
mod tracer;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant, SystemTime};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;

use self::header::Start;
use self::layout::Layout;
pub(crate) use self::lock::IN_USE;
pub(crate) use self::member::Member;
use self::memory::Region;
use self::sys::Lineage;
use crate::config::Config;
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
    shared: Arc<Shared>,
}

struct Shared {
    file: File,
    path: Option<PathBuf>,
    is_kept: bool,
    /// Set in the process that created the file.
    creator: Option<Lineage>,
    layout: Layout,
    mapping: Arc<MmapRaw>,
    memory: Region,
}

impl Segment {
    /// Creates a segment for 1 to 1,024 ranks, with mode 0600, and sets aside room for all of it.
    ///
    /// A relative `name` lies in the [configured directory](Config::dir). It must not exist.
    pub fn create(name: impl AsRef<Path>, ranks: usize, config: &Config) -> Result<Self> {
        let path = resolve(name.as_ref(), config)?;
        let (file, layout) = file::create(&path, ranks, config)?;
        Self::new(file, layout, Some(path), true)
    }

    /// Creates a segment that has no name, to be handed on by [its descriptor](AsFd).
    ///
    /// One that is to be [kept](Config::keep) gets a new name, which [`path`](Self::path) gives.
    pub fn create_unnamed(ranks: usize, config: &Config) -> Result<Self> {
        if config.keep {
            let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            return Self::create(
                format!("shmfifo-{}-{nanos:x}", std::process::id()),
                ranks,
                config,
            );
        }
        let (file, layout) = file::create_unnamed(ranks, config)?;
        Self::new(file, layout, None, true)
    }

    /// Opens a segment by name, waiting up to the [attach timeout](Config::attach_timeout) for it
    /// to be created.
    pub fn open(name: impl AsRef<Path>, config: &Config) -> Result<Self> {
        Self::find(name.as_ref(), None, config)
    }

    /// Opens a segment, or creates it if this process is the first. If every rank calls this, each
    /// learns at once of a segment that cannot be made, however late it starts.
    pub fn open_or_create(name: impl AsRef<Path>, ranks: usize, config: &Config) -> Result<Self> {
        let segment = Self::find(name.as_ref(), Some(ranks), config)?;
        if segment.ranks() != ranks {
            let why = format!(
                "it is for {} ranks, not {ranks}; give each job its own name",
                segment.ranks()
            );
            return Err(file::refuse(name.as_ref(), why));
        }
        Ok(segment)
    }

    fn find(name: &Path, ranks: Option<usize>, config: &Config) -> Result<Self> {
        let path = resolve(name, config)?;
        let (file, layout, created) = file::open(&path, ranks, config)?;
        Self::new(file, layout, Some(path), created)
    }

    /// Opens a segment through a descriptor that was inherited or passed over a socket.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        let (file, name) = (File::from(fd), Path::new("the descriptor"));
        let layout = file::read_layout(&file, name)?
            .ok_or_else(|| file::refuse(name, "it has no header; pass a segment's descriptor"))?;
        lock::take(&file, lock::IN_USE).map_err(|cause| Error::os("lock the segment", cause))?;
        let path = file::path_of(&file);
        Self::new(file, layout, path, false)
    }

    fn new(file: File, layout: Layout, path: Option<PathBuf>, created: bool) -> Result<Self> {
        let mapping = map(&file, &layout).inspect_err(|_| {
            path.iter().filter(|_| created).for_each(|path| _ = file::remove(path, &file));
        })?;
        let memory = Region::whole(Arc::clone(&mapping));
        let is_kept = matches!(header::read_start(&file), Ok(Start::Finished { kept: true }));
        let creator = created.then(Lineage::current);
        Ok(Self {
            shared: Arc::new(Shared { file, path, is_kept, creator, layout, mapping, memory }),
        })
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
    fn reserve(&self, bytes: Range<usize>) -> Result<()> {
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
    fn populate(&self, range: Range<usize>) {
        // Kernels before 5.14 refuse, and then fault each page when it is first touched.
        let _ = self.shared.mapping.advise_range(Advice::PopulateWrite, range.start, range.len());
    }
}

fn resolve(name: &Path, config: &Config) -> Result<PathBuf> {
    let path = config.dir.join(name);
    std::path::absolute(&path).map_err(|cause| Error::os(format!("find {}", path.display()), cause))
}

fn map(file: &File, layout: &Layout) -> Result<Arc<MmapRaw>> {
    let len = file::addressable(layout.file_len())?;
    let mapping = MmapOptions::new().len(len).map_raw(file);
    mapping.map(Arc::new).map_err(|cause| Error::os(format!("map a segment of {len} bytes"), cause))
}

impl Shared {
    fn remove_name(&self) {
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
