//! The completion queue: the words of the requests that have ended, oldest first.
//!
//! It is a list through the operations themselves, so an end never needs memory, and a word leaves
//! the queue when its request is collected or dropped.

use super::op::{Op, OpId, Owner, Stage};
use crate::message::table::{List, Slab};

pub(super) struct Completions {
    /// What marks an operation as this queue's.
    owner: Owner,
    ended: List<Op>,
    /// The operations whose words are queued, or will be.
    expected: usize,
}

impl Completions {
    pub(super) fn new(owner: Owner) -> Self {
        Self { owner, ended: List::EMPTY, expected: 0 }
    }

    pub(super) fn expected(&self) -> usize {
        self.expected
    }

    /// Has `word` queued when the operation ends, or now if it has. It must be in no queue.
    pub(super) fn expect(&mut self, ops: &mut Slab<Op>, id: OpId, word: u64) {
        (ops[id].owner, ops[id].word) = (self.owner, word);
        self.expected += 1;
        if ops[id].stage == Stage::Done {
            self.push(ops, id);
        }
    }

    pub(super) fn push(&mut self, ops: &mut Slab<Op>, id: OpId) {
        ops.push(&mut self.ended, id);
    }

    pub(super) fn pop(&mut self, ops: &mut Slab<Op>) -> Option<u64> {
        let id = self.ended.first()?;
        self.withdraw(ops, id);
        Some(ops[id].word)
    }

    /// Gives an operation back to its request alone.
    pub(super) fn withdraw(&mut self, ops: &mut Slab<Op>, id: OpId) {
        if ops[id].owner == self.owner {
            ops[id].owner = Owner::Request;
            self.expected -= 1;
            if ops[id].stage == Stage::Done {
                ops.unlink(&mut self.ended, id);
            }
        }
    }
}
