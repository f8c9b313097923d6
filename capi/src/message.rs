//! The message layer: attaching, the blocking calls, and leaving.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use shmfifo::Error;
use shmfifo::message::{Address, Endpoint, Pattern, SharedEndpoint, Status};

use crate::arguments::{give, readable, required, tell, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::error::{Failure, Outcome, boundary};
use crate::labels::Callbacks;
use crate::segment::{settings, shmfifo_config, shmfifo_segment};

/// As the rank or the tag of a receive or probe, it matches any.
pub const SHMFIFO_ANY: u32 = u32::MAX;

/// One rank of a job, sending and receiving tagged messages of any size.
pub struct shmfifo_endpoint(pub(crate) Threads<Endpoint, SharedEndpoint>);

/// Something of an endpoint for one thread, or of one for many.
pub(crate) enum Threads<O, M> {
    One(O),
    Many(M),
}

/// Evaluates `$body` for whichever kind `$value` is.
macro_rules! either {
    ($value:expr, |$name:pat_param| $body:expr) => {
        match $value {
            $crate::message::Threads::One($name) => $body,
            $crate::message::Threads::Many($name) => $body,
        }
    };
}
pub(crate) use either;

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
/// Later releases may add fields at the end, which only the calls that end in `_sized` fill.
#[repr(C)]
pub struct shmfifo_status {
    /// The other rank.
    pub rank: u32,
    /// The message's tag.
    pub tag: u32,
    /// The whole message's length in bytes.
    pub len: usize,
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
            let world = if shared {
                Threads::Many(SharedEndpoint::attach_shared(segment, rank as usize, &config)?)
            } else {
                Threads::One(Endpoint::attach(segment, rank as usize, &config)?)
            };
            either!(&world, |world| world.set_labels(Callbacks::default()))?;
            Ok(shmfifo_endpoint(world))
        })
    })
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
        either!(&required(endpoint, "endpoint")?.0, |world| {
            if synchronous { world.ssend(to, bytes) } else { world.send(to, bytes) }
        })?;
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
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let bytes = unsafe { readable(bytes, len) }?;
        either!(&required(endpoint, "endpoint")?.0, |world| world.try_send(to, bytes))?;
        Ok(ShmfifoOk)
    })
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
        either!(&required(endpoint, "endpoint")?.0, |world| report(
            world.recv(from, buffer),
            status
        ))
    })
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_barrier(endpoint: Option<&shmfifo_endpoint>) -> shmfifo_code {
    boundary(|| {
        either!(&required(endpoint, "endpoint")?.0, |world| world.barrier())?;
        Ok(ShmfifoOk)
    })
}

/// Moves what can be moved without waiting, and gives `SHMFIFO_AGAIN` if that was nothing.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_progress(endpoint: Option<&shmfifo_endpoint>) -> shmfifo_code {
    boundary(|| {
        let moved = either!(&required(endpoint, "endpoint")?.0, |world| world.progress())?;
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
        *fd = either!(&required(endpoint, "endpoint")?.0, |world| world.watch())?.as_raw_fd();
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
        let handle = required(unsafe { endpoint.as_ref() }, "endpoint")?;
        let closed = either!(&handle.0, |world| world.close_in_place());
        // SAFETY: `give` made the box, and the caller gives it up. A closed endpoint runs no callback.
        drop(unsafe { Box::from_raw(endpoint) });
        closed?;
        Ok(ShmfifoOk)
    })
}
