//! Every call that waits. Each also receives, so ranks that are all short of room all make room.

use std::time::{Duration, Instant};

use super::backoff::{Backoff, HEARTBEAT};
use super::delivery::Delivery;
use super::endpoint::Endpoint;
use super::outbox::Outbox;
use super::wake::Alarm;
use crate::error::{Error, Result};
use crate::segment::sys::coarse_millis;

impl<B: AsRef<[u8]>> Endpoint<B> {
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
        if self.outbox.write_single(dest, tag, (&[], bytes), || ()) {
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
            let left = timeout.map_or(HEARTBEAT, |timeout| {
                timeout.saturating_sub(start.get_or_insert_with(Instant::now).elapsed())
            });
            if left.is_zero() {
                return Ok(());
            }
            if moved > 0 {
                (backoff, alarm) = (Backoff::default(), None);
            } else if let Some(alarm) = alarm.take() {
                self.post_notice();
                self.member.renew_heartbeat(coarse_millis());
                alarm.wait(left.min(HEARTBEAT), self.pace.sleeps());
            } else if !backoff.snooze(&mut self.pace) {
                alarm = Some(self.arm(for_room));
            }
        }
    }

    /// Announces a sleep. If the next poll does nothing, it is safe to take it.
    pub(crate) fn arm(&mut self, for_room: bool) -> Alarm {
        self.inbox.look_everywhere();
        self.sleeper.arm(for_room || self.outbox.pending.len > 0, self.watcher.is_some())
    }
}

fn timed_out(timeout: Option<Duration>, what: String) -> Error {
    Error::Timeout { what, after: timeout.unwrap_or_default() }
}
