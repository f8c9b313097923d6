//! Sends that were accepted and are not yet in a lane: a queue for each destination.
//!
//! The queues are lists through one table whose room is reserved at the start, so that queueing
//! never allocates.

use crate::error::{Error, Result};

const NONE: u32 = u32::MAX;

/// What a pending send reads from.
pub(super) enum Source<B> {
    Caller(B),
    /// A copy, made because the pool had nothing for a caller whose bytes were only borrowed.
    Staged(Vec<u8>),
}

pub(super) struct Send<B> {
    pub(super) source: Source<B>,
    pub(super) tag: u8,
    /// The bytes that have gone ahead as pieces.
    pub(super) sent: usize,
    /// The bytes that it was counted as.
    pub(super) len: usize,
}

impl<B: AsRef<[u8]>> Send<B> {
    pub(super) fn bytes(&self) -> &[u8] {
        match &self.source {
            Source::Caller(buffer) => buffer.as_ref(),
            Source::Staged(copy) => copy,
        }
    }
}

struct Node<B> {
    send: Option<Send<B>>,
    next: u32,
}

/// One destination's queue.
pub(super) struct Queue {
    head: u32,
    tail: u32,
    len: u32,
}

impl Queue {
    pub(super) const EMPTY: Self = Self { head: NONE, tail: NONE, len: 0 };

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn len(&self) -> usize {
        self.len as usize
    }
}

pub(super) struct Pending<B> {
    nodes: Vec<Node<B>>,
    free: u32,
    pub(super) limit: usize,
    pub(super) len: usize,
    pub(super) most: usize,
}

impl<B> Pending<B> {
    pub(super) fn new(limit: usize, ranks: usize) -> Result<Self> {
        let mut nodes = Vec::new();
        nodes
            .try_reserve_exact(limit + ranks)
            .map_err(|_| Error::OutOfMemory { what: "SHMFIFO_PENDING_LIMIT sends" })?;
        Ok(Self { nodes, free: NONE, limit, len: 0, most: 0 })
    }

    /// An empty queue always has room, so that no destination depends on another.
    pub(super) fn has_room(&self, queue: &Queue) -> bool {
        self.len < self.limit || queue.is_empty()
    }

    pub(super) fn push(&mut self, queue: &mut Queue, tag: u8, source: Source<B>, len: usize) {
        let node = Node { send: Some(Send { source, tag, sent: 0, len }), next: NONE };
        let index = if let Some(free) = self.nodes.get_mut(self.free as usize) {
            std::mem::replace(&mut self.free, std::mem::replace(free, node).next)
        } else {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        };
        if queue.is_empty() {
            queue.head = index;
        } else {
            self.nodes[queue.tail as usize].next = index;
        }
        queue.tail = index;
        queue.len += 1;
        self.len += 1;
        self.most = self.most.max(self.len);
    }

    pub(super) fn front(&mut self, queue: &Queue) -> Option<&mut Send<B>> {
        self.nodes.get_mut(queue.head as usize)?.send.as_mut()
    }

    pub(super) fn pop(&mut self, queue: &mut Queue) -> Option<Send<B>> {
        let index = queue.head;
        let node = self.nodes.get_mut(index as usize)?;
        queue.head = std::mem::replace(&mut node.next, self.free);
        self.free = index;
        queue.len -= 1;
        self.len -= 1;
        node.send.take()
    }
}
