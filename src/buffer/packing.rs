//! Messages whose bytes do not lie in one stretch of memory.

use std::fmt;
use std::ptr::NonNull;

/// Calls the function of the source or sink at the first pointer, with an offset and some bytes.
pub(super) type Call = unsafe fn(NonNull<u8>, usize, NonNull<[u8]>);

/// The bytes of a send, written by a function straight to where they travel.
///
/// A nonblocking send takes a `&mut Source` in place of a slice. The function is called for
/// consecutive stretches, in order and once each, from within the endpoint's calls on any thread.
/// It is not called for bytes that the receiver has no room for. It must not call the endpoint, and
/// if it panics, the process aborts.
///
/// ```
/// # use shmfifo::{Config, Segment, message::{Endpoint, Request, Sink, Source}};
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let (mut head, mut rest) = ([0; 2], [0; 3]);
/// let mut parts = [&mut head[..], &mut rest[..]];
/// {
///     let mut sink = Sink::slices(&mut parts);
///     let mut source = Source::new(5, |offset, to: &mut [u8]| {
///         to.iter_mut().zip(offset..).for_each(|(byte, at)| *byte = at as u8)
///     });
///     world.scope(|scope| {
///         let receive = scope.irecv((0, 7), &mut sink)?;
///         Request::wait_all(&mut [receive, scope.isend((0, 7), &mut source)?])
///     })?;
/// }
/// assert_eq!((head, rest), ([0, 1], [2, 3, 4]));
/// # Ok::<(), shmfifo::Error>(())
/// ```
#[repr(C)]
pub struct Source<F> {
    /// It is first, so that a pointer to the whole finds it whatever `F` is.
    call: Call,
    pub(super) len: usize,
    pack: F,
}

/// The room of a receive: a function that takes the bytes from where they travel.
///
/// A nonblocking receive takes a `&mut Sink` in place of a slice. The function is called as that of
/// a [`Source`] is.
#[repr(C)]
pub struct Sink<F> {
    /// It is first, as in a source.
    call: Call,
    pub(super) room: usize,
    unpack: F,
}

impl<F: FnMut(usize, &mut [u8]) + Send> Source<F> {
    /// A message of `len` bytes. `pack` must fill its slice with those that start at its offset.
    ///
    /// # Panics
    /// If `len` is above `isize::MAX`.
    pub fn new(len: usize, pack: F) -> Self {
        assert!(isize::try_from(len).is_ok(), "a source is longer than isize::MAX bytes");
        // SAFETY: `Held` calls this only with the source that it has borrowed, and bytes of its own.
        let call: Call = |source, offset, mut to| unsafe {
            (source.cast::<Self>().as_mut().pack)(offset, to.as_mut())
        };
        Self { call, len, pack }
    }
}

impl<F: FnMut(usize, &[u8]) + Send> Sink<F> {
    /// Room for `room` bytes. `unpack` is given those that start at its offset.
    pub fn new(room: usize, unpack: F) -> Self {
        // SAFETY: `Held` calls this only with the sink that it has borrowed, and bytes of its own.
        let call: Call = |sink, offset, from| unsafe {
            (sink.cast::<Self>().as_mut().unpack)(offset, from.as_ref())
        };
        Self { call, room: room.min(isize::MAX as usize), unpack }
    }
}

impl Source<()> {
    /// The bytes of these slices, one after another.
    ///
    /// # Panics
    /// If they add up to more than `isize::MAX`.
    pub fn slices<S: AsRef<[u8]> + Sync>(
        slices: &[S],
    ) -> Source<impl FnMut(usize, &mut [u8]) + Send> {
        let len = slices.iter().map(|slice| slice.as_ref().len()).fold(0, usize::saturating_add);
        let mut walk = Walk::default();
        Source::new(len, move |offset, to: &mut [u8]| {
            walk.cover(offset, to.len(), |index, skip, done| {
                let rest = &slices[index].as_ref()[skip..];
                let len = rest.len().min(to.len() - done);
                crate::copy::copy(&mut to[done..done + len], &rest[..len]);
                len
            });
        })
    }
}

impl Sink<()> {
    /// The room in these slices, one after another.
    pub fn slices<S: AsMut<[u8]> + Send>(
        slices: &mut [S],
    ) -> Sink<impl FnMut(usize, &[u8]) + Send> {
        let room = slices.iter_mut().map(|slice| slice.as_mut().len()).sum();
        let mut walk = Walk::default();
        Sink::new(room, move |offset, from: &[u8]| {
            walk.cover(offset, from.len(), |index, skip, done| {
                let rest = &mut slices[index].as_mut()[skip..];
                let len = rest.len().min(from.len() - done);
                crate::copy::copy(&mut rest[..len], &from[done..done + len]);
                len
            });
        })
    }
}

/// How far a message has got through a list of slices.
#[derive(Default)]
struct Walk {
    index: usize,
    skip: usize,
}

impl Walk {
    /// Goes `len` bytes on. `copy` is told a slice's index, the bytes to skip in it and how many are
    /// done, and says how many more it has done.
    fn cover(
        &mut self,
        offset: usize,
        len: usize,
        mut copy: impl FnMut(usize, usize, usize) -> usize,
    ) {
        if offset == 0 {
            *self = Self::default();
        }
        let mut done = 0;
        loop {
            let copied = copy(self.index, self.skip, done);
            done += copied;
            if done == len {
                return self.skip += copied;
            }
            (self.index, self.skip) = (self.index + 1, 0);
        }
    }
}

impl<F> fmt::Debug for Source<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<F> fmt::Debug for Sink<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").field("room", &self.room).finish_non_exhaustive()
    }
}
