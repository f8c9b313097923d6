//! One step: reading what has arrived, and writing what there is for each peer.

use super::engine::Engine;
use super::parts::Parts;
use crate::error::{Error, Result};
use crate::fragment::{Delivery, Flow, Outbox, Room};
use crate::message::wire::Lanes;
use crate::segment::counters::pair;

impl Lanes for Outbox {
    type Room = Room;

    #[inline(always)]
    fn find_room(
        &mut self,
        rank: usize,
        len: usize,
        whole: usize,
    ) -> Result<Option<(Room, usize)>> {
        Ok(Outbox::find_room(self, rank, len, whole)?.map(|room| (room, room.len)))
    }

    #[inline(always)]
    fn fill(&mut self, room: Room, kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        Outbox::fill(self, room, kind, len, fill);
    }

    fn has_fragments(&mut self, rank: usize, count: usize, len: usize) -> Result<bool> {
        Outbox::has_fragments(self, rank, count, len)
    }

    #[inline(always)]
    fn is_non_temporal(room: &Room) -> bool {
        room.non_temporal
    }

    fn begin_send(&mut self, rank: usize, len: usize) {
        Outbox::begin_send(self, rank, len);
    }

    fn expect(&mut self, rank: usize, len: usize) {
        Outbox::expect(self, rank, len);
    }

    fn is_far(&self, rank: usize) -> bool {
        Outbox::is_far(self, rank)
    }
}

impl Engine {
    /// Reads what has arrived, writes what can go, and returns how much work that was.
    ///
    /// With `is_waiting`, what comes behind the end of an operation stays in its lane, unless it is a
    /// whole message that matches. The caller may be about to post its receive, which saves a copy.
    #[inline(always)]
    pub(super) fn progress_while(&mut self, is_waiting: bool) -> Result<usize> {
        let (parts, mut failure, mut may_leave) = (&mut self.parts, None, false);
        let read = self.net.poll_with(
            #[inline(always)]
            |_, delivery| match parts.match_if_easy(delivery) {
                Flow::Refuse if !std::mem::take(&mut may_leave) => {
                    let completed = parts.requests.completed();
                    match parts.on_delivery(delivery) {
                        Ok(()) => {
                            may_leave = is_waiting && parts.requests.completed() != completed;
                            Flow::Continue
                        }
                        Err(error) => {
                            failure = Some(error);
                            Flow::Refuse
                        }
                    }
                }
                flow => {
                    may_leave = is_waiting && flow == Flow::Continue;
                    flow
                }
            },
        )?;
        let mut written =
            if self.parts.outgoing.busy().is_empty() { 0 } else { self.write_all_queued()? };
        if !self.collective_state.is_idle() {
            written += self.advance_collectives(false);
        }
        if read + written > 0 {
            self.moved += read as u64;
            if self.detector.suspicion.is_shown() {
                self.review_suspicion();
            }
        } else if self.parts.transfers.awaits_senders() && failure.is_none() {
            // A rank that has stopped spinning shares its CPU, so its senders most likely lack one.
            return self.read_awaited(self.net.pace.spins() == 0);
        }
        if let Some(error) = failure.take() {
            std::hint::cold_path();
            return Err(error);
        }
        Ok(read + written)
    }

    #[inline(never)]
    pub(super) fn progress(&mut self) -> Result<usize> {
        self.progress_while(false)
    }

    /// Reads what senders that seem to be away have yet to push, and counts the reads. A rank that
    /// `is_leaving` to sleep gives them no more time.
    #[inline(always)]
    pub(super) fn read_from_absent(&mut self, is_leaving: bool) -> Result<usize> {
        if self.parts.transfers.awaits_senders() { self.read_awaited(is_leaving) } else { Ok(0) }
    }

    #[inline(never)]
    fn read_awaited(&mut self, is_leaving: bool) -> Result<usize> {
        let parts = &mut self.parts;
        parts.reserving(Parts::reserve_step)?;
        let reads =
            parts.transfers.read_from_absent(is_leaving, &mut parts.requests, &mut parts.outgoing);
        parts.end_fetches();
        self.send_replies();
        Ok(reads)
    }

    /// Writes what a call has just queued. The next progress meets any error again.
    #[inline(always)]
    pub(super) fn send_replies(&mut self) {
        if !self.parts.outgoing.busy().is_empty() {
            let _ = self.write_all_queued();
        }
    }

    #[inline(never)]
    fn write_all_queued(&mut self) -> Result<usize> {
        let mut written = 0;
        for at in (0..self.parts.outgoing.busy().len()).rev() {
            written += self.write_queued(self.parts.outgoing.busy()[at])?;
        }
        Ok(written)
    }

    pub(super) fn write_queued(&mut self, rank: usize) -> Result<usize> {
        let written = match self.parts.write_queued(&mut self.net.outbox, rank) {
            Err(error @ (Error::PeerClosed { .. } | Error::PeerDied { .. })) => {
                usize::from(self.depart_if_silent(rank, &error))
            }
            written => written?,
        };
        let (parts, backlog) = (&self.parts, &self.parts.backlogs[rank]);
        self.reminders.has_own_mail |= rank == parts.rank && written > 0;
        let is_held_back = backlog.is_parked() && !backlog.queue().is_empty();
        parts.counters.row(rank).stall(pair::NO_CREDIT, is_held_back);
        if is_held_back {
            self.stalls.parked_at.insert(rank);
        }
        if !parts.has_output(rank) {
            self.parts.outgoing.mark_idle(rank);
        }
        Ok(written)
    }
}

impl Parts {
    #[inline(always)]
    fn match_if_easy(&mut self, got: Delivery<'_>) -> Flow {
        let mut refund = 0;
        let flow = if self.is_easy() { self.match_plain(got, &mut refund) } else { Flow::Refuse };
        if flow != Flow::Refuse {
            self.credit.refund_easily(got.source, refund);
        }
        flow
    }

    pub(super) fn has_output(&self, rank: usize) -> bool {
        self.backlogs[rank].has_output()
            || self.outgoing.has_replies(rank)
            || self.transfers.has_output(rank)
            || self.invitations.to(rank).is_some()
            || self.credit.asking.due(rank).is_some()
    }

    /// Writes what there is for `rank`. No message or question overtakes a reply.
    fn write_queued(&mut self, lanes: &mut impl Lanes, rank: usize) -> Result<usize> {
        // Writing replies is what makes room for more when memory is short.
        let mut written = self.outgoing.write_queued(lanes, rank)?;
        self.reserve_step()?;
        written += self.answer_invitation(lanes, rank)? + self.end_invitation(lanes, rank)?;
        let Self { requests, outgoing, transfers, .. } = self;
        if !outgoing.has_replies(rank) {
            if let Some(age) = self.credit.asking.due(rank) {
                written += self.credit.asking.write_queued(
                    lanes,
                    rank,
                    self.queues.posted.patterns_from(age),
                )?;
            }
            written += self.backlogs[rank].write_queued(lanes, requests, outgoing)?;
            written += outgoing.write_queued(lanes, rank)?;
        }
        let is_waiting = transfers.is_waiting(self.rank);
        written += transfers.start_pulls(lanes, (rank, is_waiting), requests, outgoing)?;
        written += transfers.advance_pushes(lanes, rank, requests, outgoing)?;
        self.end_fetches();
        Ok(written)
    }
}
