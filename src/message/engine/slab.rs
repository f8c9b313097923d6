//! A table whose entries have stable numbers and can each be on one list.
//!
//! Only [`Slab::reserve`] allocates, and it fails rather than aborts.

use std::ops::{Index, IndexMut};

use crate::error::{Error, Result};

pub(super) const NONE: u32 = u32::MAX;

/// The entries that a table keeps room for however idle it is.
const KEEP: usize = 256;
/// Numbers from here up are free for other uses.
pub(super) const MOST: usize = 1 << 31;

#[derive(Clone, Copy)]
pub(super) struct List {
    pub(super) head: u32,
    pub(super) tail: u32,
}

impl List {
    pub(super) const EMPTY: Self = Self { head: NONE, tail: NONE };

    #[inline(always)]
    pub(super) fn first(self) -> Option<u32> {
        (self.head != NONE).then_some(self.head)
    }
}

struct Node<T> {
    value: Option<T>,
    prev: u32,
    next: u32,
}

pub(super) struct Slab<T> {
    nodes: Vec<Node<T>>,
    free: u32,
    len: u32,
    /// Entries for which room is kept, however many others come.
    promised: u32,
    /// A late entry that kept the last shrink from freeing much.
    pin: u32,
}

impl<T> Slab<T> {
    pub(super) const fn new() -> Self {
        Self { nodes: Vec::new(), free: NONE, len: 0, promised: 0, pin: NONE }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    /// The entries that are here or promised.
    #[inline(always)]
    fn load(&self) -> usize {
        (self.len + self.promised) as usize
    }

    /// Keeps the room for one entry, which has been reserved, until it is [redeemed](Self::redeem).
    pub(super) fn promise(&mut self) {
        self.promised += 1;
    }

    pub(super) fn redeem(&mut self) {
        self.promised -= 1;
    }

    #[inline(always)]
    pub(super) fn has_room(&self, entries: usize) -> bool {
        self.load() + entries <= self.nodes.capacity()
    }

    /// Makes room for `entries` more.
    #[inline(always)]
    pub(super) fn reserve(&mut self, entries: usize) -> Result<()> {
        if self.has_room(entries) { Ok(()) } else { self.grow(entries) }
    }

    #[cold]
    fn grow(&mut self, entries: usize) -> Result<()> {
        self.pin = NONE;
        let more = self.load() + entries - self.nodes.len();
        let numbered = self.load() + entries < MOST;
        // Doubling may fail where a little more would do.
        let grown = numbered
            && (self.nodes.try_reserve(more).is_ok()
                || self.nodes.try_reserve_exact(more + KEEP).is_ok());
        if grown { Ok(()) } else { Err(Error::OutOfMemory { what: "a queue" }) }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, value: T) -> u32 {
        if self.free == NONE {
            self.extend();
        }
        let id = self.free;
        let node = &mut self.nodes[id as usize];
        // A free node holds nothing, so there is nothing to drop.
        std::mem::forget(node.value.replace(value));
        self.free = node.next;
        self.len += 1;
        id
    }

    #[cold]
    fn extend(&mut self) {
        self.free = self.nodes.len() as u32;
        self.nodes.push(Node { value: None, prev: NONE, next: NONE });
    }

    /// Removes an entry that is on no list.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: u32) -> T {
        let node = &mut self.nodes[id as usize];
        node.next = std::mem::replace(&mut self.free, id);
        self.len -= 1;
        node.value.take().expect("a live entry")
    }

    #[inline(always)]
    pub(super) fn get(&self, id: u32) -> Option<&T> {
        self.nodes.get(id as usize)?.value.as_ref()
    }

    /// A bound on the numbers in use.
    pub(super) fn end(&self) -> u32 {
        self.nodes.len() as u32
    }

    #[inline(always)]
    pub(super) fn next(&self, id: u32) -> u32 {
        self.nodes[id as usize].next
    }

    #[inline(always)]
    pub(super) fn push(&mut self, list: &mut List, id: u32) {
        let prev = std::mem::replace(&mut list.tail, id);
        let node = &mut self.nodes[id as usize];
        (node.prev, node.next) = (prev, NONE);
        *self.nodes.get_mut(prev as usize).map_or(&mut list.head, |node| &mut node.next) = id;
    }

    #[inline(always)]
    pub(super) fn unlink(&mut self, list: &mut List, id: u32) {
        let Node { prev, next, .. } = self.nodes[id as usize];
        *self.nodes.get_mut(prev as usize).map_or(&mut list.head, |node| &mut node.next) = next;
        *self.nodes.get_mut(next as usize).map_or(&mut list.tail, |node| &mut node.prev) = prev;
    }

    pub(super) fn iter(&self, list: List) -> impl Iterator<Item = (u32, &T)> {
        let next = |&id: &u32| Some(self.next(id)).filter(|&next| next != NONE);
        std::iter::successors(list.first(), next).map(|id| (id, &self[id]))
    }

    /// The first of the entries at the end of `list` that are all `in_run`.
    pub(super) fn first_of_run(&self, list: List, in_run: impl Fn(&T) -> bool) -> u32 {
        let (mut first, mut id) = (NONE, list.tail);
        while self.get(id).is_some_and(&in_run) {
            (first, id) = (id, self.nodes[id as usize].prev);
        }
        first
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node<T>>()
    }

    /// Whether a burst has left the table much larger than its contents, and shrinking may help.
    #[inline(always)]
    pub(super) fn is_oversized(&self) -> bool {
        self.nodes.capacity() > 4 * (self.load() + KEEP) && self.get(self.pin).is_none()
    }

    /// Frees the room after the last entry, except for `spare` more.
    pub(super) fn shrink(&mut self, spare: usize) {
        let end = self.nodes.iter().rposition(|node| node.value.is_some()).map_or(0, |id| id + 1);
        self.nodes.truncate(end);
        self.nodes.shrink_to(self.load() + KEEP.max(spare));
        self.pin = NONE;
        if self.is_oversized() {
            self.pin = (end as u32).wrapping_sub(1);
        }
        // The lowest numbers go first, so that the end empties.
        self.free = NONE;
        for (id, node) in self.nodes.iter_mut().enumerate().rev() {
            if node.value.is_none() {
                node.next = std::mem::replace(&mut self.free, id as u32);
            }
        }
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("a live entry")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.nodes[id as usize].value.as_mut().expect("a live entry")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_burst() -> (Slab<u32>, u32) {
        let mut slab = Slab::new();
        slab.reserve(10_000).unwrap();
        let mut ids: Vec<_> = (0..10_000).map(|n| slab.insert(n)).collect();
        let last = ids.pop().unwrap();
        ids.into_iter().for_each(|id| _ = slab.remove(id));
        (slab, last)
    }

    #[test]
    fn a_table_that_cannot_shrink_asks_to_only_once_until_it_can() {
        let (mut slab, last) = after_a_burst();
        assert!(slab.is_oversized());
        slab.shrink(0);
        assert!(!slab.is_oversized());
        assert_eq!(slab.remove(last), 9999);
        assert!(slab.is_oversized());
        slab.shrink(0);
        assert!(!slab.is_oversized() && !slab.has_room(1000));
    }

    #[test]
    fn shrinking_keeps_the_spare_room_that_it_is_told_to() {
        let (mut slab, last) = after_a_burst();
        slab.remove(last);
        slab.shrink(2000);
        assert!(slab.has_room(2000) && !slab.has_room(3000));
    }
}
