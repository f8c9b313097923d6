//! Where some user bytes are, and who may touch them.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use bytemuck::Pod;

use super::packing::{Call, Sink, Source};
use crate::copy::{copy, copy_non_temporal};
use crate::unwind::AbortOnUnwind;

/// Bytes for a nonblocking send to keep until it completes: a `Vec<u8>`, a `&[u8]` or a
/// `&mut` [`Source`].
#[derive(Debug)]
pub struct Buffer<'a>(pub(crate) Lease, PhantomData<&'a [u8]>);

/// Room for a nonblocking receive to keep until it completes: a `Vec<u8>`, a `&mut [u8]` or a
/// `&mut` [`Sink`].
///
/// A vector's length, not its capacity, is the room.
#[derive(Debug)]
pub struct BufferMut<'a>(pub(crate) Lease, PhantomData<&'a mut [u8]>);

impl<'a> From<&'a [u8]> for Buffer<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Lease::borrowed(Span::reading(bytes)), PhantomData)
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
        Self(Lease::borrowed(Span::writing(bytes)), PhantomData)
    }
}

impl From<Vec<u8>> for BufferMut<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into(), PhantomData)
    }
}

impl<'a, F: Send> From<&'a mut Source<F>> for Buffer<'a> {
    fn from(source: &'a mut Source<F>) -> Self {
        Self(Lease::borrowed(Span::packing(source.len, source)), PhantomData)
    }
}

impl<'a, F: Send> From<&'a mut Sink<F>> for BufferMut<'a> {
    fn from(sink: &'a mut Sink<F>) -> Self {
        Self(Lease::borrowed(Span::packing(sink.room, sink)), PhantomData)
    }
}

/// Where some user bytes are, or their source or sink. Making one promises nothing; [`Held::new`]
/// does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    start: NonNull<u8>,
    /// The length, and `PACKS` if `start` is a source or a sink. No slice is that long.
    extent: usize,
}

const PACKS: usize = 1 << (usize::BITS - 1);

// SAFETY: a span stands for the bytes of a slice or a vector, or a source or sink, which are all `Send`.
unsafe impl Send for Span {}
// SAFETY: the first two are `Sync`, and the others are called only through a `&mut Held`.
unsafe impl Sync for Span {}

impl Span {
    #[inline(always)]
    pub(crate) fn reading(bytes: &[u8]) -> Self {
        Self { extent: bytes.len(), start: NonNull::from(bytes).cast() }
    }

    #[inline(always)]
    pub(crate) fn writing(bytes: &mut [u8]) -> Self {
        Self { extent: bytes.len(), start: NonNull::from(bytes).cast() }
    }

    /// `len` must not be above `isize::MAX`.
    #[inline(always)]
    pub(crate) fn at(start: NonNull<u8>, len: usize) -> Self {
        Self { start, extent: len & !PACKS }
    }

    /// The span that lies so many of its own lengths further on.
    #[inline(always)]
    pub(crate) fn nth(self, n: usize) -> Self {
        Self {
            start: self.start.map_addr(|start| start.saturating_add(n.wrapping_mul(self.len()))),
            ..self
        }
    }

    #[inline(always)]
    pub(crate) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(crate) fn packs(self) -> bool {
        self.extent >= PACKS
    }

    fn packing<T>(len: usize, source_or_sink: &mut T) -> Self {
        Self { extent: len | PACKS, start: NonNull::from(source_or_sink).cast() }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.extent & !PACKS
    }

    /// The bytes, unless they have a source or a sink.
    ///
    /// # Safety
    /// The bytes must stay valid, and nothing may write them, for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> Option<&'a [u8]> {
        if self.extent >= PACKS {
            return None;
        }
        // SAFETY: the caller's promise.
        Some(unsafe { NonNull::slice_from_raw_parts(self.start, self.extent).as_ref() })
    }
}

/// A span of items that may be a vector's, which it then frees when dropped.
#[derive(Debug)]
pub struct Lease<I = u8> {
    pub(crate) span: Span,
    /// In items, or `NO_VECTOR`.
    capacity: usize,
    item: PhantomData<fn(I) -> I>,
}

/// No vector of items that have a size has this capacity, and no layout is so large.
const NO_VECTOR: usize = usize::MAX;

impl<I: Pod> From<Vec<I>> for Lease<I> {
    fn from(items: Vec<I>) -> Self {
        let mut items = ManuallyDrop::new(items);
        let start = NonNull::new(items.as_mut_ptr()).expect("a vector's pointer is never null");
        let span = Span { start: start.cast(), extent: items.len() * size_of::<I>() };
        Self { span, capacity: items.capacity(), item: PhantomData }
    }
}

impl<I> Lease<I> {
    #[inline(always)]
    pub(crate) fn borrowed(span: Span) -> Self {
        Self { span, capacity: NO_VECTOR, item: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn has_vector(&self) -> bool {
        self.capacity != NO_VECTOR
    }

    /// Moves the vector out, if there is one. The lease keeps its length, and has no bytes to show.
    #[inline(always)]
    pub(crate) fn take_vec(&mut self) -> Option<Vec<I>> {
        if !self.has_vector() {
            return None;
        }
        let (Span { start, extent }, capacity) =
            (self.span, std::mem::replace(&mut self.capacity, NO_VECTOR));
        self.span.extent |= PACKS;
        // SAFETY: these are the parts of a vector that was not dropped, and they are taken once. Any
        // bytes that were written to it are items, as those are `Pod`.
        Some(unsafe {
            Vec::from_raw_parts(start.as_ptr().cast(), extent / size_of::<I>(), capacity)
        })
    }

    /// Moves the vector's memory out, if there is a vector, without touching it.
    pub(crate) fn take_allocation(&mut self) -> Option<Allocation> {
        let layout = Layout::array::<I>(self.capacity).ok()?;
        let span = self.span;
        (self.capacity, self.span.extent) = (NO_VECTOR, self.span.extent | PACKS);
        Some(Allocation { span, layout })
    }
}

impl<I> Drop for Lease<I> {
    #[inline(always)]
    fn drop(&mut self) {
        /// It takes the fields and not the lease, which can then stay in registers.
        #[inline(never)]
        fn free<I>(span: Span, capacity: usize) {
            ManuallyDrop::new(Lease::<I> { span, capacity, item: PhantomData }).take_vec();
        }
        if self.has_vector() {
            free::<I>(self.span, self.capacity);
        }
    }
}

/// The memory of a vector of any items, which is freed when this is dropped.
pub struct Allocation {
    span: Span,
    layout: Layout,
}

impl Allocation {
    pub(crate) fn size(&self) -> usize {
        self.layout.size()
    }

    /// The bytes of the vector's items.
    ///
    /// # Safety
    /// No operation that has them may be unfinished.
    pub(crate) unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: they last as long as `self`, and by the caller's promise nothing writes them.
        unsafe { self.span.bytes() }.unwrap_or_default()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: a vector got this from the global allocator, as an array of its capacity, and gave it up.
            unsafe { std::alloc::dealloc(self.span.start.as_ptr(), self.layout) };
        }
    }
}

/// The most bytes that a source writes at a time, on their way past the caches.
const MOST_STAGED: usize = 16 << 10;

/// User bytes that the engine may use until their operation is done.
pub struct Held(Span);

impl Held {
    /// # Safety
    /// Until the operation that gets this is done, the bytes must stay valid and be written by
    /// nothing else. For a receive, they must also be writable and be read by nothing else. A source
    /// or a sink must stay valid and be used by nothing else.
    #[inline(always)]
    pub(crate) unsafe fn new(span: Span) -> Self {
        Self(span)
    }

    pub(crate) fn empty() -> Self {
        Self(Span::writing(&mut []))
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub(crate) fn packs(&self) -> bool {
        self.0.extent >= PACKS
    }

    /// The address, for a peer's kernel copy, or zero if the bytes have none.
    pub(crate) fn address(&self) -> u64 {
        if self.packs() { 0 } else { self.0.start.as_ptr().expose_provenance() as u64 }
    }

    /// A send's bytes, which must be in one stretch.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the promise made to `new`.
        unsafe { self.0.bytes() }.expect("the bytes are in one stretch")
    }

    /// Some of a send's bytes, which must be in one stretch. It never covers more, as the rest may be an output.
    #[inline(always)]
    pub(crate) fn part(&self, bytes: std::ops::Range<usize>) -> &[u8] {
        assert!(!self.packs() && bytes.start <= bytes.end && bytes.end <= self.len());
        // SAFETY: in bounds, and unchanging by the promise made to `new`.
        unsafe {
            NonNull::slice_from_raw_parts(self.0.start.add(bytes.start), bytes.len()).as_ref()
        }
    }

    /// Part of a receive's room, which must be in one stretch. It never covers more, as a peer may be
    /// writing the rest.
    #[inline(always)]
    pub(crate) fn part_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(!self.packs() && at <= self.len() && len <= self.len() - at);
        // SAFETY: in bounds, and exclusive by the promise made to `new` for a receive.
        unsafe { NonNull::slice_from_raw_parts(self.0.start.add(at), len).as_mut() }
    }

    /// Fills `to` with a send's bytes from `at` on. `non_temporal` chooses the stores for packed bytes.
    #[inline(always)]
    pub(crate) fn read(&mut self, at: usize, to: &mut [u8], non_temporal: bool) {
        match (self.packs(), non_temporal) {
            (false, _) => copy(to, &self.bytes()[at..][..to.len()]),
            (true, false) => self.call(at, to.into()),
            (true, true) => self.pack_non_temporal(at, to),
        }
    }

    #[inline(never)]
    fn pack_non_temporal(&mut self, at: usize, to: &mut [u8]) {
        // It is on the heap, because the calling thread's stack may be small.
        let Ok(mut stage) = bytemuck::try_zeroed_vec(to.len().min(MOST_STAGED)) else {
            return self.call(at, to.into());
        };
        for (to, at) in to.chunks_mut(MOST_STAGED).zip((at..).step_by(MOST_STAGED)) {
            self.call(at, (&mut stage[..to.len()]).into());
            copy_non_temporal(to, &stage[..to.len()]);
        }
    }

    /// Gives a receive a whole chunk, for the offset `at`, if it has room for that in one stretch.
    #[inline(always)]
    pub(crate) fn write_whole(&mut self, at: usize, chunk: &[u8]) -> bool {
        // The extent of a sink is negative as a signed number, so one comparison serves.
        let end = isize::try_from(at.saturating_add(chunk.len()));
        let fits = end.is_ok_and(|end| end <= self.0.extent as isize);
        if fits {
            // SAFETY: in bounds of one stretch, and exclusive by the promise made to `new` for a receive.
            copy(
                unsafe {
                    NonNull::slice_from_raw_parts(self.0.start.add(at), chunk.len()).as_mut()
                },
                chunk,
            );
        }
        fits
    }

    /// Gives a receive as much of a chunk, for the offset `at`, as it has room for.
    #[inline(always)]
    pub(crate) fn write(&mut self, at: usize, chunk: &[u8]) {
        if !self.write_whole(at, chunk) {
            self.write_cut_or_unpack(at, chunk);
        }
    }

    #[cold]
    fn write_cut_or_unpack(&mut self, at: usize, chunk: &[u8]) {
        let chunk = &chunk[..chunk.len().min(self.len().saturating_sub(at))];
        if self.packs() {
            self.call(at, chunk.into());
        } else if !chunk.is_empty() {
            copy(self.part_mut(at, chunk.len()), chunk);
        }
    }

    /// The bytes are written only if this is a send's, which `read` borrows them mutably for.
    #[inline(never)]
    fn call(&mut self, at: usize, bytes: NonNull<[u8]>) {
        if !bytes.is_empty() {
            // SAFETY: a source or a sink starts with its call, and is ours by the promise made to `new`.
            AbortOnUnwind::during(|| unsafe {
                self.0.start.cast::<Call>().read()(self.0.start, at, bytes)
            });
        }
    }
}
