//! Making, finding and checking the file.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::geteuid;

use super::header::{self, Start};
use super::layout::Layout;
use super::plan::plan;
use super::{leftovers, lock, pages};
use crate::config::Config;
use crate::error::{Error, Named, Result};

/// The longest pause between looks for a file.
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// `/proc/self/fd` is empty once the main thread has ended.
pub(super) const DESCRIPTORS: &str = "/proc/thread-self/fd";

fn options(flags: libc::c_int) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(flags);
    options
}

/// Opens what is at `path` itself, without blocking on a pipe or a device.
pub(super) fn open_existing(path: &Path, write: bool) -> std::io::Result<File> {
    options(libc::O_NOFOLLOW | libc::O_NONBLOCK).write(write).open(path)
}

pub(super) fn open_to_read(path: &Path) -> std::io::Result<File> {
    options(libc::O_NONBLOCK).write(false).open(path)
}

/// Creates the file at `path`, or leaves nothing there.
pub(super) fn create(path: &Path, ranks: usize, config: &Config) -> Result<(File, Layout)> {
    let dir = path.parent().unwrap_or(path);
    // If the directory cannot be listed, creating the file will say what is wrong.
    let _ = leftovers::sweep(dir, false);
    let file = options(0).create_new(true).open(path).map_err(|cause| {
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
        remove(path, &file);
    })?;
    Ok((file, layout))
}

/// Creates a file that never has a name.
pub(super) fn create_unnamed(ranks: usize, config: &Config) -> Result<(File, Layout)> {
    let _ = leftovers::sweep(&config.dir, false);
    let file = options(libc::O_TMPFILE).open(&config.dir).map_err(|cause| {
        let dir = config.dir.display();
        Error::os(format!("create a file in {dir} ({} chooses the directory)", Named("dir")), cause)
    })?;
    fill(&file, &config.dir, ranks, config).map(|layout| (file, layout))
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

/// The file's length, if this process can map that much.
pub(super) fn addressable(len: u64) -> Result<usize> {
    isize::try_from(len).map(isize::cast_unsigned).map_err(|_| {
        let allowed = format!("at most {} bytes in a {}-bit process", isize::MAX, usize::BITS);
        Error::setting("the segment's size", len, allowed)
    })
}

/// Waits for a finished segment at `path`, or with `ranks` creates it if there is none.
///
/// The last result says whether this call created it.
pub(super) fn open(
    path: &Path,
    ranks: Option<usize>,
    config: &Config,
) -> Result<(File, Layout, bool)> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
    loop {
        let awaited = match look(path)? {
            Ok((file, layout)) => return Ok((file, layout, false)),
            Err(awaited) => awaited,
        };
        match ranks.map(|ranks| create(path, ranks, config)) {
            Some(Err(Error::Os { cause, .. })) if cause.kind() == ErrorKind::AlreadyExists => {}
            Some(created) => return created.map(|(file, layout)| (file, layout, true)),
            None => {}
        }
        if start.elapsed() >= config.attach_timeout {
            let path = path.display();
            let what = format!(
                "{path} to {awaited}: check the path, or raise {}",
                Named("attach_timeout")
            );
            return Err(Error::Timeout { what, after: config.attach_timeout });
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LOOK_AGAIN);
    }
}

/// The segment at `path`, marked as in use, or what has yet to happen there.
fn look(path: &Path) -> Result<Result<(File, Layout), &'static str>> {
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
    Ok(Ok((file, layout)))
}

fn check_kind(metadata: &fs::Metadata, path: &Path) -> Result<()> {
    if !metadata.is_file() {
        return Err(refuse(path, "it is not a regular file; check the path"));
    }
    if metadata.uid() != geteuid().as_raw() {
        let why = format!("it belongs to user {}; run every rank as one user", metadata.uid());
        return Err(refuse(path, why));
    }
    Ok(())
}

/// Checks the file and its header. `None` means that its creator has not finished it.
pub(super) fn read_layout(file: &File, path: &Path) -> Result<Option<Layout>> {
    let failed = |cause| Error::os(format!("read {}", path.display()), cause);
    check_kind(&file.metadata().map_err(failed)?, path)?;
    read_header(file, path)
}

/// The same, whoever owns the file.
pub(super) fn read_header(file: &File, path: &Path) -> Result<Option<Layout>> {
    let failed = |cause| Error::os(format!("read {}", path.display()), cause);
    match header::read_start(file).map_err(failed)? {
        Start::Blank | Start::Begun => return Ok(None),
        Start::NoSpace { needed, free } => {
            return Err(Error::NoSpace {
                dir: path.parent().unwrap_or(path).to_owned(),
                needed,
                free,
            });
        }
        Start::Finished { .. } | Start::Foreign => {}
    }
    let mut bytes = [0; header::LEN];
    file.read_at(&mut bytes, 0).map_err(failed)?;
    let len = file.metadata().map_err(failed)?.len();
    header::decode(&bytes, len).map(Some).map_err(|why| refuse(path, why))
}

pub(super) fn refuse(path: &Path, why: impl Into<String>) -> Error {
    Error::BadSegment { path: path.to_owned(), why: why.into() }
}

/// Opens the same file again for a rank, as a description that no other process shares.
///
/// It refuses a file that an earlier release created, whose ranks and ours would misread each other.
pub(super) fn reopen(file: &File) -> Result<File> {
    let version = header::read_version(file).map_err(|cause| Error::os("read the segment", cause))?;
    if version != header::VERSION {
        let why = format!(
            "an earlier release created it, with format version {version}, and this library \
             attaches only to version {}; use one release of shmfifo for the whole job, its \
             launcher included",
            header::VERSION
        );
        return Err(refuse(&path_of(file).unwrap_or("the descriptor".into()), why));
    }
    open_descriptor(file.as_raw_fd() as usize)
}

/// The name of an open file, if it still has one.
pub(super) fn path_of(file: &File) -> Option<PathBuf> {
    file.metadata().ok().filter(|metadata| metadata.nlink() > 0)?;
    link_of(file)
}

/// The directory that an open file is in, or was in.
pub(super) fn dir_of(file: &File) -> PathBuf {
    let mut path = link_of(file).unwrap_or_default();
    path.pop();
    path
}

fn link_of(file: &File) -> Option<PathBuf> {
    fs::read_link(format!("{DESCRIPTORS}/{}", file.as_raw_fd())).ok()
}

pub(super) fn open_descriptor(number: usize) -> Result<File> {
    let link = format!("{DESCRIPTORS}/{number}");
    options(0).open(&link).map_err(|cause| {
        Error::os(format!("open {link} (was it inherited, and is /proc mounted?)"), cause)
    })
}

/// Removes `path`, unless it has come to name another file or another process was quicker.
pub(super) fn remove(path: &Path, file: &File) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let (named, ours) = (fs::symlink_metadata(path).map(identity), file.metadata().map(identity));
    named.is_ok_and(|named| ours.is_ok_and(|ours| named == ours)) && fs::remove_file(path).is_ok()
}
