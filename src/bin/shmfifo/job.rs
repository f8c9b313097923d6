//! Jobs whose ranks are forks of this process.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, Pid, fork};
use shmfifo::launcher::{Host, Parent, be_rank, supervise};
use shmfifo::{Error, Segment};

use crate::text::complain;

/// Runs `body` in a process for each rank, and returns the status of the first to fail.
///
/// The caller must have no other threads. The processes end with this one, however it ends.
pub fn run(segment: &Segment, body: impl Fn(usize) -> Result<()>) -> Result<ExitCode> {
    let start = |rank| start(rank, || body(rank)).map(|pid| pid.as_raw().cast_unsigned());
    let Some(Error::RankFailed { status, .. }) =
        supervise(segment, Host::Command, start, |failure| complain(failure))?
    else {
        return Ok(ExitCode::SUCCESS);
    };
    // As a shell would.
    let code = status.signal().map(|number| 128 + number).or(status.code());
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// Runs `body` in a process that dies with this one, which must have no other threads.
pub fn start(rank: usize, body: impl FnOnce() -> Result<()>) -> Result<Pid> {
    let parent = Parent::current();
    // SAFETY: there is one thread, so the child inherits no lock that is held.
    match unsafe { fork() }.with_context(|| format!("cannot start rank {rank}"))? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => be_rank(rank, || {
            parent.adopt_caller().context("cannot tie this process to its launcher")?;
            body()
        }),
    }
}
