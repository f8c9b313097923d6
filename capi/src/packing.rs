//! Sends and receives whose bytes do not lie in one stretch of memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use shmfifo::message::{Buffer, BufferMut, Sink, Source};

use crate::arguments::{readable, refuse, required};
use crate::error::{Outcome, boundary, shmfifo_code};
use crate::message::{shmfifo_address, shmfifo_endpoint, world};
use crate::probe::{receive_claimed, shmfifo_message};
use crate::request::{send, shmfifo_request, start};

/// One stretch of memory. It is laid out as a `struct iovec` is.
#[repr(C)]
pub struct shmfifo_slice {
    /// It may be null if there are no bytes.
    pub start: *mut c_void,
    /// How many bytes there are.
    pub len: usize,
}

/// Copies `len` bytes of a message, from `offset` on: to `bytes` for a send, and from them for a
/// receive.
///
/// It is called for consecutive stretches, in order and once each, from within the endpoint's calls on
/// any thread. It must not call the endpoint.
pub type shmfifo_copy_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, offset: usize, bytes: *mut c_void, len: usize)>;

/// The source of a send or the sink of a receive: a callback, or else a list of slices.
///
/// An operation keeps it where it is until it ends, along with the list and all that they refer to.
#[repr(C)]
pub struct shmfifo_parts {
    /// If this is null, `slices` is used.
    pub callback: shmfifo_copy_callback,
    /// The callback's first argument.
    pub user: *mut c_void,
    /// With a callback, the length of a send, or the room of a receive.
    pub len: usize,
    /// A list of `count`, whose bytes follow each other in the message.
    pub slices: *mut shmfifo_slice,
    /// How many slices there are.
    pub count: usize,
    /// The library's.
    pub opaque: [u64; 6],
}

/// A slice that has been checked, and whose bytes the caller keeps for the operation.
#[repr(transparent)]
struct Checked(shmfifo_slice);

// SAFETY: it stands for a slice of bytes.
unsafe impl Send for Checked {}
// SAFETY: as for `Send`.
unsafe impl Sync for Checked {}

impl Checked {
    fn bytes(&self) -> *mut [u8] {
        let start = if self.0.len == 0 { std::ptr::dangling_mut() } else { self.0.start.cast() };
        std::ptr::slice_from_raw_parts_mut(start, self.0.len)
    }
}

impl AsRef<[u8]> for Checked {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller of the send keeps them readable.
        unsafe { &*self.bytes() }
    }
}

impl AsMut<[u8]> for Checked {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the caller of the receive keeps them writable, and otherwise unused.
        unsafe { &mut *self.bytes() }
    }
}

impl shmfifo_parts {
    /// # Safety
    /// The header's contract for pointers holds for the list and its slices.
    unsafe fn checked_slices(&self) -> Outcome<*mut [Checked]> {
        let first = if self.count == 0 { std::ptr::dangling_mut() } else { self.slices };
        required(std::ptr::NonNull::new(first), "slices")?;
        let mut len = 0usize;
        // SAFETY: the caller's promise.
        for slice in unsafe { std::slice::from_raw_parts(first, self.count) } {
            // SAFETY: likewise.
            len = len.saturating_add(unsafe { readable(slice.start, slice.len) }?.len());
        }
        possible(len).map(|_| std::ptr::slice_from_raw_parts_mut(first.cast(), self.count))
    }

    /// The callback, as one that takes an offset and bytes.
    fn copier(&self) -> Option<impl Fn(usize, *const [u8]) + Send + use<>> {
        let (callback, user) = (self.callback?, self.user.expose_provenance());
        Some(move |offset, bytes: *const [u8]| {
            let user = std::ptr::with_exposed_provenance_mut(user);
            // SAFETY: the operation's caller keeps both valid until it ends.
            unsafe { callback(user, offset, bytes.cast_mut().cast(), bytes.len()) }
        })
    }

    /// Moves a source or a sink, which must own nothing, to the library's part.
    fn keep<T>(&'static mut self, value: T) -> &'static mut T {
        const {
            assert!(size_of::<T>() <= size_of::<[u64; 6]>() && align_of::<T>() <= align_of::<u64>())
        };
        // SAFETY: it fits and is aligned, and C does not look at those words.
        unsafe { &mut *self.opaque.as_mut_ptr().cast::<MaybeUninit<T>>() }.write(value)
    }

    /// # Safety
    /// All that this refers to stays valid until the send ends.
    pub(crate) unsafe fn source(&'static mut self) -> Outcome<Buffer<'static>> {
        if let Some(copy) = self.copier() {
            let source =
                Source::new(possible(self.len)?, move |at, to: &mut [u8]| copy(at, &raw mut *to));
            return Ok(self.keep(source).into());
        }
        // SAFETY: the caller's promise.
        let slices = unsafe { &*self.checked_slices()? };
        Ok(self.keep(Source::slices(slices)).into())
    }

    /// # Safety
    /// All that this refers to stays valid, and otherwise unused, until the receive ends.
    pub(crate) unsafe fn sink(&'static mut self) -> Outcome<BufferMut<'static>> {
        if let Some(copy) = self.copier() {
            let sink = Sink::new(self.len, move |at, from: &[u8]| copy(at, from));
            return Ok(self.keep(sink).into());
        }
        // SAFETY: the caller's promise.
        let slices = unsafe { &mut *self.checked_slices()? };
        Ok(self.keep(Sink::slices(slices)).into())
    }
}

fn possible(len: usize) -> Outcome<usize> {
    isize::try_from(len).map(|_| len).map_err(|_| refuse("parts", "has a length that is negative"))
}

/// Like `shmfifo_isend`, with the bytes from `source`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_isend_parts(
    endpoint: Option<&'static shmfifo_endpoint>,
    to: shmfifo_address,
    source: Option<&'static mut shmfifo_parts>,
    synchronous: bool,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        start(request, || {
            // SAFETY: the caller keeps the parts until the send ends, and then they are not used.
            let bytes = unsafe { required(source, "source")?.source() }?;
            send(world(endpoint)?, to, bytes, synchronous)
        })
    })
}

/// Like `shmfifo_irecv`, with the bytes going to `sink`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_irecv_parts(
    endpoint: Option<&'static shmfifo_endpoint>,
    from: shmfifo_address,
    sink: Option<&'static mut shmfifo_parts>,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        start(request, || {
            // SAFETY: the caller keeps the parts until the receive ends, and then they are not used.
            let room = unsafe { required(sink, "sink")?.sink() }?;
            Ok(world(endpoint)?.owned().irecv(from, room)?)
        })
    })
}

/// Like `shmfifo_irecv_claimed`, with the bytes going to `sink`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shmfifo_irecv_claimed_parts(
    message: *mut shmfifo_message,
    sink: Option<&'static mut shmfifo_parts>,
    request: Option<&mut MaybeUninit<shmfifo_request>>,
) -> shmfifo_code {
    boundary(|| {
        // SAFETY: as in `shmfifo_irecv_parts`, and the caller gives the message up.
        start(request, || unsafe { receive_claimed(message, required(sink, "sink")?.sink()?) })
    })
}
