//! Making, finding and checking the file.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::posix_fallocate;
use nix::libc;
use nix::sys::statvfs::fstatvfs;
use nix::unistd::geteuid;

use super::header::{self, MAGIC};
use super::layout::Layout;
use crate::error::{Error, Result};

fn options(flags: libc::c_int) -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(flags);
    options
}

/// Creates the file at `path`, or leaves nothing there.
pub(super) fn create(path: &Path, layout: &Layout) -> Result<File> {
    let file = options(0).create_new(true).open(path).map_err(|cause| {
        let cure = match cause.kind() {
            ErrorKind::AlreadyExists => "remove it or choose another name",
            _ => "SHMFIFO_DIR chooses the directory",
        };
        Error::os(format!("create {} ({cure})", path.display()), cause)
    })?;
    fill(&file, path.parent().unwrap_or(path), layout).inspect_err(|_| remove(path, &file))?;
    Ok(file)
}

/// Creates a file in `dir` that never has a name.
pub(super) fn create_unnamed(dir: &Path, layout: &Layout) -> Result<File> {
    let file = options(libc::O_TMPFILE).open(dir).map_err(|cause| {
        let dir = dir.display();
        Error::os(format!("create a file in {dir} (SHMFIFO_DIR chooses the directory)"), cause)
    })?;
    fill(&file, dir, layout)?;
    Ok(file)
}

/// Reserves every page, since touching one that a full file system cannot supply raises SIGBUS.
fn fill(file: &File, dir: &Path, layout: &Layout) -> Result<()> {
    let failed = |cause| Error::os(format!("prepare a segment in {}", dir.display()), cause);
    let needed = layout.file_len();
    let space = fstatvfs(file).map_err(|errno| failed(errno.into()))?;
    #[allow(clippy::unnecessary_cast, reason = "these are narrower on 32-bit targets")]
    let free = space.blocks_available() as u64 * space.fragment_size() as u64;
    let no_space = || Error::NoSpace { dir: dir.to_owned(), needed, free };
    // A file system with no size limit reports no blocks at all.
    if needed > free && space.blocks() > 0 {
        return Err(no_space());
    }
    let len = addressable(needed)? as libc::off_t;
    loop {
        match posix_fallocate(file, 0, len) {
            Ok(()) => break,
            Err(Errno::EINTR) => {}
            Err(Errno::ENOSPC) => return Err(no_space()),
            Err(errno) => return Err(failed(errno.into())),
        }
    }
    file.set_permissions(Permissions::from_mode(0o600)).map_err(failed)?;
    file.write_all_at(&header::encode(layout), MAGIC.len() as u64).map_err(failed)?;
    file.write_all_at(&MAGIC, 0).map_err(failed)
}

/// The file's length, if this process can map that much.
pub(super) fn addressable(len: u64) -> Result<usize> {
    isize::try_from(len).map(isize::cast_unsigned).map_err(|_| {
        let allowed = format!("at most {} bytes in a {}-bit process", isize::MAX, usize::BITS);
        Error::setting("the segment's size", len, allowed)
    })
}

/// Waits for a finished segment at `path`.
pub(super) fn open(path: &Path, timeout: Duration) -> Result<(File, Layout)> {
    let start = Instant::now();
    let mut pause = Duration::from_micros(100);
    loop {
        let awaited = match options(libc::O_NOFOLLOW).open(path) {
            Ok(file) => match read_layout(&file, path)? {
                Some(layout) => return Ok((file, layout)),
                None => "be finished by its creator",
            },
            Err(cause) if cause.kind() == ErrorKind::NotFound => "be created",
            Err(cause) if cause.raw_os_error() == Some(libc::ELOOP) => {
                return Err(refuse(path, "it is a symbolic link; give the file's own path"));
            }
            Err(cause) => return Err(Error::os(format!("open {}", path.display()), cause)),
        };
        if start.elapsed() >= timeout {
            let what = format!(
                "{} to {awaited}: check the path, or raise SHMFIFO_ATTACH_TIMEOUT",
                path.display()
            );
            return Err(Error::Timeout { what, after: timeout });
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    }
}

/// Checks the file and its header. `None` means that its creator has not written the magic yet.
pub(super) fn read_layout(file: &File, path: &Path) -> Result<Option<Layout>> {
    let failed = |cause| Error::os(format!("read {}", path.display()), cause);
    let metadata = file.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Err(refuse(path, "it is not a regular file; check the path"));
    }
    if metadata.uid() != geteuid().as_raw() {
        let why = format!("it belongs to user {}; run every rank as one user", metadata.uid());
        return Err(refuse(path, why));
    }
    let mut magic = [0; MAGIC.len()];
    file.read_at(&mut magic, 0).map_err(failed)?;
    // A read that races with the creator's write may see only some of the magic's bytes.
    if magic != MAGIC && magic.iter().zip(MAGIC).all(|(&read, due)| read == 0 || read == due) {
        return Ok(None);
    }
    let mut bytes = [0; header::LEN];
    file.read_at(&mut bytes, 0).map_err(failed)?;
    let len = file.metadata().map_err(failed)?.len();
    header::decode(&bytes, len).map(Some).map_err(|why| refuse(path, why))
}

pub(super) fn refuse(path: &Path, why: impl Into<String>) -> Error {
    Error::BadSegment { path: path.to_owned(), why: why.into() }
}

/// Opens the same file again, as a description that no other process shares.
pub(super) fn reopen(file: &File) -> Result<File> {
    open_descriptor(file.as_raw_fd() as usize)
}

pub(super) fn open_descriptor(number: usize) -> Result<File> {
    let link = format!("/proc/self/fd/{number}");
    options(0).open(&link).map_err(|cause| {
        Error::os(format!("open {link} (was it inherited, and is /proc mounted?)"), cause)
    })
}

/// Removes `path`, unless it has come to name another file.
pub(super) fn remove(path: &Path, file: &File) {
    if let (Ok(named), Ok(ours)) = (fs::symlink_metadata(path), file.metadata())
        && (named.dev(), named.ino()) == (ours.dev(), ours.ino())
    {
        // Another rank may have been quicker.
        let _ = fs::remove_file(path);
    }
}
