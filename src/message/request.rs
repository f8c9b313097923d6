//! A nonblocking operation.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use bytemuck::Pod;

use super::driver::{Engine, Mode};
use super::endpoint::Endpoint;
use super::items::counted;
use super::requests::{End, Lent, Outcome, Record, ScopeId, Started};
use super::threading::{OneThread, Threading};
use crate::address::{Address, Status};
use crate::buffer::{Held, Lease};
use crate::error::{Error, Result};
use crate::unwind::AbortOnUnwind;
use crate::wait::{Goal, Report};

/// A send or receive of items of type `I`, under way.
///
/// Dropping it never blocks: a send goes on, and a receive is cancelled if it has not matched.
/// Forgetting it leaks its vector, if it has one, and is otherwise harmless.
///
/// # In async code
///
/// A request is a future, on any executor, which gives what [`into_vec`](Self::into_vec) does. Any
/// number can be pending. The first to be so starts a thread, which sleeps in this rank's place.
///
/// ```
/// # use shmfifo::{Config, Segment, message::Endpoint};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> shmfifo::Result<()> {
/// # let config = Config::new();
/// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
/// let numbers = world.typed::<u32>();
/// let receive = numbers.irecv((0, 7), vec![0; 100])?;
/// let ((_, got), _) = tokio::try_join!(receive, numbers.isend((0, 7), vec![1, 2, 3])?)?;
/// assert_eq!(got, [1, 2, 3]);
/// # Ok(())
/// # }
/// ```
///
/// A receive into a vector is safe to cancel, as `select!` and timeouts do. If it is dropped before its
/// result has been seen, any message that it has matched and has room for goes back to its place among
/// those that have arrived. If it had overtaken sends with other tags that wait for credit, it stays
/// ahead of them. A receive into a borrowed buffer keeps such a message, in that buffer.
#[must_use = "dropping a receive cancels it"]
pub struct Request<'a, T: Threading = OneThread, I = u8> {
    endpoint: &'a Endpoint<T>,
    lease: Lease<I>,
    state: Started,
}

impl<'a, T: Threading, I: Pod> Request<'a, T, I> {
    /// # Safety
    /// A borrowed lease must last for `'a`, and until `scope` has ended.
    #[inline(always)]
    pub(super) unsafe fn send(
        endpoint: &'a Endpoint<T>,
        to: Address,
        lease: Lease<I>,
        synchronous: bool,
        scope: ScopeId,
    ) -> Result<Self> {
        let (key, span) = (to.key(endpoint.usable_ranks()?)?, lease.span);
        let state = endpoint.access.with(
            #[inline(always)]
            |engine| {
                // SAFETY: the lease is alive, and nothing writes it.
                let bytes = unsafe { span.bytes() };
                if !synchronous
                    && let Some(bytes) = bytes
                    && engine.send_now(key, bytes)
                {
                    return Ok(Started::Done(Outcome::of(key, span.len() as u64, End::Moved)));
                }
                // SAFETY: a vector stays with the request, the engine or a leak until the send is
                // done. A borrow outlasts its scope, which does not end before that.
                let held = unsafe { Held::new(span) };
                AbortOnUnwind::during(|| {
                    engine.start_send(key, held, (synchronous, Mode::Nonblocking), scope)
                })
            },
        )?;
        Ok(Self { endpoint, lease, state })
    }

    /// # Safety
    /// As for `send`, and the lease must be writable.
    #[inline(always)]
    pub(super) unsafe fn recv(
        endpoint: &'a Endpoint<T>,
        lease: Lease<I>,
        start: impl FnOnce(&mut Engine, Held) -> Result<Started>,
    ) -> Result<Self> {
        // SAFETY: as in `send`, and the bytes are shown only once the receive is done.
        let held = unsafe { Held::new(lease.span) };
        let state = endpoint.access.with(
            #[inline(always)]
            |engine| {
                AbortOnUnwind::during(
                    #[inline(always)]
                    || start(engine, held),
                )
            },
        )?;
        Ok(Self { endpoint, lease, state })
    }

    /// Waits for the operation to end. Afterwards it returns the same result at once.
    ///
    /// After [`Error::Deadlock`], or any other error that is not the
    /// operation's own, the operation is still under way.
    #[inline(always)]
    #[track_caller]
    pub fn wait(&mut self) -> Result<Status> {
        let outcome = self.finish()?;
        self.result(outcome)
    }

    #[inline(always)]
    fn result(&self, outcome: Outcome) -> Result<Status> {
        let room = self.lease.span.len();
        // A message that fills the buffer is whole, so one comparison checks it for both faults.
        match outcome.filling(room).filter(|_| size_of::<I>() > 1) {
            Some(status) => Ok(Status { len: room / size_of::<I>(), ..status }),
            None => counted::<I>(outcome.result(room)?),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn finish(&mut self) -> Result<Outcome> {
        loop {
            if let Some(outcome) = self.report()? {
                return Ok(outcome);
            }
            if let Started::Pending(id) = self.state {
                self.endpoint.block_on(id, Location::caller())?;
            }
        }
    }

    /// Makes some progress, and returns the result if the operation has ended.
    #[inline(always)]
    #[track_caller]
    pub fn test(&mut self) -> Result<Option<Status>> {
        if let Started::Pending(id) = self.state {
            self.endpoint.usable_ranks()?;
            let caller = Location::caller();
            let outcome = self.endpoint.access.with(
                #[inline(always)]
                |engine| engine.test(id, caller),
            );
            let Some(outcome) = outcome? else { return Ok(None) };
            self.state = Started::Done(outcome);
        }
        self.check()
    }

    /// Like [`test`](Self::test), with no progress, for a caller who makes that separately.
    #[inline(always)]
    pub fn check(&mut self) -> Result<Option<Status>> {
        self.report()?.map(|outcome| self.result(outcome)).transpose()
    }

    /// The outcome, if the operation has ended. It is then kept here, and marked as reported.
    #[inline(always)]
    fn report(&mut self) -> Result<Option<Outcome>> {
        let outcome = match self.state {
            Started::Done(outcome) => Some(outcome),
            Started::Pending(id) => {
                self.endpoint.usable_ranks()?;
                self.endpoint.access.with(
                    #[inline(always)]
                    |engine| engine.collect(id),
                )
            }
        };
        Ok(outcome.inspect(|outcome| self.state = Started::Done(outcome.reported())))
    }

    fn is_reported(&self) -> bool {
        matches!(self.state, Started::Done(outcome) if outcome.is_reported())
    }

    /// Has `word` put in the endpoint's completion queue when the operation ends, or now if it has.
    /// [`Endpoint::wait_completion`] takes words from there.
    ///
    /// A word leaves the queue unseen if this request reports its result or is dropped first, and
    /// none is queued after that. A second call replaces the word, and awaiting the request withdraws it.
    pub fn notify(&mut self, word: u64) -> Result<()> {
        self.endpoint.usable_ranks()?;
        if !self.is_reported() {
            let id = self.endpoint.access.with(|engine| engine.notify(&self.state, word))?;
            self.state = Started::Pending(id);
        }
        Ok(())
    }

    /// Has the operation's outcome go to `record`, and returns its id. It is for the C library, and may
    /// change in any release.
    ///
    /// # Safety
    /// As for [`Endpoint::submit_recv`]. Unless it fails, the request must then be forgotten.
    #[doc(hidden)]
    pub unsafe fn submit(&mut self, record: NonNull<Record>) -> Result<u32> {
        self.endpoint.usable_ranks()?;
        // SAFETY: the caller's promise.
        let (record, room) = (unsafe { Lent::new(record) }, self.lease.span.len());
        Ok(self.endpoint.access.with(|engine| engine.submit(&self.state, record, room)).number())
    }

    /// Tries to cancel. A later wait gives [`Error::Cancelled`], or the
    /// usual result if it was too late. A send that its receiver has heard of waits for its answer.
    pub fn cancel(&mut self) {
        if let Started::Pending(id) = self.state
            && !self.endpoint.is_inherited()
        {
            self.endpoint.access.with(|engine| engine.cancel(id));
        }
    }

    /// The whole buffer, once a wait or test has seen the operation end. A source or a sink has no bytes
    /// to show.
    pub fn buffer(&self) -> Option<&[I]> {
        // SAFETY: the lease lasts as long as the request, and the engine is done with it.
        matches!(self.state, Started::Done(_))
            .then(|| unsafe { self.lease.span.bytes() }.map_or(&[][..], bytemuck::cast_slice))
    }

    /// Waits, and gives back the vector, cut to the message's length. It is empty if the buffer
    /// was borrowed.
    #[track_caller]
    pub fn into_vec(mut self) -> Result<(Status, Vec<I>)> {
        self.wait_for_vec()
    }

    #[track_caller]
    fn wait_for_vec(&mut self) -> Result<(Status, Vec<I>)> {
        let status = self.wait()?;
        let mut items = self.lease.take_vec().unwrap_or_default();
        items.truncate(status.len);
        Ok((status, items))
    }

    /// Waits for all the requests, and returns the first error. Each keeps its own result.
    #[inline]
    #[track_caller]
    pub fn wait_all(requests: &mut [Self]) -> Result<()> {
        let mut first_error = Ok(());
        for request in requests {
            let outcome = request.finish()?;
            if let Err(error) = request.result(outcome) {
                first_error = first_error.and(Err(error));
            }
        }
        first_error
    }

    /// Waits for one request whose end has not been reported yet, and returns its index, or `None`
    /// if there is none. Its [`wait`](Self::wait) then gives its result at once.
    ///
    /// The requests must all be of one endpoint.
    #[track_caller]
    pub fn wait_any(requests: &mut [Self]) -> Result<Option<usize>> {
        let Some(endpoint) = requests.iter().find(|r| !r.is_reported()).map(|r| r.endpoint) else {
            return Ok(None);
        };
        if !requests.iter().all(|request| std::ptr::eq(request.endpoint, endpoint)) {
            let why = "the requests are of different endpoints: wait for those of one at a time";
            return Err(Error::Argument { why: why.into() });
        }
        endpoint.usable_ranks()?;
        let mut goal = AnyOf { requests, found: 0, looked_at: None };
        endpoint.block(&mut goal)?;
        let found = goal.found;
        // Its result stays with it.
        let _ = requests[found].check();
        Ok(Some(found))
    }
}

impl<T: Threading, I: Pod> Future for Request<'_, T, I> {
    type Output = Result<(Status, Vec<I>)>;

    #[track_caller]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        if let Started::Pending(id) = self.state
            && !self.endpoint.poll_for_task(id, task.waker(), Location::caller())?
        {
            return Poll::Pending;
        }
        Poll::Ready(self.wait_for_vec())
    }
}

struct AnyOf<'r, 'a, T: Threading, I> {
    requests: &'r [Request<'a, T, I>],
    found: usize,
    /// How many operations had ended at the last look.
    looked_at: Option<u64>,
}

impl<T: Threading, I: Pod> Goal<Engine> for AnyOf<'_, '_, T, I> {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let completed = engine.requests().completed();
        if self.looked_at.replace(completed) == Some(completed) {
            return Ok(false);
        }
        let found = self.requests.iter().position(|request| match request.state {
            _ if request.is_reported() => false,
            Started::Done(_) => true,
            Started::Pending(id) => engine.requests().is_done(id),
        });
        self.looked_at.take_if(|_| found.is_some());
        Ok(found.map(|found| self.found = found).is_some())
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        for request in self.requests {
            if let Started::Pending(id) = request.state {
                id.explain(engine, report);
            }
        }
    }
}

impl<T: Threading, I> Drop for Request<'_, T, I> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Started::Pending(id) = self.state {
            self.endpoint.detach(id, self.lease.take_allocation());
        }
    }
}

impl<T: Threading, I> fmt::Debug for Request<'_, T, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, ended) = (self.lease.span.len(), matches!(self.state, Started::Done(_)));
        f.debug_struct("Request").field("len", &len).field("ended", &ended).finish()
    }
}
