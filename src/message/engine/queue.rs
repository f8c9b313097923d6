//! A queue that finds its oldest match in constant time.
//!
//! Most programs match the oldest entry, which needs no index. So entries are indexed only when a
//! search passes the oldest, and only for the wildcards of that search. `W` is how many
//! combinations of [wildcards](Key::wildcards) a search can have.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry as Bucket;

use super::slab::{List, NONE, Slab};
use crate::error::Result;
use crate::message::address::Key;

pub(super) struct Entry<T, const W: usize> {
    pub(super) key: Key,
    pub(super) value: T,
    /// Older entries have smaller ages.
    pub(super) age: u64,
    /// The entries before and after this one in each bucket.
    links: [(u32, u32); W],
}

pub(super) struct Queue<T, const W: usize> {
    entries: Slab<Entry<T, W>>,
    order: List,
    next_age: u64,
    /// For each combination of wildcards, the entries below this age are indexed.
    indexed_below: [u64; W],
    buckets: HashMap<Key, List>,
}

impl<T, const W: usize> Queue<T, W> {
    pub(super) fn new() -> Self {
        Self {
            entries: Slab::new(),
            order: List::EMPTY,
            next_age: 0,
            indexed_below: [0; W],
            buckets: HashMap::new(),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.order.head == NONE
    }

    #[inline(always)]
    pub(super) fn oldest(&self) -> Option<u32> {
        self.order.first()
    }

    pub(super) fn next(&self, id: u32) -> u32 {
        self.entries.next(id)
    }

    /// Uses up an age, for something that is kept elsewhere and compared with the entries.
    pub(super) fn take_age(&mut self) -> u64 {
        self.next_age += 1;
        self.next_age - 1
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Entry<T, W>)> {
        self.entries.iter(self.order)
    }

    /// Makes room for one more entry.
    #[inline(always)]
    pub(super) fn reserve(&mut self) -> Result<()> {
        self.entries.reserve(1)
    }

    pub(super) fn reserve_many(&mut self, entries: usize) -> Result<()> {
        self.entries.reserve(entries)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, key: Key, value: T) -> u32 {
        let id = self.entries.insert(Entry { key, value, age: self.next_age, links: [(0, 0); W] });
        self.next_age += 1;
        self.entries.push(&mut self.order, id);
        id
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, id: u32) -> Entry<T, W> {
        if !self.buckets.is_empty() {
            self.unindex(id);
        }
        self.entries.unlink(&mut self.order, id);
        self.entries.remove(id)
    }

    /// The oldest entry that `pattern` matches, in a queue of messages.
    #[inline(always)]
    pub(super) fn first_matched_by(&mut self, pattern: Key) -> Option<u32> {
        let oldest = self.oldest()?;
        if pattern.matches(self.entries[oldest].key) {
            return Some(oldest);
        }
        self.first_in_bucket(pattern.wildcards(), pattern)
    }

    /// The oldest entry with exactly this key whose value is `wanted`.
    pub(super) fn find(&mut self, key: Key, wanted: impl Fn(&T) -> bool) -> Option<u32> {
        let mut id = self.first_in_bucket(0, key)?;
        let indexed = self.indexed_below[0] == self.next_age;
        while let Some(entry) = self.entries.get(id) {
            if entry.key == key && wanted(&entry.value) {
                return Some(id);
            }
            id = if indexed { entry.links[0].1 } else { self.entries.next(id) };
        }
        None
    }

    #[inline(never)]
    fn first_in_bucket(&mut self, wildcards: usize, bucket: Key) -> Option<u32> {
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
        let mut id = self.entries.first_of_run(self.order, |entry| entry.age >= below);
        while let Some(entry) = self.entries.get(id) {
            if self.buckets.try_reserve(1).is_err() {
                self.indexed_below[wildcards] = entry.age;
                return false;
            }
            let list =
                self.buckets.entry(entry.key.with_wildcards(wildcards)).or_insert(List::EMPTY);
            let prev = std::mem::replace(&mut list.tail, id);
            match prev {
                NONE => list.head = id,
                _ => self.entries[prev].links[wildcards].1 = id,
            }
            self.entries[id].links[wildcards] = (prev, NONE);
            id = self.entries.next(id);
        }
        self.indexed_below[wildcards] = self.next_age;
        true
    }

    #[inline(never)]
    fn unindex(&mut self, id: u32) {
        let Entry { key, age, links, .. } = self.entries[id];
        for (wildcards, (prev, next)) in links.into_iter().enumerate() {
            if age >= self.indexed_below[wildcards] {
                continue;
            }
            if prev != NONE {
                self.entries[prev].links[wildcards].1 = next;
            }
            if next != NONE {
                self.entries[next].links[wildcards].0 = prev;
            }
            if (prev == NONE || next == NONE)
                && let Bucket::Occupied(mut list) =
                    self.buckets.entry(key.with_wildcards(wildcards))
            {
                match (prev, next) {
                    (NONE, NONE) => drop(list.remove()),
                    (NONE, _) => list.get_mut().head = next,
                    _ => list.get_mut().tail = prev,
                }
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.entries.heap_bytes() + self.buckets.allocation_size()
    }

    #[inline(always)]
    pub(super) fn is_oversized(&self) -> bool {
        self.entries.is_oversized()
    }

    /// Frees spare room, and the index, which the next search rebuilds.
    pub(super) fn shrink(&mut self) {
        self.entries.shrink(0);
        (self.buckets, self.indexed_below) = (HashMap::new(), [0; W]);
    }
}

impl<T> Queue<T, 1> {
    /// The oldest entry that matches `message`, in a queue of patterns.
    #[inline(always)]
    pub(super) fn first_matching(&mut self, message: Key) -> Option<u32> {
        let oldest = self.oldest()?;
        if self.entries[oldest].key.matches(message) { Some(oldest) } else { self.search(message) }
    }

    #[inline(never)]
    fn search(&mut self, message: Key) -> Option<u32> {
        let firsts = [0, 1, 2, 3].map(|w| self.first_in_bucket(0, message.with_wildcards(w)));
        firsts.into_iter().flatten().min_by_key(|&id| self.entries[id].age)
    }
}

impl<T, const W: usize> std::ops::Index<u32> for Queue<T, W> {
    type Output = Entry<T, W>;

    #[inline(always)]
    fn index(&self, id: u32) -> &Entry<T, W> {
        &self.entries[id]
    }
}

impl<T, const W: usize> std::ops::IndexMut<u32> for Queue<T, W> {
    fn index_mut(&mut self, id: u32) -> &mut Entry<T, W> {
        &mut self.entries[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_agree_with_a_walk_whatever_is_indexed() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut messages, mut patterns) = (Queue::<(), 4>::new(), Queue::<(), 1>::new());
        for step in 0..50_000 {
            let key = Key { context: random.u32(..2), tag: random.u32(..4), peer: random.u32(..3) };
            let pattern = key.with_wildcards(random.usize(..4));
            if random.usize(..80) > messages.len() {
                messages.push(key, ());
                patterns.push(pattern, ());
                continue;
            }
            let walked = messages.iter().find(|(_, entry)| pattern.matches(entry.key));
            let walked = walked.map(|(id, _)| id);
            assert_eq!(messages.first_matched_by(pattern), walked);
            walked.map(|id| messages.remove(id));
            let walked =
                patterns.iter().find(|(_, entry)| entry.key.matches(key)).map(|(id, _)| id);
            assert_eq!(patterns.first_matching(key), walked);
            walked.map(|id| patterns.remove(id));
            if step % 1000 == 0 {
                messages.shrink();
                patterns.shrink();
            }
        }
    }
}
