//! One rank's handle: attaching, the sends of its outbox, the descriptor, and leaving.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::backoff::Pace;
use super::inbox::Inbox;
use super::outbox::{Outbox, Rejected, Sent, Usage};
use super::reservation::Reservation;
use super::tasks::Tasks;
use super::wake::Sleeper;
use super::watcher::{Audience, Watcher};
use crate::config::Config;
use crate::error::{Result, warn};
use crate::segment::notices::NoticeWriter;
use crate::segment::{Member, Segment, sys};

/// One rank of a segment, sending and receiving fragments.
///
/// `B` is the kind of buffer that [`send`](Self::send) keeps while it is pending.
///
/// Every call that receives takes a *handler*, which borrows each [`Delivery`](super::Delivery)
/// in place, and an [`Outbox`] to reply with. A delivery whose handler panics is made again by
/// the next poll. A timeout of `None` waits for ever.
pub struct Endpoint<B: AsRef<[u8]> = Vec<u8>> {
    pub(crate) outbox: Outbox<B>,
    pub(super) inbox: Inbox,
    pub(super) sleeper: Sleeper,
    pub(super) watcher: Option<Watcher>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) pace: Pace,
    pub(crate) notice_writer: NoticeWriter,
    pub(crate) member: Arc<Member>,
}

impl Endpoint {
    /// Becomes `rank` of the segment, with `Vec<u8>` buffers. It does not wait for other ranks:
    /// what is sent to them is there when they attach.
    pub fn attach(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        Self::attach_with_buffers(segment, rank, config)
    }
}

impl<B: AsRef<[u8]>> Endpoint<B> {
    /// Like [`attach`](Endpoint::attach), for any kind of buffer, such as `Arc<[u8]>` or `&[u8]`.
    pub fn attach_with_buffers(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        let endpoint = Self::unannounced(segment, rank, config)?;
        endpoint.member.announce()?;
        Ok(endpoint)
    }

    pub(crate) fn unannounced(segment: &Segment, rank: usize, config: &Config) -> Result<Self> {
        config.check()?;
        let member = Arc::new(Member::claim(segment, rank)?);
        let light_fences = sys::enable_light_fences();
        Ok(Self {
            outbox: Outbox::new(&member, config, light_fences)?,
            inbox: Inbox::new(&member, light_fences),
            sleeper: Sleeper::new(&member, light_fences),
            watcher: None,
            tasks: Arc::new(Tasks::new()),
            pace: Pace::new(config.wait),
            notice_writer: NoticeWriter::default(),
            member,
        })
    }

    /// This endpoint's rank.
    pub fn rank(&self) -> usize {
        self.member.rank()
    }

    /// How many ranks the segment has.
    pub fn ranks(&self) -> usize {
        self.member.layout().ranks
    }

    /// The most bytes that one send can carry.
    pub fn fragment_size(&self) -> usize {
        self.member.layout().fragment_size()
    }

    /// How much of the pool and the pending queues is in use.
    pub fn usage(&mut self) -> Usage {
        self.outbox.usage()
    }

    /// See [`Outbox::allow_kernel_copy`].
    pub fn allow_kernel_copy(&self) -> Result<()> {
        self.outbox.allow_kernel_copy()
    }

    /// See [`Outbox::try_send`].
    #[inline]
    pub fn try_send(&mut self, dest: usize, tag: u8, bytes: &[u8]) -> Result<()> {
        self.outbox.try_send(dest, tag, bytes)
    }

    /// See [`Outbox::try_send_parts`].
    #[inline]
    pub fn try_send_parts(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        self.outbox.try_send_parts(dest, tag, header, payload)
    }

    /// See [`Outbox::send`].
    pub fn send(&mut self, dest: usize, tag: u8, buffer: B) -> Result<Sent, Rejected<B>> {
        self.outbox.send(dest, tag, buffer)
    }

    /// See [`Outbox::reserve`].
    pub fn reserve(&mut self, dest: usize, len: usize) -> Result<Reservation<'_, B>> {
        self.outbox.reserve(dest, len)
    }

    /// See [`Outbox::report_pending`].
    pub fn report_pending(&mut self, dest: usize, sends: u64, bytes: u64) -> Result<()> {
        self.outbox.report_pending(dest, sends, bytes)
    }

    /// Arms a descriptor for `poll`, `epoll` or an async runtime, and returns it.
    ///
    /// It is readable as soon as something has arrived, a receiver has made room or a rank has
    /// gone, and may be so for no reason. Then poll until that does nothing, and call this again.
    /// It is always the same descriptor. The first call starts a thread, which sleeps in this
    /// rank's place.
    pub fn watch(&mut self) -> Result<BorrowedFd<'_>> {
        self.begin_watch(Audience::Descriptor)?;
        self.post_notice();
        let arrived = (0..self.ranks()).any(|rank| self.has_arrival_from(rank));
        let now = self.outbox.look_for_room()? || self.outbox.retry()? > 0 || arrived;
        Ok(self.end_watch(now || self.outbox.loss.is_some()))
    }

    /// Has the next poll read every lane, whatever the doorbell says.
    pub(crate) fn look_everywhere(&mut self) {
        self.inbox.look_everywhere();
    }

    /// Announces a sleep for the watcher's thread. Look for work, then end the watch.
    pub(crate) fn begin_watch(&mut self, audience: Audience) -> Result<()> {
        self.member.require_unforked()?;
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => none.insert(Watcher::start(&self.member, &self.tasks)?),
        };
        watcher.end_at_timeout(self.sleeper.was_busy());
        if audience == Audience::Descriptor {
            watcher.clear();
        }
        self.inbox.look_everywhere();
        self.sleeper.announce(true);
        Ok(())
    }

    /// Makes the watch that has begun end within one heartbeat period, even if nothing happens.
    pub(crate) fn end_watch_soon(&self) {
        self.watcher.as_ref().expect("the watch has begun").end_at_timeout(true);
    }

    pub(crate) fn end_watch(&self, found_work: bool) -> BorrowedFd<'_> {
        self.watcher.as_ref().expect("the watch has begun").signal(found_work)
    }

    pub(crate) fn end_watch_for_tasks(&self, found_work: bool) {
        self.watcher.as_ref().expect("the watch has begun").signal_tasks(found_work);
    }
}

impl<B: AsRef<[u8]>> Drop for Endpoint<B> {
    fn drop(&mut self) {
        if self.member.require_unforked().is_err() {
            return;
        }
        // Whatever cannot go now is counted below.
        let _ = self.outbox.retry();
        self.recall_reply_buffers();
        let (rank, lost) = (self.rank(), self.outbox.pending.len);
        if lost > 0 {
            warn(format_args!("rank {rank} discards {lost} pending sends: flush before leaving"));
        }
        self.member.leave();
        for link in &self.outbox.links {
            link.waker.sent();
        }
    }
}

impl<B: AsRef<[u8]>> fmt::Debug for Endpoint<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("rank", &self.rank())
            .field("outbox", &self.outbox)
            .finish()
    }
}
