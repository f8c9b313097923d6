//! What a call waits for.

use super::engine::Engine;
use crate::deadlock::Reason;
use crate::error::Result;
use crate::message::address::Key;
use crate::message::requests::{Kind, Op, OpId, Requests, ScopeId, Stage};

/// Hears of one thing that is waited for: why, its key and its length.
pub type Report<'a> = dyn FnMut(Reason, Key, u64) + 'a;

/// Something that a call waits for.
pub trait Goal {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool>;

    /// Reports each thing that would reach the goal.
    fn explain(&self, requests: &Requests, report: &mut Report<'_>);

    /// The one operation that it waits for, if it is that simple.
    fn operation(&self) -> Option<OpId> {
        None
    }
}

/// The end of an operation. `OpId::NONE` is the goal of a call that waits for nothing.
impl Goal for OpId {
    #[inline(always)]
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        Ok(engine.parts.requests.is_done(*self))
    }

    fn explain(&self, requests: &Requests, report: &mut Report<'_>) {
        let Some(op) = requests
            .table()
            .get(*self)
            .filter(|op| op.stage() != Stage::Done && !op.is_withdrawn())
        else {
            return;
        };
        let reason = match op.kind() {
            Kind::Receive => Reason::Receive,
            Kind::Eager => Reason::Budget,
            Kind::Rendezvous => Reason::Rendezvous,
            Kind::Synchronous => Reason::Synchronous,
        };
        report(reason, op.key(), op.buffer().len() as u64);
    }

    fn operation(&self) -> Option<OpId> {
        Some(*self)
    }
}

/// The goal of a wait whose caller says when it is over. The end of any operation may be the cause.
pub struct Anything;

impl Goal for Anything {
    fn is_reached(&mut self, _: &mut Engine) -> Result<bool> {
        Ok(false)
    }

    fn explain(&self, requests: &Requests, report: &mut Report<'_>) {
        requests.unfinished(OpId::new(0)).for_each(|(id, _)| id.explain(requests, report));
    }
}

/// The end of every operation in a scope, or of all operations and all replies.
pub struct Settled {
    scope: Option<ScopeId>,
    /// No operation before this one is known to be unfinished.
    next: OpId,
}

impl Settled {
    pub fn new(scope: Option<ScopeId>) -> Self {
        Self { scope, next: OpId::new(0) }
    }
}

impl Goal for Settled {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let parts = &engine.parts;
        let is_ours =
            |op: &Op| self.scope.is_none_or(|scope| op.scope() == scope) && !op.is_withdrawn();
        let next = parts.requests.unfinished(self.next).find(|(_, op)| is_ours(op));
        self.next = next.map_or(OpId::NONE, |(id, _)| id);
        Ok(self.next == OpId::NONE && (self.scope.is_some() || parts.outgoing.is_empty()))
    }

    fn explain(&self, requests: &Requests, report: &mut Report<'_>) {
        self.next.explain(requests, report);
    }
}
