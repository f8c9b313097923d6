//! One rank's handle: polling, and every call that waits.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::{Backoff, PULSE, Pace};
use super::inbox::Inbox;
use super::inlet::Flow;
use super::wake::{Alarm, Sleeper};
use super::watcher::Watcher;
use super::{Delivery, Outbox, Rejected, Reservation, Sent, Usage};
use crate::config::Config;
use crate::error::{Error, Result, warn};
use crate::segment::bulletin::Bulletin;
use crate::segment::{Member, Segment, sys};

/// One rank of a segment, sending and receiving fragments.
///
/// `B` is the kind of buffer that [`send`](Self::send) keeps while it is pending.
///
/// Every call that receives takes a *handler*, which is lent each [`Delivery`] in place, and an
/// [`Outbox`] to reply with. A delivery whose handler panics is made again by the next poll.
/// A timeout of `None` waits for ever.
pub struct Endpoint<B: AsRef<[u8]> = Vec<u8>> {
    pub(crate) outbox: Outbox<B>,
    inbox: Inbox,
    sleeper: Sleeper,
    watcher: Option<Watcher>,
    pub(crate) pace: Pace,
    pub(crate) bulletin: Bulletin,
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
        endpoint.member.announce();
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
            pace: Pace::new(config.wait),
            bulletin: Bulletin::default(),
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

    /// Sends `bytes` to rank `dest`, waiting for room and receiving meanwhile.
    ///
    /// If it fails, nothing was sent. A send that has begun to go [in pieces](Outbox::try_send)
    /// when time runs out counts as sent, and later polls finish it.
    #[inline(always)]
    pub fn send_blocking(
        &mut self,
        dest: usize,
        tag: u8,
        bytes: &[u8],
        timeout: Option<Duration>,
        handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<()> {
        if self.outbox.write_single(dest, tag, &[], bytes) {
            return Ok(());
        }
        self.send_any(dest, tag, bytes, timeout, handler)
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        dest: usize,
        tag: u8,
        bytes: &[u8],
        timeout: Option<Duration>,
        handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<()> {
        let mut accepted = self.outbox.write_any(dest, tag, &[], bytes)?;
        if accepted && !self.outbox.has_pending(dest) {
            return Ok(());
        }
        self.block(timeout, true, handler, |outbox, _| {
            accepted = accepted || outbox.write(dest, tag, &[], bytes)?;
            Ok(accepted && !outbox.has_pending(dest))
        })?;
        // A send that has begun to go in pieces cannot be called back, and later polls finish it.
        if accepted { Ok(()) } else { Err(timed_out(timeout, format!("room at rank {dest}"))) }
    }

    /// Retries pending sends and delivers what has arrived, without waiting.
    ///
    /// It returns how many entries it moved in either direction, and zero only if it did nothing.
    /// One poll takes a bounded batch from each sender, so more may be ready.
    ///
    /// If a rank has gone with sends to it pending, they are discarded, and one poll, wait or flush
    /// fails to say so.
    #[inline]
    pub fn poll(&mut self, handler: impl FnMut(&mut Outbox<B>, Delivery<'_>)) -> Result<usize> {
        self.outbox.report_loss()?;
        let moved = self.poll_all(handler)?;
        if self.inbox.is_rare_poll() {
            self.post_notice();
        }
        Ok(moved)
    }

    /// Tells observers how long it is since anything moved.
    #[inline(never)]
    fn post_notice(&mut self) {
        if self.bulletin.is_due() {
            let sent = self.outbox.links.iter().map(|link| u64::from(link.lane.mark().to_cursor()));
            self.bulletin.post(&self.member, self.inbox.progress() + sent.sum::<u64>(), &[]);
        }
    }

    #[inline(always)]
    fn poll_all(&mut self, mut handler: impl FnMut(&mut Outbox<B>, Delivery<'_>)) -> Result<usize> {
        self.poll_with(
            #[inline(always)]
            |outbox, delivery| {
                handler(outbox, delivery);
                Flow::Continue
            },
        )
    }

    /// A poll whose handler can refuse a delivery.
    #[inline(always)]
    pub(crate) fn poll_with(
        &mut self,
        mut handler: impl FnMut(&mut Outbox<B>, Delivery<'_>) -> Flow,
    ) -> Result<usize> {
        if self.outbox.lineage.has_forked() {
            return Err(Error::Forked);
        }
        let published = if self.outbox.pending.len > 0 { self.outbox.retry()? } else { 0 };
        let read = self.inbox.poll(&mut self.outbox, &mut handler)?;
        if read > 0 {
            self.sleeper.received(read);
            self.end_runs();
        }
        Ok(published + read)
    }

    /// A rank that turns to receive is not streaming.
    #[inline(always)]
    fn end_runs(&mut self) {
        for &source in self.inbox.watched() {
            self.outbox.links[source].lane.run = 0;
        }
    }

    #[inline(always)]
    fn may_catch(&mut self) -> bool {
        self.end_runs();
        if self.outbox.pending.len > 0 || self.outbox.lineage.has_forked() {
            return false;
        }
        // Counted ahead, since what follows an arrival adds to latency.
        self.sleeper.received(1);
        true
    }

    /// The short way to wait for a small delivery. If it returns `None`, a poll must follow.
    #[inline(always)]
    pub(crate) fn catch<T>(
        &mut self,
        take: impl FnOnce(&mut Outbox<B>, Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        if !self.may_catch() {
            return None;
        }
        self.inbox.catch(
            self.pace.spins(),
            #[inline(always)]
            |delivery| take(&mut self.outbox, delivery),
        )
    }

    /// The same for deliveries of any size, which may be there already. It returns how many were
    /// taken.
    #[inline(always)]
    pub(crate) fn skim(
        &mut self,
        wanted: Option<usize>,
        take: impl FnMut(Delivery<'_>) -> Flow,
    ) -> usize {
        if self.may_catch() { self.inbox.skim(wanted, self.pace.spins(), take) } else { 0 }
    }

    /// Among more ranks than CPUs, lets `source` run, a few times for each count of `turns`. False
    /// if a poll is due instead.
    ///
    /// After a switch every page is cold, so looking at one lane is much cheaper than a poll.
    #[cold]
    pub(crate) fn give_way(&mut self, source: usize, turns: &mut u32) -> bool {
        *turns += 1;
        let is_watched = self.inbox.watched().contains(&source);
        is_watched && !self.has_arrival_from(source) && self.pace.yield_in_crowd(*turns)
    }

    /// Polls until a poll does something, and returns its count, or zero if time runs out.
    #[inline(always)]
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        mut handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<usize> {
        let caught = timeout != Some(Duration::ZERO)
            && self
                .catch(
                    #[inline(always)]
                    |outbox, delivery| {
                        handler(outbox, delivery);
                        Some(())
                    },
                )
                .is_some();
        if caught { Ok(1) } else { self.keep_waiting(timeout, handler) }
    }

    #[inline(never)]
    fn keep_waiting(
        &mut self,
        timeout: Option<Duration>,
        handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<usize> {
        let mut moved = 0;
        self.block(timeout, false, handler, |outbox, count| {
            moved = count;
            if count == 0 { outbox.report_loss().map(|()| false) } else { Ok(true) }
        })?;
        Ok(moved)
    }

    /// Arms a descriptor for `poll`, `epoll` or an async runtime, and returns it.
    ///
    /// It is readable as soon as something has arrived, a receiver has made room or a rank has
    /// gone, and may be so for no reason. Then poll until that does nothing, and call this again.
    /// It is always the same descriptor. The first call starts a thread, which sleeps in this
    /// rank's place.
    pub fn watch(&mut self) -> Result<BorrowedFd<'_>> {
        self.begin_watch(true)?;
        let arrived = (0..self.ranks()).any(|rank| self.has_arrival_from(rank));
        let now = self.outbox.look_for_room()? || self.outbox.retry()? > 0 || arrived;
        Ok(self.end_watch(now || self.outbox.loss.is_some()))
    }

    /// Clears the descriptor and announces a sleep. Look for work, then call `end_watch`.
    pub(crate) fn begin_watch(&mut self, for_room: bool) -> Result<()> {
        self.member.require_unforked()?;
        match &self.watcher {
            Some(watcher) => watcher.clear(),
            None => self.watcher = Some(Watcher::start(&self.member)?),
        }
        self.inbox.look_everywhere();
        self.sleeper.announce(for_room);
        Ok(())
    }

    pub(crate) fn end_watch(&self, found_work: bool) -> BorrowedFd<'_> {
        self.watcher.as_ref().expect("the watch has begun").signal(found_work)
    }

    /// Waits, receiving meanwhile, until every send accepted so far has been received.
    ///
    /// Then nothing is pending and every fragment is back in the pool.
    pub fn flush(
        &mut self,
        timeout: Option<Duration>,
        handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<()> {
        let mut behind = None;
        self.block(timeout, true, handler, |outbox, _| {
            behind = outbox.first_unflushed()?;
            Ok(behind.is_none())
        })?;
        behind.map_or(Ok(()), |rank| Err(timed_out(timeout, format!("rank {rank} to receive"))))
    }

    /// [Flushes](Self::flush), then tells the other ranks that this one is gone.
    ///
    /// To keep the endpoint in case of a timeout, flush first. Merely dropping an endpoint leaves
    /// what is in the lanes to be received, and warns of pending sends that it must discard.
    pub fn close(
        mut self,
        timeout: Option<Duration>,
        handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<()> {
        self.flush(timeout, handler)
    }

    /// Polls until `done`, which is told what each poll moved, or until time runs out.
    #[inline(always)]
    fn block(
        &mut self,
        timeout: Option<Duration>,
        for_room: bool,
        mut handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
        mut done: impl FnMut(&mut Outbox<B>, usize) -> Result<bool>,
    ) -> Result<()> {
        let (mut backoff, mut alarm) = (Backoff::default(), None::<Alarm>);
        // The clock is first read when spinning has failed.
        let mut start = None;
        loop {
            let moved = self.poll_all(&mut handler)?;
            if done(&mut self.outbox, moved)? {
                return Ok(());
            }
            if moved == 0 && alarm.is_none() && backoff.is_spinning(&self.pace) {
                continue;
            }
            let left = timeout.map_or(PULSE, |timeout| {
                timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed())
            });
            if left.is_zero() {
                return Ok(());
            }
            if moved > 0 {
                (backoff, alarm) = (Backoff::default(), None);
            } else if let Some(alarm) = alarm.take() {
                self.post_notice();
                alarm.wait(left.min(PULSE), self.pace.sleeps());
            } else if !backoff.snooze(&mut self.pace) {
                alarm = Some(self.arm(for_room));
            }
        }
    }

    pub(crate) fn has_arrival_from(&self, source: usize) -> bool {
        self.inbox.has_arrival_from(source)
    }

    /// Announces a sleep. If the next poll does nothing, it is safe to take it.
    pub(crate) fn arm(&mut self, for_room: bool) -> Alarm {
        self.inbox.look_everywhere();
        self.sleeper.arm(for_room || self.outbox.pending.len > 0)
    }
}

fn timed_out(timeout: Option<Duration>, what: String) -> Error {
    Error::Timeout { what, after: timeout.unwrap_or_default() }
}

impl<B: AsRef<[u8]>> Drop for Endpoint<B> {
    fn drop(&mut self) {
        if self.member.require_unforked().is_err() {
            return;
        }
        // Whatever cannot go now is counted below.
        let _ = self.outbox.retry();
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
