//! One step: reading what has arrived, and writing what there is for each peer.

use super::engine::Engine;
use super::parts::Parts;
use crate::copy::gather_long;
use crate::error::{Error, Result};
use crate::fragment::{Flow, Outbox};
use crate::message::wire::Lanes;
use crate::segment::tally::pair;

impl Lanes for Outbox {
    #[inline(always)]
    fn write(
        &mut self,
        rank: usize,
        kind: u8,
        words: &[u64],
        bytes: &[u8],
        bypass: bool,
    ) -> Result<Option<usize>> {
        let header = [0, 1].map(|n| words.get(n).map_or([0; 8], |word| word.to_le_bytes()));
        let header = &header.as_flattened()[..8 * words.len()];
        let Some(room) = self.find_room(rank, header.len() + bytes.len())? else { return Ok(None) };
        let chunk = &bytes[..room.len - header.len()];
        self.fill(room, kind, |to| gather_long(to, header, chunk, bypass));
        Ok(Some(chunk.len()))
    }

    fn should_bypass(&self, rank: usize, len: usize) -> bool {
        Outbox::should_bypass(self, rank, len)
    }
}

impl Engine {
    /// Reads what has arrived, writes what can go, and returns how much work that was.
    ///
    /// With `is_waiting`, a message that comes behind one that has matched stays in its lane if it
    /// matches nothing. The caller may be about to post its receive, which saves a copy.
    #[inline(always)]
    pub(super) fn progress_while(&mut self, is_waiting: bool) -> Result<usize> {
        let (parts, mut failure, mut may_leave) = (&mut self.parts, None, false);
        let read = self.net.poll_with(
            #[inline(always)]
            |_, delivery| match parts.match_whole(delivery) {
                Flow::Refuse if !std::mem::take(&mut may_leave) => {
                    match parts.on_delivery(delivery) {
                        Ok(()) => Flow::Continue,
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
        let written = if self.parts.outgoing.busy().is_empty() { 0 } else { self.pump_all()? };
        if read + written > 0 {
            self.moved += read as u64;
            if self.suspicion.is_shown() {
                self.review_suspicion();
            }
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

    /// Writes what a call has just queued. The next progress meets any error again.
    #[inline(always)]
    pub(super) fn send_replies(&mut self) {
        if !self.parts.outgoing.busy().is_empty() {
            let _ = self.pump_all();
        }
    }

    #[inline(never)]
    fn pump_all(&mut self) -> Result<usize> {
        let mut written = 0;
        for at in (0..self.parts.outgoing.busy().len()).rev() {
            written += self.pump(self.parts.outgoing.busy()[at])?;
        }
        Ok(written)
    }

    pub(super) fn pump(&mut self, rank: usize) -> Result<usize> {
        let written = match self.parts.pump(&mut self.net.outbox, rank) {
            Err(error @ (Error::PeerClosed { .. } | Error::PeerDied { .. })) => {
                usize::from(self.depart_if_silent(rank, &error))
            }
            written => written?,
        };
        let (parts, backlog) = (&self.parts, &self.parts.backlogs[rank]);
        let is_held_back = backlog.is_parked() && !backlog.queue().is_empty();
        parts.tallies.row(rank).stall(pair::NO_CREDIT, is_held_back);
        if is_held_back {
            self.parked_at.insert(rank);
        }
        if !parts.has_output(rank) {
            self.parts.outgoing.mark_idle(rank);
        }
        Ok(written)
    }
}

impl Parts {
    pub(super) fn has_output(&self, rank: usize) -> bool {
        self.backlogs[rank].has_output()
            || self.outgoing.has_replies(rank)
            || self.transfers.has_output(rank)
            || self.credit.asking.due(rank).is_some()
    }

    /// Writes what there is for `rank`. No message or question overtakes a reply.
    fn pump(&mut self, lanes: &mut impl Lanes, rank: usize) -> Result<usize> {
        // Writing replies is what makes room for more when memory is short.
        let mut written = self.outgoing.pump(lanes, rank)?;
        self.reserve_step()?;
        let Self { requests, outgoing, transfers, .. } = self;
        if !outgoing.has_replies(rank) {
            if let Some(age) = self.credit.asking.due(rank) {
                written += self.credit.asking.pump(lanes, rank, self.posted.patterns_from(age))?;
            }
            written += self.backlogs[rank].pump(lanes, requests, outgoing)?;
            written += outgoing.pump(lanes, rank)?;
        }
        written += transfers.pump_pulls(lanes, rank, requests, outgoing)?;
        Ok(written + transfers.pump_pushes(lanes, rank, requests, outgoing)?)
    }
}
