//! The sends to one receiver that are not yet in its lane.
//!
//! A sender that runs out of credit *parks*: it says so, and sends no message until its receiver
//! resumes it. Meanwhile it *offers* a send whenever that may have become of interest: when the
//! receiver asks for its pattern, and when it becomes the oldest with its tag or in its context.
//! So each pair of a send and a receive is examined by whichever came later, and no question stays
//! open here.
//!
//! Only the receiver decides, and its answers arrive in order with its `Resume`, so a send is
//! never both taken and sent: a `Resume` voids all offers. See `asking` for the receiver's side.
//!
//! A send that waits here needs its sender's next call, which may be long in coming. So a nonblocking
//! eager send that cannot go whole is *deferred*: it is announced, for its receiver to read.

use std::time::{Duration, Instant};

use super::allowance::Allowance;
use super::ledger::charge;
use super::offers::MOST_KEPT;
use crate::address::{ANY_TAG, Key};
use crate::error::Result;
use crate::message::requests::{Cancel, End, Kind, Op, OpId, Requests, Stage};
use crate::message::table::{List, Queue};
use crate::message::wire::{self, CHUNK, Control, Deferred, Lanes, Need, Outgoing, Traits};

/// The most offers awaiting an answer. It exceeds those that a receiver may keep, and bounds the
/// answers that it has to queue.
const MOST_OFFERS: usize = 2 * MOST_KEPT;

/// The most credit that a send which can be deferred leaves unspent.
const KEPT_FOR_ANNOUNCEMENTS: u64 = 256 * charge(0);

/// A receiver that is in a wait, and has a CPU, frees the fragments of one eager message within this time.
const TO_DRAIN: Duration = Duration::from_micros(50);

struct Parked {
    /// What the receiver believes that we need.
    need: Need,
    /// Since when nothing has moved, once somebody has looked at the clock.
    since: Option<Instant>,
}

pub struct Waiting {
    id: OpId,
    /// Whether a probe has asked for it since it was last offered.
    is_for_probe: bool,
    was_offered: bool,
    is_long: bool,
}

pub struct Backlog {
    pub allowance: Allowance,
    rank: usize,
    queue: Queue<Waiting, 2>,
    /// How many bytes of the oldest send have gone.
    sent: usize,
    parked: Option<Parked>,
    listed: List<Op>,
    offered: List<Op>,
    offers: usize,
    /// How many sends are eager and longer than `paced_limit`.
    long: usize,
    paced_limit: u64,
}

fn charge_for(send: &Op) -> u64 {
    charge(if send.kind() == Kind::Eager { send.len() } else { 0 })
}

impl Backlog {
    pub fn new(rank: usize, allowance: Allowance, paced_limit: u64) -> Self {
        let (queue, listed, offered) = (Queue::new(), List::EMPTY, List::EMPTY);
        Self {
            allowance,
            rank,
            queue,
            sent: 0,
            parked: None,
            listed,
            offered,
            offers: 0,
            long: 0,
            paced_limit,
        }
    }

    pub fn queue(&self) -> &Queue<Waiting, 2> {
        &self.queue
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    pub fn reserve(&mut self) -> Result<()> {
        self.queue.reserve()
    }

    /// Adds a new send, for which there must be room.
    pub fn push(&mut self, id: OpId, requests: &mut Requests) {
        let key = requests[id].key();
        let is_long = charge_for(&requests[id]) > charge(self.paced_limit);
        self.long += usize::from(is_long);
        let entry =
            self.queue.push(key, Waiting { id, is_for_probe: false, was_offered: false, is_long });
        requests[id].advance(Stage::Queued, entry.number().into());
        self.list(key, requests);
    }

    fn remove(&mut self, send: &Op) -> Key {
        let entry = self.queue.remove(send.entry());
        self.long -= usize::from(entry.value.is_long);
        entry.key
    }

    fn oldest(&self) -> Option<OpId> {
        self.queue.oldest().map(|entry| self.queue[entry].value.id)
    }

    fn need(&self, requests: &Requests) -> Need {
        let credit = self.oldest().map_or(0, |id| charge_for(&requests[id]));
        Need { credit, are_long: self.long == self.queue.len() }
    }

    /// Whether any send that `pattern` matches is here.
    pub fn has_any(&mut self, pattern: Key) -> bool {
        self.queue.first_matched_by(pattern).is_some()
    }

    /// Whether part of this send has gone, so that it is too late to cancel.
    pub fn has_begun(&self, id: OpId) -> bool {
        self.sent > 0 && self.oldest() == Some(id)
    }

    /// Looks for news of credit, and says whether a send with this charge could go next.
    pub fn refresh(&mut self, charge: u64) -> bool {
        let is_clear = !self.has_output() && !self.is_parked();
        let may_go = is_clear && self.allowance.can_spend(charge) && !self.allowance.wants_more;
        may_go.then(|| self.allowance.go_on()).is_some()
    }

    pub fn has_output(&self) -> bool {
        match self.parked {
            Some(_) => self.offers < MOST_OFFERS && self.listed.first().is_some(),
            None => !self.queue.is_empty(),
        }
    }

    /// Writes sends or, while parked, offers. It returns how many things it did.
    pub fn write_queued(
        &mut self,
        lanes: &mut impl Lanes,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        if self.is_parked() {
            return self.write_offers(lanes, requests, out);
        }
        let mut written = 0;
        while let Some(id) = self.oldest() {
            let op = &mut requests[id];
            let need = if self.sent == 0 { charge_for(op) } else { 0 };
            if !self.allowance.can_spend(need) {
                let need = self.need(requests);
                self.parked = Some(Parked { need, since: None });
                out.reply(self.rank, Control::Parked { need, worked: self.allowance.run_out() });
                return Ok(written + 1);
            }
            if !self.write_next(lanes, id, op)? {
                self.allowance.pause();
                break;
            }
            self.allowance.spend(need);
            self.allowance.go_on();
            written += 1;
            if op.kind() != Kind::Eager {
                self.remove(op);
                requests[id].step(Stage::Announced);
            } else if self.sent as u64 == op.len() {
                self.remove(op);
                self.sent = 0;
                requests.complete(id, End::Moved);
            }
        }
        if std::mem::take(&mut self.allowance.wants_more) {
            out.reply(self.rank, Control::Need { need: Need::default() });
        }
        Ok(written)
    }

    /// Announces a new eager send if it is next and cannot go whole, and says whether it did. While
    /// its receiver `is_draining` the pool, it gives that a moment.
    pub fn defer(
        &mut self,
        lanes: &mut impl Lanes,
        (id, op): (OpId, &mut Op),
        is_draining: impl Fn() -> bool,
    ) -> Result<bool> {
        let (rank, len) = (self.rank, op.len());
        if self.is_parked() || !self.queue.is_empty() {
            return Ok(false);
        }
        // Some credit is left over, for announcing the sends that follow.
        let is_paid = self.allowance.can_spend(charge(len) + len.min(KEPT_FOR_ANNOUNCEMENTS));
        let chunk = CHUNK.min(len as usize);
        let (count, mut since) = ((len as usize).div_ceil(chunk), None);
        if is_paid {
            loop {
                if lanes.has_fragments(rank, count, 16 + chunk)? {
                    return Ok(false);
                }
                if !is_draining() || since.get_or_insert_with(Instant::now).elapsed() > TO_DRAIN {
                    break;
                }
            }
        }
        if !self.allowance.can_spend(charge(0)) || !lanes.has_room_for_control(rank)? {
            return Ok(false);
        }
        let deferred = Some(match is_paid {
            true => Deferred::ForRoom,
            false => Deferred::ForCredit { worked: self.allowance.run_out() },
        });
        let (label, remote) = (op.key().label, op.remote(id));
        lanes.write_control(rank, Control::Announce { label, len, remote, deferred })?;
        self.allowance.spend(charge(if is_paid { len } else { 0 }));
        self.allowance.suspend();
        op.step(Stage::Announced);
        Ok(true)
    }

    /// Writes the oldest send's announcement, or its next chunk. False if the lane is full.
    fn write_next(&mut self, lanes: &mut impl Lanes, id: OpId, op: &mut Op) -> Result<bool> {
        let (label, len, remote) = (op.key().label, op.len(), op.remote(id));
        if op.kind() != Kind::Eager {
            let announce = Control::Announce { label, len, remote, deferred: None };
            return lanes.write_control(self.rank, announce);
        }
        let chunk = CHUNK.min(len as usize - self.sent);
        let header = match self.sent {
            0 if chunk as u64 == len => 8,
            0 => 16,
            _ => 0,
        };
        let Some((room, fits)) = lanes.find_room(self.rank, header + chunk, len as usize)? else {
            return Ok(false);
        };
        // A whole message keeps its receiver on the short ways.
        let (kind, words) = match self.sent {
            0 if fits as u64 == 8 + len && header == 8 => (wire::EAGER, &[label][..]),
            0 => (wire::HEAD, &[label, len][..]),
            _ => (wire::MORE, &[][..]),
        };
        if self.sent == 0 {
            lanes.begin_send(self.rank, len as usize);
        }
        let stretch = self.sent..self.sent + fits - size_of_val(words);
        self.sent = stretch.end;
        lanes.fill_chunk(room, (kind, words), (op.buffer_mut(), stretch));
        Ok(true)
    }

    fn write_offers(
        &mut self,
        lanes: &mut impl Lanes,
        requests: &mut Requests,
        out: &mut Outgoing,
    ) -> Result<usize> {
        let mut written = 0;
        while let Some(id) = self.listed.first().filter(|_| self.offers < MOST_OFFERS) {
            let op = &mut requests[id];
            let first = self.queue.first_matched_by(op.key().with_wildcards(ANY_TAG));
            let (label, len, remote) = (op.key().label, op.len(), op.remote(id));
            let (is_first, is_eager) = (first == Some(op.entry()), op.kind() == Kind::Eager);
            let waiting = &mut self.queue[op.entry()].value;
            let traits = Traits { is_first, is_eager, is_for_probe: waiting.is_for_probe };
            if !lanes.write_control(self.rank, Control::Offer { label, len, remote, traits })? {
                return Ok(written);
            }
            (waiting.is_for_probe, waiting.was_offered) = (false, true);
            op.step(Stage::Offered);
            requests.unlink(&mut self.listed, id);
            requests.push(&mut self.offered, id);
            self.offers += 1;
            written += 1;
        }
        let need = self.need(requests);
        if let Some(parked) = self.parked.as_mut().filter(|parked| parked.need != need) {
            parked.need = need;
            out.reply(self.rank, Control::Need { need });
            written += 1;
        }
        Ok(written)
    }

    /// While parked, plans to offer the oldest send that `pattern` matches.
    fn list(&mut self, pattern: Key, requests: &mut Requests) {
        if self.is_parked()
            && let Some(entry) = self.queue.first_matched_by(pattern)
            && let id = self.queue[entry].value.id
            && requests[id].stage() == Stage::Queued
        {
            requests[id].step(Stage::Listed);
            requests.push(&mut self.listed, id);
        }
    }

    pub fn on_ask(&mut self, pattern: Key, is_probe: bool, requests: &mut Requests) {
        self.list(pattern, requests);
        if let Some(entry) = self.queue.first_matched_by(pattern) {
            self.queue[entry].value.is_for_probe |= is_probe;
        }
    }

    /// Whether the receiver may know of a send that is queued here, from an earlier offer.
    pub fn was_offered(&self, send: &Op) -> bool {
        self.queue[send.entry()].value.was_offered
    }

    pub fn on_resume(&mut self, requests: &mut Requests) {
        self.parked = None;
        while let Some(id) = self.offered.first().or(self.listed.first()) {
            self.requeue(id, requests);
        }
    }

    pub fn on_take(&mut self, id: OpId, requests: &mut Requests) {
        if let Some(parked) = &mut self.parked {
            parked.since = None;
        }
        self.withdraw(id, requests);
        requests[id].step(Stage::Announced);
    }

    pub fn on_decline(&mut self, id: OpId, again: bool, requests: &mut Requests) {
        let key = requests[id].key();
        self.requeue(id, requests);
        if again {
            // The receiver wants the oldest send in the context first. It may have asked for that
            // one, but in a short lane our offers could keep its question from being written.
            self.list(key.with_wildcards(ANY_TAG), requests);
            self.list(key, requests);
        }
    }

    /// Gives up the credit that is unspent, and returns how much that was.
    pub fn on_recall(&mut self, requests: &Requests) -> u64 {
        // The next send keeps its credit, or a recall behind each `Resume` would park it for ever.
        let next = self.oldest().filter(|_| self.sent == 0);
        let (needed, unspent) =
            (next.map_or(0, |id| charge_for(&requests[id])), self.allowance.unspent());
        let credit = unspent.checked_sub(needed).unwrap_or(unspent);
        self.allowance.spend(credit);
        credit
    }

    /// Makes an offer an ordinary queued send again, or ends it if it was being cancelled.
    fn requeue(&mut self, id: OpId, requests: &mut Requests) {
        if requests[id].cancel == Cancel::Asked {
            self.withdraw(id, requests);
            return requests.complete(id, End::Cancelled);
        }
        self.unlist(id, requests);
        requests[id].step(Stage::Queued);
    }

    fn unlist(&mut self, id: OpId, requests: &mut Requests) {
        match requests[id].stage() {
            Stage::Listed => requests.unlink(&mut self.listed, id),
            Stage::Offered => {
                requests.unlink(&mut self.offered, id);
                self.offers -= 1;
            }
            _ => {}
        }
    }

    /// Takes a send out, and lists those that it kept from being the oldest.
    pub fn withdraw(&mut self, id: OpId, requests: &mut Requests) {
        self.unlist(id, requests);
        let key = self.remove(&requests[id]);
        self.list(key, requests);
        self.list(key.with_wildcards(ANY_TAG), requests);
    }

    /// Forgets every send, because the receiver has gone.
    pub fn close(&mut self) {
        self.allowance.suspend();
        (self.queue, self.listed, self.offered) = (Queue::new(), List::EMPTY, List::EMPTY);
        (self.parked, self.sent, self.offers, self.long) = (None, 0, 0, 0);
    }

    /// The oldest send and how long it has been parked, each time that reaches `timeout`.
    pub fn stalled(&mut self, now: Instant, timeout: Duration) -> Option<(OpId, Duration)> {
        let oldest = self.oldest();
        let since = self.parked.as_mut()?.since.get_or_insert(now);
        let oldest = oldest.filter(|_| now - *since >= timeout)?;
        Some((oldest, now - std::mem::replace(since, now)))
    }

    /// The sends in the queue, those that are listed, and those that are on offer.
    pub fn counts(&self, requests: &Requests) -> [usize; 3] {
        let [listed, offered] =
            [&self.listed, &self.offered].map(|l| requests.table().iter(l).count());
        assert!(offered == self.offers && (self.is_parked() || listed + offered == 0));
        [self.queue.len(), listed, offered]
    }

    pub fn shrink(&mut self) {
        self.queue.shrink();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::message::wire::Tape;
    use crate::segment::memory::Region;

    #[test]
    fn a_parked_sender_offers_the_oldest_match_and_sends_the_rest_in_order_once_resumed() {
        let granted = Region::anonymous(8).word64(0);
        let mut backlog = Backlog::new(1, Allowance::new(granted.clone(), 1 << 20, 1000), 1000);
        let (requests, out) = (&mut Requests::private(2), &mut Outgoing::new(2));
        let (tape, key) = (&mut Tape::default(), |tag| Key::new(0, tag, 1));
        let sends = [(1, 10), (2, 20), (2, 30)].map(|(tag, len)| {
            let id = requests.add_leaked(key(tag), vec![len as u8; len], Kind::Eager);
            backlog.push(id, requests);
            id
        });
        backlog.write_queued(tape, requests, out).unwrap();
        assert_eq!(
            out.take(1),
            [Control::Parked { need: Need { credit: charge(10), are_long: false }, worked: 0 }]
        );

        backlog.on_ask(key(2), false, requests);
        backlog.write_queued(tape, requests, out).unwrap();
        let offers = tape.controls();
        assert!(matches!(offers[..], [Control::Offer { len: 20, traits, .. }] if !traits.is_first));
        backlog.on_take(sends[1], requests);

        granted.store(charge(10) + charge(30), Relaxed);
        backlog.on_resume(requests);
        backlog.write_queued(tape, requests, out).unwrap();
        assert!(tape.0.iter().map(|(_, bytes)| &bytes[8..]).eq([&[10; 10][..], &[30; 30]]));
        let stages = sends.map(|id| requests[id].stage());
        assert_eq!(stages, [Stage::Done, Stage::Announced, Stage::Done]);
        assert_eq!(backlog.allowance.unspent(), 0);
    }
}
