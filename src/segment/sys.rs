//! What waiting needs from the system, and the knowledge of forks.

use std::cell::{Cell, UnsafeCell};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Once;
pub(crate) use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use std::thread::{JoinHandle, park};
use std::time::Duration;

use nix::libc::{self, FUTEX_WAIT, FUTEX_WAKE, SYS_futex};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::time::{ClockId, clock_gettime};

/// Sleeps while `word` holds `expected`, for at most `timeout`. It may return early for no reason.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    // The call takes two longs, even where the C library's `timespec` has a wider time.
    let timeout: [libc::c_long; 2] =
        [timeout.as_secs().min(3600) as _, timeout.subsec_nanos() as _];
    // SAFETY: the kernel only reads the word and the timeout, which both outlive the call.
    unsafe { libc::syscall(SYS_futex, word.as_ptr(), FUTEX_WAIT, expected, &raw const timeout) };
}

/// Wakes all who sleep on `word`, in any process.
pub(crate) fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only as a key.
    unsafe { libc::syscall(SYS_futex, word.as_ptr(), FUTEX_WAKE, i32::MAX) };
}

/// Milliseconds since boot, to within a few, at a fraction of the cost of `Instant`.
#[inline]
pub(crate) fn coarse_millis() -> u64 {
    let time =
        clock_gettime(ClockId::CLOCK_MONOTONIC_COARSE).map(Duration::from).unwrap_or_default();
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}

/// The CPU time that all threads of this process have used.
pub(crate) fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

/// A number that no other living thread of this process has.
#[inline(always)]
pub(crate) fn thread_number() -> usize {
    let number: usize;
    // SAFETY: by the ABI, the thread's control block starts with its own address. This is what
    // `pthread_self` returns, without a call for which the caller would have to save its registers.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) number, options(nostack, pure, readonly, preserves_flags));
    }
    // SAFETY: the call takes no arguments and cannot fail.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        number = libc::pthread_self() as usize;
    }
    number
}

/// Spins, then yields, then sleeps, until it has seen `flag` clear. It orders nothing.
pub(crate) fn poll_until_clear(flag: &AtomicBool) {
    for tries in (0u64..).take_while(|_| flag.load(std::sync::atomic::Ordering::Relaxed)) {
        match tries {
            ..32 => std::hint::spin_loop(),
            32..256 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
    }
}

/// A value that its user lets one thread at a time reach. The models check that.
pub(crate) struct Exclusive<T>(UnsafeCell<T>);

impl<T> Exclusive<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// No other call may overlap this one.
    #[inline(always)]
    pub(crate) unsafe fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's promise.
        act(unsafe { &mut *self.0.get() })
    }
}

/// The kernel's ID for this thread. Unlike its number, it can be asked about after the thread has ended.
pub(crate) fn thread_id() -> i32 {
    thread_local! {
        /// The count of forks when the ID was last asked for, and the ID.
        static KNOWN: Cell<Option<(u32, i32)>> = const { Cell::new(None) };
    }
    let forks = FORKS.load(Ordering::Relaxed);
    let known = KNOWN.get().filter(|&(then, _)| then == forks);
    KNOWN.set(known.or_else(|| Some((forks, nix::unistd::gettid().as_raw()))));
    KNOWN.get().map_or(0, |(_, id)| id)
}

pub(crate) fn is_thread_alive(id: i32) -> bool {
    // SAFETY: the call takes no pointers, and signal zero is never delivered.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, 0) == 0 }
}

/// How often this thread has lost its CPU while it could still run, as by a yield.
pub(crate) fn involuntary_switches() -> u64 {
    getrusage(UsageWho::RUSAGE_THREAD)
        .map_or(0, |usage| usage.involuntary_context_switches() as u64)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets other processes' heavy fences reach this one. False if the kernel refuses.
pub(crate) fn enable_light_fences() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

/// Costs nothing, yet acts as a `SeqCst` fence against a [`heavy_fence`] in any process.
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Runs a full fence on every CPU that is running a rank. False if the kernel refuses.
pub(crate) fn heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}

/// About how many ordinary fences cost as much as one heavy fence, for each two ranks.
pub(crate) const FENCES_PER_HEAVY_FENCE: usize = 128;

/// How many forks lie between the program's start and this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children, with one load and no system call.
#[derive(Clone, Copy)]
pub(crate) struct Lineage(u32);

impl Lineage {
    pub(crate) fn current() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static REGISTERED: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which is safe in any child.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline(always)]
    pub(crate) fn has_forked(self) -> bool {
        FORKS.load(Ordering::Relaxed) != self.0
    }
}

/// Starts a thread that leaves every signal to the application's own threads.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask()?;
    thread
}

pub(crate) fn is_current(thread: &JoinHandle<()>) -> bool {
    thread.thread().id() == std::thread::current().id()
}

/// A descriptor that is readable from a `set` until the next `clear`.
pub(crate) struct Event(EventFd);

impl Event {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?))
    }

    pub(crate) fn set(&self) {
        // It fails only if the counter is full, which is readable too.
        let _ = self.0.write(1);
    }

    pub(crate) fn clear(&self) {
        // It fails only if there is nothing to clear.
        let _ = self.0.read();
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
