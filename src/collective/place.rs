//! How many CPUs the machine has, and which NUMA node and last-level cache a process is bound to.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

use super::tree::MOST_FLAT;

/// The CPUs that are online. A process's own set says little, since a launcher binds each to a few.
pub fn machine_cpus() -> u64 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().map_or(u64::MAX, |cpus| cpus as u64)
}

fn node_of(cpu: usize) -> Option<u32> {
    let mut entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

fn cache_of(cpu: usize) -> Option<u32> {
    let id = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/cache/index3/id"));
    id.ok()?.trim().parse().ok()
}

/// The node in the high half and the cache in the low one, each plus one. A half is zero if the process's
/// first and last CPUs differ in it, or if a job of so many ranks has no use for it.
pub fn own_place(ranks: usize) -> u64 {
    let set = sched_getaffinity(Pid::from_raw(0)).ok().filter(|_| ranks > MOST_FLAT);
    let cpus =
        || (0..CpuSet::count()).filter(|&cpu| set.is_some_and(|set| set.is_set(cpu) == Ok(true)));
    let shared = |of: fn(usize) -> Option<u32>| {
        let first = of(cpus().next()?)?;
        (of(cpus().next_back()?)? == first).then_some(u64::from(first) + 1)
    };
    shared(node_of).unwrap_or(0) << 32 | shared(cache_of).unwrap_or(0)
}
