//! How much memory this process's job may use.

use std::fs;
use std::path::Path;

use nix::sys::sysinfo::sysinfo;

/// The limit of the process's cgroup, which Slurm and containers set, or else the machine's memory.
pub(super) fn job_memory() -> Option<u64> {
    sysinfo().ok().map(|machine| machine.ram_total()).into_iter().chain(cgroup_memory()).min()
}

pub(crate) fn cgroup_memory() -> Option<u64> {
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
