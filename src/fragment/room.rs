//! Sending for the message layer, which can cut its bytes up, and which uses shuttles.

use super::endpoint::Endpoint;
use super::link::Route;
use super::outbox::Outbox;
use super::slot::{INLINE_MAX, Kind};
use crate::error::Result;
use crate::memcheck;

/// A place for `len` bytes, good until the next send.
#[derive(Clone, Copy)]
pub struct Room {
    dest: usize,
    pub(crate) len: usize,
    place: Place,
}

impl Room {
    /// A shuttle's lines are in our cache already, so stores to it should never bypass that.
    #[inline(always)]
    pub(crate) fn is_shuttle(self) -> bool {
        !matches!(self.place, Place::Usual(_))
    }
}

#[derive(Clone, Copy)]
enum Place {
    Usual(Route),
    /// The next free fragment of this class, as a shuttle.
    Shuttle(usize),
    /// The oldest shuttle that we keep of the destination's.
    Home,
}

impl<B: AsRef<[u8]>> Outbox<B> {
    /// Finds room for `len` bytes, or for as many as depend on `dest` alone. That is never less than
    /// the most that is inline.
    #[inline(always)]
    pub(crate) fn find_room(&mut self, dest: usize, len: usize) -> Result<Option<Room>> {
        let len = len.min(self.max_len);
        if len > INLINE_MAX
            && self.clear_link(dest, 0).is_some()
            && self.links[dest].shuttles.find_kept(len, &self.pool)
        {
            return Ok(Some(Room { dest, len, place: Place::Home }));
        }
        let (len, route) = match self.route(dest, len)? {
            Some(Route::Pieces) => (INLINE_MAX, self.route(dest, INLINE_MAX)?),
            route => (len, route),
        };
        let expects_answer = self.links[dest].shuttles.is_conversation();
        Ok(route.map(|route| match route {
            Route::Fragment(class) if expects_answer && self.pool.can_spare(class) => {
                Room { dest, len, place: Place::Shuttle(class) }
            }
            _ => Room { dest, len, place: Place::Usual(route) },
        }))
    }

    /// Sends what `fill` writes to the first `len` bytes of the room that was just found.
    #[inline(always)]
    pub(crate) fn fill(&mut self, room: Room, tag: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        // The bytes may be uninitialised padding. Memcheck would not see an answer replace them.
        let is_pooled = !matches!(room.place, Place::Usual(Route::Inline));
        let fill = |to: &mut [u8]| {
            fill(to);
            if is_pooled {
                memcheck::mark_written(to);
            }
        };
        let link = &mut self.links[room.dest];
        match room.place {
            Place::Usual(route) => self.put(room.dest, tag, len, route, fill),
            Place::Shuttle(class) => {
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

    pub(crate) fn expects_shuttle(&self, dest: usize) -> bool {
        self.links[dest].shuttles.is_likely()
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
                self.member.check_pulse(rank);
                // An unread entry may be a shuttle that has come home.
                if self.member.require(rank).is_err() && !self.inbox.has_arrival_from(rank) {
                    link.shuttles.reclaim_all(pool);
                }
            }
        }
    }
}
