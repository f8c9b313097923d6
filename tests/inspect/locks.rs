//! Looking for jobs leaves the caller's other files alone.

use std::os::fd::AsRawFd;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use shmfifo::inspect::Job;

#[test]
fn finding_jobs_keeps_the_callers_classic_locks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let whole =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(file.as_file(), FcntlArg::F_SETLK(&whole)).unwrap();
    Job::running().unwrap();
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).unwrap();
    assert!(info.contains(" POSIX "), "{info}");
}
