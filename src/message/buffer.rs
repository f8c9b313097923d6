//! The user's memory, while a transfer has it.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

/// Bytes for a nonblocking send to keep until it completes: a `Vec<u8>` or a `&[u8]`.
#[derive(Debug)]
pub struct Buffer<'a>(pub(super) Lease, PhantomData<&'a [u8]>);

/// Room for a nonblocking receive to keep until it completes: a `Vec<u8>` or a `&mut [u8]`.
///
/// A vector's length, not its capacity, is the room.
#[derive(Debug)]
pub struct BufferMut<'a>(pub(super) Lease, PhantomData<&'a mut [u8]>);

impl<'a> From<&'a [u8]> for Buffer<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Lease { span: Span::reading(bytes), capacity: 0 }, PhantomData)
    }
}

impl From<Vec<u8>> for Buffer<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into(), PhantomData)
    }
}

impl<'a> From<&'a mut [u8]> for BufferMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        Self(Lease { span: Span::writing(bytes), capacity: 0 }, PhantomData)
    }
}

impl From<Vec<u8>> for BufferMut<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into(), PhantomData)
    }
}

/// Where some user bytes are. Making one promises nothing; [`Held::new`] does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span(NonNull<[u8]>);

// SAFETY: a span stands for a `&[u8]`, a `&mut [u8]` or a `Vec<u8>`, which are all `Send`.
unsafe impl Send for Span {}
// SAFETY: and all `Sync`.
unsafe impl Sync for Span {}

impl Span {
    #[inline(always)]
    pub(super) fn reading(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    #[inline(always)]
    pub(super) fn writing(bytes: &mut [u8]) -> Self {
        Self(bytes.into())
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.0.len()
    }

    /// # Safety
    /// The bytes must stay valid, and nothing may write them, for `'a`.
    #[inline(always)]
    pub(super) unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }
}

/// A span that may be a vector's, which it then frees when dropped.
#[derive(Debug)]
pub struct Lease {
    pub(super) span: Span,
    /// Zero if there is nothing to free.
    capacity: usize,
}

impl From<Vec<u8>> for Lease {
    fn from(bytes: Vec<u8>) -> Self {
        let mut bytes = ManuallyDrop::new(bytes);
        let start = NonNull::new(bytes.as_mut_ptr()).expect("a vector's pointer is never null");
        let span = Span(NonNull::slice_from_raw_parts(start, bytes.len()));
        Self { span, capacity: bytes.capacity() }
    }
}

impl Lease {
    /// Moves the vector out, if there is one, and leaves an empty lease.
    #[inline(always)]
    pub(super) fn take_vec(&mut self) -> Option<Vec<u8>> {
        if self.capacity == 0 {
            return None;
        }
        let span = std::mem::replace(&mut self.span, Span::reading(&[]));
        let capacity = std::mem::take(&mut self.capacity);
        // SAFETY: these are the parts of a vector that was not dropped, and they are taken once.
        Some(unsafe { Vec::from_raw_parts(span.0.cast().as_ptr(), span.len(), capacity) })
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        self.take_vec();
    }
}

/// User bytes that the engine may use until their operation is done.
pub struct Held(Span);

impl Held {
    /// # Safety
    /// Until the operation that gets this is done, the bytes must stay valid and be written by
    /// nothing else. For a receive, they must also be writable and be read by nothing else.
    #[inline(always)]
    pub(super) unsafe fn new(span: Span) -> Self {
        Self(span)
    }

    pub(super) fn empty() -> Self {
        Self(Span::writing(&mut []))
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The address, for a peer's kernel copy.
    pub(super) fn address(&self) -> u64 {
        self.0.0.as_ptr().expose_provenance() as u64
    }

    /// A send's bytes.
    #[inline(always)]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.bytes() }
    }

    /// Part of a receive's room. It never covers more, as a peer may be writing the rest.
    #[inline(always)]
    pub(super) fn part_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at <= self.len() && len <= self.len() - at);
        // SAFETY: in bounds, and exclusive by the promise made to `new` for a receive.
        unsafe { NonNull::slice_from_raw_parts(self.0.0.cast::<u8>().add(at), len).as_mut() }
    }
}
