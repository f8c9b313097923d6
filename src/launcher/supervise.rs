//! Watching over a job: forwarding signals, and ending all ranks once one has failed.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{getpgid, getpgrp};

use super::blame::Blame;
use super::children::{Children, Host, signals};
use crate::error::{Error, Result};
use crate::segment::Segment;

/// After a rank fails, the others have this long to report and leave; then as long after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// The time between looks for ranks that have ended, since another thread may take their signal.
const LOOK_MS: u8 = 50;

/// Calls `start` for each rank, which gives its process ID, and waits for all those processes.
///
/// It returns the [`Error::RankFailed`] that is to blame, if any, and shows it to `announce` as soon as
/// it is known.
pub fn supervise<E: From<Error>>(
    segment: &Segment,
    host: Host,
    mut start: impl FnMut(usize) -> Result<u32, E>,
    announce: impl FnMut(&Error),
) -> Result<Option<Error>, E> {
    let cannot = |errno| Error::os("wait for signals", errno);
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let arrivals = SignalFd::with_flags(&signals(), flags).map_err(cannot)?;
    let mask = signals().thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(cannot)?;
    let (mut children, blame) = (Children::new(host), Blame::new(segment, host == Host::Program));
    let failure = (0..segment.ranks())
        .try_for_each(|rank| start(rank).map(|pid| children.add(pid)))
        .and_then(|()| Ok(see_to_end(children, blame, &arrivals, announce)?));
    mask.thread_set_mask().map_err(cannot)?;
    failure
}

fn see_to_end(
    mut children: Children,
    mut blame: Blame<'_>,
    arrivals: &SignalFd,
    mut announce: impl FnMut(&Error),
) -> Result<Option<Error>> {
    let (mut grace_began, mut next_signal) = (None, Signal::SIGTERM);
    while children.running().next().is_some() {
        // A handler's interrupting it only brings the next look sooner.
        let _ = poll(&mut [PollFd::new(arrivals.as_fd(), PollFlags::POLLIN)], LOOK_MS);
        while let Ok(Some(arrival)) = arrivals.read_signal() {
            forward(&arrival, &children);
        }
        children.reap(|rank, end| blame.note(rank, end))?;
        if !blame.has_failure() {
            continue;
        }
        let is_overdue = grace_began.get_or_insert_with(Instant::now).elapsed() >= GRACE;
        if is_overdue || blame.is_certain(children.running().map(|(rank, _)| rank)) {
            blame.settle().into_iter().for_each(&mut announce);
        }
        if is_overdue {
            children.running().for_each(|(_, pid)| _ = kill(pid, next_signal));
            (grace_began, next_signal) = (Some(Instant::now()), Signal::SIGKILL);
        }
    }
    Ok(blame.into_failure())
}

fn forward(arrival: &siginfo, children: &Children) {
    let signal = Signal::try_from(arrival.ssi_signo.cast_signed()).ok();
    let Some(signal) = signal.filter(|&signal| signal != Signal::SIGCHLD) else { return };
    // A terminal's keys signal the whole process group, so ranks that are in it have had them.
    let is_typed =
        matches!(signal, Signal::SIGINT | Signal::SIGQUIT) && arrival.ssi_code == libc::SI_KERNEL;
    for (_, pid) in children.running() {
        if !is_typed || getpgid(Some(pid)) != Ok(getpgrp()) {
            // A rank that has just ended is reaped on the next turn.
            let _ = kill(pid, signal);
        }
    }
}
