//! Looking at a message before receiving it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use shmfifo::message::{BufferMut, ManyThreads, Message, SharedEndpoint};

use crate::arguments::{check_size, required, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain};
use crate::error::{Outcome, boundary};
use crate::message::{
    FIRST_STATUS, report, report_sized, shmfifo_address, shmfifo_endpoint, shmfifo_status, world,
};
use crate::request::{Live, shmfifo_request, start};

/// A message that no other receive or probe can match.
pub struct shmfifo_message(&'static SharedEndpoint, Message<'static, ManyThreads>);

/// Describes a message that `from` matches, without receiving it. The status is as for
/// `shmfifo_check_sized`, and `shmfifo_probe` is this with the `sizeof` a status.
///
/// Unless told to `wait`, it makes some progress, and gives `SHMFIFO_AGAIN` if none is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_probe_sized(
    endpoint: Option<&shmfifo_endpoint>,
    from: shmfifo_address,
    wait: bool,
    status: *mut shmfifo_status,
    size: usize,
) -> shmfifo_code {
    boundary(|| {
        check_size(size, FIRST_STATUS)?;
        let world = world(endpoint)?;
        let found = if wait { Some(world.probe(from)?) } else { world.try_probe(from)? };
        // SAFETY: the header's contract for pointers.
        found.map_or(Ok(ShmfifoAgain), |found| unsafe { report_sized(Ok(found), (status, size)) })
    })
}

/// A matched probe: like `shmfifo_probe`, and sets the message aside for `shmfifo_irecv_claimed`.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_claim(
    endpoint: Option<&'static shmfifo_endpoint>,
    from: shmfifo_address,
    wait: bool,
    message: Option<&mut MaybeUninit<*mut shmfifo_message>>,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        let place = required(message, "message")?.write(std::ptr::null_mut());
        let world = world(endpoint)?;
        let claimed = if wait { Some(world.claim(from)?) } else { world.try_claim(from)? };
        let Some(claimed) = claimed else { return Ok(ShmfifoAgain) };
        let found = claimed.status();
        *place = Box::into_raw(Box::new(shmfifo_message(world, claimed)));
        report(Ok(found), status)
    })
}

/// Starts to receive a claimed message, and frees its handle unless an argument is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_irecv_claimed(
    message: *mut shmfifo_message,
    buffer: *mut c_void,
    room: usize,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the caller gives the message up, and keeps the room until the receive ends.
        start(request, || unsafe { receive_claimed(message, writable(buffer, room)?.into()) })
    })
}

/// # Safety
/// `message` is null, or is from `shmfifo_claim` and is not used again.
pub(crate) unsafe fn receive_claimed(
    message: *mut shmfifo_message,
    room: BufferMut<'static>,
) -> Outcome<Live> {
    // SAFETY: the caller's promise.
    let message = unsafe { Box::from_raw(required(message.as_mut(), "message")?) };
    Ok(message.0.owned().irecv_claimed(message.1, room)?)
}
