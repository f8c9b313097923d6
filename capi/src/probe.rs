//! Looking at a message before receiving it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use shmfifo::message::{BufferMut, Endpoint, ManyThreads, Message, OneThread};

use crate::arguments::{required, writable};
use crate::error::shmfifo_code::{self, ShmfifoAgain};
use crate::error::{Outcome, boundary};
use crate::message::{Threads, either, report, shmfifo_address, shmfifo_endpoint, shmfifo_status};
use crate::request::{Kind, Stored, shmfifo_request, start};

/// A message that no other receive or probe can match.
pub struct shmfifo_message(Threads<Claimed<OneThread>, Claimed<ManyThreads>>);

type Claimed<T> = (&'static Endpoint<T>, Message<'static, T>);

/// Describes a message that `from` matches, without receiving it.
///
/// Unless told to `wait`, it makes some progress, and gives `SHMFIFO_AGAIN` if none is known.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_probe(
    endpoint: Option<&shmfifo_endpoint>,
    from: shmfifo_address,
    wait: bool,
    status: Option<&mut MaybeUninit<shmfifo_status>>,
) -> shmfifo_code {
    boundary(|| {
        let found = either!(&required(endpoint, "endpoint")?.0, |world| {
            if wait { Some(world.probe(from)?) } else { world.try_probe(from)? }
        });
        found.map_or(Ok(ShmfifoAgain), |found| report(Ok(found), status))
    })
}

fn claim<T: Kind>(
    world: &'static Endpoint<T>,
    from: shmfifo_address,
    wait: bool,
) -> Outcome<Option<Claimed<T>>> {
    let message = if wait { Some(world.claim(from)?) } else { world.try_claim(from)? };
    Ok(message.map(|message| (world, message)))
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
        let claimed = match &required(endpoint, "endpoint")?.0 {
            Threads::One(world) => claim(world, from, wait)?.map(Threads::One),
            Threads::Many(world) => claim(world, from, wait)?.map(Threads::Many),
        };
        let Some(claimed) = claimed else { return Ok(ShmfifoAgain) };
        let found = either!(&claimed, |(_, message)| message.status());
        *place = Box::into_raw(Box::new(shmfifo_message(claimed)));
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
) -> Outcome<Stored> {
    // SAFETY: the caller's promise.
    let message = unsafe { Box::from_raw(required(message.as_mut(), "message")?) };
    either!(message.0, |(world, message)| Ok(Kind::store(
        world.owned().irecv_claimed(message, room)?
    )))
}
