//! The message layer: attaching, the blocking calls, and leaving.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use shmfifo::Error;
use shmfifo::message::{Address, Blocked, Call, Labels, Pattern, SharedEndpoint, Status};

use crate::arguments::{check_size, give, readable, required, tell, tell_sized, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::error::{Failure, Outcome, boundary};
use crate::segment::{settings, shmfifo_config, shmfifo_segment};

/// As the rank or the tag of a receive or probe, it matches any.
pub const SHMFIFO_ANY: u32 = u32::MAX;

/// The longest message that travels in one slot.
const ONE_SLOT: usize = 48;

/// One rank of a job, sending and receiving tagged messages of any size.
pub struct shmfifo_endpoint(pub(crate) SharedEndpoint);

#[inline(always)]
pub(crate) fn world(endpoint: Option<&shmfifo_endpoint>) -> Outcome<&SharedEndpoint> {
    Ok(&required(endpoint, "endpoint")?.0)
}

/// The labels until the embedder gives some. They keep this library's own source lines out of reports.
struct NoPlace;

impl Labels for NoPlace {
    fn describe(&self, _: &[Blocked], call: &mut Call) {
        call.place = None;
    }
}

/// Where a message goes, or which messages a receive or probe matches.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shmfifo_address {
    /// The other rank.
    pub rank: u32,
    /// Anything below `SHMFIFO_ANY`.
    pub tag: u32,
    /// Anything below `SHMFIFO_ANY`. A message only matches a receive in its own context.
    pub context: u32,
}

impl From<shmfifo_address> for Address {
    #[inline(always)]
    fn from(to: shmfifo_address) -> Self {
        Self::new(to.rank as usize, to.tag).context(to.context)
    }
}

impl From<shmfifo_address> for Pattern {
    #[inline(always)]
    fn from(from: shmfifo_address) -> Self {
        let any = Self::ANY.context(from.context);
        let pattern = if from.rank == SHMFIFO_ANY { any } else { any.source(from.rank as usize) };
        if from.tag == SHMFIFO_ANY { pattern } else { pattern.tag(from.tag) }
    }
}

/// A message that was received, probed or sent. `SHMFIFO_ERROR_TRUNCATED` fills it too.
///
/// Later releases may add fields at the end, which only `shmfifo_check` and `shmfifo_probe` fill.
#[repr(C)]
pub struct shmfifo_status {
    /// The other rank.
    pub rank: u32,
    /// The message's tag.
    pub tag: u32,
    /// The whole message's length in bytes.
    pub len: usize,
}

/// The size of a status in the first release.
pub(crate) const FIRST_STATUS: usize = 8 + size_of::<usize>();
// The status has not grown, so the calls that take no size write it whole. A new field must change them.
const _: () = assert!(size_of::<shmfifo_status>() == FIRST_STATUS);

/// Like `report`, to a status of `size` bytes.
///
/// # Safety
/// `status` is null, or that many bytes there are writable.
#[inline(always)]
pub(crate) unsafe fn report_sized(
    result: shmfifo::Result<Status>,
    (status, size): (*mut shmfifo_status, usize),
) -> Outcome {
    let is_filled = matches!(result, Ok(_) | Err(Error::Truncated { .. }));
    let mut whole = MaybeUninit::uninit();
    let outcome = report(result, Some(&mut whole));
    if is_filled {
        // SAFETY: the caller's promise, and `report` fills a status for these results.
        unsafe { tell_sized(status, size, whole.assume_init()) };
    }
    outcome
}

/// Hands the result of a transfer or probe to C.
#[inline(always)]
pub(crate) fn report(
    result: shmfifo::Result<Status>,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> Outcome {
    match result {
        Ok(Status { rank, tag, len, .. }) => {
            tell(status, shmfifo_status { rank: rank as u32, tag, len });
            Ok(ShmfifoOk)
        }
        Err(error) => Err(report_error(error, status)),
    }
}

#[cold]
fn report_error(error: Error, status: Option<&mut MaybeUninit<shmfifo_status>>) -> Failure {
    if let Error::Truncated { rank, tag, len, .. } = error {
        let len = len.try_into().unwrap_or(usize::MAX);
        tell(status, shmfifo_status { rank: rank as u32, tag, len });
    }
    error.into()
}

/// Becomes `rank` of the segment, and waits for all other ranks to attach too.
///
/// If `shared`, threads may call it at once; it then takes locks, and proves no deadlocks.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_attach(
    segment: Option<&shmfifo_segment>,
    rank: u32,
    config: Option<&shmfifo_config>,
    shared: bool,
    endpoint: Option<&mut MaybeUninit<*mut shmfifo_endpoint>>,
) -> shmfifo_code {
    boundary(|| {
        give(endpoint, "endpoint", || {
            let (segment, config) = (&required(segment, "segment")?.0, settings(config)?);
            // SAFETY: unless it is `shared`, the caller uses it from one thread at a time.
            let world = unsafe { SharedEndpoint::new(segment, rank as usize, &config) }?;
            world.set_labels(NoPlace)?;
            if shared {
                world.admit_threads();
            }
            Ok(shmfifo_endpoint(world))
        })
    })
}

/// Has an endpoint behave from now on as if it had been attached as `shared`. Call it before any
/// second thread calls the endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_admit_threads(endpoint: Option<&shmfifo_endpoint>) -> shmfifo_code {
    boundary(|| world(endpoint).map(SharedEndpoint::admit_threads).map(|()| ShmfifoOk))
}

/// Sends `bytes`, and returns when they have been buffered or received.
///
/// If `synchronous`, it returns only once a receive has matched them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_send(
    endpoint: Option<&shmfifo_endpoint>,
    to: shmfifo_address,
    bytes: *const c_void,
    len: usize,
    synchronous: bool,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let bytes = unsafe { readable(bytes, len) }?;
        let world = world(endpoint)?;
        if synchronous { world.ssend(to, bytes) } else { world.send(to, bytes) }?;
        Ok(ShmfifoOk)
    })
}

/// Sends `bytes` if they can be buffered whole at once, and otherwise gives `SHMFIFO_AGAIN`.
///
/// It is the cheapest send. It never waits or makes progress, and may always refuse more than 4 KiB,
/// so follow a refusal with `shmfifo_send` or `shmfifo_isend`, not with a loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_try_send(
    endpoint: Option<&shmfifo_endpoint>,
    to: shmfifo_address,
    bytes: *const c_void,
    len: usize,
) -> shmfifo_code {
    /// It is apart, so that the short way need save no registers.
    #[inline(never)]
    unsafe extern "C" fn try_any_way(
        endpoint: Option<&shmfifo_endpoint>,
        to: shmfifo_address,
        bytes: *const c_void,
        len: usize,
    ) -> shmfifo_code {
        boundary(|| {
            // SAFETY: the header's contract for pointers.
            let bytes = unsafe { readable(bytes, len) }?;
            Ok(world(endpoint)?.try_send(to, bytes).map(|()| ShmfifoOk)?)
        })
    }
    // SAFETY: the header's contract for pointers, and the bytes are not null.
    let short = || unsafe { std::slice::from_raw_parts(bytes.cast(), len) };
    match endpoint.filter(|_| len <= ONE_SLOT && !bytes.is_null()) {
        Some(endpoint) if endpoint.0.send_at_once(to.into(), short()).is_some() => ShmfifoOk,
        // SAFETY: the same contract.
        _ => unsafe {
            std::hint::cold_path();
            try_any_way(endpoint, to, bytes, len)
        },
    }
}

/// Receives the oldest message that `from` matches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_recv(
    endpoint: Option<&shmfifo_endpoint>,
    from: shmfifo_address,
    buffer: *mut c_void,
    room: usize,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let buffer = unsafe { writable(buffer, room) }?;
        report(world(endpoint)?.recv(from, buffer), status)
    })
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_barrier(endpoint: Option<&shmfifo_endpoint>) -> shmfifo_code {
    boundary(|| {
        world(endpoint)?.barrier()?;
        Ok(ShmfifoOk)
    })
}

/// Moves what can be moved without waiting, and gives `SHMFIFO_AGAIN` if that was nothing.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_progress(endpoint: Option<&shmfifo_endpoint>) -> shmfifo_code {
    boundary(|| {
        let moved = world(endpoint)?.progress()?;
        Ok(if moved { ShmfifoOk } else { ShmfifoAgain })
    })
}

/// Arms a descriptor for `poll` or `epoll`, and gives it as `fd`, or -1 on failure.
///
/// Call it when `shmfifo_progress` and then checks and probes have found nothing. It is readable as
/// soon as they may find something: after an arrival, room to send or a rank's departure, or for no
/// reason. It is always the same, and is the endpoint's: do not read or close it. The first call
/// starts a thread, which sleeps in this rank's place. Waiting this way proves no deadlock.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_watch(
    endpoint: Option<&shmfifo_endpoint>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> shmfifo_code {
    boundary(|| {
        let fd = required(fd, "fd")?.write(-1);
        *fd = world(endpoint)?.watch()?.as_raw_fd();
        Ok(ShmfifoOk)
    })
}

/// How a rank's budget is used, in bytes. Later releases may add fields at the end.
#[repr(C)]
pub struct shmfifo_budget {
    /// The cap on `unexpected`, apart from loans.
    pub budget: u64,
    /// What unexpected and claimed messages are charged.
    pub unexpected: u64,
    /// The most that they have been charged.
    pub most_unexpected: u64,
    /// Credit lent beyond the budget.
    pub loaned: u64,
    /// The most that has been lent.
    pub most_loaned: u64,
}

/// Says how this rank's budget is used, in a struct of `size` bytes. Fields that this library is too old
/// to know are set to zero. `shmfifo_get_budget` is this, with the `sizeof` the struct.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_get_budget_sized(
    endpoint: Option<&shmfifo_endpoint>,
    budget: *mut shmfifo_budget,
    size: usize,
) -> shmfifo_code {
    boundary(|| {
        required(std::ptr::NonNull::new(budget), "budget")?;
        check_size(size, size_of::<[u64; 5]>())?;
        let accounts = world(endpoint)?.accounts()?;
        let found = shmfifo_budget {
            budget: accounts.budget,
            unexpected: accounts.unexpected.now,
            most_unexpected: accounts.unexpected.most,
            loaned: accounts.loaned.now,
            most_loaned: accounts.loaned.most,
        };
        // SAFETY: the header's contract for pointers, and the struct is five whole words.
        unsafe { tell_sized(budget, size, found) };
        Ok(ShmfifoOk)
    })
}

/// Finishes the sends whose requests were freed, and leaves the job. It frees the endpoint even if
/// it fails. Its claimed messages must have been received. Requests that are not empty count as
/// leaked, and may not be used again. The progress callback may call the endpoint meanwhile, but no
/// callback may close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_close(endpoint: *mut shmfifo_endpoint) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers. The callback has the pointer too, so the
        // endpoint is only borrowed, and stays where it is, for as long as the callback can run.
        let closed = world(unsafe { endpoint.as_ref() })?.close_in_place();
        // SAFETY: `give` made the box, and the caller gives it up. A closed endpoint runs no callback.
        drop(unsafe { Box::from_raw(endpoint) });
        closed?;
        Ok(ShmfifoOk)
    })
}
