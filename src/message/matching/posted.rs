//! The receives that no message has matched.
//!
//! Receives with the same pattern form a *group*, oldest first, and a hash index finds the group.
//! So a match costs the same whatever else is posted, and in whatever order messages come. A group
//! that empties stays, since programs reuse their patterns, until the table is full and is rebuilt.

use crate::address::{ANY_SOURCE, ANY_TAG, Key};
use crate::error::{Error, Result};
use crate::message::requests::{Op, OpId, Requests, Stage};
use crate::message::table::List;

const LEAST_GROUPS: usize = 128;
const VACANT: u32 = u32::MAX;

struct Group {
    pattern: Key,
    receives: List<Op>,
    /// The age of the receive that made it.
    age: u64,
}

#[derive(Default)]
pub struct Posted {
    /// In the order of their ages.
    groups: Vec<Group>,
    /// Open addressing, at most half full. Its length is a power of two.
    index: Vec<u32>,
    /// How far a hash is shifted to give a place in the index.
    shift: u32,
    /// How many receives have each combination of wildcards.
    counts: [usize; 4],
    len: usize,
    /// A posted receive's place is its age. Older receives have smaller ones.
    next_age: u64,
}

impl Posted {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    fn has_room(&self) -> bool {
        2 * self.groups.len() < self.index.len()
    }

    /// Makes room for one more receive.
    pub fn reserve(&mut self) -> Result<()> {
        if self.has_room() { Ok(()) } else { self.rebuild() }
    }

    /// The pattern's place in the index, and what is there. The index must not be empty.
    #[inline(always)]
    fn look_up(&self, pattern: Key) -> (usize, Option<usize>) {
        let hash = (pattern.label.wrapping_mul(0xc13f_a9a9_9e37_79b9))
            .wrapping_add(u64::from(pattern.peer).wrapping_mul(0x91e1_0da5_c79e_7b1d));
        let mut place = (hash >> self.shift) as usize;
        loop {
            let at = self.index[place] as usize;
            match self.groups.get(at) {
                None => return (place, None),
                Some(group) if group.pattern == pattern => return (place, Some(at)),
                Some(_) => place = (place + 1) & (self.index.len() - 1),
            }
        }
    }

    #[inline(never)]
    fn add_group(&mut self, place: usize, pattern: Key, receives: List<Op>) -> usize {
        self.index[place] = self.groups.len() as u32;
        self.groups.push(Group { pattern, receives, age: self.next_age });
        self.groups.len() - 1
    }

    /// Adds a receive that is younger than all here. There must be room.
    pub fn post(&mut self, id: OpId, requests: &mut Requests) {
        let pattern = requests[id].key();
        requests[id].advance(Stage::Posted, self.next_age);
        let at = match self.look_up(pattern) {
            (_, Some(at)) => at,
            (place, None) => self.add_group(place, pattern, List::EMPTY),
        };
        requests.push(&mut self.groups[at].receives, id);
        self.next_age += 1;
        self.len += 1;
        self.counts[pattern.wildcards()] += 1;
    }

    /// Makes a pattern the youngest, so that it comes again in `patterns_from`, and returns its
    /// age. It takes the room for one receive, which must be posted next.
    pub fn renew(&mut self, pattern: Key) -> u64 {
        let (place, old) = self.look_up(pattern);
        let receives = old.map(|at| std::mem::replace(&mut self.groups[at].receives, List::EMPTY));
        self.add_group(place, pattern, receives.unwrap_or(List::EMPTY));
        self.next_age
    }

    /// The ages and patterns of the groups from `age` on, with `None` for one that is empty.
    pub fn patterns_from(&self, age: u64) -> impl Iterator<Item = (u64, Option<Key>)> {
        let groups = self.groups[self.groups.partition_point(|group| group.age < age)..].iter();
        groups.map(|group| (group.age, group.receives.first().map(|_| group.pattern)))
    }

    /// The oldest receive that matches `message` with this combination of wildcards.
    #[inline(always)]
    fn oldest_of_kind(&self, message: Key, kind: usize) -> Option<(usize, OpId)> {
        let at =
            (self.counts[kind] > 0).then(|| self.look_up(message.with_wildcards(kind)).1)??;
        Some((at, self.groups[at].receives.first()?))
    }

    /// The group and id of the oldest receive that matches `message`.
    #[inline(always)]
    fn find(&self, message: Key, requests: &Requests) -> Option<(usize, OpId)> {
        let candidates = (0..4).filter_map(|kind| self.oldest_of_kind(message, kind));
        candidates.min_by_key(|&(_, id)| requests[id].place())
    }

    /// Whether any receive matches `message`.
    #[inline(always)]
    pub fn wants(&self, message: Key) -> bool {
        self.len > 0 && self.has_candidate(message)
    }

    #[inline(never)]
    fn has_candidate(&self, message: Key) -> bool {
        let has = |kind| self.oldest_of_kind(message, kind).is_some();
        has(0) || has(ANY_TAG) || has(ANY_SOURCE) || has(ANY_TAG | ANY_SOURCE)
    }

    #[inline(always)]
    pub fn first_matching(&self, message: Key, requests: &Requests) -> Option<OpId> {
        self.find(message, requests).map(|(_, id)| id)
    }

    /// Removes the oldest receive that matches `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Key, requests: &mut Requests) -> Option<OpId> {
        let (at, id) = self.find(message, requests)?;
        self.unlink(at, id, requests);
        Some(id)
    }

    pub fn remove(&mut self, id: OpId, requests: &mut Requests) {
        let at = self.look_up(requests[id].key()).1.expect("a posted receive has a group");
        self.unlink(at, id, requests);
    }

    #[inline(always)]
    fn unlink(&mut self, at: usize, id: OpId, requests: &mut Requests) {
        let group = &mut self.groups[at];
        let kind = group.pattern.wildcards();
        requests.unlink(&mut group.receives, id);
        self.len -= 1;
        self.counts[kind] -= 1;
    }

    /// Drops the empty groups, and leaves room for as many again as are left.
    #[cold]
    fn rebuild(&mut self) -> Result<()> {
        let is_live = |group: &Group| group.receives.first().is_some();
        let live = self.groups.iter().filter(|group| is_live(group)).count();
        let room = (2 * live).next_power_of_two().max(LEAST_GROUPS);
        let more = |now: usize, wanted: usize| wanted.saturating_sub(now);
        (self.groups.try_reserve_exact(more(self.groups.len(), room)))
            .and(self.index.try_reserve_exact(more(self.index.len(), 2 * room)))
            .map_err(|_| Error::OutOfMemory { what: "a queue" })?;
        self.groups.retain(is_live);
        self.groups.shrink_to(room);
        self.index.clear();
        self.index.resize(2 * room, VACANT);
        self.index.shrink_to_fit();
        self.shift = 64 - self.index.len().ilog2();
        for (at, group) in self.groups.iter().enumerate() {
            let (place, _) = self.look_up(group.pattern);
            self.index[place] = at as u32;
        }
        Ok(())
    }

    /// It allocates nothing, and so cannot take away the room that a step has reserved.
    pub fn shrink(&mut self) {
        if 4 * (self.len + LEAST_GROUPS) < self.groups.capacity() {
            self.rebuild().expect("a smaller table needs no memory");
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + self.index.capacity() * size_of::<u32>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::requests::{End, Kind};

    #[test]
    fn a_message_takes_the_oldest_receive_that_a_walk_would_find() {
        let mut random = fastrand::Rng::with_seed(5);
        let (mut posted, mut requests) = (Posted::default(), Requests::private(3));
        let mut in_order: Vec<(Key, OpId)> = Vec::new();
        for step in 0..60_000 {
            let tags = [3, 2000][step / 10_000 % 2];
            let key = Key::new(random.u32(..2), random.u32(..tags), random.u32(..3));
            let left = if random.usize(..600) > in_order.len() {
                let pattern = key.with_wildcards(random.usize(..16).saturating_sub(12));
                let id = requests.add_leaked(pattern, Vec::new(), Kind::Receive);
                posted.reserve().unwrap();
                let renewed = random.bool().then(|| posted.renew(pattern));
                posted.post(id, &mut requests);
                in_order.push((pattern, id));
                if let Some(age) = renewed {
                    assert!(posted.patterns_from(age).eq([(age, Some(pattern))]));
                }
                None
            } else if random.bool() && !in_order.is_empty() {
                let at = random.usize(..in_order.len());
                posted.remove(in_order[at].1, &mut requests);
                Some(at)
            } else {
                let at = in_order.iter().position(|(pattern, _)| pattern.matches(key));
                assert!(posted.take(key, &mut requests) == at.map(|at| in_order[at].1));
                at
            };
            if let Some((_, id)) = left.map(|at| in_order.remove(at)) {
                requests.complete(id, End::Cancelled);
                requests.collect(id);
            }
            assert_eq!(posted.len(), in_order.len());
        }
    }
}
