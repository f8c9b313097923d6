//! Keeping a retired group's messages from any later group with its id.
//!
//! A rank that retires a group sends each member a *farewell*, which arrives behind its last message in
//! that group and ahead of its first in the next. So until a member's farewell has come, whatever that
//! member sends in the group's contexts is *stale*, and is discarded. No rank waits for a farewell.

use hashbrown::HashMap;

use crate::address::{ANY, Key};
use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Retired {
    /// For an id and a member, how many farewells it owes this rank. It is negative if the member has
    /// retired the group first. The member `ANY` has a 1 while the group is revoked. Zeros are removed.
    owed: HashMap<(u32, u32), i32>,
    /// How many of those are positive.
    debts: usize,
    /// How many messages have been discarded, and the key of the first.
    pub(crate) discarded: Option<(u64, Key)>,
}

impl Retired {
    pub(crate) fn reserve(&mut self, entries: usize) -> Result<()> {
        self.owed.try_reserve(entries).map_err(|_| Error::OutOfMemory { what: "a retired group" })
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

    /// Expects a farewell from each of these ranks. There must be room for all.
    pub(crate) fn retire(&mut self, id: u32, ranks: impl Iterator<Item = usize>) {
        self.set(id, ANY, 0);
        ranks.for_each(|rank| self.set(id, rank as u32, self.owed(id, rank as u32) + 1));
    }

    /// There must be room.
    pub(crate) fn on_farewell(&mut self, id: u32, rank: usize) {
        self.set(id, rank as u32, self.owed(id, rank as u32).saturating_sub(1));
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
        self.owed.allocation_size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether rank 1's messages are stale in the contexts 3 to 6, of which group 2 has the middle two.
    fn stale(retired: &Retired) -> [bool; 4] {
        [3, 4, 5, 6].map(|context| retired.is_stale(Key::new(context, 0, 1)))
    }

    #[test]
    fn a_members_messages_are_stale_until_it_has_said_as_many_farewells() {
        let mut retired = Retired::default();
        retired.reserve(2).unwrap();
        assert!(retired.heap_bytes() > 1);
        retired.retire(2, [0, 1].into_iter());
        retired.retire(2, [1].into_iter());
        retired.on_farewell(2, 0);
        retired.on_farewell(2, 1);
        assert_eq!(stale(&retired), [false, true, true, false]);
        assert!(!retired.is_stale(Key::new(4, 0, 0)));
        retired.on_farewell(2, 1);
        assert!(retired.is_empty() && retired.owed.is_empty());
    }

    #[test]
    fn a_farewell_that_comes_first_makes_nothing_stale() {
        let mut retired = Retired::default();
        retired.on_farewell(2, 1);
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
