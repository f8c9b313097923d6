//! A send or receive that could not finish at once.

use std::time::Instant;

use super::chooser::Method;
use super::express::is_ticket;
use super::slab::NONE;
use super::wire::{self, Remote};
use super::{Started, State};
use crate::error::{Error, Result};
use crate::message::address::{Key, Status};
use crate::message::buffer::Held;

/// Where an operation is, which also says what lists it is on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Stage {
    /// A send in its destination's backlog.
    Queued,
    /// The same, and on the list of offers to make.
    Listed,
    /// The same, and on the list of offers made.
    Offered,
    /// A send that waits for word from its receiver.
    Announced,
    /// A send on its destination's list of streams.
    Streaming,
    /// A receive in the posted queue.
    Posted,
    /// A receive on its source's list of rendezvous to start.
    Matched,
    /// A receive whose bytes are coming.
    Filling,
    Done(End),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(in crate::message) enum End {
    Moved,
    Cancelled,
    PeerClosed,
    PeerDied { pid: u32 },
    Corrupt,
}

/// How an operation ended.
///
/// It is all whole words, because a copy of narrower fields that were just stored would have to
/// wait for the send before them to reach the cache.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    label: u64,
    /// The peer, then the kind of end, then whether the user has been told.
    summary: u64,
    /// The message's length, or a dead peer's process ID.
    detail: u64,
}

const REPORTED: u64 = 1 << 63;

impl Outcome {
    #[inline(always)]
    pub(super) fn new(key: Key, len: u64, end: End) -> Self {
        let (code, detail) = match end {
            End::Moved => (0, len),
            End::Cancelled => (1, 0),
            End::PeerClosed => (2, 0),
            End::PeerDied { pid } => (3, pid.into()),
            End::Corrupt => (4, 0),
        };
        Self { label: wire::label(key), summary: wire::pair(key.peer, code), detail }
    }

    #[inline(always)]
    pub(in crate::message) fn moved(key: Key, len: u64) -> Self {
        Self::new(key, len, End::Moved)
    }

    #[inline(always)]
    fn code(self) -> u8 {
        (self.summary >> 32) as u8
    }

    #[inline(always)]
    fn key(self) -> Key {
        wire::key(self.label, self.summary as u32 as usize)
    }

    /// The result, for a buffer of `room` bytes.
    #[inline(always)]
    pub(in crate::message) fn result(self, room: usize) -> Result<Status> {
        if self.code() == 0 && self.detail <= room as u64 {
            Ok(self.key().status(self.detail))
        } else {
            Err(Self::error(self.code(), self.key(), self.detail, room))
        }
    }

    /// A send that is over at its start. One that failed gives no request, which could be dropped
    /// with nobody told.
    pub(super) fn into_start(self) -> Result<Started> {
        self.result(usize::MAX).map(|_| Started::Done(self))
    }

    pub(in crate::message) fn is_cancelled(self) -> bool {
        self.code() == 1
    }

    #[inline(always)]
    pub(in crate::message) fn is_reported(self) -> bool {
        self.summary & REPORTED != 0
    }

    #[inline(always)]
    pub(in crate::message) fn mark_reported(&mut self) {
        self.summary |= REPORTED;
    }

    #[cold]
    fn error(code: u8, key: Key, detail: u64, room: usize) -> Error {
        let rank = key.rank();
        match code {
            0 => Error::Truncated { rank, tag: key.tag, len: detail, room },
            1 => Error::Cancelled,
            2 => Error::PeerClosed { rank },
            3 => Error::PeerDied { rank, pid: detail as u32 },
            _ => super::garbled(rank),
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Kind {
    Receive,
    Eager,
    Rendezvous,
    Synchronous,
}

pub(super) struct Op {
    pub(super) buffer: Held,
    /// A receive's pattern until it matches, and then its message's key.
    pub(super) key: Key,
    /// The message's length.
    pub(super) len: u64,
    /// A send's next byte, or how many a receive has.
    pub(super) at: usize,
    /// Its entry in the backlog or the posted queue.
    pub(super) entry: u32,
    /// Its entry among the rendezvous, once it is part of one.
    pub(super) transfer: u32,
    pub(super) scope: u32,
    pub(super) stage: Stage,
    pub(super) kind: Kind,
    pub(super) cancelling: bool,
    /// There was no memory to cancel it.
    pub(super) missed_cancel: bool,
    /// Its request was dropped, so nobody will collect it.
    pub(super) detached: bool,
}

#[derive(Default)]
pub(super) struct OpenScope {
    pub(super) unfinished: u32,
    /// The first of its sends that failed after its request was dropped.
    pub(super) lost_send: Option<Outcome>,
}

/// What only a matched rendezvous needs, on either side.
pub(super) struct Transfer {
    /// The other side's operation and buffer.
    pub(super) remote: Remote,
    pub(super) method: Method,
    /// Where the stretch that a send is moving ends.
    pub(super) end: usize,
    /// What a send must still move from its start, once the receiver has said.
    pub(super) unread: Option<usize>,
    /// When a timed receive began.
    pub(super) start: Option<Instant>,
}

impl Op {
    /// How many bytes a receive will get.
    #[inline(always)]
    pub(super) fn wanted(&self) -> usize {
        self.len.min(self.buffer.len() as u64) as usize
    }
}

impl State {
    /// Adds an operation, for which there must be room.
    #[inline(always)]
    pub(super) fn add_op(&mut self, key: Key, buffer: Held, kind: Kind, scope: u32) -> u32 {
        self.count_in(key, kind, buffer.len());
        if scope != NONE {
            self.scopes[scope].unfinished += 1;
        }
        let id = self.ops.insert(Op {
            len: buffer.len() as u64,
            buffer,
            key,
            at: 0,
            entry: NONE,
            transfer: NONE,
            scope,
            stage: if kind == Kind::Receive { Stage::Posted } else { Stage::Queued },
            kind,
            cancelling: false,
            missed_cancel: false,
            detached: false,
        });
        self.count_growth(id);
        id
    }

    /// Ends an operation that is on no list. The engine will not touch its buffer again.
    #[inline(always)]
    pub(super) fn finish(&mut self, id: u32, end: End) {
        let op = &mut self.ops[id];
        op.stage = Stage::Done(end);
        let Op { key, kind, scope, transfer, detached, .. } = *op;
        let len = op.buffer.len();
        self.count_out(key, kind, len);
        if scope != NONE {
            self.scopes[scope].unfinished -= 1;
        }
        if transfer != NONE || detached {
            self.tidy(id);
        }
    }

    #[inline(never)]
    fn tidy(&mut self, id: u32) {
        let op = &mut self.ops[id];
        if op.transfer != NONE {
            self.rendezvous_finished += 1;
            self.transfers.remove(std::mem::replace(&mut op.transfer, NONE));
        }
        if op.detached {
            self.orphans.remove(&id);
            let (is_send, scope) = (op.kind != Kind::Receive, op.scope);
            let outcome = self.collect(id).expect("it is done");
            if is_send && outcome.code() > 1 {
                let lost = if scope == NONE {
                    &mut self.lost_send
                } else {
                    &mut self.scopes[scope].lost_send
                };
                lost.get_or_insert(outcome);
            }
        }
    }

    #[inline(always)]
    pub(in crate::message) fn is_done(&self, id: u32) -> bool {
        match self.express.resolve(id) {
            Ok(id) => matches!(self.ops[id].stage, Stage::Done(_)),
            Err(ticket) => ticket.is_done(),
        }
    }

    /// Removes an operation if it is done.
    #[inline(always)]
    pub(in crate::message) fn collect(&mut self, id: u32) -> Option<Outcome> {
        if is_ticket(id) { self.collect_ticket(id) } else { self.collect_op(id) }
    }

    #[inline(always)]
    pub(super) fn collect_op(&mut self, id: u32) -> Option<Outcome> {
        let Op { stage: Stage::Done(end), key, len, .. } = self.ops[id] else { return None };
        self.ops.remove(id);
        if self.ops.len() == 0 && self.ops.is_oversized() {
            self.burst_ended();
        }
        Some(Outcome::new(key, len, end))
    }

    /// Lets an operation end unwatched, keeping its vector until then. A receive is cancelled.
    pub(in crate::message) fn detach(&mut self, id: u32, vector: Option<Vec<u8>>) {
        if is_ticket(id) || self.ops[id].kind == Kind::Receive {
            self.cancel(id);
        }
        if is_ticket(id) && self.collect(id).is_some() {
            return;
        }
        let id = self.express.surrender(id);
        self.ops[id].detached = true;
        if self.is_done(id) {
            return self.tidy(id);
        }
        match vector {
            Some(vector) if self.orphans.try_reserve(1).is_ok() => {
                drop(self.orphans.insert(id, vector))
            }
            // With no memory to remember it, a leak is the safe way out.
            vector => std::mem::forget(vector),
        }
    }

    /// Cancels an operation if it has not matched. A send may have to ask its receiver.
    pub(in crate::message) fn cancel(&mut self, id: u32) {
        let Ok(id) = self.express.resolve(id) else { return self.cancel_ticket(id) };
        match self.ops[id].stage {
            Stage::Posted => {
                self.unpost(self.ops[id].entry);
                self.finish(id, End::Cancelled);
            }
            Stage::Matched | Stage::Filling | Stage::Streaming | Stage::Done(_) => {}
            _ => self.cancel_send(id),
        }
    }

    /// The first operation from `start` on that is not done and belongs to `scope`, or to any.
    pub(in crate::message) fn next_unfinished(
        &self,
        start: u32,
        scope: Option<u32>,
    ) -> Option<u32> {
        let wanted = |op: &Op| {
            !matches!(op.stage, Stage::Done(_)) && scope.is_none_or(|scope| op.scope == scope)
        };
        (start..self.ops.end()).find(|&id| self.ops.get(id).is_some_and(wanted))
    }

    /// The operation that `peer` named, if it is in one of the `stages` with that peer.
    pub(super) fn named(&self, peer: usize, id: u32, stages: &[Stage]) -> Result<u32> {
        let fits = |op: &&Op| op.key.rank() == peer && stages.contains(&op.stage);
        self.ops.get(id).filter(fits).map(|_| id).ok_or_else(|| super::garbled(peer))
    }
}
