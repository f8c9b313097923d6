//! The replies that wait to be written, and the peers for which there may be anything to write.

use super::format::Control;
use super::lanes::Lanes;
use crate::error::Result;
use crate::fragment::RankSet;
use crate::message::table::{List, Slab};

pub struct Outgoing {
    busy: RankSet,
    /// How often a peer has been marked busy.
    marks: u64,
    replies: Slab<Control>,
    /// Each peer's replies, or `None` once it has gone.
    lists: Box<[Option<List<Control>>]>,
}

impl Outgoing {
    pub fn new(ranks: usize) -> Self {
        let lists = (0..ranks).map(|_| Some(List::EMPTY)).collect();
        Self { busy: RankSet::new(ranks), marks: 0, replies: Slab::new(), lists }
    }

    #[inline(always)]
    pub fn busy(&self) -> &RankSet {
        &self.busy
    }

    pub fn mark_busy(&mut self, rank: usize) {
        self.busy.insert(rank);
        self.marks += 1;
    }

    /// While some peer is busy, a number that changes with each new thing to write.
    pub fn backed_up(&self) -> Option<u64> {
        (!self.busy.is_empty()).then_some(self.marks)
    }

    pub fn mark_idle(&mut self, rank: usize) {
        self.busy.remove(rank);
    }

    /// Makes room for more replies. A step does this first, so that it cannot fail half done.
    #[inline(always)]
    pub fn reserve(&mut self, replies: usize) -> Result<()> {
        self.replies.reserve(replies)
    }

    /// Queues a control message, which goes ahead of all else for that rank.
    pub fn reply(&mut self, rank: usize, control: Control) {
        if let Some(list) = &mut self.lists[rank] {
            let id = self.replies.insert(control);
            self.replies.push(list, id);
            self.mark_busy(rank);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.replies.len() == 0
    }

    /// Whether more than `count` replies wait for `rank`.
    pub fn has_more_than(&self, rank: usize, count: usize) -> bool {
        self.lists[rank].as_ref().is_some_and(|list| self.replies.iter(list).nth(count).is_some())
    }

    pub fn has_replies(&self, rank: usize) -> bool {
        self.lists[rank].as_ref().is_some_and(|list| list.first().is_some())
    }

    /// Writes the replies for `rank` that fit, and counts them.
    pub fn write_queued(&mut self, lanes: &mut impl Lanes, rank: usize) -> Result<usize> {
        let mut written = 0;
        while let Some(list) = &mut self.lists[rank]
            && let Some(id) = list.first()
            && lanes.write_control(rank, self.replies[id])?
        {
            self.replies.unlink(list, id);
            self.replies.remove(id);
            written += 1;
        }
        Ok(written)
    }

    /// Drops the replies for a rank that has gone, and all later ones.
    pub fn close(&mut self, rank: usize) {
        let mut list = self.lists[rank].take().unwrap_or(List::EMPTY);
        while let Some(id) = list.first() {
            self.replies.unlink(&mut list, id);
            self.replies.remove(id);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.replies.heap_bytes()
    }

    pub fn shrink(&mut self, spare: usize) {
        self.replies.shrink(spare);
    }
}

#[cfg(test)]
impl Outgoing {
    /// Takes the replies that wait for `rank`.
    pub fn take(&mut self, rank: usize) -> Vec<Control> {
        let mut tape = super::lanes::Tape::default();
        self.write_queued(&mut tape, rank).unwrap();
        tape.controls()
    }
}
