//! Receiving without sleeping: the poll, and the short ways round it.

use super::inlet::Flow;
use super::{Delivery, Endpoint, Outbox};
use crate::error::{Error, Result};
use crate::segment::memory::AtomicU64;

impl<B: AsRef<[u8]>> Endpoint<B> {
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
    pub(super) fn post_notice(&mut self) {
        if self.notice_writer.is_due() {
            let sent = self.outbox.links.iter().map(|link| u64::from(link.lane.mark().to_cursor()));
            let activity = self.inbox.progress() + sent.sum::<u64>();
            self.notice_writer.post(&self.member, activity, std::iter::empty());
        }
    }

    #[inline(always)]
    pub(super) fn poll_all(
        &mut self,
        mut handler: impl FnMut(&mut Outbox<B>, Delivery<'_>),
    ) -> Result<usize> {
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

    /// A rank that turns to receive ends its streams of sends.
    #[inline(always)]
    fn end_runs(&mut self) {
        for &source in self.inbox.hot() {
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

    /// The same for deliveries of any size, which may be there already. If any were taken, it
    /// returns their sender.
    #[inline(always)]
    pub(crate) fn read_lane(
        &mut self,
        wanted: Option<usize>,
        mut take: impl FnMut(Delivery<'_>) -> Flow,
    ) -> Option<usize> {
        if !self.may_catch() {
            return None;
        }
        let (source, taken) = self.inbox.read_lane(
            wanted,
            self.pace.spins(),
            &mut self.outbox,
            #[inline(always)]
            |_, delivery| take(delivery),
        )?;
        if taken > 1 {
            self.sleeper.received(taken - 1);
        }
        (taken > 0).then_some(source)
    }

    /// The same, where the delivery stays in its lane, to be read before any other. It spins only if it
    /// `may_wait`.
    #[inline(always)]
    pub(crate) fn peek<T>(
        &mut self,
        wanted: Option<usize>,
        may_wait: bool,
        look: impl FnMut(Delivery<'_>) -> Option<T>,
    ) -> Option<T> {
        let spins = if may_wait { self.pace.spins() } else { 0 };
        self.may_catch().then(|| self.inbox.peek((wanted, spins), &mut self.outbox, look))?
    }

    /// Whether a poll would do nothing, for a caller who has no pending sends. If so, this counts as one.
    #[inline(always)]
    pub(crate) fn is_quiet(&mut self) -> bool {
        self.inbox.is_quiet()
    }

    #[inline(always)]
    pub(crate) fn idle_words(&self) -> impl Iterator<Item = Option<(&AtomicU64, u64)>> {
        self.inbox.idle_words()
    }

    /// Among more ranks than CPUs, lets `source` run, a few times for each count of `turns`. False
    /// if a poll is due instead.
    ///
    /// After a switch every page is cold, so looking at one lane is much cheaper than a poll.
    #[cold]
    pub(crate) fn give_way(&mut self, source: usize, turns: &mut u32) -> bool {
        *turns += 1;
        let is_hot = self.inbox.hot().contains(&source);
        is_hot && !self.has_arrival_from(source) && self.pace.yield_in_crowd(*turns)
    }

    /// Whether a poll is likely to find something in a lane that a short way for `wanted` skips.
    #[inline(always)]
    pub(crate) fn has_arrival_besides(&self, wanted: Option<usize>) -> bool {
        self.inbox.has_arrival_besides(wanted)
    }

    pub(crate) fn has_arrival_from(&self, source: usize) -> bool {
        self.inbox.has_arrival_from(source)
    }
}
