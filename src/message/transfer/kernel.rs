//! Copying straight between two processes' memory, with `process_vm_readv` and `writev`.
//!
//! A process ID can mean another process, in another namespace or after a death. So each rank
//! keeps a random cookie in private memory and publishes its address and value, and a peer first
//! reads it through that ID, again whenever the last check is over 500 µs old. Once the kernel refuses, or
//! the cookie is wrong, we stop trying.

use std::hash::{BuildHasher, RandomState};
use std::io::{IoSlice, IoSliceMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::memcheck;
use crate::message::wire::Identity;

/// How long a cookie vouches for an ID: far less than it takes to die, be reaped and be replaced.
const VOUCHED_FOR: Duration = Duration::from_micros(500);

pub struct Cookie(Box<AtomicU64>);

impl Cookie {
    /// Ranks forked from one parent share its random state, and in namespaces even their IDs.
    pub fn new(rank: usize) -> Self {
        let value = RandomState::new().hash_one((rank, std::process::id(), Instant::now())) | 1;
        Self(Box::new(value.into()))
    }

    pub fn identity(&self) -> Identity {
        let cookie_address = self.0.as_ptr().expose_provenance() as u64;
        Identity { pid: std::process::id().into(), cookie_address, cookie: self.0.load(Relaxed) }
    }

    /// Keeps peers from starting any more copies here, whatever addresses they have been given.
    pub fn revoke(&self) {
        if self.0.swap(0, Relaxed) != 0 {
            std::thread::sleep(2 * VOUCHED_FOR);
        }
    }
}

/// One peer's memory.
pub struct Window {
    /// `None` if either side has switched the kernel copy off, or it has failed.
    identity: Option<Identity>,
    vouched: Option<Instant>,
}

impl Window {
    pub fn new(identity: Option<Identity>) -> Self {
        Self { identity, vouched: None }
    }

    pub fn is_open(&self) -> bool {
        self.identity.is_some()
    }

    /// Fills `to` from `address`. False if that was not possible.
    pub fn read(&mut self, to: &mut [u8], address: u64) -> bool {
        self.copy(address, to.len(), |pid, done, remote| {
            process_vm_readv(pid, &mut [IoSliceMut::new(&mut to[done..])], &[remote])
        })
    }

    /// Writes `from` to `address`, which the peer has set aside. False if that was not possible.
    pub fn write(&mut self, from: &[u8], address: u64) -> bool {
        self.copy(address, from.len(), |pid, done, remote| {
            let local = [IoSlice::new(&from[done..])];
            memcheck::unchecked(|| process_vm_writev(pid, &local, &[remote]))
        })
    }

    /// The kernel moves at most about 2 GiB a call, and may stop short.
    fn copy(
        &mut self,
        address: u64,
        len: usize,
        mut call: impl FnMut(Pid, usize, RemoteIoVec) -> nix::Result<usize>,
    ) -> bool {
        let mut done = 0;
        while done < len {
            let moved = self.vouched_pid().and_then(|pid| {
                let remote = remote(address.checked_add(done as u64)?, len - done)?;
                call(pid, done, remote).ok().filter(|&moved| moved > 0)
            });
            let Some(moved) = moved else {
                self.identity = None;
                return false;
            };
            done += moved;
        }
        true
    }

    fn vouched_pid(&mut self) -> Option<Pid> {
        let (identity, now) = (self.identity?, Instant::now());
        let pid = Pid::from_raw(identity.pid.try_into().ok()?);
        if self.vouched.is_none_or(|then| now - then > VOUCHED_FOR) {
            let (mut cookie, remote) = ([0; 8], remote(identity.cookie_address, 8)?);
            process_vm_readv(pid, &mut [IoSliceMut::new(&mut cookie)], &[remote]).ok()?;
            self.vouched = Some((u64::from_ne_bytes(cookie) == identity.cookie).then_some(now)?);
        }
        Some(pid)
    }
}

/// `None` if the stretch is beyond this process's pointers.
fn remote(address: u64, len: usize) -> Option<RemoteIoVec> {
    let base = usize::try_from(address).ok()?;
    base.checked_add(len).map(|_| RemoteIoVec { base, len })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_the_wrong_cookie_is_never_written() {
        let (cookie, mut target) = (Cookie::new(0), [0u8; 4]);
        let wrong = Identity { cookie: cookie.identity().cookie + 1, ..cookie.identity() };
        let mut window = Window::new(Some(wrong));
        assert!(!window.write(b"oops", target.as_mut_ptr().expose_provenance() as u64));
        assert_eq!((std::hint::black_box(target), window.is_open()), ([0; 4], false));
    }

    #[test]
    fn a_process_that_has_revoked_its_cookie_is_written_no_more() {
        let (cookie, mut target) = (Cookie::new(0), [0u8; 4]);
        let mut window = Window::new(Some(cookie.identity()));
        let address = target.as_mut_ptr().expose_provenance() as u64;
        // A container may refuse the kernel copy altogether.
        let expected = if window.write(b"good", address) { *b"good" } else { [0; 4] };
        cookie.revoke();
        assert!(!window.write(b"oops", address));
        assert_eq!(std::hint::black_box(target), expected);
    }
}
