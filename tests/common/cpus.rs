//! The CPUs that a test may use, however many the machine has.

use std::process::Command;

pub fn allowed() -> Vec<usize> {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.flat_map(|(first, last)| first.parse().unwrap()..=last.parse().unwrap()).collect()
}

/// Binds this thread, and what it starts.
pub fn bind(cpu: usize) {
    let words = ["-pc".into(), cpu.to_string(), nix::unistd::gettid().to_string()];
    assert!(Command::new("taskset").args(words).output().unwrap().status.success());
}
