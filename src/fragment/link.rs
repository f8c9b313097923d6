//! Everything that a sender keeps for one destination, and the three ways to put bytes in its lane.

use std::time::Instant;

use super::backoff::PULSE;
use super::doorbell::Button;
use super::lane::{BadCursor, Writer};
use super::pending::Queue;
use super::pool::{Holding, Pool};
use super::slot::{INLINE_MAX, Kind};
use super::wake::Waker;
use crate::copy::copy;
use crate::error::{Error, Result};
use crate::segment::Member;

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
    pub(super) waker: Waker,
    button: Button,
    rank: usize,
    last_pulse: Instant,
}

impl Link {
    pub(super) fn new(member: &Member, rank: usize, light_fences: bool) -> Self {
        Self {
            lane: Writer::new(member, rank),
            queue: Queue::EMPTY,
            holding: Holding::EMPTY,
            waker: Waker::new(member, rank, light_fences),
            button: Button::new(member, rank),
            rank,
            last_pulse: Instant::now(),
        }
    }

    /// Learns what the destination has read, and takes back those slots and fragments.
    pub(super) fn refresh(&mut self, pool: &mut Pool) -> Result<()> {
        let corrupt = |BadCursor| Error::Corrupt { rank: self.rank, what: "an impossible cursor" };
        self.lane.refresh().map_err(corrupt)?;
        pool.reclaim(&mut self.holding, &self.lane);
        Ok(())
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.queue.is_empty() && self.lane.is_drained()
    }

    /// Whether it is time to ask the kernel if a destination that keeps us waiting is alive.
    pub(super) fn pulse_is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now - self.last_pulse >= PULSE / 2;
        if due {
            self.last_pulse = now;
        }
        due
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

    #[inline(always)]
    pub(super) fn publish(&mut self, tag: u8, len: usize, kind: Kind) {
        let inline = if let Kind::Fragment(_) = kind { 0 } else { len };
        self.lane.publish(tag, len, kind, inline);
        self.announce();
    }

    /// Publishes an inline entry of one slot.
    #[inline(always)]
    pub(super) fn publish_single(&mut self, tag: u8, len: usize) {
        self.lane.publish(tag, len, Kind::Inline, 0);
        self.announce();
    }

    #[inline(always)]
    fn announce(&self) {
        self.button.ring_unless_watched();
        self.waker.sent();
    }

    /// Publishes the next free fragment of `class`, which has been filled.
    #[inline]
    pub(super) fn publish_fragment(&mut self, pool: &mut Pool, class: usize, tag: u8, len: usize) {
        let number = pool.take(class);
        self.publish(tag, len, Kind::Fragment(number));
        pool.record(number, self.lane.mark(), &mut self.holding);
    }

    /// Publishes as much of `rest` as the lane is known to have room for, and says how much.
    pub(super) fn publish_piece(&mut self, tag: u8, rest: &[u8]) -> usize {
        let len = rest.len().min(self.lane.capacity());
        copy(&mut self.lane.inline(len), &rest[..len]);
        self.publish(tag, len, if len == rest.len() { Kind::LastPiece } else { Kind::Piece });
        len
    }
}
