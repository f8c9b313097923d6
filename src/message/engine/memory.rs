//! Private memory: reserving it ahead, counting it, and giving it back.

use std::time::{Duration, Instant};

use super::op::Kind;
use super::{Engine, State, asking};
use crate::error::Result;
use crate::message::accounts::{Accounts, Level, PeerAccounts};
use crate::message::address::{ANY, Key};
use crate::segment::tally::{Tally, count_sends, pair, totals, uncount_sends};

/// Unexpected payloads of this many bytes make a burst, after which memory goes back.
const BURST: usize = 256 << 10;
/// Giving memory back, and faulting it in again, is slow. Bursts closer than this are one.
const TRIM_INTERVAL: Duration = Duration::from_millis(250);

/// A count of bytes, and its high-water mark.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauge {
    pub(super) now: usize,
    most: usize,
}

impl Gauge {
    #[inline(always)]
    pub(super) fn add(&mut self, bytes: usize) {
        self.now += bytes;
        if self.now > self.most {
            self.most = self.now;
        }
    }
}

impl State {
    /// The row that an operation with this key counts in.
    #[inline(always)]
    pub(super) fn tally(&self, key: Key) -> &Tally {
        let Some(peer) = self.peers.get(key.rank()) else {
            std::hint::cold_path();
            return &self.any_source;
        };
        &peer.tally
    }

    /// Counts an operation, and the user bytes that it holds.
    #[inline(always)]
    pub(super) fn count_in(&self, key: Key, kind: Kind, bytes: usize) {
        match kind {
            Kind::Receive => self.tally(key).enter(pair::RECEIVES, 1, bytes as u64),
            _ => count_sends(self.tally(key), &self.totals, 1, bytes as u64),
        }
    }

    #[inline(always)]
    pub(super) fn count_out(&self, key: Key, kind: Kind, bytes: usize) {
        match kind {
            Kind::Receive => self.tally(key).leave(pair::RECEIVES, 1, bytes as u64),
            _ => uncount_sends(self.tally(key), &self.totals, 1, bytes as u64),
        }
    }

    /// Call with each new entry's number, so that observers see a table swell between notices.
    #[inline(always)]
    pub(super) fn count_growth(&self, id: u32) {
        if id % 1024 == 1023 {
            self.count_queue_bytes();
        }
    }

    #[cold]
    pub(super) fn count_queue_bytes(&self) {
        self.totals.set(totals::QUEUE_BYTES, self.queue_bytes() as u64);
    }

    /// The most replies that one step can queue: one for each seat, two for each peer, and a few.
    #[inline(always)]
    fn replies_in_a_step(&self) -> usize {
        asking::SEATS + 2 * self.peers.len() + 8
    }

    /// Makes room for whatever one step may add, so that no step can fail half done.
    #[inline(always)]
    pub(super) fn reserve_replies(&mut self) -> Result<()> {
        self.replies.reserve(self.replies_in_a_step())?;
        self.transfers.reserve(1)
    }

    /// Makes room for replies beyond a step's, so that queueing one cannot stop the lanes being read.
    pub(super) fn reserve_spare_replies(&mut self) -> Result<()> {
        self.replies.reserve(self.replies_in_a_step() + 1)
    }

    /// Runs `reserve`, and if memory is short, runs it again after releasing what is cached.
    #[inline(always)]
    pub(super) fn reserving<T>(
        &mut self,
        mut reserve: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        reserve(self).or_else(|_| {
            self.trim();
            reserve(self)
        })
    }

    pub(super) fn unexpected_drained(&mut self) {
        if self.payload_bytes.most >= BURST || self.unexpected.is_oversized() {
            self.burst_ended();
        }
    }

    #[cold]
    pub(super) fn burst_ended(&mut self) {
        self.trim_after_burst(Instant::now());
    }

    /// Trims if a burst has mostly passed, unless that was done just now.
    pub(super) fn trim_after_burst(&mut self, now: Instant) {
        let Gauge { now: payloads, most } = self.payload_bytes;
        let passed = most >= BURST && payloads <= most / 4
            || self.ops.is_oversized()
            || self.unexpected.is_oversized()
            || self.posted.is_oversized()
            || self.peers.iter().any(|peer| peer.backlog.is_oversized());
        if passed && self.last_trim.is_none_or(|then| now - then >= TRIM_INTERVAL) {
            self.last_trim = Some(now);
            self.trim();
        }
    }

    #[cold]
    fn trim(&mut self) {
        self.ops.shrink(0);
        self.transfers.shrink(0);
        self.posted.shrink();
        self.unexpected.shrink();
        // Trimming can come in the middle of a step, which counts on its room.
        self.replies.shrink(self.replies_in_a_step() + 1);
        if self.orphans.is_empty() {
            self.orphans = hashbrown::HashMap::new();
        }
        for peer in &mut self.peers {
            peer.backlog.shrink();
        }
        self.payload_bytes.most = self.payload_bytes.now;
        self.count_queue_bytes();
        // glibc keeps freed pages in the middle of its heap until it is asked.
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointers, and locks the heap itself.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }

    fn receive_buffers(&self, tally: &Tally, peer: u32) -> Level {
        let now = tally.gauge(pair::RECEIVES).bytes.saturating_add(self.express.bytes_from(peer));
        tally.raise(pair::RECEIVES + 2, now);
        Level { now, most: tally.gauge(pair::RECEIVES).most }
    }

    fn queue_bytes(&self) -> usize {
        self.ops.heap_bytes()
            + self.transfers.heap_bytes()
            + self.replies.heap_bytes()
            + self.scopes.heap_bytes()
            + self.posted.heap_bytes()
            + self.unexpected.heap_bytes()
            + self.orphans.allocation_size()
            + self.peers.iter().map(|peer| peer.backlog.heap_bytes()).sum::<usize>()
    }
}

impl Engine {
    pub(in crate::message) fn accounts(&mut self) -> Accounts {
        let (pool, state) = (self.net.usage(), &self.state);
        let ledger = &state.ledger;
        Accounts {
            pool,
            budget: ledger.budget,
            unexpected: Level { now: ledger.held, most: ledger.most_held },
            unexpected_messages: state.unexpected.len(),
            unmatched_receives: state.posted.len() + state.express.waiting().count(),
            loaned: Level { now: ledger.loaned, most: ledger.most_loaned },
            loans: state.loans,
            stall_warnings: state.stall_warnings,
            payload_bytes: state.payload_bytes.now as u64,
            queue_bytes: state.queue_bytes() as u64,
            any_source_buffers: state.receive_buffers(&state.any_source, ANY),
        }
    }

    pub(in crate::message) fn peer_accounts(&mut self, rank: usize) -> PeerAccounts {
        self.net.usage();
        let peer = &self.state.peers[rank];
        PeerAccounts {
            fragments_held: self.net.outbox.fragments_held_by(rank),
            unexpected: Level { now: peer.account.held, most: peer.account.most_held },
            share: peer.account.share,
            is_parked: peer.parked.is_some(),
            send_buffers: Level::of(peer.tally.gauge(pair::SENDS)),
            receive_buffers: self.state.receive_buffers(&peer.tally, rank as u32),
            kernel_copies: peer.kernel_copies,
        }
    }
}
