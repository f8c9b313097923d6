//! Nonblocking operations, which live in the caller's memory.

use std::ffi::c_void;
use std::mem::{ManuallyDrop, MaybeUninit};

use shmfifo::message::{Buffer, ManyThreads, Request, SharedEndpoint, Status};

use crate::arguments::{check_size, readable, refuse, required, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::error::{Outcome, boundary};
use crate::message::{
    FIRST_STATUS, report, report_sized, shmfifo_address, shmfifo_endpoint, shmfifo_status, world,
};

/// Room for a send or receive under way, so that it needs no allocation of its own.
///
/// It is empty when zeroed, after a failed start, and once its end has been reported. Starting an
/// operation overwrites it. It may be moved, and is for one thread at a time.
#[repr(C)]
pub struct shmfifo_request {
    opaque: [u64; 12],
}

pub(crate) type Live = Request<'static, ManyThreads>;

/// What a `shmfifo_request` holds. The tag comes first, so that zeroes are `Empty`.
#[repr(u64)]
pub(crate) enum Stored {
    Empty = 0,
    Live(Live),
}

const _: () = assert!(size_of::<Stored>() <= size_of::<shmfifo_request>());
const _: () = assert!(align_of::<Stored>() <= align_of::<shmfifo_request>());

impl Stored {
    #[inline(always)]
    pub(crate) fn live(&mut self) -> Outcome<&mut Live> {
        let why = "is empty: it was never started, or its end was already reported";
        if let Self::Live(request) = self { Ok(request) } else { Err(refuse("request", why)) }
    }

    /// Empties it without ending the operation. A request on a borrowed buffer owns nothing.
    #[inline(always)]
    pub(crate) fn forget(&mut self) {
        std::mem::forget(std::mem::replace(self, Self::Empty));
    }

    /// What `look` finds of the result. If the operation has ended, that empties the request.
    #[inline(always)]
    fn result(
        &mut self,
        look: impl FnOnce(&mut Live) -> shmfifo::Result<Option<Status>>,
    ) -> Outcome<Option<shmfifo::Result<Status>>> {
        let request = self.live()?;
        let result = look(request).transpose();
        if result.is_some() && request.buffer().is_some() {
            self.forget();
        }
        Ok(result)
    }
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
    begin: impl FnOnce() -> Outcome<Live>,
) -> Outcome {
    let place = required(request, "request")?.as_mut_ptr().cast::<Stored>();
    // SAFETY: the place is ours to write, and fits by the assertions above.
    unsafe {
        place.write(Stored::Empty);
        place.write(Stored::Live(begin()?));
    }
    Ok(ShmfifoOk)
}

#[inline(always)]
pub(crate) fn send(
    world: &'static SharedEndpoint,
    to: shmfifo_address,
    bytes: Buffer<'static>,
    synchronous: bool,
) -> Outcome<Live> {
    Ok(if synchronous { world.owned().issend(to, bytes) } else { world.owned().isend(to, bytes) }?)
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
            send(world(endpoint)?, to, bytes.into(), synchronous)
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
            Ok(world(endpoint)?.owned().irecv(from, buffer)?)
        })
    })
}

/// Gives the operation's result if it has ended, and otherwise `SHMFIFO_AGAIN`. The status has `size`
/// bytes, and fields that this library is too old to know are set to zero. `shmfifo_check` is this, with
/// the `sizeof` a status.
///
/// It moves nothing: `shmfifo_progress` does that, for all requests at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_check_sized(
    request: *mut shmfifo_request,
    status: *mut shmfifo_status,
    size: usize,
) -> shmfifo_code {
    // SAFETY: the header's contract for pointers.
    boundary(|| unsafe {
        check_size(size, FIRST_STATUS)?;
        let result = stored(request)?.result(Request::check)?;
        result.map_or(Ok(ShmfifoAgain), |result| report_sized(result, (status, size)))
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
        let result = unsafe { stored(request) }?.result(Request::test)?;
        result.map_or(Ok(ShmfifoAgain), |result| report(result, status))
    })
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
        let result = unsafe { stored(request) }?.result(|request| request.wait().map(Some))?;
        result.map_or(Ok(ShmfifoAgain), |result| report(result, status))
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
        // The crate wants them side by side. They own nothing, so copies can stand in for them while
        // they are not used, as long as the copies are put back and never dropped.
        let (mut places, mut copies) = (Vec::with_capacity(count), Vec::with_capacity(count));
        // SAFETY: the header's contract for pointers, for the list and for each request. A
        // `ManuallyDrop` is laid out as its content, and what a copy replaces is not dropped.
        let found = unsafe {
            for &request in std::slice::from_raw_parts(requests, count) {
                let place = stored(request)?.live()?;
                copies.push(ManuallyDrop::new(std::ptr::read(place)));
                places.push(place);
            }
            let found =
                Live::wait_any(std::slice::from_raw_parts_mut(copies.as_mut_ptr().cast(), count));
            for (place, copy) in places.into_iter().zip(copies) {
                std::ptr::write(place, ManuallyDrop::into_inner(copy));
            }
            found?
        };
        index.write(found.ok_or_else(|| refuse("requests", "have all been reported already"))?);
        Ok(ShmfifoOk)
    })
}

/// Tries to cancel. The operation then ends with `SHMFIFO_ERROR_CANCELLED`, or as usual if it was
/// too late.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_cancel(request: *mut shmfifo_request) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        unsafe { stored(request) }?.live()?.cancel();
        Ok(ShmfifoOk)
    })
}

/// Empties a request without waiting: a send goes on, and a receive is cancelled if it has not
/// matched. Unless it had ended, its buffer must last until the endpoint is closed. A synchronous send
/// reads its buffer only from the start of its receive to that receive's end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_request_free(request: *mut shmfifo_request) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        drop(std::mem::replace(unsafe { stored(request) }?, Stored::Empty));
        Ok(ShmfifoOk)
    })
}
