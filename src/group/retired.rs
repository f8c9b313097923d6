//! Keeping a retired group's messages from any later group with its id.
//!
//! A rank that retires a group sends each member an *end marker*, which arrives behind its last message in
//! that group and ahead of its first in the next. So until a member's end marker has come, whatever that
//! member sends in the group's contexts is *stale*, and is discarded. No rank waits for an end marker.
//!
//! The cells of collectives overtake the lanes. So none of a member's is read while its end marker is owed, and the
//! end marker says which may be left over from the old group.

use hashbrown::HashMap;

use crate::address::{ANY, Key};
use crate::error::{Error, Result};

/// A member's word that it has retired a group.
#[derive(Clone, Copy)]
pub(crate) struct EndMarker {
    pub(crate) group: u32,
    pub(crate) rank: usize,
    /// The member's cells of any later group with this id are of this era, or a later one.
    pub(crate) era: u32,
    /// A bit for each of its cells that this rank may still have from the group.
    pub(crate) cells: u64,
}

#[derive(Default)]
pub(crate) struct Retired {
    /// For an id and a member, how many end markers it owes this rank. It is negative if the member has
    /// retired the group first. The member `ANY` has a 1 while the group is revoked. Zeros are removed.
    owed: HashMap<(u32, u32), i32>,
    /// How many of those are positive.
    debts: usize,
    /// The end markers whose cells have yet to be looked at, and whether this rank may have retired the group of one.
    with_cells: Vec<EndMarker>,
    must_sweep: bool,
    /// How many messages have been discarded, and the key of the first.
    pub(crate) discarded: Option<(u64, Key)>,
}

impl Retired {
    pub(crate) fn reserve(&mut self, entries: usize) -> Result<()> {
        let has_room =
            self.owed.try_reserve(entries).is_ok() && self.with_cells.try_reserve(1).is_ok();
        has_room.then_some(()).ok_or(Error::OutOfMemory { what: "a retired group" })
    }

    fn owed(&self, id: u32, member: u32) -> i32 {
        self.owed.get(&(id, member)).copied().unwrap_or(0)
    }

    /// There must be room.
    fn set(&mut self, id: u32, member: u32, owed: i32) {
        let before = match owed {
            0 => self.owed.remove(&(id, member)),
            _ => self.owed.insert((id, member), owed),
        };
        self.debts = self.debts + usize::from(owed > 0) - usize::from(before > Some(0));
    }

    /// Expects an end marker from each of these ranks. There must be room for all.
    pub(crate) fn retire(&mut self, id: u32, ranks: impl Iterator<Item = usize>) {
        self.set(id, ANY, 0);
        self.must_sweep = true;
        ranks.for_each(|rank| self.set(id, rank as u32, self.owed(id, rank as u32) + 1));
    }

    /// There must be room.
    pub(crate) fn on_end_marker(&mut self, end_marker: EndMarker) {
        let (id, rank) = (end_marker.group, end_marker.rank as u32);
        self.set(id, rank, self.owed(id, rank).saturating_sub(1));
        if end_marker.cells != 0 {
            self.with_cells.push(end_marker);
            self.must_sweep |= self.owed(id, rank) >= 0;
        }
    }

    /// Shows `discard` each end marker with cells, once this rank has retired its group too.
    #[inline(always)]
    pub(crate) fn sweep(&mut self, mut discard: impl FnMut(EndMarker)) {
        if self.must_sweep {
            std::hint::cold_path();
            let is_due = |from: &mut EndMarker| {
                self.owed.get(&(from.group, from.rank as u32)).is_none_or(|&owed| owed > 0)
            };
            self.with_cells.extract_if(.., is_due).for_each(&mut discard);
            self.must_sweep = false;
        }
    }

    /// Whether a member's cell with this id may be of a group that this rank has since retired.
    #[inline(always)]
    pub(crate) fn may_be_stale(&self, id: u32, rank: usize) -> bool {
        self.must_sweep || !self.is_empty() && self.is_owed(id, rank as u32)
    }

    /// Marks a group's first context as revoked, until the group is retired. There must be room.
    pub(crate) fn revoke(&mut self, id: u32) {
        self.set(id, ANY, 1);
    }

    /// Whether no message can be stale or revoked.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.debts == 0
    }

    /// Whether a message was sent in a group that this rank has since retired.
    #[inline(always)]
    pub(crate) fn is_stale(&self, key: Key) -> bool {
        !self.is_empty() && self.is_owed(key.context() / 2, key.peer)
    }

    #[inline(always)]
    pub(crate) fn is_revoked(&self, key: Key) -> bool {
        !self.is_empty() && key.context().is_multiple_of(2) && self.is_owed(key.context() / 2, ANY)
    }

    #[cold]
    fn is_owed(&self, id: u32, member: u32) -> bool {
        self.owed(id, member) > 0
    }

    /// The contexts in which a rank's messages are discarded.
    pub(crate) fn contexts(&self, rank: usize) -> impl Iterator<Item = u32> {
        let contexts = move |(&(id, member), &owed): (&(u32, u32), &i32)| match member {
            ANY => 2 * id..2 * id + 1,
            _ if member as usize == rank && owed > 0 => 2 * id..2 * id + 2,
            _ => 0..0,
        };
        self.owed.iter().flat_map(contexts)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.owed.allocation_size() + self.with_cells.capacity() * size_of::<EndMarker>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(rank: usize) -> EndMarker {
        EndMarker { group: 2, rank, era: 1, cells: 0 }
    }

    /// Whether rank 1's messages are stale in the contexts 3 to 6, of which group 2 has the middle two.
    fn stale(retired: &Retired) -> [bool; 4] {
        [3, 4, 5, 6].map(|context| retired.is_stale(Key::new(context, 0, 1)))
    }

    #[test]
    fn a_members_messages_are_stale_until_it_has_sent_as_many_end_markers() {
        let mut retired = Retired::default();
        retired.reserve(2).unwrap();
        assert!(retired.heap_bytes() > 1);
        retired.retire(2, [0, 1].into_iter());
        retired.retire(2, [1].into_iter());
        retired.on_end_marker(from(0));
        retired.on_end_marker(from(1));
        assert_eq!(stale(&retired), [false, true, true, false]);
        assert!(!retired.is_stale(Key::new(4, 0, 0)));
        retired.on_end_marker(from(1));
        assert!(retired.is_empty() && retired.owed.is_empty());
    }

    #[test]
    fn an_end_marker_that_comes_first_makes_nothing_stale() {
        let mut retired = Retired::default();
        retired.on_end_marker(from(1));
        assert!(retired.is_empty());
        retired.retire(2, [0, 1].into_iter());
        assert_eq!((stale(&retired), retired.is_empty()), ([false; 4], false));
    }

    #[test]
    fn only_the_first_context_is_revoked_and_only_until_the_group_is_retired() {
        let mut retired = Retired::default();
        retired.revoke(2);
        let revoked = [3, 4, 5, 6].map(|context| retired.is_revoked(Key::new(context, 0, 1)));
        assert_eq!((revoked, stale(&retired)), ([false, true, false, false], [false; 4]));
        retired.retire(2, [0].into_iter());
        assert!(!retired.is_revoked(Key::new(4, 0, 1)));
    }
}
