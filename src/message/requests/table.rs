//! All of a rank's operations, from their start to their end.

use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use super::completions::Completions;
use super::op::{Kind, NO_SCOPE, Op, OpId, OpenScope, Owner, ScopeId, Stage, Started};
use super::outcome::{End, Outcome};
use super::records::{Ended, Lent};
use crate::address::{ANY, Key};
use crate::buffer::{Allocation, Held};
use crate::error::Result;
use crate::message::counters::Counters;
use crate::message::table::{Id, List, Slab};
use crate::message::wire::{garbled, pair};

pub struct Requests {
    ops: Slab<Op>,
    scopes: Slab<OpenScope>,
    /// The vectors of operations whose requests were dropped.
    orphans: HashMap<u32, Allocation>,
    /// The first send in no scope that failed after its request was dropped.
    lost_send: Option<Outcome>,
    /// The engine's own operations that have ended.
    for_engine: List<Op>,
    completions: Completions,
    /// A queue like it, of the ids of the operations that async tasks wait for.
    for_tasks: Completions,
    pub ended: Ended,
    /// How many operations have ended, and how many of those were followed.
    completed: u64,
    followed_ends: u64,
    counters: Counters,
}

fn report(lost_send: Option<Outcome>) -> Result<()> {
    lost_send.map_or(Ok(()), |outcome| outcome.result(usize::MAX).map(drop))
}

impl Requests {
    pub fn new(counters: Counters) -> Self {
        let (ops, scopes, orphans) = (Slab::new(), Slab::new(), HashMap::new());
        Self {
            ops,
            scopes,
            orphans,
            lost_send: None,
            for_engine: List::EMPTY,
            completions: Completions::new(Owner::Queue),
            for_tasks: Completions::new(Owner::Task),
            ended: Ended::default(),
            completed: 0,
            followed_ends: 0,
            counters,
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
    pub fn add(&mut self, key: Key, buffer: Held, kind: Kind, scope: ScopeId) -> OpId {
        let id = self.ops.insert(Op::new(key, buffer, kind, scope, Stage::New));
        self.count(id);
        id
    }

    pub fn add_collective(&mut self, key: Key, scope: ScopeId) -> OpId {
        self.scopes.get_mut(scope).into_iter().for_each(|scope| scope.unfinished += 1);
        self.ops.insert(Op::new(key, Held::empty(), Kind::Collective, scope, Stage::Collective))
    }

    /// Adds a recent receive with this `place`. It is not counted until it moves to the table of posted receives. It may
    /// be submitted with a `record`.
    #[inline(always)]
    pub fn add_recent(
        &mut self,
        (pattern, buffer): (Key, Held),
        scope: ScopeId,
        place: u8,
        record: Option<Lent>,
    ) -> OpId {
        let mut op = Op::new(pattern, buffer, Kind::Receive, scope, Stage::Recent);
        if let Some(record) = record {
            (op.owner, op.word) = (Owner::Submitter, record.into_word());
        }
        self.ops.insert(Op { place: place.into(), len: 0, ..op })
    }

    /// Adds an operation to the counters and to its scope.
    pub fn count(&mut self, id: OpId) {
        let op = &self.ops[id];
        self.counters.begin(op.key.rank(), op.kind == Kind::Receive, op.buffer.len());
        if let Some(scope) = self.scopes.get_mut(op.scope) {
            scope.unfinished += 1;
        }
    }

    /// Gives a receive its message's key, length and age.
    #[inline(always)]
    pub fn matched(&mut self, id: OpId, key: Key, len: u64, age: u64) -> &mut Op {
        let op = &mut self.ops[id];
        if op.key.peer == ANY {
            self.counters.end(op.key.rank(), true, op.buffer.len());
            self.counters.begin(key.rank(), true, op.buffer.len());
        }
        (op.key, op.len, op.age) = (key, len, age);
        op
    }

    /// Ends an operation that is on no list. Nothing touches its buffer again.
    pub fn complete(&mut self, id: OpId, end: End) {
        self.complete_with(id, end.encode(self.ops[id].len));
    }

    /// Ends a collective.
    pub fn complete_as(&mut self, id: OpId, outcome: Outcome) {
        self.ops[id].key = outcome.key();
        self.complete_with(id, outcome.encoded());
    }

    /// Ends an operation with the kind of end and its detail.
    fn complete_with(&mut self, id: OpId, (code, detail): (u8, u64)) {
        let op = &mut self.ops[id];
        let is_counted = op.stage != Stage::Recent;
        (op.stage, op.place, op.len) = (Stage::Done, pair(op.key.peer, code.into()), detail);
        self.completed += 1;
        self.tell_of_end(id, is_counted);
    }

    /// Ends a recent receive with a whole message, if there is such a receive and it matches.
    #[inline(always)]
    pub fn complete_recent(&mut self, id: OpId, key: Key, payload: &[u8]) -> bool {
        let Some(mut entry) = self.ops.entry(id) else { return false };
        let (op, len) = (entry.value(), payload.len() as u64);
        if !op.key.matches(key) {
            return false;
        }
        self.completed += 1;
        if op.owner == Owner::Submitter && op.buffer.write_whole(0, payload) {
            // SAFETY: `add_recent` or `submit` set the word, and the operation ends only once.
            self.ended.push(unsafe { Lent::from_word(op.word) }, Outcome::of(key, len, End::Moved));
            entry.remove();
            return true;
        }
        (op.stage, op.key, op.place, op.len) = (Stage::Done, key, key.peer.into(), len);
        op.fill(0, payload);
        if op.owner != Owner::Request {
            self.tell_of_end(id, false);
        }
        true
    }

    /// Tells the counters and the scope, if they count it, and then its owner.
    #[inline(never)]
    fn tell_of_end(&mut self, id: OpId, is_counted: bool) {
        let Op { key, kind, scope, owner, word, is_followed, ref buffer, .. } = self.ops[id];
        let room = buffer.len();
        if is_counted {
            self.followed_ends += u64::from(is_followed);
            if kind != Kind::Collective {
                self.counters.end(key.rank(), kind == Kind::Receive, room);
            }
            self.scopes.get_mut(scope).into_iter().for_each(|scope| scope.unfinished -= 1);
        }
        match owner {
            Owner::Request => return,
            Owner::Submitter => {
                let outcome = self.ops.remove(id).outcome().marked(room);
                // SAFETY: `add_recent` or `submit` set the word, and the operation ends only once.
                return self.ended.push(unsafe { Lent::from_word(word) }, outcome);
            }
            Owner::Queue => return self.completions.push(&mut self.ops, id),
            Owner::Task => return self.for_tasks.push(&mut self.ops, id),
            Owner::Engine => return self.ops.push(&mut self.for_engine, id),
            Owner::Nobody | Owner::Withdrawn => {}
        }
        self.orphans.remove(&id.number());
        let outcome = self.collect(id).expect("it is done");
        if kind != Kind::Receive && owner == Owner::Nobody && outcome.is_failure() {
            let own = self.scopes.get_mut(scope).map(|scope| &mut scope.lost_send);
            own.unwrap_or(&mut self.lost_send).get_or_insert(outcome);
        }
    }

    /// Counts a step of a collective, which is news as the end of an operation is.
    #[inline(always)]
    pub fn note_progress(&mut self) {
        self.completed += 1;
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
        let op = &self.ops[id];
        let outcome = (op.stage == Stage::Done).then(|| op.outcome())?;
        if matches!(op.owner, Owner::Queue | Owner::Task) {
            std::hint::cold_path();
            self.withdraw(id);
            self.ops.remove(id);
        } else {
            self.ops.remove(id);
        }
        Some(outcome)
    }

    /// Gives an operation back to its request alone.
    #[inline(never)]
    fn withdraw(&mut self, id: OpId) {
        self.completions.withdraw(&mut self.ops, id);
        self.for_tasks.withdraw(&mut self.ops, id);
    }

    pub fn started(&mut self, id: OpId) -> Started {
        self.collect(id).map_or(Started::Pending(id), Started::Done)
    }

    /// Lets an operation end with nobody to tell, and keeps its vector until then.
    pub fn detach(&mut self, id: OpId, vector: Option<Allocation>) {
        self.withdraw(id);
        self.ops[id].owner = Owner::Nobody;
        match vector {
            _ if self.is_done(id) => self.tell_of_end(id, false),
            Some(vector) if self.orphans.try_reserve(1).is_ok() => {
                self.orphans.insert(id.number(), vector);
            }
            // With no memory to remember it, a leak is the safe way out.
            vector => std::mem::forget(vector),
        }
    }

    /// Has the outcome of an operation on `room` bytes go to `record`, now if it has ended, and returns its id.
    pub fn submit(&mut self, started: &Started, record: Lent, room: usize) -> OpId {
        let id = if let Started::Pending(id) = *started { id } else { OpId::NONE };
        let outcome =
            if let Started::Done(done) = *started { Some(done) } else { self.collect(id) };
        if let Some(outcome) = outcome {
            self.completed += 1;
            self.ended.push(record, outcome.marked(room));
        } else {
            self.withdraw(id);
            (self.ops[id].owner, self.ops[id].word) = (Owner::Submitter, record.into_word());
        }
        id
    }

    /// Gives a send another buffer, with the same bytes or with none.
    pub fn replace_buffer(&mut self, id: OpId, buffer: Held) {
        let op = &mut self.ops[id];
        self.counters.end(op.key.rank(), false, op.buffer.len());
        self.counters.begin(op.key.rank(), false, buffer.len());
        (op.len, op.buffer) = (buffer.len() as u64, buffer);
    }

    /// Takes the buffer of a send that no receive will get, and lets it end with nobody to tell.
    pub fn withdraw_send(&mut self, id: OpId) {
        self.replace_buffer(id, Held::empty());
        self.ops[id].owner = Owner::Withdrawn;
    }

    /// The length of the message that a receive has matched, if it has room for all of it and has
    /// not failed.
    pub fn whole_message(&self, id: OpId) -> Option<u64> {
        let op = &self.ops[id];
        let has_failed = op.stage == Stage::Done && op.outcome().result(usize::MAX).is_err();
        let has_matched = op.kind == Kind::Receive && !op.is_unmatched() && !has_failed;
        Some(op.len).filter(|&len| has_matched && len <= op.buffer.len() as u64)
    }

    /// Has `word` queued at an operation's end, and returns its id. An operation that ended as it
    /// started gets one, for which there must be room.
    pub fn notify(&mut self, started: &Started, word: u64) -> OpId {
        let id = match *started {
            Started::Pending(id) => id,
            Started::Done(outcome) => {
                // If its request is dropped, it is neither a message to give back nor a lost send.
                let kind = if outcome.is_failure() { Kind::Receive } else { Kind::Eager };
                self.add(outcome.key(), Held::empty(), kind, NO_SCOPE)
            }
        };
        self.withdraw(id);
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

    /// Has `next_for_task` give an operation's id once it has ended.
    pub fn await_end(&mut self, id: OpId) {
        self.withdraw(id);
        self.for_tasks.expect(&mut self.ops, id, id.number().into());
    }

    pub fn next_for_task(&mut self) -> Option<u32> {
        self.for_tasks.pop(&mut self.ops).map(|word| word as u32)
    }

    /// The unfinished operations whose words will be queued.
    pub fn to_notify(&self) -> impl Iterator<Item = OpId> {
        self.unfinished(Id::new(0)).filter(|(_, op)| op.owner == Owner::Queue).map(|(id, _)| id)
    }

    #[inline(always)]
    pub fn followed_ends(&self) -> u64 {
        self.followed_ends
    }

    /// Has `next_for_engine` give an operation's end, with this word.
    pub fn keep_for_engine(&mut self, id: OpId, word: u64) {
        self.withdraw(id);
        (self.ops[id].owner, self.ops[id].word) = (Owner::Engine, word);
        if self.is_done(id) {
            self.tell_of_end(id, false);
        }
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

    /// The operations whose end a caller still expects.
    pub fn with_requests(&self, is_internal: impl Fn(OpId) -> bool) -> impl Iterator<Item = &Op> {
        let all = self.ops.iter_from(Id::new(0)).filter(move |&(id, _)| !is_internal(id));
        let all = all.map(|(_, op)| op);
        all.filter(|op| !matches!(op.owner, Owner::Nobody | Owner::Withdrawn | Owner::Engine))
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
        Self::new(Counters::private(ranks))
    }

    /// Adds an operation on `bytes`, which are never freed.
    pub fn add_leaked(&mut self, key: Key, bytes: Vec<u8>, kind: Kind) -> OpId {
        let span = crate::buffer::Span::writing(bytes.leak());
        // SAFETY: the bytes last for ever, and nothing else can reach them.
        self.add(key, unsafe { Held::new(span) }, kind, NO_SCOPE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::buffer::Lease;

    #[test]
    fn a_scope_closes_after_its_last_operation_and_reports_a_dropped_send_that_failed() {
        let mut requests = Requests::private(2);
        let scope = requests.open_scope().unwrap();
        let [kept, dropped] =
            [1, 2].map(|tag| requests.add(Key::new(0, tag, 1), Held::empty(), Kind::Eager, scope));
        requests.detach(dropped, Lease::<u8>::from(vec![0; 8]).take_allocation());
        requests.complete(kept, End::Moved);
        assert!(requests.close_scope(scope).is_none());
        requests.complete(dropped, End::PeerDied { pid: 7 });
        let closed = requests.close_scope(scope);
        assert!(matches!(closed, Some(Err(Error::PeerDied { rank: 1, pid: 7 }))));
        assert_eq!(requests.collect(kept).unwrap().result(0).unwrap().tag, 1);
        assert_eq!((requests.table().len(), requests.orphans.len()), (0, 0));
    }
}
