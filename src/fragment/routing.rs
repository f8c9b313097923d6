//! Finding a send its route, and taking back slots and fragments when there is none.

use super::link::{Link, Route};
use super::outbox::Outbox;
use super::slot::INLINE_MAX;
use crate::error::{Error, Result};
use crate::segment::counters::pair;

impl<B: AsRef<[u8]>> Outbox<B> {
    /// The link to `dest`, if `len` bytes can go into its slots at once.
    #[inline(always)]
    pub(super) fn clear_link(&mut self, dest: usize, len: usize) -> Option<&mut Link> {
        let link = self.links.get_mut(dest)?;
        let is_clear = link.queue.is_empty() && link.lane.has_room(len);
        (is_clear && !self.lineage.has_forked()).then_some(link)
    }

    /// Spares each first send the long way. Call it once all ranks have attached.
    pub(crate) fn open_lanes(&mut self) -> Result<()> {
        self.links.iter_mut().try_for_each(|link| link.open(&self.member).map(drop))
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
        self.links[dest].lane.counters.stall(pair::NO_ROOM, matches!(route, Ok(None)));
        route
    }

    /// Cursors are read only here, when what is known does not suffice.
    #[inline]
    fn reclaim_and_route(&mut self, dest: usize, len: usize) -> Result<Option<Route>> {
        let link = &mut self.links[dest];
        if link.open(&self.member)?
            && let Some(route) = link.route(&self.pool, len)
        {
            return Ok(Some(route));
        }
        self.member.require(dest)?;
        link.refresh(&mut self.pool)?;
        let route = link.route(&self.pool, len);
        if route.is_none() {
            link.check_on(&self.member)?;
            self.member.require(dest)?;
        }
        // While the pool counts as exhausted, even a send that has found room goes on, to see if that is over.
        if route.is_some() && self.exhaustion.is_none()
            || len <= INLINE_MAX
            || !link.lane.has_room(0)
        {
            return Ok(route);
        }
        self.reclaim_from_others(dest)?;
        let link = &self.links[dest];
        let others_hold = self.holders.len() > usize::from(self.holders.has(dest));
        if !others_hold {
            self.exhaustion = None;
        } else if link.route(&self.pool, len).is_none() {
            self.exhaustion = Some(self.exhaustion.map_or(0, |looks| looks.wrapping_add(1)));
        }
        // A destination that holds a fragment will return it; one that holds none cannot help.
        Ok(link.route(&self.pool, len).or(link.holding.is_empty().then_some(Route::Pieces)))
    }

    /// Whether the pool can give `dest` fragments for `count` sends of `len` bytes, each cut up if need be.
    pub(crate) fn has_fragments(&mut self, dest: usize, count: usize, len: usize) -> Result<bool> {
        let (count, len) = (count * len.div_ceil(self.max_len), len.min(self.max_len));
        let has_them = |own: &Self| own.pool.count_for(len, &own.links[dest].holding) >= count;
        if !has_them(self) {
            self.links[dest].refresh(&mut self.pool)?;
        }
        if !has_them(self) {
            self.reclaim_from_others(dest)?;
        }
        Ok(has_them(self))
    }

    /// While the pool is exhausted, every waiting send comes here on every poll. So each looks at only one holder.
    fn reclaim_from_others(&mut self, dest: usize) -> Result<()> {
        let turn = self.exhaustion.and_then(|looks| looks.checked_rem(self.holders.len()));
        for at in turn.map_or(0..self.holders.len(), |at| at..at + 1).rev() {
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
}
