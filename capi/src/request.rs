//! Nonblocking operations, which live in the caller's memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use shmfifo::message::{ManyThreads, OneThread, Request, Threading};

use crate::arguments::{readable, refuse, required, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::error::{Failure, Outcome, boundary};
use crate::message::{either, report, shmfifo_address, shmfifo_endpoint, shmfifo_status};

/// Room for a send or receive under way, so that it needs no allocation of its own.
///
/// It is empty when zeroed, after a failed start, and once its end has been reported. Starting an
/// operation overwrites it. It may be moved, and is for one thread at a time.
#[repr(C)]
pub struct shmfifo_request {
    opaque: [u64; 12],
}

/// What a `shmfifo_request` holds. The tag comes first, so that zeroes are `Empty`.
#[repr(u64)]
pub(crate) enum Stored {
    Empty = 0,
    One(Request<'static, OneThread>),
    Many(Request<'static, ManyThreads>),
}

const _: () = assert!(size_of::<Stored>() <= size_of::<shmfifo_request>());
const _: () = assert!(align_of::<Stored>() <= align_of::<shmfifo_request>());

/// A kind of endpoint, and how its requests are stored.
pub(crate) trait Kind: Threading + Sized + 'static {
    fn store(request: Request<'static, Self>) -> Stored;
    fn stored(stored: &mut Stored) -> Option<&mut Request<'static, Self>>;
}

macro_rules! kind {
    ($threading:ty, $variant:ident) => {
        impl Kind for $threading {
            #[inline(always)]
            fn store(request: Request<'static, Self>) -> Stored {
                Stored::$variant(request)
            }

            fn stored(stored: &mut Stored) -> Option<&mut Request<'static, Self>> {
                if let Stored::$variant(request) = stored { Some(request) } else { None }
            }
        }
    };
}
kind!(OneThread, One);
kind!(ManyThreads, Many);

/// Evaluates `$body` with the request that is stored, of either kind.
macro_rules! under_way {
    ($stored:expr, |$request:ident| $body:expr) => {
        match $stored {
            $crate::request::Stored::One($request) => $body,
            $crate::request::Stored::Many($request) => $body,
            $crate::request::Stored::Empty => return Err($crate::request::empty()),
        }
    };
}
pub(crate) use under_way;

#[cold]
pub(crate) fn empty() -> Failure {
    refuse("request", "is empty: it was never started, or its end was already reported")
}

/// # Safety
/// `request` is null, or is zeroed or was given to `start`, and nothing else uses it for `'a`.
#[inline(always)]
pub(crate) unsafe fn stored<'a>(request: *mut shmfifo_request) -> Outcome<&'a mut Stored> {
    // SAFETY: the caller's promise, and the assertions above.
    required(unsafe { request.cast::<Stored>().as_mut() }, "request")
}

/// Stores the operation that `begin` starts.
#[inline(always)]
pub(crate) fn start(
    request: Option<&mut MaybeUninit<shmfifo_request>>,
    begin: impl FnOnce() -> Outcome<Stored>,
) -> Outcome {
    let place = required(request, "request")?.as_mut_ptr().cast::<Stored>();
    // SAFETY: the place is ours to write, and fits by the assertions above.
    unsafe {
        place.write(Stored::Empty);
        place.write(begin()?);
    }
    Ok(ShmfifoOk)
}

/// Starts a send, which keeps `bytes` until it ends.
///
/// If `synchronous`, it ends only once a receive has matched it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_isend(
    endpoint: Option<&'static shmfifo_endpoint>,
    to: shmfifo_address,
    bytes: *const c_void,
    len: usize,
    synchronous: bool,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        start(request, || {
            // SAFETY: the caller keeps the bytes until the send ends, and then they are not used.
            let bytes = unsafe { readable(bytes, len) }?;
            either!(&required(endpoint, "endpoint")?.0, |world| {
                let scope = world.owned();
                let send =
                    if synchronous { scope.issend(to, bytes) } else { scope.isend(to, bytes) };
                Ok(Kind::store(send?))
            })
        })
    })
}

/// Starts a receive, which keeps `buffer` until it ends. Receives match in the order started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_irecv(
    endpoint: Option<&'static shmfifo_endpoint>,
    from: shmfifo_address,
    buffer: *mut c_void,
    room: usize,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        start(request, || {
            // SAFETY: the caller keeps the room until the receive ends, and then it is not used.
            let buffer = unsafe { writable(buffer, room) }?;
            either!(&required(endpoint, "endpoint")?.0, |world| {
                Ok(Kind::store(world.owned().irecv(from, buffer)?))
            })
        })
    })
}

/// Gives the operation's result if it has ended, and otherwise `SHMFIFO_AGAIN`.
///
/// It moves nothing: `shmfifo_progress` does that, for all requests at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_check(
    request: *mut shmfifo_request,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let stored = unsafe { stored(request) }?;
        let Some(result) = under_way!(stored, |request| request.check().transpose()) else {
            return Ok(ShmfifoAgain);
        };
        forget_ended(stored);
        report(result, status)
    })
}

/// `shmfifo_progress` and `shmfifo_check` in one call, for a caller who polls one request. After an
/// error that is not the operation's own, it is still under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_test(
    request: *mut shmfifo_request,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let stored = unsafe { stored(request) }?;
        let Some(result) = under_way!(stored, |request| request.test().transpose()) else {
            return Ok(ShmfifoAgain);
        };
        if result.is_ok() || under_way!(stored, |request| request.buffer().is_some()) {
            forget_ended(stored);
        }
        report(result, status)
    })
}

/// An operation that has ended on a borrowed buffer owns nothing.
#[inline(always)]
fn forget_ended(stored: &mut Stored) {
    std::mem::forget(std::mem::replace(stored, Stored::Empty));
}

/// Waits for the operation to end, and gives its result.
///
/// After `SHMFIFO_ERROR_DEADLOCK`, or another error that is not the operation's own, it is still
/// under way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_wait(
    request: *mut shmfifo_request,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let stored = unsafe { stored(request) }?;
        let result = under_way!(stored, |request| request.wait());
        if result.is_ok() || under_way!(stored, |request| request.buffer().is_some()) {
            forget_ended(stored);
        }
        report(result, status)
    })
}

/// Waits until one of `count` distinct requests of one endpoint has ended, and gives its `index`.
///
/// Follow it with `shmfifo_check` for the result: a later call passes over that request. None may be
/// empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_wait_any(
    requests: *const *mut shmfifo_request,
    count: usize,
    index: Option<&mut MaybeUninit<usize>>,
) -> shmfifo_code {
    boundary(|| {
        let index = required(index, "index")?;
        if requests.is_null() || count == 0 {
            return Err(refuse("requests", "is null, or there are none"));
        }
        // SAFETY: the header's contract for pointers, for the list and for each request.
        index.write(unsafe {
            let requests = std::slice::from_raw_parts(requests, count);
            match stored(requests[0])? {
                Stored::Many(_) => wait_any::<ManyThreads>(requests)?,
                _ => wait_any::<OneThread>(requests)?,
            }
        });
        Ok(ShmfifoOk)
    })
}

/// # Safety
/// As for `stored`, for each request.
unsafe fn wait_any<T: Kind>(requests: &[*mut shmfifo_request]) -> Outcome<usize> {
    let count = requests.len();
    // The crate wants them side by side. They own nothing, so copies can stand in for them while
    // they are not used, as long as the copies are put back and never dropped.
    let (mut places, mut copies) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for &request in requests {
        // SAFETY: the caller's promise.
        let place = T::stored(unsafe { stored(request) }?).ok_or_else(empty)?;
        // SAFETY: see above.
        copies.push(MaybeUninit::new(unsafe { std::ptr::read(place) }));
        places.push(place);
    }
    // SAFETY: all `count` were just initialized, and a `MaybeUninit` is laid out as its content.
    let side_by_side = unsafe { std::slice::from_raw_parts_mut(copies.as_mut_ptr().cast(), count) };
    let found = Request::<T>::wait_any(side_by_side);
    for (place, copy) in places.into_iter().zip(copies) {
        // SAFETY: the copy is still initialized, and what it replaces is not dropped.
        unsafe { std::ptr::write(place, copy.assume_init()) };
    }
    found?.ok_or_else(empty)
}

/// Tries to cancel. The operation then ends with `SHMFIFO_ERROR_CANCELLED`, or as usual if it was
/// too late.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_cancel(request: *mut shmfifo_request) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        under_way!(unsafe { stored(request) }?, |request| request.cancel());
        Ok(ShmfifoOk)
    })
}

/// Empties a request without waiting: a send goes on, and a receive is cancelled if it has not
/// matched. Unless it had ended, its buffer must last until the endpoint is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_request_free(request: *mut shmfifo_request) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        drop(std::mem::replace(unsafe { stored(request) }?, Stored::Empty));
        Ok(ShmfifoOk)
    })
}
