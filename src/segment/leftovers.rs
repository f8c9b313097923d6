//! Removing the files of jobs that were killed before all their ranks had attached.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::file::{self, identity};
use super::handle::Segment;
use super::header::{self, Start};
use super::lock;
use crate::config::Config;
use crate::error::Result;

impl Segment {
    /// The paths of this user's segments in the configured directory that no process has open.
    /// Those that were [kept](Config::keep) count only if `kept_too`.
    pub fn leftovers(config: &Config, kept_too: bool) -> Result<Vec<PathBuf>> {
        list(&config.dir, kept_too).map_err(|cause| config.unusable_dir("look at", cause))
    }

    /// Removes the [leftovers](Self::leftovers), and returns their paths.
    ///
    /// Creating a segment does this first, so it is seldom needed.
    pub fn remove_leftovers(config: &Config, kept_too: bool) -> Result<Vec<PathBuf>> {
        sweep(&config.dir, kept_too).map_err(|cause| config.unusable_dir("look at", cause))
    }
}

pub(super) fn sweep(dir: &Path, kept_too: bool) -> std::io::Result<Vec<PathBuf>> {
    let mut leftovers = list(dir, kept_too)?;
    leftovers.retain(|path| reap(path, kept_too));
    Ok(leftovers)
}

fn list(dir: &Path, kept_too: bool) -> std::io::Result<Vec<PathBuf>> {
    let could_be_ours = |metadata: &Metadata| {
        metadata.is_file()
            && metadata.uid() == geteuid().as_raw()
            && metadata.mode() & 0o7777 == 0o600
    };
    let (mut found, mut open_here) = (Vec::new(), None);
    for entry in fs::read_dir(dir)?.flatten() {
        let Some(metadata) = entry.metadata().ok().filter(could_be_ours) else { continue };
        // Closing any descriptor of a file drops this process's classic locks on it, so a file that
        // the application has open is not even looked at.
        let open_here: &HashSet<_> = open_here.get_or_insert_with(|| {
            let descriptors = fs::read_dir(file::DESCRIPTORS).into_iter().flatten().flatten();
            descriptors.filter_map(|fd| Some(identity(&fs::metadata(fd.path()).ok()?))).collect()
        });
        // Other programs' files are only ever opened for reading.
        if !open_here.contains(&identity(&metadata))
            && file::open_existing(&entry.path(), false)
                .is_ok_and(|file| is_leftover(&file, kept_too))
        {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

/// Whether a file is a segment, finished or not, that nobody has open. Nobody can then open it.
pub(super) fn is_leftover(file: &File, kept_too: bool) -> bool {
    let is_ours = match header::read_start(file) {
        Ok(Start::Finished { kept }) => kept_too || !kept,
        Ok(Start::Begun | Start::NoSpace { .. }) => true,
        Ok(Start::Blank | Start::Foreign) | Err(_) => false,
    };
    is_ours && lock::is_free(file, lock::IN_USE)
}

fn reap(path: &Path, kept_too: bool) -> bool {
    // The lock keeps a second reaper from removing a new file that has taken the name.
    file::open_existing(path, true).is_ok_and(|file| {
        is_leftover(&file, kept_too)
            && lock::take(&file, lock::REAPING).unwrap_or(false)
            && file::remove(path, &file)
    })
}
