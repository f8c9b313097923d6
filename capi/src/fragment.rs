//! The fragment layer.
//!
//! Rust's types keep a handler from making a call that waits. Here `Use` does so at run time.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::Duration;

use shmfifo::fragment::{Delivery, Endpoint, Outbox};

use crate::arguments::{give, readable, required, tell};
use crate::error::shmfifo_code::{self, ShmfifoAgain, ShmfifoErrorInCallback, ShmfifoOk};
use crate::error::{Failure, Outcome, boundary};
use crate::segment::{settings, shmfifo_config, shmfifo_segment};

/// Takes one delivery, whose bytes are valid until it returns.
///
/// It may make the sends that never wait, and call `shmfifo_fragment_report_pending`,
/// `shmfifo_fragment_allow_kernel_copy` and `shmfifo_fragment_size`. Any other call on its endpoint
/// gives `SHMFIFO_ERROR_IN_CALLBACK`.
pub type shmfifo_handler = Option<
    unsafe extern "C" fn(user: *mut c_void, source: u32, tag: u8, bytes: *const c_void, len: usize),
>;

/// Writes all `len` bytes of a send in place. It may make no call on its endpoint.
pub type shmfifo_fill =
    Option<unsafe extern "C" fn(user: *mut c_void, bytes: *mut c_void, len: usize)>;

/// Hears that a buffer is no longer needed. It may make no call on its endpoint.
pub type shmfifo_release = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// One rank of a segment, sending and receiving fragments, for one thread at a time.
pub struct shmfifo_fragment_endpoint {
    endpoint: UnsafeCell<Endpoint<Kept>>,
    used: Cell<Use>,
    fragment_size: usize,
}

/// What has the endpoint at the moment.
#[derive(Clone, Copy)]
enum Use {
    Nothing,
    Library,
    Handler(NonNull<Outbox<Kept>>),
}

/// Puts back the former use, even after a panic.
struct Restore<'a>(&'a Cell<Use>, Use);

impl Drop for Restore<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// A caller's buffer in a pending queue.
struct Kept {
    bytes: NonNull<[u8]>,
    release: shmfifo_release,
    user: *mut c_void,
}

impl AsRef<[u8]> for Kept {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller keeps the bytes until they are released, which only `drop` does.
        unsafe { self.bytes.as_ref() }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave this function for this argument.
            unsafe { release(self.user) }
        }
    }
}

#[cold]
fn in_callback() -> Failure {
    let text = "a handler may only make sends that never wait, as waiting there could deadlock, \
                and other callbacks may make no call: use shmfifo_fragment_send, or call later";
    Failure::new(ShmfifoErrorInCallback, text)
}

/// Evaluates `$send` with the endpoint or, inside a handler, with the outbox that it borrows.
macro_rules! sending {
    ($handle:expr, |$sender:ident| $send:expr) => {{
        let handle = required($handle, "endpoint")?;
        let former = Restore(&handle.used, handle.used.replace(Use::Library));
        match former.1 {
            Use::Nothing => {
                // SAFETY: nothing else had the endpoint, and nothing can until `former` drops.
                let $sender = unsafe { &mut *handle.endpoint.get() };
                $send
            }
            Use::Handler(mut outbox) => {
                // SAFETY: it is borrowed for as long as the handler runs, and we have it as above.
                let $sender = unsafe { outbox.as_mut() };
                $send
            }
            Use::Library => return Err(in_callback()),
        }
    }};
}

/// C's handler and its argument.
#[derive(Clone, Copy)]
struct Handler<'a> {
    function: unsafe extern "C" fn(*mut c_void, u32, u8, *const c_void, usize),
    user: *mut c_void,
    used: &'a Cell<Use>,
}

impl Handler<'_> {
    #[inline(always)]
    fn call(self, outbox: &mut Outbox<Kept>, Delivery { source, tag, bytes, .. }: Delivery<'_>) {
        self.used.set(Use::Handler(outbox.into()));
        // SAFETY: the caller gave this function for this argument, and the bytes outlast the call.
        unsafe {
            (self.function)(self.user, source as u32, tag, bytes.as_ptr().cast(), bytes.len());
        }
        self.used.set(Use::Library);
    }
}

/// Runs a call that receives, which no callback may make.
#[inline(always)]
fn receiving<R>(
    handle: Option<&shmfifo_fragment_endpoint>,
    handler: shmfifo_handler,
    user: *mut c_void,
    call: impl FnOnce(&mut Endpoint<Kept>, Handler<'_>) -> shmfifo::Result<R>,
) -> Outcome<R> {
    let (handle, function) = (required(handle, "endpoint")?, required(handler, "handler")?);
    let _former = handle.take()?;
    // SAFETY: nothing else had the endpoint, and nothing can until `_former` drops.
    let endpoint = unsafe { &mut *handle.endpoint.get() };
    Ok(call(endpoint, Handler { function, user, used: &handle.used })?)
}

impl shmfifo_fragment_endpoint {
    #[inline(always)]
    fn take(&self) -> Outcome<Restore<'_>> {
        let former = Restore(&self.used, self.used.replace(Use::Library));
        if let Use::Nothing = former.1 { Ok(former) } else { Err(in_callback()) }
    }
}

fn timeout(milliseconds: c_int) -> Option<Duration> {
    milliseconds.try_into().ok().map(Duration::from_millis)
}

/// Becomes `rank` of the segment. It does not wait for other ranks.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_fragment_attach(
    segment: Option<&shmfifo_segment>,
    rank: u32,
    config: Option<&shmfifo_config>,
    endpoint: Option<&mut MaybeUninit<*mut shmfifo_fragment_endpoint>>,
) -> shmfifo_code {
    boundary(|| {
        give(endpoint, "endpoint", || {
            let (segment, config) = (&required(segment, "segment")?.0, settings(config)?);
            let endpoint = Endpoint::attach_with_buffers(segment, rank as usize, &config)?;
            Ok(shmfifo_fragment_endpoint {
                fragment_size: endpoint.fragment_size(),
                endpoint: endpoint.into(),
                used: Use::Nothing.into(),
            })
        })
    })
}

/// The most bytes that one send can carry, or 0 for null.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_fragment_size(endpoint: Option<&shmfifo_fragment_endpoint>) -> usize {
    endpoint.map_or(0, |handle| handle.fragment_size)
}

/// Sends `header` followed by `payload` if there is room now, and otherwise gives `SHMFIFO_AGAIN`.
///
/// If other ranks hold every fragment that would do, it copies the bytes, and later polls send them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_try_send(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    dest: u32,
    tag: u8,
    header: *const c_void,
    header_len: usize,
    payload: *const c_void,
    payload_len: usize,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let parts = unsafe { (readable(header, header_len)?, readable(payload, payload_len)?) };
        sending!(endpoint, |sender| sender.try_send_parts(dest as usize, tag, parts.0, parts.1))?;
        Ok(ShmfifoOk)
    })
}

/// Sends the `len` bytes that `fill` writes in place, or gives `SHMFIFO_AGAIN` without calling it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_try_write(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    dest: u32,
    tag: u8,
    len: usize,
    fill: shmfifo_fill,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        let fill = required(fill, "fill")?;
        // SAFETY: the caller gave this function for this argument, and the bytes outlast the call.
        let fill = |bytes: &mut [u8]| unsafe { fill(user, bytes.as_mut_ptr().cast(), len) };
        sending!(endpoint, |sender| {
            let mut room = sender.reserve(dest as usize, len)?;
            room.write(fill);
            room.commit(tag, len)
        })?;
        Ok(ShmfifoOk)
    })
}

/// Sends `bytes` now if there is room, and otherwise keeps them, uncopied, in the pending queue.
///
/// If it succeeds, `release` is called once, when the bytes may be reused: that can be before it
/// returns. `release` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_send(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    dest: u32,
    tag: u8,
    bytes: *const c_void,
    len: usize,
    release: shmfifo_release,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let bytes = unsafe { readable(bytes, len) }?.into();
        sending!(endpoint, |sender| sender.send(dest as usize, tag, Kept { bytes, release, user }))
            .map_err(|mut rejected| {
                rejected.buffer.release = None;
                rejected.error
            })?;
        Ok(ShmfifoOk)
    })
}

/// For a caller with queues of its own: says how many `sends` to `dest` wait there now, and their
/// `bytes`, so that `shmfifo inspect` counts them as pending.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_fragment_report_pending(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    dest: u32,
    sends: u64,
    bytes: u64,
) -> shmfifo_code {
    boundary(|| {
        sending!(endpoint, |sender| sender.report_pending(dest as usize, sends, bytes))?;
        Ok(ShmfifoOk)
    })
}

/// For a caller whose ranks use `process_vm_readv` or `writev` on each other: lets those that have
/// attached do so on this process under Yama. That admits every descendant of their nearest common
/// ancestor. A message endpoint does this by itself.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_fragment_allow_kernel_copy(
    endpoint: Option<&shmfifo_fragment_endpoint>,
) -> shmfifo_code {
    boundary(|| {
        sending!(endpoint, |sender| sender.allow_kernel_copy())?;
        Ok(ShmfifoOk)
    })
}

/// Sends `bytes`, waiting for room and receiving meanwhile. A negative timeout waits for ever.
///
/// The handler must not change `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_send_blocking(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    dest: u32,
    tag: u8,
    bytes: *const c_void,
    len: usize,
    timeout_ms: c_int,
    handler: shmfifo_handler,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let bytes = unsafe { readable(bytes, len) }?;
        receiving(endpoint, handler, user, |endpoint, handler| {
            endpoint.send_blocking(dest as usize, tag, bytes, timeout(timeout_ms), |outbox, got| {
                handler.call(outbox, got);
            })
        })?;
        Ok(ShmfifoOk)
    })
}

/// Retries pending sends and delivers what has arrived, waiting up to the timeout for either.
///
/// A timeout of 0 never waits, and a negative one waits for ever. If nothing moved, it gives
/// `SHMFIFO_AGAIN`. `moved`, which may be null, gets the number of entries sent and received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_poll(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    timeout_ms: c_int,
    handler: shmfifo_handler,
    user: *mut c_void,
    moved: Option<&mut MaybeUninit<usize>>,
) -> shmfifo_code {
    boundary(|| {
        let count = receiving(endpoint, handler, user, |endpoint, handler| {
            if timeout_ms == 0 {
                endpoint.poll(|outbox, got| handler.call(outbox, got))
            } else {
                wait(endpoint, timeout_ms, handler)
            }
        })?;
        tell(moved, count);
        Ok(if count > 0 { ShmfifoOk } else { ShmfifoAgain })
    })
}

#[inline(never)]
fn wait(endpoint: &mut Endpoint<Kept>, ms: c_int, handler: Handler<'_>) -> shmfifo::Result<usize> {
    endpoint.wait(timeout(ms), |outbox, got| handler.call(outbox, got))
}

/// Arms a descriptor for `poll` or `epoll`, and gives it as `fd`, or -1 on failure.
///
/// It is readable as soon as something has arrived, a receiver has made room or a rank has gone, and
/// may be so for no reason. Then poll until `SHMFIFO_AGAIN`, and call this again. It is always the
/// same, and is the endpoint's: do not read or close it. The first call starts a thread, which
/// sleeps in this rank's place. Any call may retry pending sends, and so release their buffers.
#[unsafe(no_mangle)]
pub extern "C" fn shmfifo_fragment_watch(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    fd: Option<&mut MaybeUninit<c_int>>,
) -> shmfifo_code {
    boundary(|| {
        let fd = required(fd, "fd")?.write(-1);
        let handle = required(endpoint, "endpoint")?;
        let _former = handle.take()?;
        // SAFETY: nothing else had the endpoint, and nothing can until `_former` drops.
        *fd = unsafe { &mut *handle.endpoint.get() }.watch()?.as_raw_fd();
        Ok(ShmfifoOk)
    })
}

/// Waits, receiving meanwhile, until every send so far has been received. A negative timeout waits
/// for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_flush(
    endpoint: Option<&shmfifo_fragment_endpoint>,
    timeout_ms: c_int,
    handler: shmfifo_handler,
    user: *mut c_void,
) -> shmfifo_code {
    boundary(|| {
        receiving(endpoint, handler, user, |endpoint, handler| {
            endpoint.flush(timeout(timeout_ms), |outbox, got| handler.call(outbox, got))
        })?;
        Ok(ShmfifoOk)
    })
}

/// Leaves the segment and frees the endpoint. Sends still pending are discarded, so flush first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_fragment_free(
    endpoint: *mut shmfifo_fragment_endpoint,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: the header's contract for pointers.
        let handle = required(unsafe { endpoint.as_ref() }, "endpoint")?;
        std::mem::forget(handle.take()?);
        // SAFETY: no call has the endpoint, and from now on `used` refuses those of `release`.
        unsafe { handle.endpoint.get().drop_in_place() };
        // SAFETY: `give` made the box, and all that it held has been dropped.
        drop(unsafe { Box::from_raw(endpoint.cast::<MaybeUninit<shmfifo_fragment_endpoint>>()) });
        Ok(ShmfifoOk)
    })
}
