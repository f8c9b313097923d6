//! Looking at a message before receiving it.

use std::fmt;
use std::panic::Location;

use bytemuck::Pod;

use super::driver::{Engine, Search};
use super::endpoint::Endpoint;
use super::matching::ClaimId;
use super::requests::{NO_SCOPE, ScopeId, Started};
use super::threading::{OneThread, Threading};
use crate::address::{Pattern, Status};
use crate::buffer::{Held, Span};
use crate::error::Result;

/// A message that no other receive or probe can match. Dropping it discards it.
#[must_use = "dropping a message discards it"]
pub struct Message<'a, T: Threading = OneThread> {
    pub(super) endpoint: &'a Endpoint<T>,
    status: Status,
    claim: Option<ClaimId>,
}

impl<T: Threading> Message<'_, T> {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it. [`Scope::irecv_claimed`](super::Scope::irecv_claimed) does so without waiting.
    #[track_caller]
    pub fn recv(mut self, buffer: &mut [u8]) -> Result<Status> {
        self.endpoint.usable_ranks()?;
        let endpoint = self.endpoint;
        let start = |engine: &mut Engine, held| Ok(self.start(engine, held, NO_SCOPE, false));
        // SAFETY: the room is borrowed mutably for this call.
        unsafe { endpoint.run(Span::writing(buffer), start) }
    }

    pub(super) fn start(
        &mut self,
        engine: &mut Engine,
        held: Held,
        scope: ScopeId,
        may_give_back: bool,
    ) -> Started {
        let claim = self.claim.take().expect("it is received once");
        engine.recv_claimed(claim, held, scope, may_give_back)
    }
}

impl<T: Threading> Drop for Message<'_, T> {
    fn drop(&mut self) {
        if self.claim.is_some() && !self.endpoint.is_inherited() {
            // A receive of no bytes frees the sender.
            self.endpoint.access.with(|engine| {
                if let Started::Pending(id) = self.start(engine, Held::empty(), NO_SCOPE, false) {
                    engine.detach(id, None);
                }
            });
        }
    }
}

impl<T: Threading> fmt::Debug for Message<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}

impl<T: Threading> Endpoint<T> {
    /// Waits for a message that `from` matches, and describes it without receiving it.
    #[track_caller]
    pub fn probe(&self, from: impl Into<Pattern>) -> Result<Status> {
        let pattern = from.into().key(self.usable_ranks()?)?;
        let next =
            self.access.with_spinning(|engine, may_spin| engine.probe_in_lane(pattern, may_spin));
        if let Some(status) = next { Ok(status) } else { self.search(Search::probe(pattern)) }
    }

    /// Makes some progress, and describes a message that `from` matches if one is known.
    ///
    /// If none is, and `from` names a rank that has died, it fails.
    #[inline(always)]
    #[track_caller]
    pub fn try_probe(&self, from: impl Into<Pattern>) -> Result<Option<Status>> {
        let (pattern, caller) = (from.into().key(self.usable_ranks()?)?, Location::caller());
        // With no idle check to arm, a turn of its own spares a probe that finds nothing the copying of its result.
        if !T::MAY_SHARE && self.access.with(|engine| engine.probes_in_vain(pattern)) {
            return Ok(None);
        }
        self.polling(
            #[inline(always)]
            |engine| match T::MAY_SHARE && engine.probes_in_vain(pattern) {
                true => Ok(None),
                false => engine.try_probe(pattern, caller),
            },
        )
    }

    /// A matched probe: like [`probe`](Self::probe), and sets the message aside for the caller.
    #[track_caller]
    pub fn claim(&self, from: impl Into<Pattern>) -> Result<Message<'_, T>> {
        Ok(self.message(self.search(Search::claim(from.into().key(self.usable_ranks()?)?))?))
    }

    /// A matched probe that does not wait.
    #[track_caller]
    pub fn try_claim(&self, from: impl Into<Pattern>) -> Result<Option<Message<'_, T>>> {
        let (pattern, caller) = (from.into().key(self.usable_ranks()?)?, Location::caller());
        let claim = self.polling(|engine| match engine.probes_in_vain(pattern) {
            true => Ok(None),
            false => engine.try_search(Search::claim(pattern), caller),
        })?;
        Ok(claim.map(|claim| self.message(claim)))
    }

    /// Receives the oldest message that `from` matches, whatever its length, into a new vector.
    ///
    /// If there is no memory for the vector, the message stays where it is.
    #[track_caller]
    pub fn recv_vec(&self, from: impl Into<Pattern>) -> Result<(Status, Vec<u8>)> {
        self.recv_items(from.into())
    }

    #[track_caller]
    pub(super) fn recv_items<I: Pod>(&self, from: Pattern) -> Result<(Status, Vec<I>)> {
        let search = Search::claim_with_room(from.key(self.usable_ranks()?)?);
        let (claim, mut items) = self.search(search)?;
        let status = self.message(claim).recv(bytemuck::cast_slice_mut(&mut items))?;
        Ok((Status { len: items.len(), ..status }, items))
    }

    fn message(&self, (status, claim): (Status, ClaimId)) -> Message<'_, T> {
        Message { endpoint: self, status, claim: Some(claim) }
    }

    #[inline(never)]
    #[track_caller]
    fn search<F>(&self, mut search: Search<F>) -> Result<F> {
        let waited = self.block(&mut search);
        // A claim that has been made must not be lost to a later error.
        search.found.ok_or_else(|| waited.expect_err("the goal was not reached"))
    }
}
