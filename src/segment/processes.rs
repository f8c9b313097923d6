//! What `/proc` says: which processes have a segment open, and in what state they are.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::file::{Identity, identity};
use super::lock::IN_USE;

pub(crate) fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The links to those of a process's open files that could be this user's segments.
pub(crate) fn candidates(pid: u32) -> impl Iterator<Item = (PathBuf, Identity)> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| {
        let file = fs::metadata(link.path()).ok()?;
        let is_ours = geteuid().is_root() || file.uid() == geteuid().as_raw();
        let could_be = is_ours && file.is_file() && file.mode() & 0o7777 == 0o600;
        could_be.then(|| (link.path(), identity(&file)))
    })
}

/// Whether a [candidate](candidates) has the lock that marks a segment as in use.
///
/// Closing a file drops this process's classic locks on it, so no other file may be opened.
pub(crate) fn is_locked_as_segment(link: &Path) -> bool {
    let info = link.to_string_lossy().replace("/fd/", "/fdinfo/");
    let range = format!(" {IN_USE} {IN_USE}");
    let is_it = |line: &str| line.contains(" OFDLCK ") && line.ends_with(&range);
    fs::read_to_string(info).is_ok_and(|info| info.lines().any(is_it))
}

/// A process's `status` file.
pub(crate) struct Status {
    pub(crate) pid: u32,
    text: String,
}

impl Status {
    pub(crate) fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        Some(Self { pid, text: String::from_utf8_lossy(&bytes).into_owned() })
    }

    /// The kernel escapes newlines in the name, so that it cannot pass for another field.
    fn field(&self, name: &str) -> Option<&str> {
        self.text.split('\n').find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.split_whitespace().next()?.parse().ok()
    }

    /// The ID that the process has in its own namespace.
    fn own_pid(&self) -> u32 {
        let innermost = self.field("NSpid").and_then(|ids| ids.split_whitespace().next_back());
        innermost.and_then(|id| id.parse().ok()).unwrap_or(self.pid)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.field("State").is_some_and(|state| state.trim_start().starts_with(['T', 't']))
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<u64> {
        Some(self.number(name)? * 1024)
    }

    pub(crate) fn name(&self) -> Option<String> {
        let name = fs::read(format!("/proc/{}/comm", self.pid)).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into_owned())
    }
}

/// Whether `pid` is `ancestor` or descends from it.
pub(crate) fn is_under(pid: u32, ancestor: u32) -> bool {
    let parent = |&pid: &u32| Status::of(pid)?.number("PPid").map(|parent| parent as u32);
    // The bound is for IDs that are reused while we climb.
    std::iter::successors(Some(pid), parent).take(256).any(|pid| pid == ancestor)
}

/// Finds ranks' processes from the IDs that they published, which are of their own namespaces.
pub(crate) struct Finder {
    file: Identity,
    holders: Option<Vec<(u32, u32)>>,
}

impl Finder {
    pub(crate) fn new(file: Identity) -> Self {
        Self { file, holders: None }
    }

    /// `None` if the process is hidden, or if those of several namespaces have that ID.
    pub(crate) fn find(&mut self, own_pid: u32) -> Option<Status> {
        let file = self.file;
        let holder = |pid| {
            candidates(pid).find(|&(_, held)| held == file)?;
            Status::of(pid)
        };
        if let Some(status) = holder(own_pid).filter(|status| status.own_pid() == own_pid) {
            return Some(status);
        }
        let holders = self.holders.get_or_insert_with(|| {
            all().filter_map(holder).map(|status| (status.own_pid(), status.pid)).collect()
        });
        let mut matches = holders.iter().filter(|holder| holder.0 == own_pid);
        matches.next().filter(|_| matches.next().is_none()).and_then(|&(_, pid)| Status::of(pid))
    }
}
