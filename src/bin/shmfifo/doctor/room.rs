//! The limits on a segment's size.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::O_TMPFILE;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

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
        (cgroup_memory().filter(|_| in_memory), "the cgroup's memory", "raise its limit"),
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

fn cgroup_memory() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// The lowest memory limit of the `groups` and those above them, in either version of cgroups.
fn lowest_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let file = match controllers {
            "" => "memory.max",
            list if list.split(',').any(|name| name == "memory") => "memory.limit_in_bytes",
            _ => return None,
        };
        let read = |group| fs::read_to_string(root.join(controllers).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_an_enclosing_group_is_found_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "2000\n"),
            ("memory/job/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(lowest_limit("0::/job/step\n", root.path()), Some(2000));
        assert_eq!(lowest_limit("5:cpu:/job\n4:memory:/job\n0::/\n", root.path()), Some(1000));
        assert_eq!(lowest_limit("5:cpu:/job\n0::/\n", root.path()), None);
    }
}
