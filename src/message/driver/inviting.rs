//! Inviting a receiver to read an eager message straight from its sender.
//!
//! On some CPUs, one copy by the kernel beats two through the pool from 16 KiB. But an eager send must end
//! without its receiver. So the invitation has a ticket, which a receiver takes only if it can read into a
//! posted receive and say so, at once. Otherwise it ignores the invitation, which therefore needs no credit. After a
//! moment the sender takes the ticket back, and sends the message as if it had just begun.
//!
//! Only a blocking send invites, since no later send of its thread can overtake it.

use super::parts::Parts;
use crate::error::Result;
use crate::message::requests::{Cancel, End, OpId, Stage};
use crate::message::transfer::Invitation;
use crate::message::wire::{Control, Lanes};

impl Parts {
    /// Writes an invitation for a new send, unless something is in its way.
    pub(super) fn invite(&mut self, lanes: &mut impl Lanes, id: OpId) -> Result<bool> {
        let op = &mut self.requests[id];
        let (key, len, send) = (op.key(), op.len(), op.remote(id));
        let (rank, backlog) = (key.rank(), &self.backlogs[key.rank()]);
        let is_next = backlog.queue().is_empty() && !backlog.is_parked();
        let Some(ticket) = self.invitations.next_ticket().filter(|_| is_next) else {
            return Ok(false);
        };
        // Where room is scarce, an invitation that lapses could take what its message needs.
        let has_room =
            lanes.has_fragments(rank, 2, len as usize)? && lanes.has_room_for_control(rank)?;
        if !has_room || !self.tickets[rank][1].issue(ticket) {
            return Ok(false);
        }
        lanes
            .write_control(rank, Control::Invite { label: key.label, len, remote: send, ticket })?;
        op.step(Stage::Announced);
        self.invitations.open(Invitation { key, len, send, ticket });
        self.outgoing.mark_busy(rank);
        Ok(true)
    }

    /// Ends the invitation to `rank` if it is due. One that is open counts as work, since nothing would wake
    /// its sender from sleep.
    pub(super) fn end_invitation(&mut self, lanes: &mut impl Lanes, rank: usize) -> Result<usize> {
        let Some(open) = self.invitations.to(rank) else { return Ok(0) };
        if !self.invitations.is_due() {
            return Ok(1);
        }
        // A send that has been read may have ended and gone.
        let id = OpId::new(open.send.op);
        let is_wanted = self
            .requests
            .table()
            .get(id)
            .is_some_and(|op| op.stage() == Stage::Announced && op.cancel != Cancel::Asked);
        if is_wanted {
            self.reserving(|parts| parts.backlogs[rank].reserve())?;
        }
        self.invitations.close(rank);
        if !self.tickets[rank][1].take(open.ticket) {
            lanes.begin_send(rank, open.len as usize);
            lanes.expect(rank, open.len as usize);
        } else if is_wanted {
            self.backlogs[rank].push(id, &mut self.requests);
        } else {
            self.requests.complete(id, End::Cancelled);
        }
        Ok(1)
    }

    /// Reads the message of an invitation from `rank`, or forgets the invitation.
    pub(super) fn answer_invitation(
        &mut self,
        lanes: &mut impl Lanes,
        rank: usize,
    ) -> Result<usize> {
        let Some(Invitation { key, len, send, ticket }) = self.invitations.heard[rank].take()
        else {
            return Ok(0);
        };
        let receive = self.queues.receive_for(key, &self.requests);
        let Some(id) = receive.filter(|&id| !self.requests[id].buffer().packs()) else {
            return Ok(0);
        };
        let is_free = self.transfers.may_read_now(rank) && !self.outgoing.has_replies(rank);
        if !(is_free && lanes.has_room_for_control(rank)? && self.tickets[rank][0].take(ticket)) {
            return Ok(0);
        }
        self.queues.posted.remove(id, &mut self.requests);
        let age = self.queues.unexpected.take_age();
        self.pull(id, (key, len, age), send);
        self.transfers.insist_on_reading(rank);
        self.transfers.start_pulls(lanes, (rank, false), &mut self.requests, &mut self.outgoing)?;
        Ok(1 + self.outgoing.write_queued(lanes, rank)?)
    }
}
