//! Opening, checking and removing the file.

use std::fs::{self, File, Metadata, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::unistd::geteuid;

use super::header::{self, Start};
use super::layout::Layout;
use crate::error::{Error, Result};

/// `/proc/self/fd` is empty once the main thread has ended.
pub(super) const DESCRIPTORS: &str = "/proc/thread-self/fd";

pub(super) fn options(flags: libc::c_int) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(flags);
    options
}

/// Opens what is at `path` itself, without blocking on a pipe or a device.
pub(super) fn open_existing(path: &Path, write: bool) -> std::io::Result<File> {
    options(libc::O_NOFOLLOW | libc::O_NONBLOCK).write(write).open(path)
}

/// The file's length, if this process can map that much.
pub(super) fn addressable(len: u64) -> Result<usize> {
    isize::try_from(len).map(isize::cast_unsigned).map_err(|_| {
        let allowed = format!("at most {} bytes in a {}-bit process", isize::MAX, usize::BITS);
        Error::setting("the segment's size", len, allowed)
    })
}

pub(super) fn check_kind(metadata: &Metadata, path: &Path) -> Result<()> {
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
            let dir = path.parent().unwrap_or(path).to_owned();
            return Err(Error::NoSpace { dir, needed, free });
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
    let version =
        header::read_version(file).map_err(|cause| Error::os("read the segment", cause))?;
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

/// A file's device and inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// Removes `path`, unless it has come to name another file or another process was quicker.
pub(super) fn remove(path: &Path, file: &File) -> bool {
    let (Ok(named), Ok(ours)) = (fs::symlink_metadata(path), file.metadata()) else { return false };
    identity(&named) == identity(&ours) && fs::remove_file(path).is_ok()
}
