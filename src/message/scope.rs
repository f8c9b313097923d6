//! Starting nonblocking operations, on borrowed buffers or owned ones.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

use bytemuck::Pod;

use super::driver::Settled;
use super::endpoint::Endpoint;
use super::probe::Message;
use super::request::Request;
use super::requests::{NO_SCOPE, ScopeId};
use super::threading::{OneThread, Threading};
use crate::address::{Address, Pattern};
use crate::buffer::{Buffer, BufferMut, Lease};
use crate::error::{Error, Result};
use crate::unwind::AbortOnUnwind;
use crate::wait::Caller;

/// Starts operations on buffers that live for `'env`. See [`Endpoint::scope`].
pub struct Scope<'scope, 'env: 'scope, T: Threading = OneThread> {
    pub(super) endpoint: &'scope Endpoint<T>,
    pub(super) id: ScopeId,
    /// Invariant, so that neither lifetime can be shortened to admit a shorter borrow.
    pub(super) lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope, 'env, T: Threading> Scope<'scope, 'env, T> {
    /// Starts a send. It completes once its buffer may be reused.
    #[inline(always)]
    pub fn isend(
        &self,
        to: impl Into<Address>,
        bytes: impl Into<Buffer<'env>>,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: a buffer's lease lasts for `'env`.
        unsafe { self.start_send(to.into(), bytes.into().0, false) }
    }

    /// Starts a synchronous send. It completes only once a receive has matched it.
    pub fn issend(
        &self,
        to: impl Into<Address>,
        bytes: impl Into<Buffer<'env>>,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: as in `isend`.
        unsafe { self.start_send(to.into(), bytes.into().0, true) }
    }

    /// Starts a receive. Receives match in the order in which they are started.
    #[inline(always)]
    pub fn irecv(
        &self,
        from: impl Into<Pattern>,
        buffer: impl Into<BufferMut<'env>>,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: as in `isend`, and a `BufferMut` is writable.
        unsafe { self.start_recv(from.into(), buffer.into().0) }
    }

    /// Starts to receive a message that was [claimed](Endpoint::claim).
    ///
    /// # Panics
    /// If another endpoint claimed it.
    pub fn irecv_claimed(
        &self,
        message: Message<'_, T>,
        buffer: impl Into<BufferMut<'env>>,
    ) -> Result<Request<'scope, T>> {
        // SAFETY: as in `irecv`.
        unsafe { self.start_claimed(message, buffer.into().0) }
    }

    /// # Safety
    /// A borrowed lease must last for `'env`.
    #[inline(always)]
    pub(super) unsafe fn start_send<I: Pod>(
        &self,
        to: Address,
        lease: Lease<I>,
        synchronous: bool,
    ) -> Result<Request<'scope, T, I>> {
        // SAFETY: `'env` outlives the scope, or is `'static` where there is no scope to end.
        unsafe { Request::send(self.endpoint, to, lease, synchronous, self.id) }
    }

    /// # Safety
    /// As for `start_send`, and the lease must be writable.
    #[inline(always)]
    pub(super) unsafe fn start_recv<I: Pod>(
        &self,
        from: Pattern,
        lease: Lease<I>,
    ) -> Result<Request<'scope, T, I>> {
        let (pattern, has_vector) = (from.key(self.endpoint.usable_ranks()?)?, lease.has_vector());
        // SAFETY: as in `start_send`.
        unsafe {
            Request::recv(
                self.endpoint,
                lease,
                #[inline(always)]
                |engine, held| engine.start_recv(pattern, held, self.id, has_vector),
            )
        }
    }

    /// # Safety
    /// As for `start_recv`.
    pub(super) unsafe fn start_claimed<I: Pod>(
        &self,
        mut message: Message<'_, T>,
        lease: Lease<I>,
    ) -> Result<Request<'scope, T, I>> {
        assert!(std::ptr::eq(message.endpoint, self.endpoint), "another endpoint claimed this");
        self.endpoint.usable_ranks()?;
        let has_vector = lease.has_vector();
        // SAFETY: as in `start_send`.
        unsafe {
            Request::recv(self.endpoint, lease, |engine, held| {
                Ok(message.start(engine, held, self.id, has_vector))
            })
        }
    }
}

impl<T: Threading> Endpoint<T> {
    /// Runs `body`, whose operations may borrow, and does not return until they have all ended.
    ///
    /// At the end, receives that have not matched are cancelled, and sends are waited for. If
    /// `body` fails or panics, or the wait does, the sends are cancelled too.
    ///
    /// ```
    /// # use shmfifo::{Config, Segment, message::{Endpoint, Request}};
    /// # let config = Config::new();
    /// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    /// let (outgoing, mut incoming) = ([1, 2, 3], [0; 3]);
    /// world.scope(|scope| {
    ///     let receive = scope.irecv((0, 7), &mut incoming[..])?;
    ///     Request::wait_all(&mut [receive, scope.isend((0, 7), &outgoing[..])?])
    /// })?;
    /// assert_eq!(incoming, outgoing);
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    ///
    /// A buffer cannot be one that the scope outlives:
    ///
    /// ```compile_fail,E0597
    /// # fn f(world: &shmfifo::message::Endpoint) {
    /// world.scope(|scope| {
    ///     let mut local = [0; 8];
    ///     shmfifo::Result::Ok(std::mem::forget(scope.irecv((0, 7), &mut local[..])?))
    /// });
    /// # }
    /// ```
    #[track_caller]
    pub fn scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, T>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.usable_ranks()?;
        let id = self.access.with(|engine| engine.open_scope())?;
        let scope = Scope { endpoint: self, id, lifetimes: PhantomData };
        let result = catch_unwind(AssertUnwindSafe(|| body(&scope)));
        let ended = self.end_scope(id, !matches!(result, Ok(Ok(_))), Location::caller());
        result
            .unwrap_or_else(|panic| resume_unwind(panic))
            .and_then(|value| Ok(ended.map(|()| value)?))
    }

    fn end_scope(&self, id: ScopeId, mut failed: bool, caller: Caller) -> Result<()> {
        // In a child that was forked inside the scope, nothing will touch its buffers again.
        self.usable_ranks()?;
        let mut result = Ok(());
        let dropped_sends = AbortOnUnwind::during(|| {
            loop {
                if let Some(closed) = self.access.with(|engine| engine.close_scope(id)) {
                    break closed;
                }
                self.access.with(|engine| engine.cancel_all(Some(id), failed));
                let settled = self.settle(&mut Settled::new(Some(id)), failed, caller);
                failed |= settled.is_err();
                result = std::mem::replace(&mut result, Ok(())).and(settled);
            }
        });
        result.and(dropped_sends)
    }

    /// A scope that never ends, for vectors and `'static` buffers.
    ///
    /// ```
    /// # use shmfifo::{Config, Segment, message::Endpoint};
    /// # let config = Config::new();
    /// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    /// let receive = world.owned().irecv((0, 7), vec![0; 100])?;
    /// world.send((0, 7), b"hello")?;
    /// assert_eq!(receive.into_vec()?.1, b"hello");
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    #[inline]
    pub fn owned(&self) -> Scope<'_, 'static, T> {
        Scope { endpoint: self, id: NO_SCOPE, lifetimes: PhantomData }
    }
}

impl<T: Threading> fmt::Debug for Scope<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("endpoint", self.endpoint).finish()
    }
}
