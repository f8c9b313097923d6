//! Matching a new receive against the messages that are known, and posting it if none does.

use super::engine::Engine;
use super::maintain::Activity;
use super::parts::Parts;
use crate::address::Key;
use crate::buffer::Held;
use crate::error::Result;
use crate::message::flow::{Offer, charge};
use crate::message::matching::{Arrival, Body, Taken, UnexpectedId};
use crate::message::requests::{End, Kind, Lent, NO_SCOPE, OpId, Outcome, ScopeId, Started};

/// Where a match was found.
#[derive(Clone, Copy)]
pub(super) enum Found {
    Unexpected(UnexpectedId),
    Offer(Offer),
}

impl Engine {
    /// Starts a receive. One that `may_give_back` its message has an operation even if it ends at once,
    /// and takes the general way, which notes the message's age.
    #[inline(always)]
    pub fn start_recv(
        &mut self,
        pattern: Key,
        buffer: Held,
        scope: ScopeId,
        may_give_back: bool,
    ) -> Result<Started> {
        if let Some(place) = self.parts.place_in_ring(pattern, buffer.len())
            && !may_give_back
        {
            return Ok(Started::Pending(self.parts.post_recent(
                (pattern, buffer),
                scope,
                place,
                None,
            )));
        }
        // Were this returned whole, the result above would go through memory too, as two stores that
        // one load must then wait for.
        Ok(match self.search_or_post(pattern, buffer, scope, may_give_back)? {
            Started::Pending(id) => Started::Pending(id),
            Started::Done(outcome) => Started::Done(outcome),
        })
    }

    /// Submits a receive if it can be recent, takes no new memory, and no claim or departure is in its way.
    #[inline(always)]
    pub fn submit_recent(&mut self, pattern: Key, buffer: Held, record: Lent) -> Option<OpId> {
        let parts = &mut self.parts;
        let place = parts.queues.recent.place_for(buffer.len())?;
        let others = parts.known_messages() | parts.promised() | parts.departures.count as usize;
        let has_room = others == 0 && parts.requests.table().has_vacancy();
        has_room.then(
            #[inline(always)]
            || parts.post_recent((pattern, buffer), NO_SCOPE, place, Some(record)),
        )
    }

    #[inline(never)]
    fn search_or_post(
        &mut self,
        pattern: Key,
        buffer: Held,
        scope: ScopeId,
        may_give_back: bool,
    ) -> Result<Started> {
        // A slow consumer finds each message here, and so never waits or polls. The next call
        // that does will meet any error again.
        let _ = self.tick(&OpId::NONE, Activity::Busy);
        let parts = &mut self.parts;
        parts.move_recent_to_table()?;
        parts.reserving(|parts| parts.reserve_op().and_then(|()| parts.queues.posted.reserve()))?;
        let started = match parts.find_to_take(pattern) {
            Some(found) => {
                let taken = parts.take(found);
                let started = parts.receive(taken, buffer, scope, may_give_back);
                self.trim_if_drained();
                started
            }
            None => parts.post_and_ask(pattern, buffer, scope),
        };
        self.send_replies();
        Ok(started)
    }

    pub(super) fn trim_if_drained(&mut self) {
        if self.parts.queues.unexpected.queue().is_empty() && self.parts.queues.has_spare_payloads()
        {
            self.trim_after_burst();
        }
    }
}

impl Parts {
    /// Whether every message that could match a new receive or probe has yet to be read from a lane.
    #[inline(always)]
    pub(super) fn knows_of_no_message(&self) -> bool {
        self.known_messages() == 0
    }

    /// A number that is zero only then.
    #[inline(always)]
    pub(super) fn known_messages(&self) -> usize {
        let (here, probed) =
            (self.queues.unexpected.queue().len(), self.queues.probed_sends.queue().len());
        here | probed | self.credit.asking.parked().len()
    }

    /// A new receive's place among the recent ones. In the commonest case it gets one: there is nothing
    /// to search, nobody to ask, and room already.
    #[inline(always)]
    fn place_in_ring(&self, pattern: Key, room: usize) -> Option<u8> {
        let place = self.queues.recent.place_for(room)?;
        let may_skip = self.knows_of_no_message()
            && (self.departures.count == 0 || self.end_for(pattern).is_none())
            && self.requests.table().has_room(1 + self.promised());
        may_skip.then_some(place)
    }

    #[inline(always)]
    fn post_recent(
        &mut self,
        new: (Key, Held),
        scope: ScopeId,
        place: u8,
        record: Option<Lent>,
    ) -> OpId {
        let (pattern, room) = (new.0, new.1.len());
        let id = self.requests.add_recent(new, scope, place, record);
        self.queues.recent.push(place, id, pattern, room);
        id
    }

    /// How a receive must end, if the one rank that could match it has gone.
    fn end_for(&self, pattern: Key) -> Option<End> {
        *self.departures.ends.get(pattern.rank())?
    }

    fn post_and_ask(&mut self, pattern: Key, buffer: Held, scope: ScopeId) -> Started {
        if let Some(end) = self.end_for(pattern) {
            return Started::Done(Outcome::of(pattern, 0, end));
        }
        if !self.credit.asking.parked().is_empty() {
            let age = self.queues.posted.renew(pattern);
            self.credit.asking.ask_about(pattern, age, &mut self.outgoing);
        }
        let id = self.requests.add(pattern, buffer, Kind::Receive, scope);
        self.queues.posted.post(id, &mut self.requests);
        // The tables grow only on this way, so this is where observers hear of it.
        self.show_growth(self.requests.table().len() - 1);
        Started::Pending(id)
    }

    /// The oldest message that `pattern` matches, of those that are here or on offer.
    pub(super) fn find(&mut self, pattern: Key) -> Option<Found> {
        let here = self.queues.unexpected.find(pattern);
        if self.credit.asking.parked().is_empty() {
            return here.map(Found::Unexpected);
        }
        let offer = self.credit.asking.find(pattern, here.is_some(), &mut self.outgoing);
        let candidates = here.map(Found::Unexpected).into_iter().chain(offer.map(Found::Offer));
        candidates.min_by_key(|&found| self.age(found))
    }

    pub(super) fn age(&self, found: Found) -> u64 {
        match found {
            Found::Unexpected(id) => self.queues.unexpected.queue()[id].age,
            Found::Offer(offer) => offer.age,
        }
    }

    /// The same, passing over sends that have been taken back. What it finds must be taken next.
    #[inline(always)]
    pub(super) fn find_to_take(&mut self, pattern: Key) -> Option<Found> {
        loop {
            let found = self.find(pattern)?;
            if self.secure(found) {
                return Some(found);
            }
        }
    }

    /// Takes a message out of matching. It must have been [secured](Self::secure).
    #[inline(always)]
    pub(super) fn take(&mut self, found: Found) -> Taken {
        match found {
            Found::Unexpected(id) => self.queues.unexpected.take(id),
            Found::Offer(offer @ Offer { key, len, remote, age, .. }) => {
                self.take_offer(offer);
                let arrival = Arrival { len, body: Body::Remote(remote), is_charged: false };
                Taken { key, arrival, age, so_far: None }
            }
        }
    }

    /// Starts to receive a message that was taken. One that is all here needs no operation, unless the
    /// receive `may_give_back` its message.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        taken: Taken,
        mut buffer: Held,
        scope: ScopeId,
        may_give_back: bool,
    ) -> Started {
        let is_here = taken.so_far.is_none()
            && matches!(taken.arrival.body, Body::Small(_) | Body::Stored(_));
        let started = if is_here && !may_give_back {
            buffer.write(0, taken.arrival.bytes(&self.queues.payloads));
            Started::Done(Outcome::of(taken.key, taken.arrival.len, End::Moved))
        } else {
            let id = self.requests.add(taken.key, buffer, Kind::Receive, scope);
            self.deliver(&taken, id);
            if may_give_back { Started::Pending(id) } else { self.requests.started(id) }
        };
        self.discard(taken);
        started
    }

    /// Gives a message that was taken to a receive that is on no list.
    #[inline(never)]
    pub(super) fn deliver(&mut self, &Taken { key, ref arrival, age, so_far }: &Taken, id: OpId) {
        let op = self.requests.matched(id, key, arrival.len, age);
        let bytes = arrival.bytes(&self.queues.payloads);
        match (&arrival.body, so_far) {
            (&Body::Remote(remote), _) => self.pull(id, (key, arrival.len, age), remote),
            (&Body::Fetch(fetch), _) => self.deliver_fetch(fetch, id),
            (_, Some(so_far)) => {
                self.transfers.begin_filling(id, &bytes[..so_far], &mut self.requests)
            }
            (_, None) => {
                op.fill(0, bytes);
                self.requests.complete(id, End::Moved);
            }
        }
    }

    /// Frees a message that was taken, and refunds it. A fetch is freed and refunded by itself.
    #[inline(always)]
    pub(super) fn discard(&mut self, Taken { key, arrival, .. }: Taken) {
        if arrival.is_charged {
            self.credit.release(key.rank(), charge(arrival.buffered()), &mut self.outgoing);
        }
        arrival.discard(&mut self.queues.payloads);
        self.show_payloads();
    }
}
