//! Making a segment, and finding one that another process has made.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::libc;

use super::file::{self, addressable, check_kind, open_existing, options, read_layout, refuse};
use super::handle::Segment;
use super::layout::Layout;
use super::plan::plan;
use super::{header, leftovers, lock, pages};
use crate::config::Config;
use crate::error::{Error, Named, Result};

/// The longest pause between looks for a file.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

impl Segment {
    /// Creates a segment for 1 to 1,024 ranks, with mode 0600, and sets aside room for all of it.
    ///
    /// A relative `name` lies in the [configured directory](Config::dir). It must not exist.
    pub fn create(name: impl AsRef<Path>, ranks: usize, config: &Config) -> Result<Self> {
        let path = resolve(name.as_ref(), config)?;
        let dir = path.parent().unwrap_or(&path);
        // If the directory cannot be listed, creating the file will say what is wrong.
        let _ = leftovers::sweep(dir, false);
        let file = options(0).create_new(true).open(&path).map_err(|cause| {
            let cure = match cause.kind() {
                ErrorKind::AlreadyExists => "remove it or choose another name".into(),
                _ => format!("{} chooses the directory", Named("dir")),
            };
            Error::os(format!("create {} ({cure})", path.display()), cause)
        })?;
        let layout = fill(&file, dir, ranks, config).inspect_err(|error| {
            if let Error::NoSpace { needed, free, .. } = *error
                && header::write_no_space(&file, needed, free).is_ok()
            {
                // Long enough for those who are waiting to look.
                std::thread::sleep(20 * LOOK_AGAIN);
            }
            file::remove(&path, &file);
        })?;
        Self::map(file, layout, Some(path), true)
    }

    /// Creates a segment that has no name, to be handed on by [its descriptor](std::os::fd::AsFd).
    ///
    /// One that is to be [kept](Config::keep) gets a new name, which [`path`](Self::path) gives.
    pub fn create_unnamed(ranks: usize, config: &Config) -> Result<Self> {
        if config.keep {
            let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let name = format!("shmfifo-{}-{nanos:x}", std::process::id());
            return Self::create(name, ranks, config);
        }
        let _ = leftovers::sweep(&config.dir, false);
        let file = options(libc::O_TMPFILE).open(&config.dir);
        let file = file.map_err(|cause| config.unusable_dir("create a file in", cause))?;
        let layout = fill(&file, &config.dir, ranks, config)?;
        Self::map(file, layout, None, true)
    }

    /// Opens a segment by name, waiting up to the [attach timeout](Config::attach_timeout) for it
    /// to be created.
    pub fn open(name: impl AsRef<Path>, config: &Config) -> Result<Self> {
        find(&resolve(name.as_ref(), config)?, None, config)
    }

    /// Opens a segment, or creates it if this process is the first. If every rank calls this, each
    /// learns at once of a segment that cannot be made, however late it starts.
    pub fn open_or_create(name: impl AsRef<Path>, ranks: usize, config: &Config) -> Result<Self> {
        let segment = find(&resolve(name.as_ref(), config)?, Some(ranks), config)?;
        let found = segment.ranks();
        if found != ranks {
            let why = format!("it is for {found} ranks, not {ranks}; give each job its own name");
            return Err(refuse(name.as_ref(), why));
        }
        Ok(segment)
    }

    /// Opens a segment through a descriptor that was inherited or passed over a socket.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        let (file, name) = (File::from(fd), Path::new("the descriptor"));
        let layout = read_layout(&file, name)?
            .ok_or_else(|| refuse(name, "it has no header; pass a segment's descriptor"))?;
        lock::take(&file, lock::IN_USE).map_err(|cause| Error::os("lock the segment", cause))?;
        let path = file::path_of(&file);
        Self::map(file, layout, path, false)
    }
}

fn resolve(name: &Path, config: &Config) -> Result<PathBuf> {
    let path = config.dir.join(name);
    std::path::absolute(&path).map_err(|cause| Error::os(format!("find {}", path.display()), cause))
}

/// Makes sure of room for the file, and writes its header.
fn fill(file: &File, dir: &Path, ranks: usize, config: &Config) -> Result<Layout> {
    let failed = |cause| Error::os(format!("prepare a segment in {}", dir.display()), cause);
    lock::take(file, lock::IN_USE).map_err(failed)?;
    file.set_permissions(Permissions::from_mode(0o600)).map_err(failed)?;
    let free = pages::free_space(file).map_err(|errno| failed(errno.into()))?;
    let layout = plan(ranks, config, free.unwrap_or(u64::MAX))?;
    let needed = layout.file_len();
    addressable(needed)?;
    if !pages::may_reach(needed) {
        let action = format!("create a segment of {needed} bytes (raise `ulimit -f`)");
        return Err(Error::os(action, Errno::EFBIG));
    }
    let reserved = file.write_all_at(&header::BEGUN, 0).and_then(|()| {
        if free.is_some_and(|free| needed > free) {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(pages::set_aside(file, &layout)?)
    });
    reserved.map_err(|cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Error::NoSpace { dir: dir.to_owned(), needed, free: free.unwrap_or(0) }
        }
        _ => failed(cause),
    })?;
    file.write_all_at(&header::encode(&layout, config.keep), 8).map_err(failed)?;
    file.write_all_at(&header::MAGIC, 0).map_err(failed)?;
    Ok(layout)
}

/// Waits for a finished segment at the absolute `path`, or with `ranks` creates it if there is none.
fn find(path: &Path, ranks: Option<usize>, config: &Config) -> Result<Segment> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
    loop {
        let awaited = match look(path)? {
            Ok(segment) => return Ok(segment),
            Err(awaited) => awaited,
        };
        match ranks.map(|ranks| Segment::create(path, ranks, config)) {
            Some(Err(Error::Os { cause, .. })) if cause.kind() == ErrorKind::AlreadyExists => {}
            Some(created) => return created,
            None => {}
        }
        if start.elapsed() >= config.attach_timeout {
            let (path, setting) = (path.display(), Named("attach_timeout"));
            let what = format!("{path} to {awaited}: check the path, or raise {setting}");
            return Err(Error::Timeout { what, after: config.attach_timeout });
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LOOK_AGAIN);
    }
}

/// The segment at `path`, marked as in use, or what has yet to happen there.
fn look(path: &Path) -> Result<Result<Segment, &'static str>> {
    let failed = |cause| Error::os(format!("open {}", path.display()), cause);
    let file = match open_existing(path, true) {
        Ok(file) => file,
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Err("be created")),
        Err(cause) if cause.raw_os_error() == Some(libc::ELOOP) => {
            return Err(refuse(path, "it is a symbolic link; give the file's own path"));
        }
        Err(cause) => {
            fs::symlink_metadata(path).map_or(Ok(()), |metadata| check_kind(&metadata, path))?;
            return Err(failed(cause));
        }
    };
    let layout = read_layout(&file, path);
    if !matches!(layout, Err(Error::BadSegment { .. })) && leftovers::is_leftover(&file, false) {
        return Ok(Err("replace the one that an earlier job left"));
    }
    let Some(layout) = layout? else { return Ok(Err("be finished by its creator")) };
    lock::take(&file, lock::IN_USE).map_err(failed)?;
    Segment::map(file, layout, Some(path.into()), false).map(Ok)
}
