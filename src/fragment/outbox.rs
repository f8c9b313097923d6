//! The sending half of an endpoint: every send that does not wait.

use std::fmt;
use std::sync::Arc;

use super::link::{Link, Route};
use super::pending::{Pending, Source};
use super::pool::Pool;
use super::ranks::RankSet;
use super::slot::{INLINE_MAX, Kind, SINGLE_MAX};
use super::{Rejected, Sent, Usage};
use crate::config::Config;
use crate::copy::{copy, copy_fresh, gather_long};
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::sys::Lineage;
use crate::segment::tally::{Tally, count_sends, pair};

/// The sends that never wait. A handler is lent one, so that it can reply.
///
/// A handler cannot make a blocking send, which could deadlock, because there is none here:
///
/// ```compile_fail,E0599
/// # fn f(endpoint: &mut shmfifo::fragment::Endpoint) {
/// endpoint.poll(|outbox, got| {
///     outbox.send_blocking(got.source, 0, b"reply", None, |_, _| {});
/// });
/// # }
/// ```
pub struct Outbox<B = Vec<u8>> {
    pub(super) links: Box<[Link]>,
    pub(super) pool: Pool,
    pub(super) pending: Pending<B>,
    /// Destinations that may have pending sends.
    pub(super) backlogged: RankSet,
    /// Destinations that may hold fragments.
    holders: RankSet,
    /// The buffer for the next staged copy.
    pub(super) stage: Vec<u8>,
    /// Why pending sends were discarded, until the user has been told.
    pub(super) loss: Option<Error>,
    max_len: usize,
    pub(super) totals: Tally,
    pub(super) lineage: Lineage,
    pub(super) member: Arc<Member>,
}

/// A place for `len` bytes, good until the next send.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    dest: usize,
    pub(crate) len: usize,
    route: Route,
}

impl<B: AsRef<[u8]>> Outbox<B> {
    pub(super) fn new(member: &Arc<Member>, config: &Config, light_fences: bool) -> Result<Self> {
        let ranks = member.layout().ranks;
        Ok(Self {
            links: (0..ranks).map(|rank| Link::new(member, rank, light_fences)).collect(),
            pool: Pool::new(member),
            pending: Pending::new(config.pending_limit, ranks)?,
            backlogged: RankSet::new(ranks),
            holders: RankSet::new(ranks),
            stage: Vec::new(),
            loss: None,
            lineage: member.lineage,
            max_len: member.layout().fragment_size(),
            totals: Tally::totals(member),
            member: Arc::clone(member),
        })
    }

    /// Sends `bytes` to rank `dest` if there is room now, and otherwise reports [`Error::Full`].
    ///
    /// Earlier pending sends to `dest` are retried first, and are never overtaken.
    ///
    /// If other ranks hold every fragment that would do, the bytes are copied and become the one
    /// pending send to `dest`, which later polls pass through the lane in pieces. So whether there
    /// is room depends on `dest` alone.
    #[inline]
    pub fn try_send(&mut self, dest: usize, tag: u8, bytes: &[u8]) -> Result<()> {
        self.try_send_parts(dest, tag, &[], bytes)
    }

    /// Like [`try_send`](Self::try_send), for `header` followed by `payload`.
    #[inline]
    pub fn try_send_parts(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        let sent = self.write(dest, tag, header, payload)?;
        if sent { Ok(()) } else { Err(Error::Full { rank: dest }) }
    }

    /// Sends `buffer` now if there is room, and otherwise keeps it, uncopied, in the pending queue.
    ///
    /// Any poll, wait or flush retries it, as does any send to `dest`. The buffer is dropped once
    /// its bytes are in the lane. At the [pending limit](Config::pending_limit), or on any other
    /// error, it comes back.
    pub fn send(&mut self, dest: usize, tag: u8, buffer: B) -> Result<Sent, Rejected<B>> {
        let bytes = buffer.as_ref();
        let error = match self.make_room(dest, bytes.len()) {
            Ok(Some(route @ (Route::Inline | Route::Fragment(_)))) => {
                self.put(dest, tag, bytes.len(), route, |to| copy(to, bytes));
                return Ok(Sent::Now);
            }
            Ok(_) if self.pending.has_room(&self.links[dest].queue) => {
                let len = bytes.len();
                self.enqueue(dest, tag, Source::Caller(buffer), len);
                return Ok(Sent::Pending);
            }
            Ok(_) => Error::PendingFull { rank: dest, limit: self.pending.limit },
            Err(error) => error,
        };
        Err(Rejected { error, buffer })
    }

    /// For a caller with queues of its own: says how many sends to `dest` wait there now, and their
    /// bytes, so that [`inspect`](crate::inspect) counts them as pending.
    pub fn report_pending(&mut self, dest: usize, sends: u64, bytes: u64) -> Result<()> {
        self.member.require_unforked()?;
        let ranks = self.links.len();
        let link = self.links.get_mut(dest).ok_or(Error::NoSuchRank { rank: dest, ranks })?;
        let (old_sends, old_bytes) = std::mem::replace(&mut link.backlog, (sends, bytes));
        let change = (sends.wrapping_sub(old_sends), bytes.wrapping_sub(old_bytes));
        count_sends(&link.lane.tally, &self.totals, change.0, change.1);
        Ok(())
    }

    /// Sends `header` followed by `payload`. False if there is no room.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<bool> {
        Ok(self.write_single(dest, tag, header, payload)
            || self.write_any(dest, tag, header, payload)?)
    }

    /// The short way, for what fits one slot that is known to be free.
    #[inline(always)]
    pub(crate) fn write_single(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> bool {
        let len = header.len() + payload.len();
        let Some(link) = self.links.get_mut(dest) else { return false };
        if len > SINGLE_MAX
            || !link.queue.is_empty()
            || !link.lane.has_room(len)
            || self.lineage.has_forked()
        {
            return false;
        }
        gather(&mut link.lane.inline(len), header, payload);
        link.publish_single(tag, len);
        true
    }

    /// The same for what fits the slots that are known to be free, after a short header.
    #[inline(always)]
    pub(crate) fn write_slots(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> bool {
        let len = header.len() + payload.len();
        let Some(link) = self.links.get_mut(dest) else { return false };
        let parts = SINGLE_MAX.checked_sub(header.len()).and_then(|n| payload.split_at_checked(n));
        let Some((start, rest)) = parts else { return false };
        if !link.queue.is_empty() || !link.lane.has_room(len) || self.lineage.has_forked() {
            return false;
        }
        {
            let bytes = &mut *link.lane.inline(len);
            let (first, others) = bytes.split_at_mut(SINGLE_MAX);
            // The reader polls the first slot, and would take it back while we wrote the others.
            copy(others, rest);
            gather(first, header, start);
        }
        link.publish(tag, len, Kind::Inline);
        true
    }

    #[inline(never)]
    pub(super) fn write_any(
        &mut self,
        dest: usize,
        tag: u8,
        header: &[u8],
        payload: &[u8],
    ) -> Result<bool> {
        if self.write_slots(dest, tag, header, payload) {
            return Ok(true);
        }
        let streaming = self.streams(dest, payload.len());
        self.write_with(dest, tag, header.len() + payload.len(), |to| {
            gather_long(to, header, payload, streaming);
        })
    }

    /// Sends the `len` bytes that `fill` writes. False if there is no room.
    #[inline(always)]
    fn write_with(
        &mut self,
        dest: usize,
        tag: u8,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<bool> {
        let Some(route) = self.make_room(dest, len)? else { return Ok(false) };
        if let Route::Pieces = route {
            self.prepare_stage(len)?;
        }
        self.put(dest, tag, len, route, fill);
        Ok(true)
    }

    /// Finds room for `len` bytes or, for a caller who can cut them up, for as many as depend on
    /// `dest` alone. That is never less than the most that is inline.
    #[inline(always)]
    pub(crate) fn find_room(&mut self, dest: usize, len: usize) -> Result<Option<Room>> {
        let len = len.min(self.max_len);
        Ok(match self.route(dest, len)? {
            Some(Route::Pieces) => {
                self.route(dest, INLINE_MAX)?.map(|route| Room { dest, len: INLINE_MAX, route })
            }
            route => route.map(|route| Room { dest, len, route }),
        })
    }

    /// Sends what `fill` writes to the room that was just found.
    #[inline(always)]
    pub(crate) fn fill(&mut self, room: Room, tag: u8, fill: impl FnOnce(&mut [u8])) {
        self.put(room.dest, tag, room.len, room.route, fill);
    }

    #[inline(always)]
    fn put(
        &mut self,
        dest: usize,
        tag: u8,
        len: usize,
        route: Route,
        fill: impl FnOnce(&mut [u8]),
    ) {
        match route {
            Route::Inline => fill(&mut self.links[dest].lane.inline(len)),
            Route::Fragment(class) => fill(&mut self.pool.next_free(class, len)),
            Route::Pieces => fill(&mut self.stage),
        }
        self.publish(dest, tag, len, route);
    }

    /// Sends the first `len` bytes of the place that `route` leads to.
    #[inline(always)]
    pub(super) fn publish(&mut self, dest: usize, tag: u8, len: usize, route: Route) {
        match route {
            Route::Inline => self.links[dest].publish(tag, len, Kind::Inline),
            Route::Fragment(class) => {
                self.links[dest].publish_fragment(&mut self.pool, class, tag, len);
                self.holders.insert(dest);
            }
            Route::Pieces => self.enqueue_stage(dest, tag, len),
        }
    }

    #[cold]
    pub(super) fn prepare_stage(&mut self, len: usize) -> Result<()> {
        self.stage.clear();
        let no_memory = |_| Error::OutOfMemory { what: "a copy of a fragment" };
        self.stage.try_reserve_exact(self.max_len).map_err(no_memory)?;
        self.stage.resize(len, 0);
        Ok(())
    }

    #[cold]
    fn enqueue_stage(&mut self, dest: usize, tag: u8, len: usize) {
        self.stage.truncate(len);
        let copy = std::mem::take(&mut self.stage);
        self.enqueue(dest, tag, Source::Staged(copy), len);
        // The send is accepted. The next poll meets any error again, and reports it.
        let _ = self.retry_one(dest);
    }

    fn enqueue(&mut self, dest: usize, tag: u8, source: Source<B>, len: usize) {
        let link = &mut self.links[dest];
        self.pending.push(&mut link.queue, tag, source, len);
        count_sends(&link.lane.tally, &self.totals, 1, len as u64);
        self.backlogged.insert(dest);
    }

    /// Checks a new send, lets pending ones go first, and finds it a route if there is one now.
    #[inline(always)]
    pub(super) fn make_room(&mut self, dest: usize, len: usize) -> Result<Option<Route>> {
        if dest >= self.links.len() {
            return Err(Error::NoSuchRank { rank: dest, ranks: self.links.len() });
        }
        if len > self.max_len {
            return Err(Error::TooLong { len, max: self.max_len });
        }
        if !self.links[dest].queue.is_empty() {
            self.retry_one(dest)?;
            if !self.links[dest].queue.is_empty() {
                return Ok(None);
            }
        }
        self.route(dest, len)
    }

    #[inline(always)]
    pub(super) fn route(&mut self, dest: usize, len: usize) -> Result<Option<Route>> {
        if self.lineage.has_forked() {
            return Err(Error::Forked);
        }
        match self.links[dest].route(&self.pool, len) {
            None => self.route_or_stall(dest, len),
            known => Ok(known),
        }
    }

    #[inline(never)]
    fn route_or_stall(&mut self, dest: usize, len: usize) -> Result<Option<Route>> {
        let route = self.reclaim_and_route(dest, len);
        self.links[dest].lane.tally.stall(pair::NO_ROOM, matches!(route, Ok(None)));
        route
    }

    /// Cursors are read only here, when what is known does not suffice.
    #[inline]
    fn reclaim_and_route(&mut self, dest: usize, len: usize) -> Result<Option<Route>> {
        self.member.require(dest)?;
        let link = &mut self.links[dest];
        link.refresh_for(len, &mut self.pool)?;
        let route = link.route(&self.pool, len);
        if route.is_none() {
            link.check_on(&self.member)?;
            self.member.require(dest)?;
        }
        if route.is_some() || len <= INLINE_MAX || !link.lane.has_room(0) {
            return Ok(route);
        }
        self.reclaim_from_others(dest)?;
        let link = &self.links[dest];
        // A destination that holds a fragment will return it; one that holds none cannot help.
        Ok(link.route(&self.pool, len).or(link.holding.is_empty().then_some(Route::Pieces)))
    }

    fn reclaim_from_others(&mut self, dest: usize) -> Result<()> {
        for at in (0..self.holders.len()).rev() {
            let rank = self.holders[at];
            let link = &mut self.links[rank];
            if rank != dest {
                link.reclaim(&mut self.pool, &self.member)?;
            }
            if link.holding.is_empty() {
                self.holders.remove_at(at);
            }
        }
        Ok(())
    }

    /// Fails if `dest` could never read what it has been sent. Only the sender can tell.
    pub(crate) fn require_intact(&self, dest: usize) -> Result<()> {
        let link = &self.links[dest];
        if link.lane.is_drained() { Ok(()) } else { link.require_intact() }
    }

    /// Whether a send to `dest` is accepted but not yet wholly in the lane.
    #[inline(always)]
    pub(crate) fn has_pending(&self, dest: usize) -> bool {
        !self.links[dest].queue.is_empty()
    }

    /// Whether several entries have gone to `dest` since anything was received.
    #[inline]
    pub(crate) fn is_streaming(&self, dest: usize) -> bool {
        self.links[dest].lane.is_streaming()
    }

    /// Whether `len` bytes for `dest` should bypass the caches.
    #[inline]
    pub(crate) fn streams(&self, dest: usize, len: usize) -> bool {
        self.links.get(dest).is_some_and(|link| link.streams(len))
    }

    pub(crate) fn fragments_held_by(&self, rank: usize) -> usize {
        self.links[rank].holding.count()
    }

    /// Wakes `rank` if it sleeps.
    pub(crate) fn wake(&self, rank: usize) {
        self.links[rank].waker.sent();
    }

    pub(super) fn usage(&mut self) -> Usage {
        for link in self.links.iter_mut().filter(|link| !link.holding.is_empty()) {
            // Behind a damaged cursor the fragments stay held, which is the truth.
            let _ = link.reclaim(&mut self.pool, &self.member);
        }
        let (fragments, fragments_held, most_fragments_held) = self.pool.usage();
        Usage {
            fragments,
            fragments_held,
            most_fragments_held,
            pending: self.pending.len,
            most_pending: self.pending.most,
        }
    }
}

#[inline(always)]
fn gather(to: &mut [u8], header: &[u8], payload: &[u8]) {
    let (first, second) = to.split_at_mut(header.len());
    copy(first, header);
    copy_fresh(second, payload);
}

impl<B> fmt::Debug for Outbox<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let behind = self.links.iter().enumerate().filter(|(_, link)| !link.lane.is_drained());
        let state = behind.map(|(rank, link)| {
            (rank, format!("{} fragments held, {} pending", link.holding.count(), link.queue.len()))
        });
        f.debug_map().entries(state).finish()
    }
}
