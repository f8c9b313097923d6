//! Lending beyond the budget, which may have to fetch the messages that were claimed.

use super::parts::Parts;
use crate::config::BudgetPolicy;
use crate::error::{Error, Named, Result, warn};
use crate::message::buffer::{Held, Lease};
use crate::message::flow::charge;
use crate::message::matching::{Body, Claim, ClaimId};
use crate::message::requests::{End, Kind, NO_SCOPE};

impl Parts {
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
                 {}. Loans end at {}, and are not announced again",
                self.rank,
                self.credit.ledger().levels().0,
                Named("budget"),
                Named("loan_ceiling"),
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
