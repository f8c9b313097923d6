//! Processes that a rank forks, for what needs one thread or a common parent.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use shmfifo::Config;

use crate::common::{Job, rank};

/// Runs `body` under the watchdog in a process of its own, with default settings for its directory.
pub fn alone(body: impl FnOnce(Config)) {
    Job::new(1, &Config::new())
        .deadline(Duration::from_secs(crate::size(120, 1200)))
        .check_stderr(crate::relay)
        .run_without_segment(|_| body(Config::new().dir(rank::directory())));
}

#[must_use]
pub struct Child(Pid);

/// Forks, and returns `None` in the child, which dies with its parent. Only a rank may call this.
pub fn split() -> Option<Child> {
    // SAFETY: a rank's other threads only wait, and hold no lock.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => Some(Child(child)),
        ForkResult::Child => set_pdeathsig(Signal::SIGKILL).map(|()| None).unwrap(),
    }
}

/// Runs `body` and ends the process, with a status that says whether it panicked.
pub fn finish(body: impl FnOnce()) -> ! {
    std::process::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
}

pub fn spawn(body: impl FnOnce()) -> Child {
    split().unwrap_or_else(|| finish(body))
}

/// Runs `body` in a child for each rank, and waits for all to succeed.
pub fn spawn_ranks(ranks: usize, body: impl Fn(usize)) {
    let children: Vec<_> = (0..ranks).map(|rank| spawn(|| body(rank))).collect();
    children.into_iter().for_each(Child::join);
}

impl Child {
    pub fn join(self) {
        assert_eq!(waitpid(self.0, None).unwrap(), WaitStatus::Exited(self.0, 0));
    }

    pub fn join_killed(self) {
        let status = waitpid(self.0, None).unwrap();
        assert!(matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _)), "{status:?}");
    }
}
