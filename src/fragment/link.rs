//! Everything that a sender keeps for one destination, and the ways to put bytes in its lane.

use std::time::{Duration, Instant};

use super::backoff::PULSE;
use super::doorbell::Button;
use super::lane::{BadCursor, Writer};
use super::pending::Queue;
use super::pool::{Holding, Pool};
use super::shuttle::Shuttles;
use super::slot::{INLINE_MAX, Kind};
use super::wake::Waker;
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::sys::coarse_millis;
use crate::segment::tally::pair;

/// A line that takes longer than this to come from another CPU would come as soon from memory.
const SLOW_READ: Duration = Duration::from_nanos(90);

/// From these lengths, bytes reach a CPU that shares no cache with ours sooner through memory: in
/// a stream of sends, and alone.
const LEAST_BYPASSED: (usize, usize) = (2048, 8192);

/// Where the bytes of a send can go now.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Inline,
    /// The next free fragment of this class.
    Fragment(usize),
    /// Through the lane in pieces, because other destinations hold every fragment that would do.
    Pieces,
}

pub(super) struct Link {
    pub(super) lane: Writer,
    pub(super) queue: Queue,
    pub(super) holding: Holding,
    pub(super) shuttles: Shuttles,
    /// The sends and bytes that the caller says it has queued.
    pub(super) reported: (u64, u64),
    pub(super) waker: Waker,
    button: Button,
    rank: usize,
    is_open: bool,
    /// When the destination was last checked on, in coarse milliseconds.
    checked: u64,
    /// Whether each of the last eight timed reads of the cursor was slow.
    slow_reads: u8,
    refreshes: u8,
}

impl Link {
    pub(super) fn new(member: &Member, rank: usize, light_fences: bool) -> Self {
        Self {
            lane: Writer::new(member, rank),
            queue: Queue::EMPTY,
            holding: Holding::EMPTY,
            shuttles: Shuttles::new(member, rank),
            reported: (0, 0),
            waker: Waker::new(member, rank, light_fences),
            button: Button::new(member, rank),
            rank,
            is_open: false,
            slow_reads: 0,
            refreshes: 0,
            checked: coarse_millis(),
        }
    }

    /// Makes sure that the lane has its pages. True the first time.
    pub(super) fn open(&mut self, member: &Member) -> Result<bool> {
        if !self.is_open {
            member.reserve_lane(self.rank)?;
            self.lane.open();
        }
        Ok(!std::mem::replace(&mut self.is_open, true))
    }

    /// Learns what the destination has read, and takes back those slots and fragments.
    pub(super) fn refresh(&mut self, pool: &mut Pool) -> Result<()> {
        let corrupt = |BadCursor| Error::Corrupt { rank: self.rank, what: "an impossible cursor" };
        self.lane.refresh().map_err(corrupt)?;
        pool.reclaim(&mut self.holding, &self.lane);
        self.shuttles.reclaim(pool);
        Ok(())
    }

    /// Refreshes for a send of `len`. If that could bypass the caches, it also measures the distance:
    /// always if the send is long, and else now and then.
    pub(super) fn refresh_for(&mut self, len: usize, pool: &mut Pool) -> Result<()> {
        self.refreshes = self.refreshes.wrapping_add(1);
        if len >= if self.refreshes.is_multiple_of(8) { LEAST_BYPASSED.0 } else { 4096 } {
            self.measure_distance();
        }
        self.refresh(pool)
    }

    /// Learns how far away the destination's cache is, from the time that reading its cursor takes.
    fn measure_distance(&mut self) {
        let (idle, start) = (Instant::now(), Instant::now());
        let moved = self.lane.has_news();
        let read = start.elapsed().saturating_sub(start - idle);
        // Only a cursor that has moved had to come from the other CPU.
        if moved {
            self.slow_reads = self.slow_reads << 1 | u8::from(read > SLOW_READ);
        }
    }

    /// Whether `len` bytes should bypass the caches, as the destination seems to share none with us.
    #[inline]
    pub(super) fn should_bypass(&self, len: usize) -> bool {
        let least = if self.lane.is_in_stream() { LEAST_BYPASSED.0 } else { LEAST_BYPASSED.1 };
        len >= least && self.slow_reads.count_ones() >= 6
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.lane.is_drained()
    }

    /// Now and then, checks that a destination that keeps us waiting lives, and can still read.
    pub(super) fn check_on(&mut self, member: &Member) -> Result<()> {
        let now = coarse_millis();
        if now.abs_diff(self.checked) < PULSE.as_millis() as u64 / 2 {
            return Ok(());
        }
        self.checked = now;
        member.check_pulse(self.rank);
        self.require_intact()
    }

    pub(super) fn require_intact(&self) -> Result<()> {
        if self.lane.is_intact() {
            Ok(())
        } else {
            Err(Error::Corrupt { rank: self.rank, what: "a spoilt entry" })
        }
    }

    /// Takes back the fragments that the destination has read or, if it has gone, all of them.
    pub(super) fn reclaim(&mut self, pool: &mut Pool, member: &Member) -> Result<()> {
        self.check_on(member)?;
        if member.require(self.rank).is_ok() {
            return self.refresh(pool);
        }
        pool.reclaim_all(&mut self.holding);
        Ok(())
    }

    /// The route that is known to have room for `len` bytes whole.
    #[inline(always)]
    pub(super) fn route(&self, pool: &Pool, len: usize) -> Option<Route> {
        if len <= INLINE_MAX {
            self.lane.has_room(len).then_some(Route::Inline)
        } else if self.lane.has_room(0) {
            pool.class_for(len, &self.holding).map(Route::Fragment)
        } else {
            None
        }
    }

    /// Publishes an entry whose bytes are in the lane.
    #[inline(always)]
    pub(super) fn publish(&mut self, tag: u8, len: usize, kind: Kind) {
        self.lane.publish(tag, len, kind, len);
        self.announce();
    }

    /// Fills and publishes an inline entry of one slot, for which there must be room.
    #[inline(always)]
    pub(super) fn write_single(&mut self, tag: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.lane.write_single(tag, len, fill);
        self.announce();
    }

    #[inline(always)]
    fn announce(&self) {
        self.button.ring_unless_hot();
        self.waker.sent();
    }

    /// Publishes the next free fragment of `class`, which has been filled.
    #[inline]
    pub(super) fn publish_fragment(&mut self, pool: &mut Pool, class: usize, tag: u8, len: usize) {
        let number = pool.take(class);
        self.publish_pooled(tag, len, Kind::Fragment(number));
        pool.record(number, self.lane.mark(), &mut self.holding);
        if !self.should_bypass(len) {
            pool.warm(class, len);
        }
    }

    /// Publishes an entry whose bytes are in a pool.
    #[inline(always)]
    pub(super) fn publish_pooled(&mut self, tag: u8, len: usize, kind: Kind) {
        self.lane.publish(tag, len, kind, 0);
        self.announce();
        self.lane.tally.add(pair::BULK_BYTES, len as u64);
        self.shuttles.count_send();
    }

    /// Publishes as much of `rest` as the lane is known to have room for, and says how much.
    pub(super) fn publish_piece(&mut self, tag: u8, rest: &[u8]) -> usize {
        let len = rest.len().min(self.lane.capacity());
        copy(&mut self.lane.inline(len), &rest[..len]);
        self.publish(tag, len, if len == rest.len() { Kind::LastPiece } else { Kind::Piece });
        len
    }
}
