//! Sending for the message layer, which can cut its bytes up, and which uses shuttles.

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
    /// Whether the stores to it should bypass the caches.
    pub(crate) bypass: bool,
    place: Place,
}

impl Room {
    #[allow(dead_code, reason = "tests and the loom models ask")]
    pub(crate) fn is_shuttle(self) -> bool {
        matches!(self.place, Place::Shuttle(_) | Place::Home)
    }
}

/// It is small enough to stay in a register. Copying it in memory would wait for the last send's stores.
#[derive(Clone, Copy)]
enum Place {
    Inline,
    /// The next free fragment of this class.
    Fragment(u8),
    /// The same, as a shuttle.
    Shuttle(u8),
    /// The oldest shuttle that we keep of the destination's.
    Home,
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
        let (len, bypass) = (len.min(self.max_len), self.should_bypass(dest, whole));
        // A shuttle's lines are in our cache, which bypassing would waste. Only a long send gains more by that.
        let may_shuttle = !bypass || whole < LEAST_LONG;
        let shuttle = |len, place| Room { dest, len, bypass: false, place };
        if len > INLINE_MAX
            && may_shuttle
            && self.clear_link(dest, 0).is_some()
            && self.links[dest].shuttles.find_kept(len, &self.pool)
        {
            return Ok(Some(shuttle(len, Place::Home)));
        }
        let (len, route) = match self.route(dest, len)? {
            Some(Route::Pieces) => (INLINE_MAX, self.route(dest, INLINE_MAX)?),
            route => (len, route),
        };
        let expects_answer = may_shuttle && self.links[dest].shuttles.is_conversation();
        Ok(route.map(|route| match route {
            Route::Fragment(class) if expects_answer && self.pool.can_spare(class) => {
                shuttle(len, Place::Shuttle(class as u8))
            }
            Route::Fragment(class) => {
                Room { dest, len, bypass, place: Place::Fragment(class as u8) }
            }
            _ => Room { dest, len, bypass: false, place: Place::Inline },
        }))
    }

    /// Sends what `fill` writes to the first `len` bytes of the room that was just found. If its stores
    /// bypass the caches, it is given whole cache lines.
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
            Place::Fragment(class) => {
                self.put(room.dest, tag, len, (Route::Fragment(class.into()), room.bypass), fill)
            }
            Place::Shuttle(class) => {
                let class = class.into();
                fill(&mut self.pool.next_free(class, len));
                let number = self.pool.take_shuttle(class);
                link.shuttles.send_away(number);
                link.publish_pooled(tag, len, Kind::Shuttle(number));
            }
            Place::Home => {
                fill(&mut link.shuttles.oldest_kept(len, &self.pool));
                let number = link.shuttles.send_home();
                link.publish_pooled(tag, len, Kind::Home(number));
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn has_no_shuttle(&self) -> bool {
        self.pool.has_no_shuttle()
    }

    /// Hears of a fragment from `source` that has been read.
    #[inline(never)]
    pub(super) fn after_fragment(&mut self, source: usize, kind: Kind) {
        let shuttles = &mut self.links[source].shuttles;
        shuttles.count_arrival();
        match kind {
            Kind::Shuttle(number) => shuttles.keep(number),
            Kind::Home(number) => shuttles.welcome(number, &mut self.pool),
            _ => {}
        }
    }
}

impl<B: AsRef<[u8]>> Endpoint<B> {
    /// Drops the shuttles that we keep, and frees those that peers have dropped or left behind. A rank
    /// does this now and then, so that conversations that have ended leave room for new ones.
    pub(crate) fn recall_shuttles(&mut self) {
        let pool = &mut self.outbox.pool;
        for (rank, link) in self.outbox.links.iter_mut().enumerate() {
            link.shuttles.drop_all();
            link.shuttles.reclaim(pool);
            if link.shuttles.has_any_away() {
                self.member.check_heartbeat(rank);
                // An unread entry may be a shuttle that has come home.
                if self.member.require(rank).is_err() && !self.inbox.has_arrival_from(rank) {
                    link.shuttles.reclaim_all(pool);
                }
            }
        }
    }
}
