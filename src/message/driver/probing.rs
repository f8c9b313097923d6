//! Probes and claims.

use bytemuck::Pod;

use super::engine::Engine;
use super::maintain::MOST_POLLS;
use super::parts::Parts;
use super::receiving::Found;
use crate::address::{Key, Status};
use crate::buffer::Held;
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::message::flow::{Offer, Question, charge};
use crate::message::items::room_for;
use crate::message::matching::{Body, ClaimId, ProbedSend};
use crate::message::requests::{End, ScopeId, Started};
use crate::wait::{Caller, Goal, Report};

/// The goal of a probe, which finds a [`Status`], or of a claim.
pub struct Search<T> {
    question: Question,
    look: fn(&mut Parts, Key) -> Result<Option<T>>,
    pub found: Option<T>,
}

impl Search<Status> {
    pub fn probe(pattern: Key) -> Self {
        Self { question: Question::new(pattern, true), look: Parts::probe, found: None }
    }
}

impl Search<(Status, ClaimId)> {
    pub fn claim(pattern: Key) -> Self {
        let look = |parts: &mut Parts, pattern| {
            Ok(parts.claim(pattern, |_| Ok(()))?.map(|(claim, ())| claim))
        };
        Self { question: Question::new(pattern, false), look, found: None }
    }
}

impl<I: Pod> Search<((Status, ClaimId), Vec<I>)> {
    /// A claim that is made only once there is a vector for the message.
    pub fn claim_with_room(pattern: Key) -> Self {
        let look = |parts: &mut Parts, pattern| parts.claim(pattern, room_for);
        Self { question: Question::new(pattern, false), look, found: None }
    }
}

impl<T> Goal<Engine> for Search<T> {
    #[inline(always)]
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        if self.found.is_none() && !engine.parts.knows_of_no_message() {
            self.found = engine.look_among_known(&mut self.question, self.look)?;
        }
        if self.found.is_none() {
            engine.detector.note_vain_probe(self.question.pattern);
        }
        Ok(self.found.is_some())
    }

    fn explain(&self, _: &Engine, report: &mut Report<'_>) {
        report(Reason::Probe, self.question.pattern, 0);
    }
}

impl Engine {
    /// What `look` finds for a question. If that is nothing, parked senders are asked.
    #[inline(never)]
    pub(super) fn look_among_known<T>(
        &mut self,
        question: &mut Question,
        look: fn(&mut Parts, Key) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let parts = &mut self.parts;
        parts.reserving(Parts::reserve_step)?;
        let found = look(parts, question.pattern)?;
        if found.is_none() {
            parts.credit.asking.ask(question, &mut parts.outgoing);
        }
        self.send_replies();
        Ok(found)
    }

    /// Whether a probe is sure to find nothing, as most do. If so, it has been made.
    #[inline(always)]
    pub fn probes_in_vain(&mut self, pattern: Key) -> bool {
        let is_vain = self.parts.has_nothing_to_probe() && self.is_quiet();
        if is_vain {
            self.detector.note_vain_probe(pattern);
        }
        is_vain
    }

    /// Searches without waiting, in all that has arrived. It fails if it names a rank that is dead.
    #[inline(never)]
    pub fn try_search<T>(&mut self, mut search: Search<T>, caller: Caller) -> Result<Option<T>> {
        for _ in 0..MOST_POLLS {
            let moved = self.poll(&search, false, caller)?;
            if search.is_reached(self)? {
                return Ok(search.found);
            } else if moved == 0 {
                break;
            }
        }
        let Some(rank) = search.question.pattern.source() else { return Ok(None) };
        if let Some(End::PeerDied { pid }) = self.parts.departures.ends[rank] {
            return Err(Error::PeerDied { rank, pid });
        }
        Ok(None)
    }

    #[inline(never)]
    pub fn try_probe(&mut self, pattern: Key, caller: Caller) -> Result<Option<Status>> {
        let next = self.probe_in_lane(pattern, false);
        if next.is_some() { Ok(next) } else { self.try_search(Search::probe(pattern), caller) }
    }

    /// It cannot fail, since room is kept for each claim.
    pub fn recv_claimed(
        &mut self,
        id: ClaimId,
        buffer: Held,
        scope: ScopeId,
        may_give_back: bool,
    ) -> Started {
        let taken = self.parts.queues.claims.remove(id);
        let started = self.parts.receive(taken, buffer, scope, may_give_back);
        self.trim_if_drained();
        self.send_replies();
        started
    }
}

impl Parts {
    /// Whether only an arrival could give a probe a message or an error.
    #[inline(always)]
    pub(super) fn has_nothing_to_probe(&self) -> bool {
        self.known_messages() as u64 | self.departures.count == 0
    }

    fn status(&self, found: Found) -> Status {
        match found {
            Found::Unexpected(id) => self.queues.unexpected.status(id),
            Found::Offer(offer) => offer.key.status(offer.len),
        }
    }

    /// A probe for a caller that receives what it finds. It remembers no probed send, and so borrows nothing.
    pub(super) fn peek(&mut self, pattern: Key) -> Option<Status> {
        self.find(pattern).map(|found| self.status(found))
    }

    fn probe(&mut self, pattern: Key) -> Result<Option<Status>> {
        let found = self.find(pattern);
        let age = found.map_or(u64::MAX, |found| self.age(found));
        // A probed send that a posted receive matches is that receive's.
        if let Some((key, probed_send)) =
            self.queues.probed_sends.find(pattern, |key| !self.queues.posted.wants(key))
            && probed_send.age < age
        {
            return Ok(Some(key.status(probed_send.len)));
        }
        if let Some(Found::Offer(offer)) = found {
            self.remember_probed(offer)?;
        }
        Ok(found.map(|found| self.status(found)))
    }

    /// Keeps an offer's send visible to probes. It is charged like an announcement, on loan if need
    /// be. Past the loan ceiling, the send is visible only while its offer is kept.
    pub(super) fn remember_probed(
        &mut self,
        Offer { key, len, remote, traits, age }: Offer,
    ) -> Result<()> {
        self.reserving(|parts| parts.queues.probed_sends.reserve())?;
        if self.queues.probed_sends.any(key).is_some()
            || self.credit.hold_unpaid(key.rank(), charge(0))
        {
            let probed_send = ProbedSend { len, send: remote.op, age };
            self.queues.probed_sends.note(key, probed_send, traits.is_first);
        }
        Ok(())
    }

    /// Forgets the probed send with this key, if there is one of this `send` or none is named.
    pub(super) fn forget_probed(&mut self, key: Key, send: Option<u32>) {
        if !self.queues.probed_sends.queue().is_empty()
            && self.queues.probed_sends.forget(key, send)
        {
            self.credit.release(key.rank(), charge(0), &mut self.outgoing);
        }
    }

    /// Takes a message out of matching, unless it has not all come or `prepare` fails. It keeps its charge.
    fn claim<R>(
        &mut self,
        pattern: Key,
        prepare: fn(Status) -> Result<R>,
    ) -> Result<Option<((Status, ClaimId), R)>> {
        while let Some(found) = self.find(pattern) {
            let status = self.status(found);
            let filling = self.queues.unexpected.filling(status.rank);
            let may_fetch = match found {
                Found::Unexpected(id) if filling == Some(id) => break,
                Found::Unexpected(_) => false,
                Found::Offer(offer) => offer.traits.is_eager,
            };
            self.reserving(|parts| {
                parts.reserve_op()?;
                parts.queues.claims.reserve(1).and_then(|()| parts.queues.fetches.reserve())
            })?;
            let prepared = prepare(status)?;
            if !self.secure(found) {
                continue;
            }
            let mut taken = self.take(found);
            if let (Body::Remote(remote), true) = (&taken.arrival.body, may_fetch) {
                taken.arrival.body =
                    Body::Fetch(self.queues.fetches.add(taken.key, taken.arrival.len, *remote, 0));
            }
            return Ok(Some(((status, self.queues.claims.insert(taken)), prepared)));
        }
        Ok(None)
    }
}
