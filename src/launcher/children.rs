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

/// Each rank's process, until it has been reaped. Dropping this kills those that are left.
#[derive(Default)]
pub(super) struct Children(Vec<Option<Pid>>);

impl Children {
    pub(super) fn add(&mut self, pid: u32) {
        self.0.push(Some(Pid::from_raw(pid.cast_signed())));
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (usize, Pid)> {
        self.0.iter().enumerate().filter_map(|(rank, pid)| Some((rank, (*pid)?)))
    }

    /// Tells `note` of each rank that has ended. The program's other children are left alone.
    pub(super) fn reap(&mut self, mut note: impl FnMut(usize, ExitStatus)) -> Result<()> {
        let only_looking = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if waitid(Id::All, only_looking) == Ok(WaitStatus::StillAlive) {
            return Ok(());
        }
        for (rank, child) in self.0.iter_mut().enumerate() {
            let Some(end) = child.and_then(|pid| wait(pid, libc::WNOHANG).transpose()) else {
                continue;
            };
            *child = None;
            note(rank, end.map_err(|errno| Error::os(format!("wait for rank {rank}"), errno))?);
        }
        Ok(())
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for (_, pid) in self.running() {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| wait(pid, 0));
        }
    }
}

/// nix's `waitpid` loses a child that a real-time signal killed.
fn wait(pid: Pid, flags: libc::c_int) -> nix::Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: the call writes only `status`.
    let ended = Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, flags) })?;
    Ok((ended > 0).then(|| ExitStatus::from_raw(status)))
}
