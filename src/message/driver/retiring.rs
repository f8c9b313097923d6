//! Retiring and revoking a group, and discarding its messages. See `group::retired`.

use super::engine::Engine;
use super::parts::Parts;
use crate::address::{ANY, Key};
use crate::buffer::Held;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::message::requests::{NO_SCOPE, Started};
use crate::message::wire::Control;

impl Engine {
    pub fn retire(&mut self, group: &Group) -> Result<()> {
        let (parts, id, members) = (&mut self.parts, group.id(), group.ranks().len());
        let pattern = |n, peer| Key::new(2 * id + n, ANY, peer);
        let mut is_queued = |rank: usize, n| {
            let pattern = pattern(n, rank as u32);
            parts.backlogs[rank].has_any(pattern)
                || parts.invitations.to(rank).is_some_and(|open| pattern.matches(open.key))
        };
        if let Some(rank) = group.ranks().find(|&rank| is_queued(rank, 0) || is_queued(rank, 1)) {
            let why = format!("a send to rank {rank} in the group has yet to leave: wait for it");
            return Err(Error::Argument { why });
        }
        if self.collective_state.has_group(id) {
            let why = "a collective of the group has yet to end: wait for it".into();
            return Err(Error::Argument { why });
        }
        (0..2).try_for_each(|n| parts.discard_all(pattern(n, ANY)))?;
        parts.reserving(|parts| {
            parts.queues.retired.reserve(members)?;
            parts.outgoing.reserve(members + 1 + parts.replies_in_a_step())
        })?;
        let present = || group.ranks().filter(|&rank| parts.departures.ends[rank].is_none());
        let collectives =
            self.collective_state.collectives.as_mut().expect("no collective is advancing");
        collectives.cell_table.retire(id, present(), |rank, era, cells| {
            parts.outgoing.reply(rank, Control::EndMarker { group: id, era, cells })
        });
        let retired = &mut parts.queues.retired;
        retired.retire(id, present());
        retired.sweep(|from| {
            collectives.cell_table.discard(from.group, from.rank, from.era, from.cells)
        });
        self.ask_parked_members(group);
        Ok(())
    }

    pub fn revoke(&mut self, group: &Group) -> Result<()> {
        self.parts.reserving(|parts| parts.queues.retired.reserve(1))?;
        self.parts.queues.retired.revoke(group.id());
        self.parts.discard_all(Key::new(2 * group.id(), ANY, ANY))?;
        self.ask_parked_members(group);
        Ok(())
    }

    fn ask_parked_members(&mut self, group: &Group) {
        group.ranks().for_each(|rank| self.parts.ask_for_discards(rank));
        self.send_replies();
    }

    /// How many messages retiring and revoking have discarded since the last call, and the key of the first.
    pub fn take_discarded(&mut self) -> Option<(u64, Key)> {
        self.parts.queues.retired.discarded.take()
    }
}

impl Parts {
    /// If a sender is parked, has it offer the sends that would be discarded. Each that is taken brings the
    /// next. With no memory for the questions, those sends wait for credit.
    pub(super) fn ask_for_discards(&mut self, rank: usize) {
        let room =
            |parts: &Self| parts.queues.retired.contexts(rank).count() + parts.replies_in_a_step();
        if !self.credit.is_parked(rank) || self.outgoing.reserve(room(self)).is_err() {
            return;
        }
        for context in self.queues.retired.contexts(rank) {
            let label = Key::new(context, ANY, ANY).label;
            self.outgoing.reply(rank, Control::Ask { label, is_probe: false });
        }
    }

    /// Discards a message that has just arrived and found no receive, if none will ever want it. There
    /// must be room for an operation.
    pub(super) fn discard_if_retired(&mut self, key: Key) {
        if self.queues.retired.is_stale(key) || self.queues.retired.is_revoked(key) {
            // It can fail only in looking for a second message, and there is none.
            let _ = self.discard_all(key);
        }
    }

    /// Receives into no room each message that `pattern` matches, which frees its sender.
    fn discard_all(&mut self, pattern: Key) -> Result<()> {
        while let Some(key) = self.queues.probed_sends.any(pattern) {
            self.reserving(Self::reserve_step)?;
            self.forget_probed(key, None);
        }
        loop {
            self.reserving(Self::reserve_op)?;
            let Some(found) = self.find_to_take(pattern) else { return Ok(()) };
            let taken = self.take(found);
            self.queues.retired.discarded.get_or_insert((0, taken.key)).0 += 1;
            if let Started::Pending(id) = self.receive(taken, Held::empty(), NO_SCOPE, false) {
                self.requests.detach(id, None);
            }
        }
    }
}
