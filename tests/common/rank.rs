//! A rank's side of the harness: its role, and ways to coordinate that bypass the segment.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

const VARIABLE: &str = "TEST_JOB_ROLE";
/// The exit code of a rank that played its part. A binary that found no such test exits with 0.
pub(super) const PLAYED: i32 = 77;

pub(super) struct Role {
    pub(super) job: usize,
    pub(super) rank: usize,
    pub(super) directory: PathBuf,
}

impl Role {
    pub(super) fn assign(&self, command: &mut Command) {
        command.env(VARIABLE, format!("{} {} {}", self.job, self.rank, self.directory.display()));
    }

    pub(super) fn of_this_process() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok()?;
        let mut words = text.splitn(3, ' ');
        let (job, rank) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Self { job, rank, directory: words.next()?.into() })
    }

    pub(super) fn play(self, body: impl FnOnce(usize)) -> ! {
        // Not even a stopped rank may outlive an interrupted test.
        set_pdeathsig(Signal::SIGKILL).unwrap();
        post(&format!("pid {}", self.rank), std::process::id().into());
        body(self.rank);
        std::process::exit(PLAYED)
    }
}

/// A directory that this job's ranks share, and that is removed after it.
pub fn directory() -> PathBuf {
    Role::of_this_process().expect("only a rank has a directory").directory
}

/// Publishes a number to the job's other ranks. A key is posted once.
pub fn post(key: &str, value: u64) {
    // A link appears together with its content, which a file does not.
    std::os::unix::fs::symlink(value.to_string(), directory().join(key)).unwrap();
}

/// Waits for a number to be posted, without polling any endpoint.
pub fn fetch(key: &str) -> u64 {
    let path = directory().join(key);
    until(|| path.is_symlink());
    fs::read_link(path).unwrap().to_str().unwrap().parse().unwrap()
}

/// The process ID of `rank`.
pub fn pid(rank: usize) -> u32 {
    fetch(&format!("pid {rank}")) as u32
}

/// The CPU time that this process has used.
pub fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

/// Stops this process with SIGSTOP, until another rank [resumes](resume) it.
pub fn stop() {
    raise(Signal::SIGSTOP).unwrap();
}

/// Waits until `rank` has [stopped](stop).
pub fn wait_until_stopped(rank: usize) {
    let pid = pid(rank);
    until(|| state(pid).starts_with('T'));
}

/// Waits until every thread of `rank` has ended, and so its locks are gone.
pub fn wait_until_ended(rank: usize) {
    let pid = pid(rank);
    until(|| state(pid) == "gone");
}

/// Lets `rank` go on, once it has stopped.
pub fn resume(rank: usize) {
    wait_until_stopped(rank);
    kill(Pid::from_raw(pid(rank).cast_signed()), Signal::SIGCONT).unwrap();
}

/// Ends this process with SIGKILL, so that no destructor runs.
pub fn die() -> ! {
    raise(Signal::SIGKILL).unwrap();
    unreachable!("SIGKILL cannot be caught")
}

/// The kernel's word for what a process is doing, such as `T (stopped)`.
pub(super) fn state(pid: u32) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("State:")).unwrap_or("gone").trim().into()
}

fn until(done: impl Fn() -> bool) {
    let mut pause = Duration::from_micros(50);
    while !done() {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
    }
}
