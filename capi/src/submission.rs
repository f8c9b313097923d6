//! Operations that are submitted with a record of the caller's, and that come back in batches.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

use shmfifo::message::{IdleCheck, Record};

use crate::arguments::{required, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoOk};
use crate::error::{Outcome, boundary};
use crate::message::{report, shmfifo_address, shmfifo_endpoint, shmfifo_status, world};
use crate::request::{shmfifo_request, stored};

/// The most room of a receive that the engine starts by its short way.
const MOST_RECENT: usize = 8192;

/// The caller's record of a send or a receive, usually inside its own request, which its address then names.
///
/// From its submission until a batch gives it back, it must stay where it is, and only its `buffer`, `room`
/// and `address` may be read. The library sets the fields before those as the operation ends.
#[repr(C)]
pub struct shmfifo_operation {
    /// The message's context.
    pub context: u32,
    /// The message's tag.
    pub tag: u32,
    /// The other rank.
    pub rank: u32,
    /// Unless it is zero, these fields mean nothing: ask `shmfifo_operation_result`.
    pub has_failed: u32,
    /// The message's length in bytes.
    pub len: u64,
    /// The next in its batch, or null.
    pub next: *mut shmfifo_operation,
    /// Where a receive's message goes.
    pub buffer: *mut c_void,
    /// The bytes in the operation's buffer.
    pub room: usize,
    /// Which messages a receive matches.
    pub address: shmfifo_address,
    /// The library's.
    pub id: u32,
}

const _: () = assert!(std::mem::offset_of!(shmfifo_operation, buffer) == size_of::<Record>());
const _: () =
    assert!(cfg!(target_endian = "little"), "the halves of the engine's words are in this order");

/// See `shmfifo_is_quiet`.
pub struct shmfifo_idle_check(#[allow(dead_code, reason = "C reads it")] IdleCheck);

#[inline(always)]
fn record(operation: *mut shmfifo_operation) -> Outcome<NonNull<Record>> {
    required(NonNull::new(operation.cast()), "operation")
}

/// Starts a receive with the operation's `buffer`, `room` and `address`, and keeps that buffer until it ends.
///
/// Another thread may get it in a batch before this call has returned, and must not free it until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_submit_recv(
    endpoint: Option<&shmfifo_endpoint>,
    operation: *mut shmfifo_operation,
) -> shmfifo_code {
    /// It is apart, so that the short way need save no registers for it.
    #[inline(never)]
    unsafe extern "C" fn submit_any_way(
        endpoint: Option<&shmfifo_endpoint>,
        operation: *mut shmfifo_operation,
    ) -> shmfifo_code {
        // SAFETY: the caller keeps the record and the room until the receive ends.
        boundary(|| unsafe {
            let (record, from) = (record(operation)?, (*operation).address.into());
            let room = writable((*operation).buffer, (*operation).room)?;
            (*operation).id = world(endpoint)?.submit_recv(from, room, record)?;
            Ok(ShmfifoOk)
        })
    }
    // SAFETY: as above. If the short way is not taken, it keeps nothing.
    unsafe {
        if let (Some(endpoint), Some(record)) = (endpoint, NonNull::new(operation))
            && let Some(buffer) = NonNull::new((*operation).buffer)
            && (*operation).room <= MOST_RECENT
            && let shmfifo_address { rank, tag, context } = (*operation).address
            && let room = NonNull::slice_from_raw_parts(buffer.cast(), (*operation).room).as_mut()
            && let Some(id) = endpoint.0.submit_at_once([rank, tag, context], room, record.cast())
        {
            (*operation).id = id;
            return ShmfifoOk;
        }
        std::hint::cold_path();
        submit_any_way(endpoint, operation)
    }
}

/// Submits the send or receive that a request has started, and empties the request. Set the operation's
/// `room` to the length of that request's buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_submit(
    request: *mut shmfifo_request,
    operation: *mut shmfifo_operation,
) -> shmfifo_code {
    // SAFETY: the caller keeps the record and the request's buffer, and the request is forgotten.
    boundary(|| unsafe {
        let (stored, record) = (stored(request)?, record(operation)?);
        (*operation).id = stored.live()?.submit(record)?;
        stored.forget();
        Ok(ShmfifoOk)
    })
}

/// What `shmfifo_wait` would have given for an operation that has come back.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_operation_result(
    operation: Option<&shmfifo_operation>,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        let operation = required(operation, "operation")?;
        // SAFETY: it starts with a record, for which any bits are valid.
        report(
            unsafe { &*std::ptr::from_ref(operation).cast::<Record>() }.result(operation.room),
            status,
        )
    })
}

/// Gives the caller the batch that `take` gives, or null.
#[inline(always)]
fn give_batch(
    first: Option<&mut MaybeUninit<*mut shmfifo_operation>>,
    take: impl FnOnce() -> Outcome<Option<Option<NonNull<Record>>>>,
) -> shmfifo_code {
    boundary(|| {
        let first = required(first, "first")?.write(null_mut());
        let Some(batch) = take()? else { return Ok(ShmfifoAgain) };
        *first = batch.map_or(null_mut(), |record| record.as_ptr().cast());
        Ok(ShmfifoOk)
    })
}

/// Takes a batch: all the submitted operations that have ended, oldest first. `first` is null if there are none.
///
/// With `progress`, it first moves what it can, and gives `SHMFIFO_AGAIN` if nothing moved or had ended.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_take_ended(
    endpoint: Option<&shmfifo_endpoint>,
    progress: bool,
    first: Option<&mut MaybeUninit<*mut shmfifo_operation>>,
) -> shmfifo_code {
    give_batch(first, || {
        let world = world(endpoint)?;
        Ok(if progress { world.poll_ended()? } else { Some(world.take_ended()?) })
    })
}

/// Waits until an operation has ended, and takes a batch. A callback or another thread may have taken the
/// one with that operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_wait_ended(
    endpoint: Option<&shmfifo_endpoint>,
    operation: *mut shmfifo_operation,
    first: Option<&mut MaybeUninit<*mut shmfifo_operation>>,
) -> shmfifo_code {
    give_batch(
        first,
        #[inline(always)]
        || {
            let record = record(operation)?;
            // SAFETY: the header's contract for pointers.
            Ok(Some(world(endpoint)?.wait_ended(unsafe { (*operation).id }, record)?))
        },
    )
}

/// Like `shmfifo_cancel`, from any thread. It does nothing if the operation has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_cancel_operation(
    endpoint: Option<&shmfifo_endpoint>,
    operation: *mut shmfifo_operation,
) -> shmfifo_code {
    boundary(|| {
        let record = record(operation)?;
        // SAFETY: the header's contract for pointers.
        world(endpoint)?.cancel_submitted(unsafe { (*operation).id }, record)?;
        Ok(ShmfifoOk)
    })
}

/// Walks the submitted operations that are under way: it replaces null with the first, one with the next,
/// and the last with null. No other thread may be submitting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_next_operation(
    endpoint: Option<&shmfifo_endpoint>,
    operation: Option<&mut *mut shmfifo_operation>,
) -> shmfifo_code {
    boundary(|| {
        let place = required(operation, "operation")?;
        let last = std::mem::take(place);
        // SAFETY: the header's contract for pointers.
        let from = if last.is_null() { 0 } else { unsafe { (*last).id }.saturating_add(1) };
        *place = world(endpoint)?.next_submitted(from)?.unwrap_or_default().cast();
        Ok(ShmfifoOk)
    })
}

/// Gives the endpoint's idle check, which lasts as long as the endpoint does.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_get_idle_check(
    endpoint: Option<&shmfifo_endpoint>,
    idle_check: Option<&mut MaybeUninit<*mut shmfifo_idle_check>>,
) -> shmfifo_code {
    boundary(|| {
        // All its fields are atomics, so C may write through the pointer.
        required(idle_check, "idle_check")?
            .write(std::ptr::from_ref(world(endpoint)?.idle_check()?).cast_mut().cast());
        Ok(ShmfifoOk)
    })
}
