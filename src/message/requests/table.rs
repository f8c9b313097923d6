//! All of a rank's operations, and the one place where they end.

use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::completions::Completions;
use super::op::{Cancel, Kind, NO_SCOPE, Op, OpId, OpenScope, Owner, ScopeId, Stage, Started};
use super::outcome::{End, Outcome};
use crate::error::Result;
use crate::message::address::{ANY, Key};
use crate::message::buffer::Held;
use crate::message::observe::Tallies;
use crate::message::table::{Id, List, Slab};
use crate::message::wire::garbled;

pub struct Requests {
    ops: Slab<Op>,
    scopes: Slab<OpenScope>,
    /// The vectors of operations whose requests were dropped.
    orphans: HashMap<u32, Vec<u8>>,
    /// The first send in no scope that failed after its request was dropped.
    lost_send: Option<Outcome>,
    /// The engine's own operations that have ended.
    for_engine: List<Op>,
    completions: Completions,
    completed: u64,
    tallies: Tallies,
}

fn report(lost_send: Option<Outcome>) -> Result<()> {
    lost_send.map_or(Ok(()), |outcome| outcome.result(usize::MAX).map(drop))
}

impl Requests {
    pub fn new(tallies: Tallies) -> Self {
        let (ops, scopes, orphans) = (Slab::new(), Slab::new(), HashMap::new());
        Self {
            ops,
            scopes,
            orphans,
            lost_send: None,
            for_engine: List::EMPTY,
            completions: Completions::new(),
            completed: 0,
            tallies,
        }
    }

    /// The operations, for their number and the table's size.
    #[inline(always)]
    pub fn table(&self) -> &Slab<Op> {
        &self.ops
    }

    pub fn reserve(&mut self, ops: usize) -> Result<()> {
        self.ops.reserve(ops)
    }

    /// Adds an operation, for which there must be room.
    #[inline(always)]
    pub fn add(&mut self, key: Key, buffer: Held, kind: Kind, scope: ScopeId) -> OpId {
        let len = buffer.len();
        let (stage, owner, cancel) = (Stage::New, Owner::Request, Cancel::Unwanted);
        self.tallies.begin(key.rank(), kind == Kind::Receive, len);
        if let Some(scope) = self.scopes.get_mut(scope) {
            scope.unfinished += 1;
        }
        let len = len as u64;
        self.ops.insert(Op {
            buffer,
            key,
            len,
            place: 0,
            word: 0,
            scope,
            stage,
            kind,
            owner,
            cancel,
        })
    }

    /// Gives a receive its message's key and length.
    #[inline(always)]
    pub fn matched(&mut self, id: OpId, key: Key, len: u64) -> &mut Op {
        let op = &mut self.ops[id];
        if op.key.peer == ANY {
            self.tallies.end(op.key.rank(), true, op.buffer.len());
            self.tallies.begin(key.rank(), true, op.buffer.len());
        }
        (op.key, op.len) = (key, len);
        op
    }

    /// Ends an operation that is on no list. Nothing touches its buffer again.
    #[inline(always)]
    pub fn complete(&mut self, id: OpId, end: End) {
        self.complete_with(id, end.encode(self.ops[id].len));
    }

    #[inline(always)]
    fn complete_with(&mut self, id: OpId, (code, detail): (u8, u64)) {
        let op = &mut self.ops[id];
        (op.stage, op.place, op.len) = (Stage::Done, code.into(), detail);
        let Op { key, kind, scope, owner, .. } = *op;
        self.tallies.end(key.rank(), kind == Kind::Receive, op.buffer.len());
        if let Some(scope) = self.scopes.get_mut(scope) {
            scope.unfinished -= 1;
        }
        self.completed += 1;
        if owner != Owner::Request {
            self.deliver_end(id);
        }
    }

    /// Does what the owner of an operation that has ended wants done.
    #[inline(never)]
    fn deliver_end(&mut self, id: OpId) {
        match self.ops[id].owner {
            Owner::Queue => return self.completions.push(&mut self.ops, id),
            Owner::Engine => return self.ops.push(&mut self.for_engine, id),
            Owner::Request | Owner::Nobody => {}
        }
        self.orphans.remove(&id.number());
        let Op { kind, scope, .. } = self.ops[id];
        let outcome = self.collect(id).expect("it is done");
        if kind != Kind::Receive && outcome.is_failure() {
            let own = self.scopes.get_mut(scope).map(|scope| &mut scope.lost_send);
            own.unwrap_or(&mut self.lost_send).get_or_insert(outcome);
        }
    }

    /// A number that grows whenever an operation ends.
    #[inline(always)]
    pub fn completed(&self) -> u64 {
        self.completed
    }

    #[inline(always)]
    pub fn is_done(&self, id: OpId) -> bool {
        self.ops[id].stage == Stage::Done
    }

    /// Removes an operation if it is done.
    #[inline(always)]
    pub fn collect(&mut self, id: OpId) -> Option<Outcome> {
        let Op { stage: Stage::Done, key, len, place, owner, .. } = self.ops[id] else {
            return None;
        };
        if owner == Owner::Queue {
            self.completions.withdraw(&mut self.ops, id);
        }
        self.ops.remove(id);
        Some(Outcome::new(key, (place as u8, len)))
    }

    pub fn started(&mut self, id: OpId) -> Started {
        self.collect(id).map_or(Started::Pending(id), Started::Done)
    }

    /// Lets an operation end with nobody to tell, and keeps its vector until then.
    pub fn detach(&mut self, id: OpId, vector: Option<Vec<u8>>) {
        self.completions.withdraw(&mut self.ops, id);
        self.ops[id].owner = Owner::Nobody;
        match vector {
            _ if self.is_done(id) => self.deliver_end(id),
            Some(vector) if self.orphans.try_reserve(1).is_ok() => {
                self.orphans.insert(id.number(), vector);
            }
            // With no memory to remember it, a leak is the safe way out.
            vector => std::mem::forget(vector),
        }
    }

    /// Has `word` queued at an operation's end, and returns its id. An operation that ended as it
    /// started gets one, for which there must be room.
    pub fn notify(&mut self, started: &Started, word: u64) -> OpId {
        let id = match *started {
            Started::Pending(id) => id,
            Started::Done(outcome) => {
                self.add(outcome.key(), Held::empty(), Kind::Receive, NO_SCOPE)
            }
        };
        self.completions.expect(&mut self.ops, id, word);
        match *started {
            Started::Done(outcome) => self.complete_with(id, outcome.encoded()),
            // Whoever waits for the queue has not seen this end yet.
            Started::Pending(id) => self.completed += u64::from(self.is_done(id)),
        }
        id
    }

    #[inline]
    pub fn next_completion(&mut self) -> Option<u64> {
        self.completions.pop(&mut self.ops)
    }

    pub fn expected_completions(&self) -> usize {
        self.completions.expected()
    }

    /// The unfinished operations whose words will be queued.
    pub fn to_notify(&self) -> impl Iterator<Item = OpId> {
        self.unfinished(Id::new(0)).filter(|(_, op)| op.owner == Owner::Queue).map(|(id, _)| id)
    }

    /// Has `next_for_engine` give an operation's end, with this word.
    pub fn keep_for_engine(&mut self, id: OpId, word: u64) {
        (self.ops[id].owner, self.ops[id].word) = (Owner::Engine, word);
    }

    pub fn next_for_engine(&mut self) -> Option<(u64, Outcome)> {
        let id = self.for_engine.first()?;
        self.ops.unlink(&mut self.for_engine, id);
        Some((self.ops[id].word, self.collect(id)?))
    }

    /// The operations from `start` on that are not done.
    pub fn unfinished(&self, start: OpId) -> impl Iterator<Item = (OpId, &Op)> {
        self.ops.iter_from(start).filter(|(_, op)| op.stage != Stage::Done)
    }

    /// The first of them that belongs to `scope`, or to any.
    pub fn next_in(&self, start: OpId, scope: Option<ScopeId>) -> Option<OpId> {
        let mut ops = self.unfinished(start);
        ops.find(|(_, op)| scope.is_none_or(|scope| op.scope == scope)).map(|(id, _)| id)
    }

    /// How many operations still have a request.
    pub fn with_requests(&self) -> usize {
        self.ops
            .iter_from(Id::new(0))
            .filter(|(_, op)| !matches!(op.owner, Owner::Nobody | Owner::Engine))
            .count()
    }

    /// The operation that `peer` named, if it is in one of the `stages` with that peer.
    pub fn named(&self, peer: usize, number: u32, stages: &[Stage]) -> Result<OpId> {
        let fits = |op: &&Op| op.key.rank() == peer && stages.contains(&op.stage);
        let id = Id::new(number);
        self.ops.get(id).filter(fits).map(|_| id).ok_or_else(|| garbled(peer))
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List<Op>, id: OpId) {
        self.ops.push(list, id);
    }

    #[inline(always)]
    pub fn unlink(&mut self, list: &mut List<Op>, id: OpId) {
        self.ops.unlink(list, id);
    }

    pub fn open_scope(&mut self) -> Result<ScopeId> {
        self.scopes.reserve(1)?;
        Ok(self.scopes.insert(OpenScope::default()))
    }

    /// Closes a scope if its operations are all done, and says whether a dropped send failed.
    pub fn close_scope(&mut self, scope: ScopeId) -> Option<Result<()>> {
        (self.scopes[scope].unfinished == 0).then(|| report(self.scopes.remove(scope).lost_send))
    }

    /// Reports, once, a send in no scope that failed with no request to tell.
    pub fn lost_send(&mut self) -> Result<()> {
        report(self.lost_send.take())
    }

    pub fn heap_bytes(&self) -> usize {
        self.ops.heap_bytes() + self.scopes.heap_bytes() + self.orphans.allocation_size()
    }

    pub fn shrink(&mut self, spare: usize) {
        self.ops.shrink(spare);
        if self.orphans.is_empty() {
            self.orphans = HashMap::new();
        }
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        // A peer may still be copying to or from the vector of an operation that is not done.
        self.orphans.drain().for_each(std::mem::forget);
    }
}

impl Index<OpId> for Requests {
    type Output = Op;

    #[inline(always)]
    fn index(&self, id: OpId) -> &Op {
        &self.ops[id]
    }
}

impl IndexMut<OpId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: OpId) -> &mut Op {
        &mut self.ops[id]
    }
}

#[cfg(test)]
impl Requests {
    pub fn private(ranks: usize) -> Self {
        Self::new(Tallies::private(ranks))
    }

    /// Adds an operation on `bytes`, which are never freed.
    pub fn add_leaked(&mut self, key: Key, bytes: Vec<u8>, kind: Kind) -> OpId {
        let span = crate::message::buffer::Span::writing(bytes.leak());
        // SAFETY: the bytes last for ever, and nothing else can reach them.
        self.add(key, unsafe { Held::new(span) }, kind, NO_SCOPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn a_scope_closes_after_its_last_operation_and_reports_a_dropped_send_that_failed() {
        let mut requests = Requests::private(2);
        let scope = requests.open_scope().unwrap();
        let [kept, dropped] =
            [1, 2].map(|tag| requests.add(Key::new(0, tag, 1), Held::empty(), Kind::Eager, scope));
        requests.detach(dropped, Some(vec![0; 8]));
        requests.complete(kept, End::Moved);
        assert!(requests.close_scope(scope).is_none());
        requests.complete(dropped, End::PeerDied { pid: 7 });
        let closed = requests.close_scope(scope);
        assert!(matches!(closed, Some(Err(Error::PeerDied { rank: 1, pid: 7 }))));
        assert_eq!(requests.collect(kept).unwrap().result(0).unwrap().tag, 1);
        assert_eq!((requests.table().len(), requests.orphans.len()), (0, 0));
    }
}
