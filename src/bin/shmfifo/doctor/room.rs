//! The limits on a segment's size.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::O_TMPFILE;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use shmfifo::inspect::Plan;

pub struct Limit {
    pub bytes: u64,
    pub cause: &'static str,
    pub cure: &'static str,
}

/// The tightest limit in `dir`, or an error if no file can be made there.
pub fn tightest(dir: &Path, free: Option<u64>) -> Result<Limit> {
    OpenOptions::new().write(true).mode(0o600).custom_flags(O_TMPFILE).open(dir).with_context(
        || format!("cannot create a file in {} (SHMFIFO_DIR chooses the directory)", dir.display()),
    )?;
    let in_memory = statfs(dir).is_ok_and(|about| about.filesystem_type() == TMPFS_MAGIC);
    #[allow(clippy::useless_conversion, reason = "it is narrower on 32-bit targets")]
    let ulimit = |resource| getrlimit(resource).ok().map(|(soft, _)| u64::from(soft));
    let limits = [
        (free, "its free space", "enlarge it, as `docker run --shm-size` does, or set SHMFIFO_DIR"),
        (available_memory().filter(|_| in_memory), "the available memory", "free some memory"),
        (Plan::cgroup_memory().filter(|_| in_memory), "the cgroup's memory", "raise its limit"),
        (ulimit(Resource::RLIMIT_FSIZE), "the limit on file sizes", "raise `ulimit -f`"),
        (ulimit(Resource::RLIMIT_AS), "the limit on address space", "raise `ulimit -v`"),
        (Some(isize::MAX as u64), "the word size", "use a 64-bit build"),
    ];
    let known = limits
        .into_iter()
        .filter_map(|(bytes, cause, cure)| Some(Limit { bytes: bytes?, cause, cure }));
    Ok(known.min_by_key(|limit| limit.bytes).expect("the word size is always known"))
}

fn available_memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let kib = text.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"));
    Some(kib?.trim().parse::<u64>().ok()? << 10)
}
