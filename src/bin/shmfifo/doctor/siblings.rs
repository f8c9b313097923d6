//! Trials between two children of this process, which stand for two ranks.

use std::io::{IoSlice, IoSliceMut, Read, Write, pipe};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getppid, pause};

use crate::floor::Page;
use crate::{cpus, job};

const FLOOR_SAMPLES: usize = 9;

/// A child, which is ended when this is dropped.
struct Child(Pid);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}

/// Runs `helper` in one child, and returns what `trial` makes of it in another.
fn between(helper: impl FnOnce() -> Result<()>, trial: impl FnOnce(Pid) -> f64) -> Result<f64> {
    let helper = Child(job::start(1, helper)?);
    let (mut reader, mut writer) = pipe()?;
    let _trial = Child(job::start(0, || Ok(writer.write_all(&trial(helper.0).to_ne_bytes())?))?);
    drop(writer);
    let mut result = [0; 8];
    reader.read_exact(&mut result).context("the trial was killed: check the seccomp rules")?;
    Ok(f64::from_ne_bytes(result))
}

/// Whether one child can read and write the other's memory, once that has admitted it as a rank would.
pub fn kernel_copy() -> Result<Result<(), Errno>> {
    // Both children have this at the same address.
    let mut target = [0u8; 8];
    let remote = [RemoteIoVec { base: target.as_mut_ptr().expose_provenance(), len: target.len() }];
    let (ready, mut tell) = pipe()?;
    let copy = |sibling| {
        // If the sibling has failed, so does the copy.
        let _ = (&ready).read(&mut [0]);
        process_vm_readv(sibling, &mut [IoSliceMut::new(&mut [0; 8])], &remote)
            .and_then(|_| process_vm_writev(sibling, &[IoSlice::new(&[1; 8])], &remote))
            .map_or_else(|errno| f64::from(errno as i32), |_| 0.0)
    };
    let idle = move || {
        // SAFETY: the call takes no pointers. It fails without Yama, which alone needs it.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, getppid().as_raw() as libc::c_ulong, 0, 0, 0) };
        tell.write_all(&[0])?;
        loop {
            pause();
        }
    };
    Ok(match between(idle, copy)? as i32 {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    })
}

/// The median floor between the first two allowed CPUs, in nanoseconds.
pub fn floor(shares_cpu: bool) -> Result<f64> {
    let page = Page::new()?;
    let measure = |rank| {
        // An unbound rank must still answer, or the other would spin for ever.
        let is_bound = cpus::bind(rank).is_ok();
        let mut floor = page.probe(rank, shares_cpu || !is_bound);
        let mut samples = [(); FLOOR_SAMPLES].map(|()| floor.measure());
        samples.sort_by(f64::total_cmp);
        samples[FLOOR_SAMPLES / 2]
    };
    let answer = || {
        measure(1);
        Ok(())
    };
    between(answer, |_| measure(0))
}
