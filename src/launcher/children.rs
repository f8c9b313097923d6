//! The ranks' processes, none of which outlives its launcher.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpid, getppid};

use crate::error::{Error, Result};

/// What a launcher blocks, so as to read it: the end of a child, and the signals that it forwards.
pub(super) fn signals() -> SigSet {
    use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    [SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2].into_iter().collect()
}

/// A process that is about to start ranks.
#[derive(Clone, Copy, Debug)]
pub struct Parent(Pid);

impl Parent {
    /// This process. If it ignores `SIGCHLD` it stops, or the kernel would reap ranks and tell nobody.
    pub fn current() -> Self {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: zeros are a valid action, the first call writes only that, and the second installs
        // no handler.
        unsafe {
            libc::sigaction(libc::SIGCHLD, std::ptr::null(), action.as_mut_ptr());
            if action.assume_init().sa_sigaction == libc::SIG_IGN {
                libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            }
        }
        Self(getpid())
    }

    /// Has the calling child die with the thread that forked it. It makes only system calls.
    pub fn adopt_caller(self) -> io::Result<()> {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() != self.0 {
            return Err(Errno::ESRCH.into());
        }
        Ok(signals().thread_unblock()?)
    }
}

/// What kind of process launches a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    /// The command. Its ranks may be any program, and as a container's first process it inherits orphans.
    Command,
    /// A user's program. Its ranks must attach, and its other children are its own to reap.
    Program,
}

/// Each rank's process, until it has been reaped. Dropping this kills those that are left.
pub(super) struct Children {
    host: Host,
    pids: Vec<Option<Pid>>,
}

impl Children {
    pub(super) fn new(host: Host) -> Self {
        Self { host, pids: Vec::new() }
    }

    pub(super) fn add(&mut self, pid: u32) {
        self.pids.push(Some(Pid::from_raw(pid.cast_signed())));
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (usize, Pid)> {
        self.pids.iter().enumerate().filter_map(|(rank, pid)| Some((rank, (*pid)?)))
    }

    /// Tells `note` of each rank that has ended.
    pub(super) fn reap(&mut self, mut note: impl FnMut(usize, ExitStatus)) -> Result<()> {
        let cannot = |errno| Error::os("wait for the ranks", errno);
        while self.running().next().is_some()
            && let Some((pid, status)) = self.next_ended().map_err(cannot)?
        {
            if let Some(rank) = self.pids.iter().position(|&known| known == Some(pid)) {
                self.pids[rank] = None;
                note(rank, status);
            }
        }
        Ok(())
    }

    fn next_ended(&self) -> nix::Result<Option<(Pid, ExitStatus)>> {
        let only_looking = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match self.host {
            Host::Command => wait(Pid::from_raw(-1), libc::WNOHANG),
            Host::Program if waitid(Id::All, only_looking) == Ok(WaitStatus::StillAlive) => {
                Ok(None)
            }
            Host::Program => {
                self.running().find_map(|(_, pid)| wait(pid, libc::WNOHANG).transpose()).transpose()
            }
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        // The process ID of one that the program has reaped may be another's by now.
        for (_, pid) in self.running().filter(|&(_, pid)| wait(pid, libc::WNOHANG) == Ok(None)) {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| wait(pid, 0));
        }
    }
}

/// nix's `waitpid` loses a child that a real-time signal killed.
fn wait(pid: Pid, flags: libc::c_int) -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: the call writes only `status`.
    let ended = Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, flags) })?;
    Ok((ended > 0).then(|| (Pid::from_raw(ended), ExitStatus::from_raw(status))))
}
