//! Inviting a receiver to read an eager message straight from its sender.
//!
//! On some CPUs, one copy by the kernel beats two through the pool from 16 KiB. But an eager send must end
//! without its receiver. So the invitation has a ticket, which a receiver takes only if it can read at once
//! into a posted receive. Otherwise it ignores the invitation, which therefore needs no credit. After a
//! moment the sender takes the ticket back, and sends the message as if it had just begun.
//!
//! Only a blocking send invites, since no later send of its thread can overtake it.

use super::parts::Parts;
use crate::address::Key;
use crate::error::Result;
use crate::message::requests::{Cancel, End, OpId, Stage};
use crate::message::wire::{Control, Lanes, Remote};

impl Parts {
    /// Writes an invitation for a new send, unless something is in its way.
    pub(super) fn invite(&mut self, lanes: &mut impl Lanes, send: OpId) -> Result<bool> {
        let op = &mut self.requests[send];
        let (key, len, remote) = (op.key(), op.len(), op.remote(send));
        let (rank, backlog) = (key.rank(), &self.backlogs[key.rank()]);
        let is_next = backlog.queue().is_empty() && !backlog.is_parked();
        let Some(ticket) = self.invitations.next_ticket().filter(|_| is_next) else {
            return Ok(false);
        };
        if !lanes.has_room_for_control(rank)? || !self.tickets[rank][1].issue(ticket) {
            return Ok(false);
        }
        lanes.write_control(rank, Control::Invite { label: key.label, len, remote, ticket })?;
        op.step(Stage::Announced);
        self.invitations.open(rank, send, len as usize, ticket);
        self.outgoing.mark_busy(rank);
        Ok(true)
    }

    /// Ends the invitation to `rank` if it is due. One that is open counts as work, since nothing would wake
    /// its sender from a nap.
    pub(super) fn pump_invitation(&mut self, lanes: &mut impl Lanes, rank: usize) -> Result<usize> {
        let Some(open) = self.invitations.to(rank) else {
            return Ok(0);
        };
        if !open.is_due() {
            return Ok(1);
        }
        self.backlogs[rank].reserve()?;
        self.invitations.close(rank);
        if !self.tickets[rank][1].take(open.ticket) {
            lanes.begin_send(rank, open.len);
            lanes.expect(rank, open.len);
        } else if self.requests[open.send].cancel == Cancel::Asked {
            self.requests.complete(open.send, End::Cancelled);
        } else {
            self.backlogs[rank].push(open.send, &mut self.requests);
        }
        Ok(1)
    }

    pub(super) fn on_invite(&mut self, key: Key, len: u64, remote: Remote, ticket: u64) {
        let may_read = |&id: &OpId| {
            self.transfers.may_read_now(key.rank()) && !self.requests[id].buffer().packs()
        };
        if let Some(id) = self.queues.receive_for(key, &self.requests).filter(may_read)
            && self.tickets[key.rank()][0].take(ticket)
        {
            self.queues.posted.remove(id, &mut self.requests);
            let age = self.queues.unexpected.take_age();
            self.pull(id, (key, len, age), remote);
            self.transfers.insist_on_reading(&self.requests[id]);
        }
    }
}
