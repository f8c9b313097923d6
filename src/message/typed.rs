//! The sends and receives again, for items of a plain type in place of bytes.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::endpoint::Endpoint;
use super::items::{Incoming, Items, Outgoing, counted};
use super::probe::Message;
use super::request::Request;
use super::scope::Scope;
use super::threading::{OneThread, Threading};
use crate::address::{Address, Pattern, Status};
use crate::error::Result;

/// Sends and receives items of type `I`: any number, array or struct that is [`bytemuck::Pod`].
///
/// Each call does what its namesake on [`Endpoint`] or [`Scope`] does. It takes a reference to one
/// item, or to a slice, an array or a vector of them. A nonblocking call also takes a vector to keep.
///
/// [`Status::len`] counts items here, and a message that is not a whole number of them gives
/// [`Error::PartialItem`](crate::Error::PartialItem). The type does not travel with the message, so
/// the two sides must agree on it.
///
/// ```
/// # use shmfifo::{Config, Segment, message::Endpoint};
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let reals = world.typed::<f64>();
/// reals.send((0, 1), &0.5)?;
/// reals.send((0, 2), &[1.0, 2.0, 3.0])?;
///
/// let mut one = 0.0;
/// reals.recv((0, 1), &mut one)?;
/// let (status, many) = reals.recv_vec((0, 2))?;
/// assert_eq!((one, status.len, many), (0.5, 3, vec![1.0, 2.0, 3.0]));
/// # Ok::<(), shmfifo::Error>(())
/// ```
///
/// An item must have a size:
///
/// ```compile_fail,E0080
/// # use shmfifo::{Config, Segment, message::Endpoint};
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config).unwrap(), 0, &config).unwrap();
/// world.typed::<()>();
/// ```
pub struct Typed<'scope, 'env: 'scope, I, T: Threading = OneThread> {
    pub(super) scope: Scope<'scope, 'env, T>,
    item: PhantomData<fn(I) -> I>,
}

impl<T: Threading> Endpoint<T> {
    /// The calls for items of type `I`. Its nonblocking ones take vectors, as those of
    /// [`owned`](Self::owned) do. To have them borrow, use [`Scope::typed`].
    #[inline]
    pub fn typed<I: Pod>(&self) -> Typed<'_, 'static, I, T> {
        self.owned().typed()
    }
}

impl<'scope, 'env, T: Threading> Scope<'scope, 'env, T> {
    /// The calls for items of type `I`, on buffers that this scope may borrow.
    #[inline]
    pub fn typed<I: Pod>(&self) -> Typed<'scope, 'env, I, T> {
        const { assert!(size_of::<I>() > 0, "items of no size cannot be counted: send no bytes") };
        Typed { scope: Scope { ..*self }, item: PhantomData }
    }
}

impl<'scope, 'env, I: Pod, T: Threading> Typed<'scope, 'env, I, T> {
    /// Like [`Endpoint::send`].
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, to: impl Into<Address>, items: &(impl Items<I> + ?Sized)) -> Result<()> {
        self.scope.endpoint.send(to, cast_slice(items.items()))
    }

    /// Like [`Endpoint::try_send`].
    #[inline(always)]
    pub fn try_send(&self, to: impl Into<Address>, items: &(impl Items<I> + ?Sized)) -> Result<()> {
        self.scope.endpoint.try_send(to, cast_slice(items.items()))
    }

    /// Like [`Endpoint::ssend`].
    #[track_caller]
    pub fn ssend(&self, to: impl Into<Address>, items: &(impl Items<I> + ?Sized)) -> Result<()> {
        self.scope.endpoint.ssend(to, cast_slice(items.items()))
    }

    /// Like [`Endpoint::recv`]. A shorter message leaves the rest of the buffer as it was.
    #[inline(always)]
    #[track_caller]
    pub fn recv(
        &self,
        from: impl Into<Pattern>,
        buffer: &mut (impl Items<I> + ?Sized),
    ) -> Result<Status> {
        counted::<I>(self.scope.endpoint.recv(from, cast_slice_mut(buffer.items_mut()))?)
    }

    /// Like [`Endpoint::recv_vec`]. A message that is not a whole number of items stays where it is,
    /// to be received as bytes.
    #[track_caller]
    pub fn recv_vec(&self, from: impl Into<Pattern>) -> Result<(Status, Vec<I>)> {
        self.scope.endpoint.recv_items(from.into())
    }

    /// Like [`Message::recv`].
    #[track_caller]
    pub fn recv_claimed(
        &self,
        message: Message<'_, T>,
        buffer: &mut (impl Items<I> + ?Sized),
    ) -> Result<Status> {
        counted::<I>(message.recv(cast_slice_mut(buffer.items_mut()))?)
    }

    /// Like [`Scope::isend`].
    #[inline(always)]
    pub fn isend(
        &self,
        to: impl Into<Address>,
        items: impl Outgoing<'env, I>,
    ) -> Result<Request<'scope, T, I>> {
        // SAFETY: the lease lasts for `'env`.
        unsafe { self.scope.start_send(to.into(), items.lease(), false) }
    }

    /// Like [`Scope::issend`].
    pub fn issend(
        &self,
        to: impl Into<Address>,
        items: impl Outgoing<'env, I>,
    ) -> Result<Request<'scope, T, I>> {
        // SAFETY: the lease lasts for `'env`.
        unsafe { self.scope.start_send(to.into(), items.lease(), true) }
    }

    /// Like [`Scope::irecv`].
    #[inline(always)]
    pub fn irecv(
        &self,
        from: impl Into<Pattern>,
        buffer: impl Incoming<'env, I>,
    ) -> Result<Request<'scope, T, I>> {
        // SAFETY: the lease lasts for `'env`, and is writable.
        unsafe { self.scope.start_recv(from.into(), buffer.lease()) }
    }

    /// Like [`Scope::irecv_claimed`].
    pub fn irecv_claimed(
        &self,
        message: Message<'_, T>,
        buffer: impl Incoming<'env, I>,
    ) -> Result<Request<'scope, T, I>> {
        // SAFETY: the lease lasts for `'env`, and is writable.
        unsafe { self.scope.start_claimed(message, buffer.lease()) }
    }
}

impl<I, T: Threading> fmt::Debug for Typed<'_, '_, I, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let item = std::any::type_name::<I>();
        f.debug_struct("Typed").field("item", &item).field("scope", &self.scope).finish()
    }
}
