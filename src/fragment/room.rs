//! Sending for the message layer, which can cut its bytes up, and which uses reply buffers.

use super::endpoint::Endpoint;
use super::link::Route;
use super::outbox::Outbox;
use super::slot::{INLINE_MAX, Kind};
use super::ways::LEAST_LONG;
use crate::error::Result;
use crate::memcheck;

/// A place for `len` bytes, good until the next send.
#[derive(Clone, Copy)]
pub struct Room {
    dest: usize,
    pub(crate) len: usize,
    /// Whether the stores to it should be non-temporal.
    pub(crate) non_temporal: bool,
    place: Place,
}

impl Room {
    #[allow(dead_code, reason = "tests and the loom models ask")]
    pub(crate) fn is_reply_buffer(self) -> bool {
        matches!(self.place, Place::ReplyBuffer(_) | Place::Reply)
    }
}

/// It is small enough to stay in a register. Copying it in memory would wait for the last send's stores.
#[derive(Clone, Copy)]
enum Place {
    Inline,
    /// The next free fragment of this class.
    Fragment(u8),
    /// The same, as a reply buffer.
    ReplyBuffer(u8),
    /// The oldest reply buffer that we keep of the destination's.
    Reply,
}

impl<B: AsRef<[u8]>> Outbox<B> {
    /// Finds room for `len` bytes of a send of `whole`, or for as many as depend on `dest` alone. That is
    /// never less than the most that is inline.
    #[inline(always)]
    pub(crate) fn find_room(
        &mut self,
        dest: usize,
        len: usize,
        whole: usize,
    ) -> Result<Option<Room>> {
        let (len, non_temporal) = (len.min(self.max_len), self.is_non_temporal(dest, whole));
        // A reply buffer's lines are in our cache already, which non-temporal stores would waste.
        // Only a long send gains more from those stores than from the buffer.
        let may_use_reply_buffer = !non_temporal || whole < LEAST_LONG;
        let reply_buffer = |len, place| Room { dest, len, non_temporal: false, place };
        if len > INLINE_MAX
            && may_use_reply_buffer
            && self.clear_link(dest, 0).is_some()
            && self.links[dest].reply_buffers.find_kept(len, &self.pool)
        {
            return Ok(Some(reply_buffer(len, Place::Reply)));
        }
        let (len, route) = match self.route(dest, len)? {
            Some(Route::Pieces) => (INLINE_MAX, self.route(dest, INLINE_MAX)?),
            route => (len, route),
        };
        let expects_answer =
            may_use_reply_buffer && self.links[dest].reply_buffers.is_conversation();
        Ok(route.map(|route| match route {
            Route::Fragment(class) if expects_answer && self.pool.can_spare(class) => {
                reply_buffer(len, Place::ReplyBuffer(class as u8))
            }
            Route::Fragment(class) => {
                Room { dest, len, non_temporal, place: Place::Fragment(class as u8) }
            }
            _ => Room { dest, len, non_temporal: false, place: Place::Inline },
        }))
    }

    /// Sends what `fill` writes to the first `len` bytes of the room that was just found. If its stores
    /// use non-temporal stores, it is given whole cache lines.
    #[inline(always)]
    pub(crate) fn fill(&mut self, room: Room, tag: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        // The bytes may be uninitialised padding. Memcheck would not see an answer replace them.
        let is_pooled = !matches!(room.place, Place::Inline);
        let fill = |to: &mut [u8]| {
            fill(to);
            if is_pooled {
                memcheck::mark_written(to);
            }
        };
        let link = &mut self.links[room.dest];
        match room.place {
            Place::Inline => self.put(room.dest, tag, len, (Route::Inline, false), fill),
            Place::Fragment(class) => self.put(
                room.dest,
                tag,
                len,
                (Route::Fragment(class.into()), room.non_temporal),
                fill,
            ),
            Place::ReplyBuffer(class) => {
                let class = class.into();
                fill(&mut self.pool.next_free(class, len));
                let number = self.pool.take_reply_buffer(class);
                link.reply_buffers.send_away(number);
                link.publish_pooled(tag, len, Kind::ReplyBuffer(number));
            }
            Place::Reply => {
                fill(&mut link.reply_buffers.oldest_kept(len, &self.pool));
                let number = link.reply_buffers.send_back();
                link.publish_pooled(tag, len, Kind::Reply(number));
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn has_no_reply_buffer(&self) -> bool {
        self.pool.has_no_reply_buffer()
    }

    /// Hears of a fragment from `source` that has been read.
    #[inline(never)]
    pub(super) fn after_fragment(&mut self, source: usize, kind: Kind) {
        let reply_buffers = &mut self.links[source].reply_buffers;
        reply_buffers.count_arrival();
        match kind {
            Kind::ReplyBuffer(number) => reply_buffers.keep(number),
            Kind::Reply(number) => reply_buffers.free_returned(number, &mut self.pool),
            _ => {}
        }
    }
}

impl<B: AsRef<[u8]>> Endpoint<B> {
    /// Drops the reply buffers that we keep, and frees those that peers have dropped or left behind. A rank
    /// does this now and then, so that conversations that have ended leave room for new ones.
    pub(crate) fn recall_reply_buffers(&mut self) {
        let pool = &mut self.outbox.pool;
        for (rank, link) in self.outbox.links.iter_mut().enumerate() {
            link.reply_buffers.drop_all();
            link.reply_buffers.reclaim(pool);
            if link.reply_buffers.has_any_away() {
                self.member.check_heartbeat(rank);
                // An unread entry may be a reply buffer that has come back.
                if self.member.require(rank).is_err() && !self.inbox.has_arrival_from(rank) {
                    link.reply_buffers.reclaim_all(pool);
                }
            }
        }
    }
}
