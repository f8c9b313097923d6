//! One operation, and the stages that it goes through. `docs/architecture.md` draws them.

use super::outcome::Outcome;
use crate::address::Key;
use crate::buffer::Held;
use crate::message::table::Id;
use crate::message::wire::Remote;

pub type OpId = Id<Op>;
pub type ScopeId = Id<OpenScope>;

/// The scope of an operation that is in none.
pub const NO_SCOPE: ScopeId = Id::NONE;

/// What became of a new send or receive.
pub enum Started {
    Done(Outcome),
    Pending(OpId),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stage {
    /// No part has it yet.
    New,
    /// A send in its destination's backlog.
    Queued,
    /// The same, and due to be offered.
    Listed,
    /// The same, and its offer awaits an answer.
    Offered,
    /// A send that its receiver knows of, and has not asked for.
    Announced,
    /// A send that is copying what its receiver asked for.
    Pushing,
    /// A send that has copied its part, while its receiver may still be reading the rest.
    Pushed,
    /// A receive that no message has matched, and that is not yet in the counters or a scope.
    Recent,
    /// A receive that no message has matched, in the table of such receives.
    Posted,
    /// A receive that has matched an announcement, and not yet asked for the bytes.
    Matched,
    /// A receive that has asked for them.
    Pulling,
    /// A receive whose bytes are coming unasked.
    Filling,
    /// A collective that has had to wait. Its key has this rank, and it is not in the counters.
    Collective,
    Done,
}

impl Stage {
    fn may_follow(self, before: Self) -> bool {
        use Stage::*;
        matches!(
            (before, self),
            (New | Listed | Offered | Announced, Queued)
                | (Queued, Listed)
                | (Listed, Offered)
                | (New | Queued | Offered, Announced)
                | (Announced | Pushing | Pushed, Pushing)
                | (Pushing, Pushed)
                | (New | Recent, Posted)
                | (New | Posted, Matched | Filling)
                | (Matched, Pulling)
        )
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    Receive,
    Eager,
    Rendezvous,
    Synchronous,
    Collective,
}

/// How far the cancelling of a send has got, if that needs its receiver's word.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Cancel {
    Unwanted,
    /// There was no memory for the question.
    Postponed,
    Asked,
}

/// Who hears of an operation's end.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Owner {
    Request,
    /// It has no request. Its word is the address of its caller's record, which gets its outcome.
    Submitter,
    /// Its request was dropped.
    Nobody,
    /// It is a send that was taken back, and only waits for its receiver to say that it knows.
    Withdrawn,
    /// The engine started it for itself.
    Engine,
    /// Its request, which is also told through the completion queue.
    Queue,
    /// Its request, for which an async task waits.
    Task,
}

#[derive(Default)]
pub struct OpenScope {
    pub(super) unfinished: u32,
    /// The first of its sends that failed after its request was dropped.
    pub(super) lost_send: Option<Outcome>,
}

pub struct Op {
    pub(super) buffer: Held,
    /// A receive's pattern until it matches, and then its message's key.
    pub(super) key: Key,
    /// The message's length.
    pub(super) len: u64,
    /// Set by `advance`: its place in the ring while `Recent`, its age while `Posted`, and its entry in a
    /// backlog or among the transfers after that. Once `Done`, the peer and the kind of end.
    pub(super) place: u64,
    /// The word that its owner gave, if its end is to be queued.
    pub(super) word: u64,
    /// For a receive that has matched, its message's place in the order of arrivals.
    pub age: u64,
    pub(super) scope: ScopeId,
    pub(super) stage: Stage,
    pub(super) kind: Kind,
    pub(super) owner: Owner,
    pub cancel: Cancel,
    /// Whether it is a send that has been given a ticket.
    pub has_ticket: bool,
    /// Whether a thread that sleeps while another polls must be woken at its end.
    pub is_followed: bool,
}

impl Op {
    #[inline(always)]
    pub(super) fn new(key: Key, buffer: Held, kind: Kind, scope: ScopeId, stage: Stage) -> Self {
        let (len, owner, cancel) = (buffer.len() as u64, Owner::Request, Cancel::Unwanted);
        Self {
            buffer,
            key,
            len,
            place: 0,
            word: 0,
            age: 0,
            scope,
            stage,
            kind,
            owner,
            cancel,
            has_ticket: false,
            is_followed: false,
        }
    }

    #[inline(always)]
    pub fn is_unmatched(&self) -> bool {
        matches!(self.stage, Stage::Recent | Stage::Posted)
    }

    /// How it ended. It must be done.
    #[inline(always)]
    pub(super) fn outcome(&self) -> Outcome {
        Outcome::from_words(self.key.label, self.place, self.len)
    }

    /// The address of its record, if it was submitted.
    #[inline(always)]
    pub fn submitted_as(&self) -> Option<u64> {
        (self.owner == Owner::Submitter).then_some(self.word)
    }

    pub fn is_withdrawn(&self) -> bool {
        self.owner == Owner::Withdrawn
    }

    pub fn scope(&self) -> ScopeId {
        self.scope
    }

    #[inline(always)]
    pub fn key(&self) -> Key {
        self.key
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    #[inline(always)]
    pub fn stage(&self) -> Stage {
        self.stage
    }

    #[inline(always)]
    pub fn place(&self) -> u64 {
        self.place
    }

    /// Its place, for a part that keeps an id there.
    pub fn entry<T>(&self) -> Id<T> {
        Id::new(self.place as u32)
    }

    /// Goes on to any stage but the last, which only `Requests::complete` reaches.
    #[inline(always)]
    pub fn advance(&mut self, stage: Stage, place: u64) {
        debug_assert!(stage.may_follow(self.stage), "{stage:?} after {:?}", self.stage);
        (self.stage, self.place) = (stage, place);
    }

    /// The same, within one part.
    pub fn step(&mut self, stage: Stage) {
        self.advance(stage, self.place);
    }

    pub fn buffer(&self) -> &Held {
        &self.buffer
    }

    /// How the peer names this operation and its buffer. A send with a ticket gives no address, so
    /// that it can give its buffer back at any time.
    pub fn remote(&self, id: OpId) -> Remote {
        let address = if self.has_ticket { 0 } else { self.buffer.address() };
        Remote { op: id.number(), address, has_ticket: self.has_ticket }
    }

    /// How many bytes a receive will get.
    pub fn wanted(&self) -> usize {
        self.len.min(self.buffer.len() as u64) as usize
    }

    #[inline(always)]
    pub fn buffer_mut(&mut self) -> &mut Held {
        &mut self.buffer
    }

    /// Gives a receive as much of a chunk as it has room for.
    #[inline(always)]
    pub fn fill(&mut self, at: usize, chunk: &[u8]) {
        self.buffer.write(at, chunk);
    }
}
