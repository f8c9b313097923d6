//! A table whose entries have stable ids and can each be on one list.
//!
//! Only [`Slab::reserve`] allocates, and it fails rather than aborts. A table shrinks only to its last
//! live entry. Rust aborts if the allocator cannot make a block smaller, which glibc's always can.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::error::{Error, Result};

/// The entries that a table keeps room for however idle it is.
const KEEP: usize = 256;

/// Names an entry in a table of `T`.
#[derive(Debug)]
pub struct Id<T>(u32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// No table has this entry.
    pub const NONE: Self = Self::new(u32::MAX);

    pub const fn new(number: u32) -> Self {
        Self(number, PhantomData)
    }

    pub fn number(self) -> u32 {
        self.0
    }

    /// The id with the next number, for going on with a walk.
    pub fn after(self) -> Self {
        Self::new(self.0 + 1)
    }

    #[inline(always)]
    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

impl<T> Copy for Id<T> {}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// The ends of a list. Its links are in the table.
pub struct List<T> {
    pub(super) head: Id<T>,
    pub(super) tail: Id<T>,
}

impl<T> List<T> {
    pub const EMPTY: Self = Self { head: Id::NONE, tail: Id::NONE };

    #[inline(always)]
    pub fn first(&self) -> Option<Id<T>> {
        self.head.some()
    }
}

struct Node<T> {
    value: Option<T>,
    prev: Id<T>,
    next: Id<T>,
}

pub struct Slab<T> {
    nodes: Vec<Node<T>>,
    free: Id<T>,
    len: usize,
    /// A late entry that kept the last shrink from freeing much.
    pin: Id<T>,
}

pub struct Entry<'a, T> {
    node: &'a mut Node<T>,
    id: Id<T>,
    free: &'a mut Id<T>,
    len: &'a mut usize,
}

impl<T> Entry<'_, T> {
    #[inline(always)]
    pub fn value(&mut self) -> &mut T {
        self.node.value.as_mut().expect("a live entry")
    }

    /// It must be on no list.
    #[inline(always)]
    pub fn remove(self) -> Option<T> {
        self.node.next = std::mem::replace(self.free, self.id);
        *self.len -= 1;
        self.node.value.take()
    }
}

impl<T> Slab<T> {
    pub const fn new() -> Self {
        Self { nodes: Vec::new(), free: Id::NONE, len: 0, pin: Id::NONE }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn has_room(&self, entries: usize) -> bool {
        self.len + entries <= self.nodes.capacity()
    }

    /// Whether the next entry can take the place of one that was removed, which is the quickest way.
    #[inline(always)]
    pub fn has_vacancy(&self) -> bool {
        (self.free.0 as usize) < self.nodes.len()
    }

    /// Makes room for `entries` more.
    #[inline(always)]
    pub fn reserve(&mut self, entries: usize) -> Result<()> {
        if self.has_room(entries) { Ok(()) } else { self.grow(entries) }
    }

    #[cold]
    fn grow(&mut self, entries: usize) -> Result<()> {
        self.pin = Id::NONE;
        let more = self.len + entries - self.nodes.len();
        // Doubling may fail where a little more would do.
        let grown = self.len + entries < 1 << 31
            && (self.nodes.try_reserve(more).is_ok()
                || self.nodes.try_reserve_exact(more + KEEP).is_ok());
        if grown { Ok(()) } else { Err(Error::OutOfMemory { what: "a queue" }) }
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Id<T> {
        self.len += 1;
        let id = self.free;
        let Some(node) = self.nodes.get_mut(id.0 as usize) else { return self.extend(value) };
        // A free node holds nothing, so there is nothing to drop.
        std::mem::forget(node.value.replace(value));
        self.free = node.next;
        id
    }

    #[inline(always)]
    fn extend(&mut self, value: T) -> Id<T> {
        std::hint::cold_path();
        self.nodes.push(Node { value: Some(value), prev: Id::NONE, next: Id::NONE });
        Id::new(self.nodes.len() as u32 - 1)
    }

    /// Removes an entry that is on no list.
    #[inline(always)]
    pub fn remove(&mut self, id: Id<T>) -> T {
        self.entry(id).and_then(Entry::remove).expect("a live entry")
    }

    /// An entry that can be removed without being looked up again.
    #[inline(always)]
    pub fn entry(&mut self, id: Id<T>) -> Option<Entry<'_, T>> {
        let node = self.nodes.get_mut(id.0 as usize).filter(|node| node.value.is_some())?;
        Some(Entry { node, id, free: &mut self.free, len: &mut self.len })
    }

    #[inline(always)]
    pub fn get(&self, id: Id<T>) -> Option<&T> {
        self.nodes.get(id.0 as usize)?.value.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: Id<T>) -> Option<&mut T> {
        self.nodes.get_mut(id.0 as usize)?.value.as_mut()
    }

    /// The entries in the order of their ids, from `start` on.
    pub fn iter_from(&self, start: Id<T>) -> impl Iterator<Item = (Id<T>, &T)> {
        (start.0..self.nodes.len() as u32).map(Id::new).filter_map(|id| Some((id, self.get(id)?)))
    }

    #[inline(always)]
    pub fn next(&self, id: Id<T>) -> Id<T> {
        self.nodes[id.0 as usize].next
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List<T>, id: Id<T>) {
        let prev = std::mem::replace(&mut list.tail, id);
        let node = &mut self.nodes[id.0 as usize];
        (node.prev, node.next) = (prev, Id::NONE);
        *self.nodes.get_mut(prev.0 as usize).map_or(&mut list.head, |node| &mut node.next) = id;
    }

    /// Puts an entry ahead of `next`, or last if that is `NONE`.
    pub(super) fn link_before(&mut self, list: &mut List<T>, id: Id<T>, next: Id<T>) {
        let behind =
            self.nodes.get_mut(next.0 as usize).map_or(&mut list.tail, |node| &mut node.prev);
        let prev = std::mem::replace(behind, id);
        let node = &mut self.nodes[id.0 as usize];
        (node.prev, node.next) = (prev, next);
        *self.nodes.get_mut(prev.0 as usize).map_or(&mut list.head, |node| &mut node.next) = id;
    }

    #[inline(always)]
    pub fn unlink(&mut self, list: &mut List<T>, id: Id<T>) {
        let Node { prev, next, .. } = self.nodes[id.0 as usize];
        *self.nodes.get_mut(prev.0 as usize).map_or(&mut list.head, |node| &mut node.next) = next;
        *self.nodes.get_mut(next.0 as usize).map_or(&mut list.tail, |node| &mut node.prev) = prev;
    }

    pub fn iter<'a>(&'a self, list: &List<T>) -> impl Iterator<Item = (Id<T>, &'a T)> + use<'a, T> {
        std::iter::successors(list.first(), |&id| self.next(id).some()).map(|id| (id, &self[id]))
    }

    /// The first of the entries at the end of `list` that are all `in_run`.
    pub(super) fn first_of_run(&self, list: &List<T>, in_run: impl Fn(&T) -> bool) -> Id<T> {
        let (mut first, mut id) = (Id::NONE, list.tail);
        while self.get(id).is_some_and(&in_run) {
            (first, id) = (id, self.nodes[id.0 as usize].prev);
        }
        first
    }

    pub fn heap_bytes(&self) -> usize {
        self.nodes.capacity() * size_of::<Node<T>>()
    }

    /// Whether a burst has left the table much larger than its contents, and shrinking may help.
    #[inline(always)]
    pub fn is_oversized(&self) -> bool {
        self.nodes.capacity() > 4 * (self.len + KEEP) && self.get(self.pin).is_none()
    }

    /// Frees the room after the last entry, except for `spare` more.
    pub fn shrink(&mut self, spare: usize) {
        let end = self.nodes.iter().rposition(|node| node.value.is_some()).map_or(0, |id| id + 1);
        self.nodes.truncate(end);
        self.nodes.shrink_to(self.len + KEEP.max(spare));
        self.pin = Id::NONE;
        if self.is_oversized() {
            self.pin = Id::new((end as u32).wrapping_sub(1));
        }
        // The lowest numbers go first, so that the end empties.
        self.free = Id::NONE;
        for (number, node) in self.nodes.iter_mut().enumerate().rev() {
            if node.value.is_none() {
                node.next = std::mem::replace(&mut self.free, Id::new(number as u32));
            }
        }
    }
}

impl<T> Index<Id<T>> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<T>) -> &T {
        self.get(id).expect("a live entry")
    }
}

impl<T> IndexMut<Id<T>> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.get_mut(id).expect("a live entry")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_burst() -> (Slab<u32>, Id<u32>) {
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
