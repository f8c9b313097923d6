//! What a call waits for.

use super::asking::Question;
use super::op::{End, Kind, Stage};
use super::slab::NONE;
use super::unexpected::Claim;
use super::{Engine, State};
use crate::deadlock::Reason;
use crate::error::{Error, Result};
use crate::message::address::{ANY, Key, Status};

/// Something that a call waits for.
pub trait Goal {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool>;

    /// Reports each thing that would reach the goal.
    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64));
}

/// An operation, by its number.
impl Goal for u32 {
    #[inline(always)]
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        Ok(engine.state.is_done(*self))
    }

    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        // Housekeeping has made every waiting ticket an operation.
        let id = state.express.resolve(*self).unwrap_or(NONE);
        let Some(op) = state.ops.get(id).filter(|op| !matches!(op.stage, Stage::Done(_))) else {
            return;
        };
        let reason = match op.kind {
            Kind::Receive => Reason::Receive,
            // It was claimed while it was parked, so no credit can end it.
            Kind::Eager if op.stage == Stage::Announced => Reason::Synchronous,
            Kind::Eager => Reason::Budget,
            Kind::Rendezvous => Reason::Rendezvous,
            Kind::Synchronous => Reason::Synchronous,
        };
        report(reason, op.key, op.buffer.len() as u64);
    }
}

/// A message that matches a pattern: its [`Status`], or a [`Claim`] on it.
pub struct Search<T> {
    question: Question,
    look: fn(&mut Engine, &mut Question) -> Result<Option<T>>,
    pub(in crate::message) found: Option<T>,
}

impl Search<Status> {
    pub(in crate::message) fn probe(pattern: Key) -> Self {
        Self { question: Question::new(pattern), look: Engine::probe, found: None }
    }
}

impl Search<Claim> {
    pub(in crate::message) fn claim(pattern: Key) -> Self {
        Self { question: Question::new(pattern), look: Engine::claim, found: None }
    }
}

impl<T> Goal for Search<T> {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        if self.found.is_none() {
            self.found = (self.look)(engine, &mut self.question)?;
        }
        Ok(self.found.is_some())
    }

    fn explain(&self, _: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        report(Reason::Probe, self.question.pattern, 0);
    }
}

/// The end of every operation in a scope, or of all operations and all replies.
pub struct Settled {
    scope: Option<u32>,
    /// No operation before this one is known to be unfinished.
    next: u32,
}

impl Settled {
    pub(in crate::message) fn new(scope: Option<u32>) -> Self {
        Self { scope, next: 0 }
    }
}

impl Goal for Settled {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let state = &engine.state;
        let unfinished = state.next_unfinished(self.next, self.scope);
        self.next = unfinished.unwrap_or(u32::MAX);
        Ok(unfinished.is_none() && (self.scope.is_some() || state.replies.len() == 0))
    }

    fn explain(&self, state: &State, report: &mut dyn FnMut(Reason, Key, u64)) {
        self.next.explain(state, report);
    }
}

impl Engine {
    /// Fails if the rank that a search names is dead, and else has the next round check on it.
    pub(in crate::message) fn note_vain_search<T>(&mut self, search: &Search<T>) -> Result<()> {
        if search.question.pattern.peer != ANY {
            let rank = search.question.pattern.rank();
            if let Some(End::PeerDied { pid }) = self.state.peers[rank].gone {
                return Err(Error::PeerDied { rank, pid });
            }
            self.probed.add(rank);
        }
        Ok(())
    }
}
