//! Decoding each fragment that arrives, and handing it to the parts that it concerns.

use super::parts::Parts;
use crate::address::{ANY, Key};
use crate::error::Result;
use crate::fragment::{Delivery, Flow};
use crate::group::EndMarker;
use crate::message::flow::{Offer, charge};
use crate::message::matching::{Body, Step};
use crate::message::requests::{End, OpId, Stage};
use crate::message::transfer::Invitation;
use crate::message::wire::{self, Control, Deferred, Remote, garbled};

impl Parts {
    /// Whether a whole eager message needs nothing but its receive and its refund. Receiving such
    /// messages leaves this true.
    #[inline(always)]
    pub(super) fn is_easy(&self) -> bool {
        self.credit.is_easy() && self.queues.probed_sends.queue().is_empty()
    }

    /// The key and payload of a *plain* message: a whole eager one that comes while all
    /// [is easy](Self::is_easy), which the caller must know. It needs no memory and can have no error.
    #[inline(always)]
    pub(super) fn plain<'a>(&self, got: Delivery<'a>) -> Option<(Key, &'a [u8])> {
        let ([label], payload) = wire::split(got.bytes).filter(|_| got.tag == wire::EAGER)?;
        let key = Key::labelled(label, got.source);
        (!self.queues.retired.is_stale(key)).then_some((key, payload))
    }

    /// Gives a plain message to its receive, and refuses any other delivery. It adds the message's
    /// charge to `refund`, which the caller must give the sender.
    ///
    /// After the last receive it stops, since looking behind the message would cost a cache miss.
    #[inline(always)]
    pub(super) fn match_plain(&mut self, got: Delivery<'_>, refund: &mut u64) -> Flow {
        let Some((key, payload)) = self.plain(got) else { return Flow::Refuse };
        if self.queues.posted.wants(key) {
            self.fill_posted(key, payload);
        } else if self.requests.complete_recent(self.queues.recent.oldest(), key, payload) {
            self.queues.recent.pop();
        } else if !self.fill_younger(key, payload) {
            return Flow::Refuse;
        }
        *refund += charge(payload.len() as u64);
        if !self.queues.recent.is_empty() {
            return Flow::Continue;
        }
        std::hint::cold_path();
        if self.queues.posted.len() == 0 { Flow::Stop } else { Flow::Continue }
    }

    #[inline(never)]
    fn fill_posted(&mut self, key: Key, payload: &[u8]) {
        let id = self.queues.posted.take(key, &mut self.requests).expect("a receive wants it");
        self.fill(id, key, payload);
    }

    /// Gives a message to a recent receive that is near the oldest, as in an exchange with neighbours.
    #[inline(never)]
    fn fill_younger(&mut self, key: Key, payload: &[u8]) -> bool {
        self.queues.recent.take_younger(|id| self.requests.complete_recent(id, key, payload))
    }

    /// Ends a receive with a whole message.
    fn fill(&mut self, id: OpId, key: Key, payload: &[u8]) {
        self.requests
            .matched(id, key, payload.len() as u64, self.queues.unexpected.take_age())
            .fill(0, payload);
        self.requests.complete(id, End::Moved);
    }

    /// If it fails, nothing is lost: the fragment stays in its lane.
    #[inline(never)]
    pub(super) fn on_delivery(
        &mut self,
        Delivery { source, tag, bytes }: Delivery<'_>,
    ) -> Result<()> {
        self.move_recent_to_table()?;
        let may_discard = !self.queues.retired.is_empty();
        self.reserving(if may_discard { Self::reserve_op } else { Self::reserve_step })?;
        let garbled = || garbled(source);
        match tag {
            wire::EAGER => {
                let ([label], payload) = wire::split(bytes).ok_or_else(garbled)?;
                self.on_eager(Key::labelled(label, source), payload.len() as u64, payload)
            }
            wire::HEAD => {
                let is_free = !self.transfers.is_filling(source)
                    && self.queues.unexpected.filling(source).is_none();
                let most = self.credit.ledger().possible_credit();
                let is_possible = |&([_, len], start): &([u64; 2], &[u8])| {
                    is_free && (start.len() as u64..=most).contains(&len)
                };
                let ([label, len], start) =
                    wire::split(bytes).filter(is_possible).ok_or_else(garbled)?;
                self.on_eager(Key::labelled(label, source), len, start)
            }
            wire::MORE if self.transfers.is_filling(source) => {
                self.transfers.on_more(source, bytes, &mut self.requests)?;
                self.end_fetches();
                Ok(())
            }
            wire::MORE => self.queues.unexpected.extend(source, bytes, &mut self.queues.payloads),
            wire::DATA => {
                let ([recv, offset], chunk) = wire::split(bytes).ok_or_else(garbled)?;
                self.on_data((source, recv as u32), chunk.len() as u64, Some((offset, chunk)))
            }
            _ => self.on_control(source, Control::decode(tag, bytes).ok_or_else(garbled)?),
        }
    }

    fn on_control(&mut self, rank: usize, control: Control) -> Result<()> {
        let key = |label| Key::labelled(label, rank);
        let Self { requests, credit, transfers, outgoing: out, .. } = self;
        let backlog = &mut self.backlogs[rank];
        // Most controls leave something to write. `write_queued` finds out, and clears the mark.
        out.mark_busy(rank);
        match control {
            Control::Announce { label, len, remote, deferred } => {
                self.on_announce(key(label), len, remote, deferred)?
            }
            Control::Invite { label, len, remote, ticket } => {
                self.invitations.heard[rank] =
                    Some(Invitation { key: key(label), len, send: remote, ticket })
            }
            Control::Pull { send, recv, start, end, address, method } => {
                let remote = Remote::new(recv, address);
                transfers.on_pull((rank, send), remote, (start, end), method, requests)?;
            }
            Control::Release { send, unread } => {
                self.invitations.on_release(send);
                transfers.on_release((rank, send), unread, requests)?
            }
            Control::Written { recv, len } => self.on_data((rank, recv), len, None)?,
            Control::Parked { need, worked } => {
                credit.on_parked(rank, need, out);
                self.reward_work(rank, worked);
                self.ask_for_discards(rank);
            }
            Control::Need { need } => credit.on_need(rank, need, out),
            Control::Resume => backlog.on_resume(requests),
            Control::Ask { label, is_probe } => backlog.on_ask(key(label), is_probe, requests),
            Control::Offer { label, len, remote, traits } => {
                let age = self.queues.unexpected.take_age();
                self.on_offer(Offer { key: key(label), len, remote, traits, age })?;
            }
            Control::Take { send } => {
                backlog.on_take(requests.named(rank, send, &[Stage::Offered])?, requests);
            }
            Control::Decline { send, again } => {
                backlog.on_decline(requests.named(rank, send, &[Stage::Offered])?, again, requests);
            }
            Control::Recall => {
                out.reply(rank, Control::Return { credit: backlog.on_recall(requests) })
            }
            Control::Return { credit: returned } => {
                let returned = returned.min(credit.account(rank).available());
                let left = self.fetch_with(rank, returned);
                self.credit.on_return(rank, left, &mut self.outgoing);
            }
            Control::Cancel { label, send } => self.on_cancel(key(label), send),
            Control::Cancelled { send } => {
                let id = requests.named(rank, send, &[Stage::Announced, Stage::Offered])?;
                if requests[id].stage() == Stage::Offered {
                    backlog.withdraw(id, requests);
                }
                requests.complete(id, End::Cancelled);
            }
            Control::EndMarker { group, era, cells } => {
                self.reserving(|parts| parts.queues.retired.reserve(1))?;
                self.queues.retired.on_end_marker(EndMarker { group, rank, era, cells });
            }
            Control::Nudge => {}
        }
        Ok(())
    }

    /// An eager message has come, or the `start` of one.
    fn on_eager(&mut self, key: Key, len: u64, start: &[u8]) -> Result<()> {
        let is_stale = self.queues.retired.is_stale(key);
        let take = || self.queues.posted.take(key, &mut self.requests);
        let Some(id) = (!is_stale).then(take).flatten() else {
            self.reserving(|parts| {
                parts.queues.unexpected.store(key, len, start, &mut parts.queues.payloads)
            })?;
            self.hold(key, len);
            self.discard_if_retired(key);
            return Ok(());
        };
        self.refund(key, len);
        if start.len() as u64 == len {
            self.fill(id, key, start);
        } else {
            self.requests.matched(id, key, len, self.queues.unexpected.take_age());
            self.transfers.begin_filling(id, start, &mut self.requests);
        }
        Ok(())
    }

    fn on_announce(
        &mut self,
        key: Key,
        len: u64,
        remote: Remote,
        deferred: Option<Deferred>,
    ) -> Result<()> {
        let rank = key.rank();
        if deferred.is_some() && len > self.credit.ledger().possible_credit() {
            return Err(garbled(rank));
        }
        let paid = if deferred == Some(Deferred::ForRoom) { len } else { 0 };
        if let Some(id) = self.queues.receive_for(key, &self.requests) {
            self.refund(key, paid);
            if self.take_ticket(rank, remote) {
                self.queues.posted.remove(id, &mut self.requests);
                let age = self.queues.unexpected.take_age();
                self.pull(id, (key, len, age), remote);
            } else {
                self.outgoing.reply(rank, Control::Cancelled { send: remote.op });
            }
            return Ok(());
        }
        self.reserving(|parts| {
            parts.queues.unexpected.reserve_for(key).and_then(|()| parts.queues.fetches.reserve())
        })?;
        let fetch = deferred.map(|_| self.queues.fetches.add(key, len, remote, paid));
        let body = fetch.map_or(Body::Remote(remote), Body::Fetch);
        self.queues.unexpected.store_announced(key, len, body);
        self.hold(key, paid);
        if let Some(Deferred::ForCredit { worked }) = deferred {
            self.fetch_with(rank, 0);
            self.reward_work(rank, worked);
        } else if let Some(id) = fetch {
            // If it lacks memory, maintenance tries it again.
            let _ = self.fetch(id);
        }
        self.discard_if_retired(key);
        Ok(())
    }

    /// Refunds a message that has matched as it arrived.
    fn refund(&mut self, key: Key, buffered: u64) {
        self.credit.refund(key.rank(), charge(buffered), &mut self.outgoing);
        self.forget_probed(key, None);
    }

    /// Charges a message that has just been stored as unexpected.
    fn hold(&mut self, key: Key, buffered: u64) {
        self.credit.hold(key.rank(), charge(buffered));
        self.forget_probed(key, None);
        self.show_payloads();
        self.show_growth(self.queues.unexpected.queue().len());
    }

    /// Starts a receive on a message that is still in its sender's buffer.
    pub(super) fn pull(&mut self, id: OpId, (key, len, age): (Key, u64, u64), remote: Remote) {
        let is_empty = self.requests.matched(id, key, len, age).wanted() == 0;
        match self.departures.ends[key.rank()] {
            Some(end) if !is_empty => self.requests.complete(id, end),
            _ => self.transfers.begin(id, remote, &mut self.requests, &mut self.outgoing),
        }
    }

    fn on_data(
        &mut self,
        receive: (usize, u32),
        len: u64,
        chunk: Option<(u64, &[u8])>,
    ) -> Result<()> {
        self.transfers.on_data(receive, len, chunk, &mut self.requests, &mut self.outgoing)?;
        self.end_fetches();
        Ok(())
    }

    fn on_offer(&mut self, offer: Offer) -> Result<()> {
        if !self.credit.is_parked(offer.key.rank()) {
            // Our `Resume` crossed it.
            return Ok(());
        }
        let is_too_long =
            offer.traits.is_eager && offer.len > self.credit.ledger().possible_credit();
        if is_too_long || offer.key.tag() == ANY {
            return Err(garbled(offer.key.rank()));
        }
        match self.queues.receive_for(offer.key, &self.requests) {
            Some(id) if offer.is_oldest_for(self.requests[id].key()) => {
                if self.take_ticket(offer.key.rank(), offer.remote) {
                    self.queues.posted.remove(id, &mut self.requests);
                    self.take_offer(offer);
                    self.pull(id, (offer.key, offer.len, offer.age), offer.remote);
                } else {
                    // The sender's `Cancel` is on its way.
                    self.credit.asking.decline(offer, false, &mut self.outgoing);
                }
            }
            // The oldest receive that matches must get an older send first.
            Some(_) => self.credit.asking.decline(offer, true, &mut self.outgoing),
            None => {
                if offer.traits.is_for_probe {
                    self.remember_probed(offer)?;
                }
                self.credit.asking.keep(offer, &mut self.outgoing);
                self.discard_if_retired(offer.key);
            }
        }
        Ok(())
    }

    pub(super) fn take_offer(&mut self, offer: Offer) {
        self.credit.take(offer, &mut self.outgoing);
        self.forget_probed(offer.key, None);
    }

    /// The sender wants an announcement or an offer back. If it has matched, that is the answer.
    pub(super) fn on_cancel(&mut self, key: Key, send: u32) {
        let was_kept = self.credit.asking.forget(key.rank(), send);
        if was_kept {
            self.outgoing.reply(key.rank(), Control::Cancelled { send });
        }
        // This may resume the sender, so it comes after the answer about an offer.
        self.forget_probed(key, Some(send));
        if !was_kept {
            let is_it = |body: &Body| match *body {
                Body::Remote(remote) => remote.op == send,
                Body::Fetch(id) => {
                    matches!(self.queues.fetches.table()[id].step, Step::Possible(remote) if remote.op == send)
                }
                _ => false,
            };
            let Some(id) = self.queues.unexpected.find_body(key, is_it) else { return };
            let taken = self.queues.unexpected.take(id);
            if let Body::Fetch(id) = taken.arrival.body {
                self.discard_fetch(id);
            }
            self.discard(taken);
            self.outgoing.reply(key.rank(), Control::Cancelled { send });
        }
        self.credit.asking.lapse(key);
    }
}
