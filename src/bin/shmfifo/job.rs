//! Jobs whose ranks are forks of this process.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, Pid, fork};
use shmfifo::launcher::{Host, Parent, supervise};
use shmfifo::{Config, Error, Segment};

use crate::text::complain;

/// A segment with no name, so that nothing can be left behind, unless it is to be kept.
pub fn create_segment(ranks: usize, config: &Config) -> Result<Segment> {
    let segment = Segment::create_unnamed(ranks, config)?;
    if let Some(path) = segment.path() {
        complain(format_args!("keeping the segment as {}", path.display()));
    }
    Ok(segment)
}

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

fn be_rank(rank: usize, body: impl FnOnce() -> Result<()>) -> ! {
    let status = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) => {
            complain(format_args!("rank {rank}: {error:#}"));
            error.downcast_ref::<Status>().map_or(1, |status| status.code)
        }
        Err(_) => 101,
    };
    std::process::exit(status)
}

/// An error that asks for a particular exit status.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Status {
    pub text: String,
    pub code: i32,
}
