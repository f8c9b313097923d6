//! The CPUs that a process may use. The C library's own set holds only 1,024 of them.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{self, c_ulong};

const BITS: usize = c_ulong::BITS as usize;
/// Linux can be built for at most 8,192 CPUs.
type Set = [c_ulong; 65536 / BITS];

/// The CPUs that this process may use.
pub fn allowed() -> Result<Vec<usize>> {
    let mut set: Set = [0; _];
    // SAFETY: the call writes at most the bytes that it is told of.
    let code = unsafe { libc::sched_getaffinity(0, size_of::<Set>(), set.as_mut_ptr().cast()) };
    Errno::result(code).context("cannot list the CPUs")?;
    Ok((0..set.len() * BITS).filter(|cpu| set[cpu / BITS] >> (cpu % BITS) & 1 == 1).collect())
}

/// Binds this process to the allowed CPU whose turn it is for `rank`.
pub fn bind(rank: usize) -> Result<()> {
    let (cpus, mut set): (_, Set) = (allowed()?, [0; _]);
    let cpu = cpus[rank % cpus.len()];
    set[cpu / BITS] = 1 << (cpu % BITS);
    // SAFETY: the call reads at most the bytes that it is told of.
    let code = unsafe { libc::sched_setaffinity(0, size_of::<Set>(), set.as_ptr().cast()) };
    Errno::result(code).map(drop).context("cannot bind to a CPU")
}
