//! Noticing that a rank has closed or died, and failing what depends on it.

use super::engine::Engine;
use super::parts::Parts;
use crate::error::{Error, Result};
use crate::message::flow::charge;
use crate::message::requests::{End, OpId};
use crate::segment::Member;
use crate::segment::counters::pair;

impl Engine {
    /// Checks on every rank that an operation, a probe, a reply or some credit depends on.
    pub(super) fn check_on_peers(&mut self) {
        let mut involved = std::mem::take(&mut self.detector.probed);
        let ops = self.parts.requests.unfinished(OpId::new(0));
        ops.filter_map(|(_, op)| op.key().source()).for_each(|rank| involved.add(rank));
        self.explain_collectives(None, &mut |_, key, _| involved.add(key.rank()));
        for rank in 0..self.parts.ranks() {
            let parts = &self.parts;
            // A message that will never be whole would keep claims from those behind it.
            if involved.awaits(rank)
                || parts.outgoing.busy().has(rank)
                || parts.queues.unexpected.filling(rank).is_some()
                || parts.queues.fetches.senders().has(rank)
                || parts.credit.depends_on(rank)
            {
                self.is_gone(rank);
            }
        }
        // The member that a collective waits for may have given it up because of another's death.
        for (.., run) in &mut self.collective_state.waiting {
            let death = first_death(&self.net.member, run.roster().ranks());
            death.into_iter().for_each(|death| run.fail(death.into()));
        }
    }

    /// Whether `rank` has gone and left nothing unread. If so, what depends on it has failed.
    pub(super) fn is_gone(&mut self, rank: usize) -> bool {
        self.net.member.check_heartbeat(rank);
        self.is_known_gone(rank)
    }

    /// The same, without asking the kernel.
    pub(super) fn is_known_gone(&mut self, rank: usize) -> bool {
        self.net.member.require(rank).is_err_and(|error| self.depart_if_silent(rank, &error))
    }

    pub(super) fn depart_if_silent(&mut self, rank: usize, error: &Error) -> bool {
        let is_silent = !self.net.has_arrival_from(rank);
        if is_silent && self.parts.departures.ends[rank].is_none() {
            let end = match *error {
                Error::PeerDied { pid, .. } => End::PeerDied { pid },
                _ => End::PeerClosed,
            };
            self.parts.depart(rank, end);
        }
        is_silent
    }

    /// Gives up on a rank whose lane is damaged, so that borrowed buffers can be handed back.
    pub fn give_up_on(&mut self, rank: usize) {
        self.cookie.revoke();
        self.parts.depart(rank, End::Corrupt);
    }

    /// Fails if any rank is known to have died.
    pub fn require_no_death(&self) -> Result<()> {
        first_death(&self.net.member, 0..self.parts.ranks()).map_or(Ok(()), Err)
    }
}

/// The error for the first of these ranks that is known to have died.
fn first_death(member: &Member, ranks: impl Iterator<Item = usize>) -> Option<Error> {
    let mut absences = ranks.filter_map(|rank| member.require(rank).err());
    absences.find(|error| matches!(error, Error::PeerDied { .. }))
}

impl Parts {
    /// Fails all that depends on a rank that has gone, and whose lane has been read to its end.
    #[cold]
    fn depart(&mut self, rank: usize, end: End) {
        // What has been fetched goes to its receive before that is failed.
        self.end_fetches();
        self.departures.ends[rank] = Some(end);
        self.departures.count += 1;
        self.counters.row(rank).stall(pair::NO_CREDIT, false);
        self.outgoing.close(rank);
        self.backlogs[rank].close();
        self.invitations.close(rank);
        self.transfers.close(rank, &self.requests);
        self.credit.close(rank);
        for _ in 0..self.queues.probed_sends.forget_all(rank) {
            self.credit.release(rank, charge(0), &mut self.outgoing);
        }
        if let Some(id) = self.queues.unexpected.filling(rank) {
            let taken = self.queues.unexpected.take(id);
            self.discard(taken);
        }
        while let Some((id, _)) = self.queues.fetches.next_from(rank) {
            self.queues.fetches.fail(id, end);
        }
        let mut next = OpId::new(0);
        while let Some(id) = self.requests.next_in(next, None) {
            if self.requests[id].key().rank() == rank {
                self.queues.unpost(id, &mut self.requests);
                self.requests.complete(id, end);
            }
            next = id.after();
        }
        self.end_fetches();
    }
}
