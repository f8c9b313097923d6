//! A queue of messages that finds the oldest match for a pattern in constant time.
//!
//! Most programs match the oldest entry, which needs no index. So entries are indexed only when a
//! search passes the oldest, and only for the wildcards of that search. `W` is how many
//! combinations of [wildcards](Key::wildcards) a search can have.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry as Bucket;

use super::slab::{Id, List, Slab};
use crate::address::Key;
use crate::error::Result;

pub struct Entry<T, const W: usize> {
    pub key: Key,
    pub value: T,
    /// Older entries have smaller ages.
    pub age: u64,
    /// The entries before and after this one in each bucket.
    links: [(Id<Self>, Id<Self>); W],
}

pub type EntryId<T, const W: usize> = Id<Entry<T, W>>;

pub struct Queue<T, const W: usize> {
    entries: Slab<Entry<T, W>>,
    order: List<Entry<T, W>>,
    next_age: u64,
    /// For each combination of wildcards, the entries below this age are indexed.
    indexed_below: [u64; W],
    buckets: HashMap<Key, List<Entry<T, W>>>,
}

impl<T, const W: usize> Queue<T, W> {
    pub fn new() -> Self {
        Self {
            entries: Slab::new(),
            order: List::EMPTY,
            next_age: 0,
            indexed_below: [0; W],
            buckets: HashMap::new(),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.len() == 0
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<EntryId<T, W>> {
        self.order.first()
    }

    /// Uses up an age, for something that is kept elsewhere and compared with the entries.
    #[inline(always)]
    pub fn take_age(&mut self) -> u64 {
        self.next_age += 1;
        self.next_age - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = (EntryId<T, W>, &Entry<T, W>)> {
        self.entries.iter(&self.order)
    }

    /// Makes room for one more entry.
    #[inline(always)]
    pub fn reserve(&mut self) -> Result<()> {
        self.entries.reserve(1)
    }

    #[inline(always)]
    pub fn push(&mut self, key: Key, value: T) -> EntryId<T, W> {
        let (age, links) = (self.take_age(), [(Id::NONE, Id::NONE); W]);
        let id = self.entries.insert(Entry { key, value, age, links });
        self.entries.push(&mut self.order, id);
        id
    }

    /// Adds an entry with an age that was used up earlier. The index is made again if it must hold it.
    pub fn insert(&mut self, key: Key, value: T, age: u64) {
        let next = self.iter().find(|(_, entry)| entry.age > age).map_or(Id::NONE, |(id, _)| id);
        let id = self.entries.insert(Entry { key, value, age, links: [(Id::NONE, Id::NONE); W] });
        self.entries.link_before(&mut self.order, id, next);
        if self.indexed_below.iter().any(|&below| age < below) {
            self.buckets.clear();
            self.indexed_below = [0; W];
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, id: EntryId<T, W>) -> Entry<T, W> {
        if !self.buckets.is_empty() {
            self.unindex(id);
        }
        self.entries.unlink(&mut self.order, id);
        self.entries.remove(id)
    }

    /// Removes the entries of one peer, and counts them.
    pub fn remove_all_from(&mut self, rank: usize) -> usize {
        let (before, mut next) = (self.len(), self.oldest());
        while let Some(id) = next {
            next = self.entries.next(id).some();
            if self.entries[id].key.rank() == rank {
                self.remove(id);
            }
        }
        before - self.len()
    }

    /// The oldest entry that `pattern` matches.
    #[inline(always)]
    pub fn first_matched_by(&mut self, pattern: Key) -> Option<EntryId<T, W>> {
        let oldest = self.oldest()?;
        if pattern.matches(self.entries[oldest].key) {
            return Some(oldest);
        }
        self.first_in_bucket(pattern.wildcards(), pattern)
    }

    /// The oldest entry that `pattern` matches and that is `wanted`.
    pub fn find(
        &mut self,
        pattern: Key,
        wanted: impl Fn(Key, &T) -> bool,
    ) -> Option<EntryId<T, W>> {
        let wildcards = pattern.wildcards();
        let mut id = self.oldest().and_then(|_| self.first_in_bucket(wildcards, pattern))?;
        let indexed = self.indexed_below[wildcards] == self.next_age;
        while let Some(entry) = self.entries.get(id) {
            if pattern.matches(entry.key) && wanted(entry.key, &entry.value) {
                return Some(id);
            }
            id = if indexed { entry.links[wildcards].1 } else { self.entries.next(id) };
        }
        None
    }

    #[inline(never)]
    fn first_in_bucket(&mut self, wildcards: usize, bucket: Key) -> Option<EntryId<T, W>> {
        if self.indexed_below[wildcards] == self.next_age || self.index(wildcards) {
            return self.buckets.get(&bucket).map(|list| list.head);
        }
        // With no memory for the index, a walk still gives the right answer.
        self.iter()
            .find(|(_, entry)| entry.key.with_wildcards(wildcards) == bucket)
            .map(|(id, _)| id)
    }

    /// Indexes the entries that are not yet. False if memory ran out.
    fn index(&mut self, wildcards: usize) -> bool {
        let below = self.indexed_below[wildcards];
        let mut id = self.entries.first_of_run(&self.order, |entry| entry.age >= below);
        while let Some(entry) = self.entries.get(id) {
            if self.buckets.try_reserve(1).is_err() {
                self.indexed_below[wildcards] = entry.age;
                return false;
            }
            let list =
                self.buckets.entry(entry.key.with_wildcards(wildcards)).or_insert(List::EMPTY);
            let prev = std::mem::replace(&mut list.tail, id);
            *self.entries.get_mut(prev).map_or(&mut list.head, |e| &mut e.links[wildcards].1) = id;
            self.entries[id].links[wildcards] = (prev, Id::NONE);
            id = self.entries.next(id);
        }
        self.indexed_below[wildcards] = self.next_age;
        true
    }

    #[inline(never)]
    fn unindex(&mut self, id: EntryId<T, W>) {
        let Entry { key, age, links, .. } = self.entries[id];
        for (wildcards, (prev, next)) in links.into_iter().enumerate() {
            if age >= self.indexed_below[wildcards] {
                continue;
            }
            if prev != Id::NONE {
                self.entries[prev].links[wildcards].1 = next;
            }
            if next != Id::NONE {
                self.entries[next].links[wildcards].0 = prev;
            }
            if (prev == Id::NONE || next == Id::NONE)
                && let Bucket::Occupied(mut list) =
                    self.buckets.entry(key.with_wildcards(wildcards))
            {
                match (prev.some(), next.some()) {
                    (None, None) => drop(list.remove()),
                    (None, _) => list.get_mut().head = next,
                    _ => list.get_mut().tail = prev,
                }
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.buckets.allocation_size()
    }

    #[inline(always)]
    pub fn is_oversized(&self) -> bool {
        self.entries.is_oversized()
    }

    /// Frees spare room, and the index, which the next search rebuilds.
    pub fn shrink(&mut self) {
        self.entries.shrink(0);
        (self.buckets, self.indexed_below) = (HashMap::new(), [0; W]);
    }
}

impl<T, const W: usize> std::ops::Index<EntryId<T, W>> for Queue<T, W> {
    type Output = Entry<T, W>;

    #[inline(always)]
    fn index(&self, id: EntryId<T, W>) -> &Entry<T, W> {
        &self.entries[id]
    }
}

impl<T, const W: usize> std::ops::IndexMut<EntryId<T, W>> for Queue<T, W> {
    fn index_mut(&mut self, id: EntryId<T, W>) -> &mut Entry<T, W> {
        &mut self.entries[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_agree_with_a_walk_whatever_is_indexed() {
        let (mut random, mut messages) = (fastrand::Rng::with_seed(2), Queue::<(), 4>::new());
        for step in 0..50_000 {
            let key = Key::new(random.u32(..2), random.u32(..4), random.u32(..3));
            let pattern = key.with_wildcards(random.usize(..4));
            if random.usize(..80) > messages.len() {
                messages.push(key, ());
                continue;
            }
            let walked = messages.iter().find(|(_, entry)| pattern.matches(entry.key));
            let walked = walked.map(|(id, _)| id);
            assert!(messages.first_matched_by(pattern) == walked);
            if let Some(old) = walked.map(|id| messages.remove(id)).filter(|_| step % 7 == 0) {
                messages.insert(old.key, (), old.age);
                assert!(messages.iter().is_sorted_by_key(|(_, entry)| entry.age));
            }
            if step % 1000 == 0 {
                messages.shrink();
            }
        }
    }
}
