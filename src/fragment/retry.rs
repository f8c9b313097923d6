//! Seeing accepted sends through: queueing and retrying them, and learning that all were received.

use super::link::Route;
use super::outbox::Outbox;
use super::pending::{Send, Source};
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::segment::counters::{count_sends, uncount_sends};

impl<B: AsRef<[u8]>> Outbox<B> {
    #[cold]
    pub(super) fn prepare_stage(&mut self, len: usize) -> Result<()> {
        self.stage.clear();
        let no_memory = |_| Error::OutOfMemory { what: "a copy of a fragment" };
        self.stage.try_reserve_exact(self.max_len).map_err(no_memory)?;
        self.stage.resize(len, 0);
        Ok(())
    }

    #[cold]
    pub(super) fn enqueue_stage(&mut self, dest: usize, tag: u8, len: usize) {
        self.stage.truncate(len);
        let copy = std::mem::take(&mut self.stage);
        self.enqueue(dest, tag, Source::Staged(copy), len);
        // The send is accepted. The next poll meets any error again, and reports it.
        let _ = self.retry_one(dest);
    }

    pub(super) fn enqueue(&mut self, dest: usize, tag: u8, source: Source<B>, len: usize) {
        let link = &mut self.links[dest];
        self.pending.push(&mut link.queue, tag, source, len);
        count_sends(&link.lane.counters, &self.totals, 1, len as u64);
        self.backlogged.insert(dest);
    }

    /// Retries every pending queue, and returns the number of entries published.
    #[inline(never)]
    pub(super) fn retry(&mut self) -> Result<usize> {
        let mut published = 0;
        for at in (0..self.backlogged.len()).rev() {
            let dest = self.backlogged[at];
            published += self.retry_one(dest).or_else(|error| self.give_up(dest, error))?;
            if self.links[dest].queue.is_empty() {
                self.backlogged.remove_at(at);
            }
        }
        Ok(published)
    }

    pub(super) fn retry_one(&mut self, dest: usize) -> Result<usize> {
        let mut published = 0;
        while let Some(send) = self.pending.front(&self.links[dest].queue) {
            let (len, begun) = (send.bytes().len(), send.sent > 0);
            let route = if begun {
                self.route(dest, 0)?.map(|_| Route::Pieces)
            } else {
                self.route(dest, len)?
            };
            let Some(route) = route else { break };
            published += 1;
            if self.advance_front(dest, len, route)
                && let Some(send) = self.dequeue(dest)
                && let Source::Staged(copy) = send.source
            {
                self.stage = copy;
            }
        }
        Ok(published)
    }

    fn dequeue(&mut self, dest: usize) -> Option<Send<B>> {
        let link = &mut self.links[dest];
        let send = self.pending.pop(&mut link.queue)?;
        uncount_sends(&link.lane.counters, &self.totals, 1, send.len as u64);
        Some(send)
    }

    /// Publishes one entry of the oldest pending send. True if that was its last.
    fn advance_front(&mut self, dest: usize, len: usize, route: Route) -> bool {
        let link = &mut self.links[dest];
        let send = self.pending.front(&link.queue).expect("the caller saw it");
        let (tag, bytes) = (send.tag, &send.bytes()[..len]);
        match route {
            Route::Inline => copy(&mut link.lane.inline(len), bytes),
            Route::Fragment(class) => copy(&mut self.pool.next_free(class, len), bytes),
            Route::Pieces => {
                send.sent += link.publish_piece(tag, &bytes[send.sent..]);
                return send.sent == len;
            }
        }
        self.publish(dest, tag, len, route);
        true
    }

    /// Discards the pending sends of a destination that is gone, so that the others can go on.
    #[cold]
    fn give_up(&mut self, dest: usize, error: Error) -> Result<usize> {
        if self.member.require(dest).is_ok() {
            return Err(error);
        }
        while self.dequeue(dest).is_some() {}
        self.loss.get_or_insert(error);
        Ok(0)
    }

    #[inline(always)]
    pub(super) fn report_loss(&mut self) -> Result<()> {
        if self.loss.is_none() { Ok(()) } else { self.loss.take().map_or(Ok(()), Err) }
    }

    /// Whether any destination has read more than was known.
    pub(super) fn look_for_room(&mut self) -> Result<bool> {
        let mut found = false;
        for link in self
            .links
            .iter_mut()
            .filter(|link| !link.lane.is_drained() && link.lane.news().is_some())
        {
            link.refresh(&mut self.pool)?;
            found = true;
        }
        Ok(found)
    }

    /// The first destination that has yet to receive something. When only ranks that have gone are
    /// left, it fails for one of them.
    pub(super) fn first_unflushed(&mut self) -> Result<Option<usize>> {
        let mut lost = None;
        for (rank, link) in self.links.iter_mut().enumerate() {
            if link.is_flushed() {
                continue;
            }
            link.check_on(&self.member)?;
            // In this order: a rank that has gone had published its last cursor.
            let gone = self.member.require(rank).err();
            link.refresh(&mut self.pool)?;
            match gone {
                _ if link.is_flushed() => {}
                None => return Ok(Some(rank)),
                gone => lost = lost.or(gone),
            }
        }
        self.loss.take().or(lost).map_or(Ok(None), Err)
    }
}
