//! One rank's handle: attaching, the blocking calls, and leaving.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use super::accounts::{Accounts, PeerAccounts};
use super::driver::{Engine, Fate, Mode, Settled};
use super::requests::{End, NO_SCOPE, OpId, Outcome, Started};
use super::threading::{ManyThreads, OneThread, Threading};
use super::transfer::Attention;
use crate::address::{Address, Key, Pattern, Status};
use crate::buffer::{Allocation, Held, Span};
use crate::config::Config;
use crate::error::{Error, Result, warn};
use crate::fragment::Tasks;
use crate::group::Group;
use crate::report::Labels;
use crate::segment::Segment;
use crate::segment::sys::Lineage;
use crate::unwind::AbortOnUnwind;
use crate::wait::{Callback, Caller, Deadline, Goal, Turns};
use crate::watchdog::Watchdog;

/// One rank of a job, sending and receiving tagged messages of any size.
///
/// Messages from one sender that match the same receive arrive in the order sent. Nothing moves
/// except inside a call on the endpoint or one of its requests.
pub struct Endpoint<T: Threading = OneThread> {
    pub(super) access: Turns<Engine, T>,
    /// It keeps an endpoint whose lock is not shared from being `Sync`.
    threading: PhantomData<T>,
    pub(super) attention: Attention,
    pub(super) tasks: Arc<Tasks>,
    rank: usize,
    ranks: usize,
    lineage: Lineage,
    /// A rank whose death has broken a barrier, and so all later ones, with its process ID.
    pub(super) missed: OnceLock<(usize, u32)>,
    /// A barrier that an error interrupted. Only `barrier` takes this mutex, and never over a wait.
    pub(super) crossing: Mutex<Crossing>,
    pub(super) callback: OnceLock<Callback>,
    is_closed: AtomicBool,
}

/// How far a rank has got through a barrier.
#[derive(Default)]
pub(super) struct Crossing {
    pub(super) round: u32,
    pub(super) heard: Option<Started>,
    pub(super) has_told: bool,
}

/// An [`Endpoint`] that threads can share.
pub type SharedEndpoint = Endpoint<ManyThreads>;

impl Endpoint {
    /// Joins the job that [`launch`](crate::launch) or `shmfifo run` started, with settings from the environment.
    pub fn join() -> Result<Self> {
        Self::join_with(&Config::from_env()?)
    }

    /// Like [`join`](Self::join), with the given settings.
    pub fn join_with(config: &Config) -> Result<Self> {
        let (segment, rank) = Segment::from_launcher()?;
        Self::attach(&segment, rank, config)
    }

    /// Becomes `rank` of the segment, and waits for all other ranks to attach too.
    pub fn attach(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        // SAFETY: this kind of endpoint is not `Sync`.
        unsafe { Self::new(segment, rank, config) }
    }
}

impl SharedEndpoint {
    /// Like [`Endpoint::join_with`], for an endpoint that threads can share.
    pub fn join_shared(config: &Config) -> Result<Self> {
        let (segment, rank) = Segment::from_launcher()?;
        Self::attach_shared(&segment, rank, config)
    }

    /// Like [`Endpoint::attach`], for an endpoint that threads can share.
    pub fn attach_shared(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        // SAFETY: no other thread can have it yet.
        unsafe { Self::new(segment, rank, config) }.inspect(Self::admit_threads)
    }

    /// Has an endpoint from [`new`](Self::new) lock as one that threads share from now on.
    #[doc(hidden)]
    pub fn admit_threads(&self) {
        if !self.is_inherited() {
            self.access.share();
        }
    }
}

impl<T: Threading> Endpoint<T> {
    /// Attaches as an endpoint for one thread does, whatever its type. It is for the C library, and may
    /// change in any release.
    ///
    /// # Safety
    /// Until `admit_threads` is called, only one thread at a time may use it.
    #[doc(hidden)]
    pub unsafe fn new(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        let engine = Engine::attach(segment, rank, config)?;
        Ok(Self {
            attention: engine.attention(),
            tasks: engine.tasks(),
            // SAFETY: the caller's promise.
            access: unsafe { Turns::new(engine) },
            threading: PhantomData,
            rank,
            ranks: segment.ranks(),
            lineage: Lineage::current(),
            missed: OnceLock::new(),
            crossing: Mutex::default(),
            callback: OnceLock::new(),
            is_closed: AtomicBool::new(false),
        })
    }

    /// This endpoint's rank.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the job has.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The number of ranks, for checking an argument, unless this is a forked child.
    #[inline(always)]
    pub(super) fn usable_ranks(&self) -> Result<usize> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(self.ranks) }
    }

    /// A child must not touch the engine: its lock may be held, and its lanes are the parent's.
    #[inline(always)]
    pub(super) fn is_inherited(&self) -> bool {
        self.lineage.has_forked()
    }

    /// Sends `bytes`, and returns when they have been buffered or received.
    ///
    /// If it fails with [`Error::Deadlock`], nothing was sent.
    #[inline(always)]
    #[track_caller]
    pub fn send(&self, to: impl Into<Address>, bytes: &[u8]) -> Result<()> {
        let key = to.into().key(self.usable_ranks()?)?;
        if self.send_now(key, bytes) { Ok(()) } else { self.send_and_wait(key, bytes, false) }
    }

    /// Sends `bytes` if they can be buffered whole at once, and otherwise reports [`Error::Full`].
    ///
    /// It is the cheapest send. It never waits or makes progress, and may always refuse more than
    /// 4 KiB, so follow a refusal with a send that waits or queues, not with a loop.
    #[inline(always)]
    pub fn try_send(&self, to: impl Into<Address>, bytes: &[u8]) -> Result<()> {
        let key = to.into().key(self.usable_ranks()?)?;
        if self.send_now(key, bytes) {
            return Ok(());
        }
        self.access.with(|engine| engine.send_on_new_credit(key, bytes))
    }

    #[inline(always)]
    fn send_now(&self, key: Key, bytes: &[u8]) -> bool {
        self.access.with(
            #[inline(always)]
            |engine| engine.send_now(key, bytes),
        )
    }

    /// Sends `bytes`, and returns only once a receive has matched them.
    #[track_caller]
    pub fn ssend(&self, to: impl Into<Address>, bytes: &[u8]) -> Result<()> {
        self.send_and_wait(to.into().key(self.usable_ranks()?)?, bytes, true)
    }

    #[inline(never)]
    #[track_caller]
    pub(super) fn send_and_wait(&self, key: Key, bytes: &[u8], synchronous: bool) -> Result<()> {
        let mode = if Deadline::current().is_some() { Mode::Timed } else { Mode::Blocking };
        let start =
            |engine: &mut Engine, held| engine.start_send(key, held, (synchronous, mode), NO_SCOPE);
        // SAFETY: the bytes are borrowed for this call, and a send only reads them.
        unsafe { self.run(Span::reading(bytes), start) }.map(drop)
    }

    /// Receives the oldest message that `from` matches.
    ///
    /// A longer message fills the buffer, and gives [`Error::Truncated`].
    #[inline(always)]
    #[track_caller]
    pub fn recv(&self, from: impl Into<Pattern>, buffer: &mut [u8]) -> Result<Status> {
        let pattern = from.into().key(self.usable_ranks()?)?;
        let status = self.access.with_spinning(
            #[inline(always)]
            |engine, may_spin| if may_spin { engine.recv_small(pattern, buffer) } else { None },
        );
        if let Some(status) = status { Ok(status) } else { self.recv_and_wait(pattern, buffer) }
    }

    #[inline(never)]
    #[track_caller]
    fn recv_and_wait(&self, pattern: Key, buffer: &mut [u8]) -> Result<Status> {
        if let Some(status) = self.access.with_spinning(
            #[inline(always)]
            |engine, may_spin| if may_spin { engine.recv_medium(pattern, buffer) } else { None },
        ) {
            return Ok(status);
        }
        let start = |engine: &mut Engine, held| engine.start_recv(pattern, held, NO_SCOPE, false);
        // SAFETY: the room is borrowed mutably for this call.
        unsafe { self.run(Span::writing(buffer), start) }
    }

    /// Starts an operation on a borrowed buffer, and waits for it. Whatever happens, the engine is
    /// done with the buffer on return.
    ///
    /// # Safety
    /// What [`Held::new`] asks for must hold until this returns.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn run(
        &self,
        span: Span,
        start: impl FnOnce(&mut Engine, Held) -> Result<Started>,
    ) -> Result<Status> {
        // SAFETY: the caller's promise. Nothing returns or unwinds before the operation is done.
        let (held, caller) = (unsafe { Held::new(span) }, Location::caller());
        let outcome =
            AbortOnUnwind::during(|| match self.access.with(|engine| start(engine, held))? {
                Started::Done(outcome) => Ok(outcome),
                Started::Pending(id) => self.see_through(id, caller),
            });
        outcome?.result(span.len())
    }

    #[inline(always)]
    pub(super) fn see_through(&self, id: OpId, caller: Caller) -> Result<Outcome> {
        let waited = self.block_on(id, caller);
        if let Err(error) = waited {
            return self.abandon(id, error, caller);
        }
        Ok(self.collect(id))
    }

    #[inline(always)]
    fn collect(&self, id: OpId) -> Outcome {
        let outcome = self.access.with(|engine| {
            engine.return_ticket(id);
            engine.collect(id)
        });
        outcome.expect("it is done")
    }

    /// Ends an operation whose wait has failed. If it is too late for that, the message moves, and that
    /// is what the caller must hear.
    #[cold]
    fn abandon(&self, mut id: OpId, error: Error, caller: Caller) -> Result<Outcome> {
        match self.access.with(|engine| engine.withdraw(id)) {
            Fate::Withdrawn => return Err(error),
            Fate::Sent(outcome) => return Ok(outcome),
            Fate::Undecided => {}
        }
        loop {
            // Cancelling may take memory that was not there the last time.
            self.access.with(|engine| engine.cancel(id));
            if self.settle(&mut id, true, caller).is_ok() {
                let outcome = self.collect(id);
                return if outcome.end() == End::Cancelled { Err(error) } else { Ok(outcome) };
            }
        }
    }

    /// Waits for operations to end. Those that were `cancelled` need only an answer from their
    /// peers, so a failure to get it must be waited out, or the peer given up.
    pub(super) fn settle(
        &self,
        goal: &mut dyn Goal<Engine>,
        cancelled: bool,
        caller: Caller,
    ) -> Result<()> {
        self.access.with(|engine| engine.set_committed(cancelled));
        let settled = self.block_until(goal, false, caller);
        self.access.with(|engine| engine.set_committed(false));
        match &settled {
            Err(Error::Corrupt { rank, .. }) if cancelled => {
                self.access.with(|engine| engine.give_up_on(*rank))
            }
            Err(error) if cancelled => {
                self.access.with(|engine| engine.endure(error));
                std::thread::sleep(Duration::from_millis(1));
            }
            _ => {}
        }
        settled
    }

    /// Ends a request that is dropped. If it has a `vector`, a receive gives its message back.
    #[inline(never)]
    pub(super) fn detach(&self, id: OpId, vector: Option<Allocation>) {
        if !self.is_inherited() {
            // No panic may free the vector while the engine uses it. Dropping a waker may panic, and
            // so does `with` if a callback drops a request from inside the engine.
            let vector = ManuallyDrop::new(vector);
            let _waker = self.tasks.take(id.number());
            self.access.with(|engine| match ManuallyDrop::into_inner(vector) {
                Some(vector) => engine.give_back(id, vector),
                None => engine.detach(id, None),
            });
        }
    }

    /// Wakes the async tasks whose operations have ended.
    pub(super) fn wake_tasks(&self) {
        while let Some(id) = self.access.with(|engine| engine.requests().next_for_task()) {
            self.tasks.take(id).into_iter().for_each(Waker::wake);
        }
    }

    /// Moves what can be moved without waiting, and says whether anything was.
    #[inline]
    #[track_caller]
    pub fn progress(&self) -> Result<bool> {
        self.usable_ranks()?;
        let caller = Location::caller();
        Ok(self.access.with(|engine| engine.poll(&OpId::NONE, true, caller))? > 0)
    }

    /// Arms a descriptor for `poll` or `epoll`, and returns it. Async code can await its requests instead.
    ///
    /// Call it when tests and probes have found nothing. The descriptor is readable as soon as they
    /// may find something: after an arrival, room to send, or a rank's departure, or for no reason.
    /// It is always the same descriptor. The first call starts a thread, which sleeps in this
    /// rank's place. While requests or probes are outstanding, it is also readable every 300 ms, so
    /// that the rank counts as one that polls.
    #[track_caller]
    pub fn watch(&self) -> Result<BorrowedFd<'_>> {
        self.usable_ranks()?;
        let caller = Location::caller();
        let fd = self.access.with(|engine| engine.watch(caller).map(|fd| fd.as_raw_fd()))?;
        self.wake_tasks();
        // SAFETY: the engine keeps the descriptor open until it is dropped, along with `self`.
        Ok(unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// Has reports use the embedder's words for this rank's contexts and waits.
    ///
    /// ```
    /// # use shmfifo::{Config, Segment};
    /// use shmfifo::message::{Endpoint, Label, Labels, Pattern};
    ///
    /// struct Channels;
    ///
    /// impl Labels for Channels {
    ///     fn label(&self, context: u32, _: Option<u32>, _: Option<usize>) -> Option<Label> {
    ///         let mut label = Label::default();
    ///         label.context = ["the data channel", "the control channel"].get(context as usize)?.to_string();
    ///         Some(label)
    ///     }
    /// }
    ///
    /// # let config = Config::new();
    /// # let world = Endpoint::attach(&Segment::create_unnamed(1, &config)?, 0, &config)?;
    /// world.set_labels(Channels)?;
    /// let report = world.recv(Pattern::ANY.source(0).context(1), &mut []).unwrap_err().to_string();
    /// assert!(report.contains("with any tag on the control channel from rank 0"));
    /// # Ok::<(), shmfifo::Error>(())
    /// ```
    pub fn set_labels(&self, labels: impl Labels) -> Result<()> {
        self.usable_ranks()?;
        // The earlier labels are dropped outside the engine, since dropping them may call the endpoint.
        drop(self.access.with(|engine| engine.set_labels(Box::new(labels))));
        Ok(())
    }

    /// A [`Group`] of these ranks, in this order. It takes no message to make one.
    pub fn group(&self, id: u32, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        Group::new(id, ranks.into_iter(), self.ranks)
    }

    /// Ends this rank's use of a group, so that a later one can have its id.
    ///
    /// The group's messages that this rank has not received are discarded, and so is all that a member
    /// sends in it until that member has retired it too. So two ranks may use the id with each other
    /// again once both have made this call, even if messages of the old group are still on their way.
    ///
    /// The call waits for nobody. It fails if a send in the group has yet to leave, or a collective to end.
    pub fn retire(&self, group: &Group) -> Result<()> {
        self.require_own(group)?;
        self.access.with(|engine| engine.retire(group))
    }

    /// Until a group is retired, discards each message in its first context that no receive is waiting for.
    /// Members that send to this rank can then go on, though it will receive no more.
    pub fn revoke(&self, group: &Group) -> Result<()> {
        self.require_own(group)?;
        self.access.with(|engine| engine.revoke(group))
    }

    /// How many messages those two have discarded, with the source, tag and context of the first. It is for
    /// the C library, and may change in any release.
    #[doc(hidden)]
    pub fn take_discarded(&self) -> Result<Option<(u64, [u32; 3])>> {
        self.usable_ranks()?;
        let discarded = self.access.with(Engine::take_discarded);
        Ok(discarded.map(|(count, key)| (count, [key.peer, key.tag(), key.context()])))
    }

    /// Lends the rank's watchdog. It is for the C library, and may change in any release.
    #[doc(hidden)]
    pub fn with_watchdog<R>(&self, act: impl FnOnce(&mut Watchdog) -> R) -> Result<R> {
        self.usable_ranks().map(|_| self.access.with(|engine| act(&mut engine.watchdog)))
    }

    fn require_own(&self, group: &Group) -> Result<()> {
        let ranks = self.usable_ranks()?;
        let stranger = group.ranks().find(|&rank| rank >= ranks);
        stranger.map_or(Ok(()), |rank| Err(Error::NoSuchRank { rank, ranks }))
    }

    /// Where this rank's memory is.
    pub fn accounts(&self) -> Result<Accounts> {
        self.usable_ranks()?;
        Ok(self.access.with(Engine::accounts))
    }

    /// The part of this rank's memory that concerns `rank`.
    pub fn peer_accounts(&self, rank: usize) -> Result<PeerAccounts> {
        let key = Address::new(rank, 0).key(self.usable_ranks()?)?;
        Ok(self.access.with(|engine| engine.peer_accounts(key.rank())))
    }

    /// Panics unless this rank's credit, charges and queues add up, and returns its unspent credit
    /// at each rank. It is for the crate's own tests, and may change in any release.
    #[doc(hidden)]
    pub fn audit(&self) -> Vec<u64> {
        self.access.with(|engine| engine.audit())
    }

    /// Finishes the sends whose requests were dropped, and leaves the job.
    ///
    /// Messages already buffered can still be received. It [warns](Config::leak_warning) of messages
    /// that this rank never received, and of requests that it forgot. Dropping the endpoint does the
    /// rest, but can only warn of an error, and does not wait while a panic unwinds.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        self.close_in_place()
    }

    /// Closes the endpoint without moving it, after which it must be dropped. It is for the C library,
    /// whose progress callback calls the endpoint by its address, and may change in any release.
    #[doc(hidden)]
    #[track_caller]
    pub fn close_in_place(&self) -> Result<()> {
        let caller = Location::caller();
        if !self.is_inherited() {
            self.access.with(Engine::warn_of_leaks);
            self.access.with(Engine::warn_of_unread_cells);
        }
        self.finish(caller)
    }

    fn finish(&self, caller: Caller) -> Result<()> {
        self.is_closed.store(true, Relaxed);
        self.usable_ranks()?;
        self.access.with(|engine| {
            engine.count_leaks();
            engine.cancel_all(None, false);
        });
        self.block_until(&mut Settled::new(None), false, caller)?;
        self.access.with(|engine| engine.requests().lost_send())
    }
}

impl<T: Threading> Drop for Endpoint<T> {
    fn drop(&mut self) {
        if !*self.is_closed.get_mut()
            && !self.is_inherited()
            && !std::thread::panicking()
            && let Err(error) = self.finish(Location::caller())
        {
            warn(format_args!("rank {} could not finish its sends: {error}", self.rank));
        }
    }
}

impl<T: Threading> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("rank", &self.rank).field("ranks", &self.ranks).finish()
    }
}
