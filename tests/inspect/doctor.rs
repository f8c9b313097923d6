//! `shmfifo doctor`.

use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use shmfifo::{Config, Segment};

use crate::common::cpus;
use crate::common::seccomp::forbid;
use crate::support::*;

#[test]
fn doctor_names_leftovers_and_removes_none() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let doctor = || output(shmfifo("doctor").env("SHMFIFO_DIR", directory.path()));
    let _in_use = Segment::create(directory.path().join("in-use"), 1, &Config::new()).unwrap();
    assert_has(&doctor(), &["segment at most", "kernel copy", " ns ", "ok leftovers none"]);

    // A copy is a segment that nobody has open.
    let left = directory.path().join("left");
    fs::copy(directory.path().join("in-use"), &left).unwrap();
    assert_has(&doctor(), &["leftovers 1 file", left.to_str().unwrap(), "Cure: `shmfifo clean`"]);
    assert!(left.exists());
}

#[test]
fn doctor_reports_each_limit_with_its_cure() {
    cpus::bind(cpus::allowed()[0]);
    let mut command = shmfifo("doctor");
    let confine = || Ok(setrlimit(Resource::RLIMIT_FSIZE, 1 << 20, 1 << 20)?);
    // SAFETY: between fork and exec it makes only one system call.
    unsafe { command.pre_exec(confine) };
    let report = command.env("SHMFIFO_POOL_SIZE", "64k").output().unwrap().stdout;
    let cures = ["at most 1.0 MiB", "ulimit -f", "note CPUs 1 allowed", "taskset"];
    assert_has(&String::from_utf8(report).unwrap(), &cures);

    let lost = shmfifo("doctor").env("SHMFIFO_DIR", "/no/such/directory").output().unwrap();
    assert_eq!(lost.status.code(), Some(1));
    assert_has(&String::from_utf8(lost.stdout).unwrap(), &["FAIL segment", "SHMFIFO_DIR", "floor"]);
}

#[test]
fn doctor_notices_a_kernel_copy_that_is_refused_either_way() {
    for call in [nix::libc::SYS_process_vm_readv, nix::libc::SYS_process_vm_writev] {
        // The filter binds only this thread, and what it starts.
        let report = std::thread::spawn(move || {
            forbid(call);
            output(&mut shmfifo("doctor"))
        });
        assert_has(
            &report.join().unwrap(),
            &["note kernel copy refused (EPERM", "fragments Cure:"],
        );
    }
}
