//! The ends of operations, as goals of a wait.

use super::engine::Engine;
use crate::deadlock::Reason;
use crate::error::Result;
use crate::message::requests::{Kind, Op, OpId, ScopeId, Stage};
use crate::wait::{Goal, Report};

/// The end of an operation. `OpId::NONE` is the goal of a call that waits for nothing.
impl Goal<Engine> for OpId {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        Ok(engine.parts.requests.is_done(*self))
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        let op = engine.parts.requests.table().get(*self);
        let Some(op) = op.filter(|op| op.stage() != Stage::Done && !op.is_withdrawn()) else {
            return;
        };
        let reason = match op.kind() {
            Kind::Collective => return engine.explain_collectives(Some(*self), report),
            Kind::Receive => Reason::Receive,
            Kind::Eager => Reason::Budget,
            Kind::Rendezvous => Reason::Rendezvous,
            Kind::Synchronous => Reason::Synchronous,
        };
        report(reason, op.key(), op.buffer().len() as u64);
    }

    fn follow(&self, engine: &mut Engine) {
        // The end of a recent receive wakes nobody. If it must stay one, the follower's timeout serves.
        let _ = engine.parts.move_recent_to_table();
        engine.parts.requests[*self].is_followed = true;
    }

    fn len(&self, engine: &Engine) -> usize {
        engine.parts.requests[*self].buffer().len()
    }
}

/// The end of an operation that was submitted. By then its id may be another's, but not its record too.
pub struct Submitted {
    pub id: OpId,
    /// The address of its record.
    pub word: u64,
    /// The length of its buffer, which the engine forgets at the end.
    pub len: usize,
}

impl Submitted {
    /// The operation, while it is under way.
    #[inline(always)]
    pub fn find<'e>(&self, engine: &'e Engine) -> Option<&'e Op> {
        let op = engine.parts.requests.table().get(self.id);
        op.filter(|op| op.submitted_as() == Some(self.word))
    }
}

impl Goal<Engine> for Submitted {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        Ok(self.find(engine).is_none())
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        if self.find(engine).is_some() {
            self.id.explain(engine, report);
        }
    }

    fn follow(&self, engine: &mut Engine) {
        self.id.follow(engine);
    }

    fn len(&self, _: &Engine) -> usize {
        self.len
    }
}

/// The goal of a wait whose caller says when it is over. The end of any operation may be the cause.
pub struct Anything;

impl Goal<Engine> for Anything {
    fn is_reached(&mut self, _: &mut Engine) -> Result<bool> {
        Ok(false)
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        let all = engine.parts.requests.unfinished(OpId::new(0));
        all.for_each(|(id, _)| id.explain(engine, report));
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

impl Goal<Engine> for Settled {
    fn is_reached(&mut self, engine: &mut Engine) -> Result<bool> {
        let parts = &engine.parts;
        let is_ours =
            |op: &Op| self.scope.is_none_or(|scope| op.scope() == scope) && !op.is_withdrawn();
        let next = parts.requests.unfinished(self.next).find(|(_, op)| is_ours(op));
        self.next = next.map_or(OpId::NONE, |(id, _)| id);
        Ok(self.next == OpId::NONE && (self.scope.is_some() || parts.outgoing.is_empty()))
    }

    fn explain(&self, engine: &Engine, report: &mut Report<'_>) {
        self.next.explain(engine, report);
    }
}
