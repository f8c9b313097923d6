//! Starting a job's processes, and seeing them all to their end.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{ExitCode, ExitStatus};
use std::sync::Once;

use anyhow::{Context, Result};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{ForkResult, Pid, alarm, fork, getpgid, getpgrp, getpid, getppid};
use shmfifo::{Config, Segment};

use crate::blame::Blame;
use crate::text::complain;

const FORWARDED: [Signal; 6] = {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2]
};

/// After a rank fails, the others have this long to report and leave; then as long after SIGTERM.
const GRACE_SECONDS: u32 = 1;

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
    let signals: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD, Signal::SIGALRM]).collect();
    signals.thread_block()?;
    let start = |rank| {
        start(rank, || signals.thread_unblock().map_err(Into::into).and_then(|()| body(rank)))
    };
    let mut pids =
        (0..segment.ranks()).map(|rank| start(rank).map(Some)).collect::<Result<Vec<_>>>()?;
    let status = supervise(segment, &mut pids, &signals);
    signals.thread_unblock()?;
    status
}

/// Runs `body` in a process that dies with this one, which must have no other threads.
pub fn start(rank: usize, body: impl FnOnce() -> Result<()>) -> Result<Pid> {
    let launcher = getpid();
    // An inherited SIG_IGN would have the kernel reap the ranks, and tell nobody. Only once, since
    // it also discards the news of a rank that has ended.
    static RESET: Once = Once::new();
    // SAFETY: this installs no handler.
    RESET.call_once(|| _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) });
    // SAFETY: there is one thread, so the child inherits no lock that is held.
    match unsafe { fork() }.with_context(|| format!("cannot start rank {rank}"))? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => be_rank(rank, || {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            anyhow::ensure!(getppid() == launcher, "the launcher has gone");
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

fn supervise(segment: &Segment, pids: &mut [Option<Pid>], signals: &SigSet) -> Result<ExitCode> {
    let (mut blame, mut next_signal) = (Blame::default(), Signal::SIGTERM);
    let arrivals = SignalFd::new(signals).context("cannot wait for signals")?;
    while pids.iter().any(Option::is_some) {
        let Some(arrival) = arrivals.read_signal()? else { continue };
        let signal = match Signal::try_from(arrival.ssi_signo.cast_signed())? {
            Signal::SIGCHLD => {
                let had_failed = blame.has_failure();
                reap(segment, pids, &mut blame);
                if blame.has_failure() && !had_failed {
                    alarm::set(GRACE_SECONDS);
                }
                let running = (0..pids.len()).filter(|&rank| pids[rank].is_some());
                if blame.is_certain(segment, running) {
                    blame.announce();
                }
                continue;
            }
            Signal::SIGALRM => {
                blame.announce();
                alarm::set(GRACE_SECONDS);
                std::mem::replace(&mut next_signal, Signal::SIGKILL)
            }
            forwarded => forwarded,
        };
        // A terminal's keys signal the whole process group, so ranks that are in it have had them.
        let is_typed = matches!(signal, Signal::SIGINT | Signal::SIGQUIT)
            && arrival.ssi_code == libc::SI_KERNEL;
        let has_had_it = |pid| is_typed && getpgid(Some(pid)) == Ok(getpgrp());
        for &pid in pids.iter().flatten().filter(|&&pid| !has_had_it(pid)) {
            // A rank that has just ended is reaped on the next turn.
            let _ = kill(pid, signal);
        }
    }
    alarm::cancel();
    Ok(ExitCode::from(blame.status()))
}

fn reap(segment: &Segment, pids: &mut [Option<Pid>], blame: &mut Blame) {
    while let Some((pid, status)) = ended_child() {
        let Some(rank) = pids.iter().position(|&known| known == Some(pid)) else { continue };
        pids[rank] = None;
        blame.note(segment, rank, status);
    }
}

/// nix's `waitpid` loses a child that a real-time signal killed.
fn ended_child() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the call writes only `status`.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}
