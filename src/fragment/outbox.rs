//! The sending half of an endpoint: every send that does not wait.

use std::fmt;
use std::sync::Arc;

use super::link::{Link, Route};
use super::pending::{Pending, Source};
use super::pool::Pool;
use super::ranks::RankSet;
use super::ways::LEAST_LONG;
use crate::config::Config;
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::counters::{CounterRow, count_sends};
use crate::segment::sys::Lineage;

/// What became of a [`send`](Outbox::send) that was accepted.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sent {
    /// It is in the lane.
    Now,
    /// It is in the pending queue.
    Pending,
}

/// A [`send`](Outbox::send) that was not accepted.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Rejected<B> {
    /// Why not.
    pub error: Error,
    /// The caller's buffer.
    pub buffer: B,
}

impl<B> fmt::Debug for Rejected<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<B> From<Rejected<B>> for Error {
    fn from(rejected: Rejected<B>) -> Self {
        rejected.error
    }
}

/// How much of a rank's pool and pending queues is in use.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The fragments that the pool has in all.
    pub fragments: usize,
    /// Those that receivers have not returned. The few that a message endpoint leaves with its peers
    /// for their answers do not count.
    pub fragments_held: usize,
    /// The most that were ever out of the pool.
    pub most_fragments_held: usize,
    /// The sends in the pending queues.
    pub pending: usize,
    /// The most that were ever there.
    pub most_pending: usize,
}

/// The sends that never wait. A handler borrows one, so that it can reply.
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
    pub(super) holders: RankSet,
    /// Set while other destinations hold the fragments that sends need. It counts the tries to get one back.
    pub(super) exhaustion: Option<usize>,
    /// The buffer for the next staged copy.
    pub(super) stage: Vec<u8>,
    /// Why pending sends were discarded, until the user has been told.
    pub(super) loss: Option<Error>,
    pub(super) max_len: usize,
    pub(super) totals: CounterRow,
    pub(super) lineage: Lineage,
    pub(super) member: Arc<Member>,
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
            exhaustion: None,
            stage: Vec::new(),
            loss: None,
            lineage: member.lineage,
            max_len: member.layout().fragment_size(),
            totals: CounterRow::totals(member),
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
                self.put(dest, tag, bytes.len(), (route, false), |to| copy(to, bytes));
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
        let (old_sends, old_bytes) = std::mem::replace(&mut link.reported, (sends, bytes));
        let change = (sends.wrapping_sub(old_sends), bytes.wrapping_sub(old_bytes));
        count_sends(&link.lane.counters, &self.totals, change.0, change.1);
        Ok(())
    }

    /// For a caller whose ranks use `process_vm_readv` or `writev` on each other: lets those that have
    /// attached do so on this process under Yama. That admits every descendant of their nearest
    /// common ancestor. A message endpoint does this by itself.
    pub fn allow_kernel_copy(&self) -> Result<()> {
        self.member.require_unforked().map(|()| self.member.admit_peers())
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

    /// Whether the copy of a send of `len` bytes to `dest` should use non-temporal stores.
    #[inline]
    pub(crate) fn is_non_temporal(&self, dest: usize, len: usize) -> bool {
        self.links[dest].is_non_temporal(len)
    }

    /// Whether `dest` had better read a send of `len` bytes from our memory, if it can.
    #[inline]
    pub(crate) fn should_be_read(&self, dest: usize, len: usize) -> bool {
        self.links[dest].ways.should_be_read(len)
    }

    /// Counts a send that has room to start.
    #[inline]
    pub(crate) fn begin_send(&mut self, dest: usize, len: usize) {
        if len >= LEAST_LONG {
            let link = &mut self.links[dest];
            link.ways.begin(len, &link.lane);
        }
    }

    /// Counts bytes that are to come from `rank`, so that the distance is known even if none go to it.
    pub(crate) fn expect(&mut self, rank: usize, len: usize) {
        let link = &mut self.links[rank];
        link.ways.count(len, &link.lane);
    }

    /// Whether `rank` seems to share no cache with this one.
    pub(crate) fn is_far(&self, rank: usize) -> bool {
        self.links[rank].ways.is_far()
    }

    #[cfg(test)]
    pub(crate) fn is_pool_exhausted(&self) -> bool {
        self.exhaustion.is_some()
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
        let (pending, most_pending) = (self.pending.len, self.pending.most);
        Usage { fragments, fragments_held, most_fragments_held, pending, most_pending }
    }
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
