//! Everything that a sender keeps for one destination, and the ways to put bytes in its lane.

use super::backoff::HEARTBEAT;
use super::doorbell::Button;
use super::lane::{BadCursor, Writer};
use super::pending::Queue;
use super::pool::{Holding, Pool};
use super::reply_buffer::ReplyBuffers;
use super::slot::{INLINE_MAX, Kind};
use super::wake::Waker;
use super::ways::Ways;
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::segment::Member;
use crate::segment::counters::pair;
use crate::segment::sys::coarse_millis;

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
    pub(super) reply_buffers: ReplyBuffers,
    /// The sends and bytes that the caller says it has queued.
    pub(super) reported: (u64, u64),
    pub(super) waker: Waker,
    button: Button,
    rank: usize,
    is_open: bool,
    /// When the destination was last checked on, in coarse milliseconds.
    checked: u64,
    pub(super) ways: Ways,
}

impl Link {
    pub(super) fn new(member: &Member, rank: usize, light_fences: bool) -> Self {
        Self {
            lane: Writer::new(member, rank),
            queue: Queue::EMPTY,
            holding: Holding::EMPTY,
            reply_buffers: ReplyBuffers::new(member, rank),
            reported: (0, 0),
            waker: Waker::new(member, rank, light_fences),
            button: Button::new(member, rank),
            rank,
            is_open: false,
            ways: Ways::default(),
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
        self.reply_buffers.reclaim(pool);
        Ok(())
    }

    /// Whether the copy of a send of `len` bytes should use non-temporal stores.
    #[inline]
    pub(super) fn is_non_temporal(&self, len: usize) -> bool {
        self.ways.is_non_temporal(len, &self.lane)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.lane.is_drained()
    }

    /// Now and then, checks that a destination that keeps us waiting lives, and can still read.
    pub(super) fn check_on(&mut self, member: &Member) -> Result<()> {
        let now = coarse_millis();
        if now.abs_diff(self.checked) < HEARTBEAT.as_millis() as u64 / 2 {
            return Ok(());
        }
        self.checked = now;
        member.check_heartbeat(self.rank);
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
        if !self.is_non_temporal(len) {
            pool.warm(class, len);
        }
    }

    /// Publishes an entry whose bytes are in a pool.
    #[inline(always)]
    pub(super) fn publish_pooled(&mut self, tag: u8, len: usize, kind: Kind) {
        self.lane.publish(tag, len, kind, 0);
        self.announce();
        self.lane.counters.add(pair::BULK_BYTES, len as u64);
        self.reply_buffers.count_send();
        self.ways.count(len, &self.lane);
    }

    /// Publishes as much of `rest` as the lane is known to have room for, and says how much.
    pub(super) fn publish_piece(&mut self, tag: u8, rest: &[u8]) -> usize {
        let len = rest.len().min(self.lane.capacity());
        copy(&mut self.lane.inline(len), &rest[..len]);
        self.publish(tag, len, if len == rest.len() { Kind::LastPiece } else { Kind::Piece });
        len
    }
}
