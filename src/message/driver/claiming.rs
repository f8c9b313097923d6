//! Probes and claims, and the loans that may have to fetch what was claimed.

use super::engine::Engine;
use super::goal::{Goal, Report};
use super::parts::Parts;
use super::receiving::Found;
use crate::config::BudgetPolicy;
use crate::deadlock::Reason;
use crate::error::{Error, Result, warn};
use crate::message::address::{Key, Status};
use crate::message::buffer::{Held, Lease};
use crate::message::flow::{Question, charge};
use crate::message::matching::{Body, Claim, ClaimId};
use crate::message::requests::{End, Kind, NO_SCOPE, Requests, ScopeId, Stage, Started};

/// The goal of a probe, which finds a [`Status`], or of a claim.
pub struct Search<T> {
    question: Question,
    look: fn(&mut Parts, Found) -> Result<Option<T>>,
    pub found: Option<T>,
}

impl Search<Status> {
    pub fn probe(pattern: Key) -> Self {
        let look = |parts: &mut Parts, found| Ok(Some(parts.status(found)));
        Self { question: Question::new(pattern), look, found: None }
    }
}

impl Search<(Status, ClaimId)> {
    pub fn claim(pattern: Key) -> Self {
        Self { question: Question::new(pattern), look: Parts::claim, found: None }
    }
}

impl<T> Goal for Search<T> {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let parts = &mut engine.parts;
        let has_any =
            !parts.unexpected.queue().is_empty() || !parts.credit.asking.parked().is_empty();
        if self.found.is_none() && has_any {
            parts.reserving(Parts::reserve_step)?;
            match parts.find(self.question.pattern) {
                Some(found) => self.found = (self.look)(parts, found)?,
                None => parts.credit.asking.ask(&mut self.question, &mut parts.outgoing),
            }
            engine.send_replies();
        }
        Ok(self.found.is_some())
    }

    fn explain(&self, _: &Requests, report: &mut Report<'_>) {
        report(Reason::Probe, self.question.pattern, 0);
    }
}

impl Engine {
    /// Fails if the rank that a search names is dead, and else has the next round check on it.
    pub fn note_vain_search<T>(&mut self, search: &Search<T>) -> Result<()> {
        let Some(rank) = search.question.pattern.source() else { return Ok(()) };
        if let Some(End::PeerDied { pid }) = self.parts.gone[rank] {
            return Err(Error::PeerDied { rank, pid });
        }
        self.probed.add(rank);
        Ok(())
    }

    /// It cannot fail, since room is kept for each claim.
    pub fn recv_claimed(&mut self, id: ClaimId, buffer: Held, scope: ScopeId) -> Started {
        let parts = &mut self.parts;
        if parts.claims.is_fetching(id) {
            let op = parts.requests.add(parts.claims.table()[id].key, buffer, Kind::Receive, scope);
            parts.requests[op].step(Stage::Filling);
            parts.claims.await_fetch(id, op);
            return Started::Pending(op);
        }
        let Claim { key, arrival, is_charged, .. } = parts.claims.take(id);
        let started = parts.receive(key, &arrival, None, buffer, scope);
        parts.discard(key, arrival, is_charged);
        self.trim_if_drained();
        self.send_replies();
        started
    }
}

impl Parts {
    fn status(&self, found: Found) -> Status {
        match found {
            Found::Unexpected(id) => self.unexpected.status(id),
            Found::Offer(offer) => offer.key.status(offer.len),
        }
    }

    /// Takes a message out of matching, unless it has not all come. It keeps its charge.
    fn claim(&mut self, found: Found) -> Result<Option<(Status, ClaimId)>> {
        let status = self.status(found);
        let (is_charged, may_fetch) = match found {
            Found::Unexpected(id) if self.unexpected.filling(status.rank) == Some(id) => {
                return Ok(None);
            }
            Found::Unexpected(_) => (true, false),
            Found::Offer(offer) => (false, offer.traits.is_eager),
        };
        self.reserving(|parts| parts.reserve_op().and_then(|()| parts.claims.reserve()))?;
        let (key, arrival, _) = self.take(found);
        Ok(Some((status, self.claims.add(key, arrival, is_charged, may_fetch))))
    }

    pub(super) fn can_lend(&self) -> bool {
        self.policy != BudgetPolicy::Error && self.credit.ledger().can_lend()
    }

    /// Lets `rank` exceed the budget: first for its sends that were claimed, then for those that
    /// are parked. False if it has neither, or no loan can be made.
    pub(super) fn lend(&mut self, rank: usize, because: &str) -> Result<bool> {
        let next = |parts: &Self| {
            let id = parts.claims.next_to_fetch(rank).filter(|_| parts.gone[rank].is_none())?;
            Some((id, charge(parts.claims.table()[id].arrival.len)))
        };
        if !self.can_lend() || !self.credit.is_parked(rank) && next(self).is_none() {
            return Ok(false);
        }
        let mut left = self.credit.open_loan(rank, next(self).map_or(0, |(_, charge)| charge));
        let mut fetched = Ok(());
        while let Some((id, charge)) = next(self).filter(|next| fetched.is_ok() && next.1 <= left) {
            fetched = self.reserving(|parts| parts.fetch(id)).map(|()| left -= charge);
        }
        self.credit.grant_loan(rank, left, &mut self.outgoing);
        self.loans += 1;
        if self.loans == 1 {
            warn(format_args!(
                "rank {} is lending memory beyond its budget of {} bytes to rank {rank}, which \
                 {because}. The program relies on buffering: post receives before sending, or raise \
                 SHMFIFO_BUDGET. Loans end at SHMFIFO_LOAN_CEILING, and are not announced again",
                self.rank,
                self.credit.ledger().levels().0
            ));
        }
        fetched.map(|()| true)
    }

    /// Starts a receive of the engine's own, for a claimed message that is still with its sender.
    fn fetch(&mut self, id: ClaimId) -> Result<()> {
        let Claim { key, ref arrival, .. } = self.claims.table()[id];
        let (len, Body::Remote(remote)) = (arrival.len, &arrival.body) else { return Ok(()) };
        let (remote, mut room) = (*remote, Vec::new());
        self.reserve_op()?;
        room.try_reserve_exact(len as usize)
            .map_err(|_| Error::OutOfMemory { what: "a claimed message" })?;
        room.resize(len as usize, 0);
        let (room, payload) = (Lease::from(room), self.payloads.allocate(len)?);
        // SAFETY: the claim keeps the vector, and does not touch it, until `end_fetches` has seen
        // the receive end. If the engine is dropped first, the claims leak it.
        let op = self.requests.add(key, unsafe { Held::new(room.span) }, Kind::Receive, NO_SCOPE);
        self.requests.keep_for_engine(op, id.number().into());
        self.claims.begin_fetch(id, room, payload);
        self.credit.hold(key.rank(), charge(len));
        self.show_payloads();
        self.pull(op, key, len, remote);
        self.end_fetches();
        Ok(())
    }

    /// Stores what the fetches that have ended brought, and gives it to any receive that waits.
    pub(super) fn end_fetches(&mut self) {
        while let Some((word, outcome)) = self.requests.next_for_engine() {
            let (id, has_moved) = (ClaimId::new(word as u32), outcome.result(usize::MAX).is_ok());
            let receive = self.claims.end_fetch(id, has_moved, &mut self.payloads);
            let Claim { key, ref arrival, .. } = self.claims.table()[id];
            if !has_moved {
                self.credit.release(key.rank(), charge(arrival.len), &mut self.outgoing);
            }
            let Some(op) = receive else { continue };
            let Claim { arrival, is_charged, .. } = self.claims.take(id);
            // A fetch fails only when its sender departs, which has ended the receive too.
            if has_moved {
                self.requests.matched(op, key, arrival.len).fill(0, arrival.bytes(&self.payloads));
                self.requests.complete(op, End::Moved);
            }
            self.discard(key, arrival, is_charged);
        }
    }
}
