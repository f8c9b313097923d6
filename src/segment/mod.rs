//! The file that ranks share: its layout, how it is made and found, and who is attached.

mod file;
mod header;
mod launch;
pub(crate) mod layout;
mod member;
pub(crate) mod memory;
pub(crate) mod sys;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapOptions, MmapRaw};

use self::layout::Layout;
pub(crate) use self::member::Member;
use self::memory::Region;
use crate::config::{Bounds, Config};
use crate::error::{Error, Result};

/// A mapped file through which a fixed number of ranks talk. Clones share the mapping.
///
/// One process creates it, and need not be a rank. The others [`open`](Self::open) it by name or
/// [inherit its descriptor](Self::from_fd), in any order. The name is removed when the last rank
/// attaches, or else when the creator has dropped the segment and its endpoints.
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
    created_here: bool,
    layout: Layout,
    mapping: Arc<MmapRaw>,
    memory: Region,
}

impl Segment {
    /// Creates a segment for 1 to 1,024 ranks, with mode 0600 and all its pages reserved.
    ///
    /// A relative `name` lies in the [configured directory](Config::dir). It must not exist.
    pub fn create(name: impl AsRef<Path>, ranks: usize, config: &Config) -> Result<Self> {
        let (path, layout) = (resolve(name.as_ref(), config)?, plan(ranks, config)?);
        let file = file::create(&path, &layout)?;
        let mapping = map(&file, &layout).inspect_err(|_| file::remove(&path, &file))?;
        Ok(Self::new(file, Some(path), true, layout, mapping))
    }

    /// Creates a segment that has no name, to be handed on by [its descriptor](AsFd).
    pub fn create_unnamed(ranks: usize, config: &Config) -> Result<Self> {
        let layout = plan(ranks, config)?;
        let file = file::create_unnamed(&config.dir, &layout)?;
        let mapping = map(&file, &layout)?;
        Ok(Self::new(file, None, true, layout, mapping))
    }

    /// Opens a segment by name, waiting up to the [attach timeout](Config::attach_timeout) for it
    /// to be created.
    pub fn open(name: impl AsRef<Path>, config: &Config) -> Result<Self> {
        let path = resolve(name.as_ref(), config)?;
        let (file, layout) = file::open(&path, config.attach_timeout)?;
        let mapping = map(&file, &layout)?;
        Ok(Self::new(file, Some(path), false, layout, mapping))
    }

    /// Opens a segment through a descriptor that was inherited or passed over a socket.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        let (file, name) = (File::from(fd), Path::new("the descriptor"));
        let layout = file::read_layout(&file, name)?
            .ok_or_else(|| file::refuse(name, "it has no header; pass a segment's descriptor"))?;
        let mapping = map(&file, &layout)?;
        Ok(Self::new(file, None, false, layout, mapping))
    }

    fn new(
        file: File,
        path: Option<PathBuf>,
        created_here: bool,
        layout: Layout,
        mapping: Arc<MmapRaw>,
    ) -> Self {
        let memory = Region::whole(Arc::clone(&mapping));
        Self { shared: Arc::new(Shared { file, path, created_here, layout, mapping, memory }) }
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
            if absent.is_empty() {
                return Ok(());
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                let what = format!(
                    "ranks {absent:?} to attach: start them, or raise SHMFIFO_ATTACH_TIMEOUT"
                );
                return Err(Error::Timeout { what, after: timeout });
            };
            sys::futex_wait(attached, count, left.min(Duration::from_secs(1)));
        }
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

fn plan(ranks: usize, config: &Config) -> Result<Layout> {
    Bounds::RANKS.check(ranks)?;
    config.check()?;
    let limit = config.free_list_limit.unwrap_or(Layout::default_limit(ranks));
    Ok(Layout::new(ranks, limit, config.fragment_size, config.pool_size))
}

fn map(file: &File, layout: &Layout) -> Result<Arc<MmapRaw>> {
    let len = file::addressable(layout.file_len())?;
    let mapping = MmapOptions::new().len(len).map_raw(file);
    mapping.map(Arc::new).map_err(|cause| Error::os(format!("map a segment of {len} bytes"), cause))
}

impl Shared {
    fn remove_name(&self) {
        if let Some(path) = &self.path {
            file::remove(path, &self.file);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.created_here {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_sizes_keep_their_bounds_for_every_number_of_ranks() {
        let mut previous = usize::MAX;
        for ranks in 1..=1024 {
            let layout = plan(ranks, &Config::new()).unwrap();
            let per_rank = if ranks <= 256 { 4 << 20 } else { 8 << 20 };
            assert!(layout.file_len() <= ranks as u64 * per_rank, "{layout:?}");
            assert!((64..=previous).contains(&layout.limit), "{layout:?}");
            assert_eq!(layout.limit == 1024, ranks <= 16);
            assert!(layout.fragments() <= layout.limit && layout.fragment_size() >= 32 << 10);
            previous = layout.limit;
        }
    }

    #[test]
    fn any_settings_give_parts_that_do_not_overlap_and_a_header_that_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let size = random.usize(1024..70_000);
            let config = Config::new()
                .free_list_limit(random.usize(1..300))
                .fragment_size(size)
                .pool_size(size + random.usize(..1 << 20));
            let layout = plan(random.usize(1..9), &config).unwrap();
            let ranks = || 0..layout.ranks;
            let homes = ranks().flat_map(|rank| {
                ranks().map(move |from| layout.lane(from, rank)).chain([layout.pool(rank)])
            });
            let parts: Vec<_> = ranks().map(|rank| layout.board(rank)).chain(homes).collect();
            assert!(parts.windows(2).all(|pair| pair[0].end <= pair[1].start), "{layout:?}");
            assert_eq!(parts.last().unwrap().end as u64, layout.file_len());

            let (offset, _) = layout.fragment_offsets().last().unwrap();
            assert!(offset + size <= layout.pool(0).len().min(config.pool_size), "{layout:?}");
            let bytes = [&header::MAGIC[..], &header::encode(&layout)].concat();
            assert_eq!(header::decode(&bytes.try_into().unwrap(), layout.file_len()), Ok(layout));
        }
    }
}
