//! Letting a job's ranks copy to and from each other's memory under Yama.
//!
//! With `ptrace_scope` at 1, a process can reach only its own descendants, and ranks are siblings. But
//! a process may name one other, whose descendants can then reach it too. So each rank shows its
//! ancestors on its board, and names the nearest one that all ranks have. That is usually the launcher.

use std::fs;
use std::io::IoSliceMut;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::handle::Segment;
use super::layout::board;
use super::memory::Word;

/// Numbers of words. The ancestors are process IDs, from the rank's own upwards.
const NAMESPACE: usize = 0;
const HAS_NAMED: usize = 1;
const ANCESTORS: usize = 2;
const WORDS: usize = 32;

impl Segment {
    fn family(&self, rank: usize) -> Word<[AtomicU64; WORDS]> {
        self.shared.memory.counters(self.shared.layout.board(rank).start + board::FAMILY)
    }

    /// Call before announcing `rank`, which publishes this. It shows nothing unless Yama needs it.
    pub(super) fn show_ancestors(&self, rank: usize) {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let Some(namespace) = (scope.trim() == "1").then(own_namespace).flatten() else { return };
        let family = self.family(rank);
        family[NAMESPACE].store(namespace, Relaxed);
        // Naming process 1 would let in everything.
        let ancestors = std::iter::successors(Some(std::process::id().into()), parent);
        for (word, pid) in family[ANCESTORS..].iter().zip(ancestors.take_while(|&pid| pid > 1)) {
            word.store(pid, Relaxed);
        }
    }

    /// Lets the ranks that have attached in this PID namespace reach this process, which is `rank`.
    pub(super) fn admit_peers(&self, rank: usize) {
        let own = self.family(rank);
        let namespace = own[NAMESPACE].load(Relaxed);
        if namespace == 0 {
            return;
        }
        let absent = self.absent_ranks();
        let peers: Vec<_> = (rank + 1..self.ranks())
            .chain(0..rank)
            .filter(|peer| absent.binary_search(peer).is_err())
            .map(|peer| self.family(peer))
            .filter(|peer| peer[NAMESPACE].load(Relaxed) == namespace)
            .collect();
        let has = |peer: &[AtomicU64; WORDS], pid| ancestors(peer).any(|theirs| theirs == pid);
        let common = ancestors(&own).find(|&pid| peers.iter().all(|peer| has(peer, pid)));
        let Some(common) = common.filter(|_| !peers.is_empty()) else { return };
        // A process names only one other, and cannot ask which. If a peer can be reached though it has
        // named nobody for us, some library has named another for it, and so most likely here too.
        let witness = peers.iter().find(|peer| !has(peer, std::process::id().into()));
        let is_needless = |peer: &Word<[AtomicU64; WORDS]>| {
            can_reach(peer[ANCESTORS].load(Relaxed)) && peer[HAS_NAMED].load(Relaxed) == 0
        };
        if !witness.is_some_and(is_needless) {
            own[HAS_NAMED].store(1, Relaxed);
            // SAFETY: the call takes no pointers. If it fails, peers find the kernel copy refused.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, common as libc::c_ulong, 0, 0, 0) };
        }
    }
}

fn ancestors(family: &[AtomicU64; WORDS]) -> impl Iterator<Item = u64> {
    family[ANCESTORS..].iter().map(|word| word.load(Relaxed)).take_while(|&pid| pid != 0)
}

/// `None` if `/proc` numbers the processes of another namespace.
fn own_namespace() -> Option<u64> {
    let is_ours = fs::read_link("/proc/self").ok()?.to_str()?.parse() == Ok(std::process::id());
    Some(fs::metadata("/proc/thread-self/ns/pid").ok().filter(|_| is_ours)?.ino())
}

fn parent(pid: &u64) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// The kernel checks the permission before it finds that nothing is at address zero.
fn can_reach(pid: u64) -> bool {
    let nowhere = [RemoteIoVec { base: 0, len: 1 }];
    process_vm_readv(Pid::from_raw(pid as _), &mut [IoSliceMut::new(&mut [0])], &nowhere)
        == Err(Errno::EFAULT)
}
