//! One step: reading what has arrived, and writing what there is for each peer.

use super::slab::NONE;
use super::wire::Control;
use super::{Engine, Outbox, State, sending};
use crate::error::{Error, Result};
use crate::fragment::Flow;
use crate::segment::tally::pair;

impl Engine {
    /// Reads what has arrived, writes what can go, and returns how much work that was.
    #[inline(always)]
    pub(in crate::message) fn progress(&mut self) -> Result<usize> {
        let (state, mut failure) = (&mut self.state, None);
        let read = self.net.poll_with(
            #[inline(always)]
            |_, delivery| match state.on_delivery(delivery) {
                Ok(flow) => flow,
                Err(error) => {
                    failure = Some(error);
                    Flow::Refuse
                }
            },
        )?;
        let written = if self.state.busy.is_empty() { 0 } else { self.pump_all()? };
        failure.map_or(Ok(read + written), Err)
    }

    /// Writes what a call has just queued. The next progress meets any error again.
    #[inline(always)]
    pub(super) fn send_replies(&mut self) {
        if !self.state.busy.is_empty() {
            let _ = self.pump_all();
        }
    }

    #[inline(never)]
    fn pump_all(&mut self) -> Result<usize> {
        let mut written = 0;
        for at in (0..self.state.busy.len()).rev() {
            written += self.pump(self.state.busy[at])?;
        }
        Ok(written)
    }

    pub(super) fn pump(&mut self, rank: usize) -> Result<usize> {
        let written = match self.state.pump(&mut self.net.outbox, rank) {
            Err(error @ (Error::PeerClosed { .. } | Error::PeerDied { .. })) => {
                usize::from(self.bury_if_silent(rank, &error))
            }
            written => written?,
        };
        let peer = &self.state.peers[rank];
        peer.tally.stall(pair::NO_CREDIT, peer.parked.is_some() && !peer.backlog.is_empty());
        if !self.state.has_output(rank) {
            self.state.peers[rank].clear();
            self.state.busy.remove(rank);
        }
        Ok(written)
    }
}

impl State {
    pub(super) fn mark_busy(&mut self, rank: usize) {
        self.peers[rank].clear_to = 0;
        self.busy.insert(rank);
    }

    /// Queues a control message, for which `reserve_replies` has made room.
    pub(super) fn reply(&mut self, rank: usize, control: Control) {
        if self.peers[rank].gone.is_none() {
            let id = self.replies.insert(control);
            self.replies.push(&mut self.peers[rank].replies, id);
            self.mark_busy(rank);
        }
    }

    pub(super) fn pump_replies(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let (list, mut written) = (&mut self.peers[rank].replies, 0);
        while let Some(id) = list.first()
            && sending::write_control(outbox, rank, self.replies[id])?
        {
            self.replies.unlink(list, id);
            self.replies.remove(id);
            written += 1;
        }
        Ok(written)
    }

    /// Writes what there is for `rank`. Nothing overtakes a reply.
    fn pump(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        // Writing replies is what makes room for more when memory is short.
        let mut written = self.pump_replies(outbox, rank)?;
        self.reserve_replies()?;
        let is_clear = |state: &Self| state.peers[rank].replies.first().is_none();
        if is_clear(self) && self.peers[rank].ask_next != NONE {
            written += self.pump_asks(outbox, rank)?;
        }
        if is_clear(self) {
            written += match self.peers[rank].parked {
                None => self.pump_backlog(outbox, rank)?,
                Some(_) => self.pump_offers(outbox, rank)?,
            };
            written += self.pump_replies(outbox, rank)?;
        }
        Ok(written + self.pump_pulls(outbox, rank)? + self.pump_streams(outbox, rank)?)
    }

    pub(super) fn has_output(&self, rank: usize) -> bool {
        let peer = &self.peers[rank];
        let sends =
            if peer.parked.is_some() { self.has_offers(rank) } else { !peer.backlog.is_empty() };
        sends
            || peer.replies.first().is_some()
            || peer.streams.first().is_some()
            || peer.ask_next != NONE
            || self.can_pull(rank)
    }
}
