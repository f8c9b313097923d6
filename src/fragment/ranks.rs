//! A set of ranks that can be walked in time proportional to its size, and never allocates.

use std::ops::Deref;

pub struct RankSet {
    members: Vec<usize>,
    contains: Box<[bool]>,
}

impl RankSet {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { members: Vec::with_capacity(ranks), contains: vec![false; ranks].into() }
    }

    #[inline(always)]
    pub(crate) fn has(&self, rank: usize) -> bool {
        !self.members.is_empty() && self.contains[rank]
    }

    #[inline]
    pub(crate) fn insert(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.contains[rank], true) {
            self.members.push(rank);
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, rank: usize) {
        if self.contains[rank] {
            self.remove_at(self.members.iter().rposition(|&member| member == rank).unwrap_or(0));
        }
    }

    /// Removes the member at index `at`, and moves the last member there.
    pub(crate) fn remove_at(&mut self, at: usize) {
        self.contains[self.members.swap_remove(at)] = false;
    }
}

impl Deref for RankSet {
    type Target = [usize];

    #[inline(always)]
    fn deref(&self) -> &[usize] {
        &self.members
    }
}
