//! A sender that is out of credit.
//!
//! It says so, and from then on sends no message until its receiver resumes it. Meanwhile it
//! *offers* a send whenever that may have become of interest: when the receiver asks for its
//! pattern, and when it becomes the oldest with its tag or in its context. So each pair of a send
//! and a receive is examined by whichever came later, and no question stays open here.
//!
//! Only the receiver decides, and its answers arrive in order with its `Resume`, so a send is
//! never both taken and sent. See `asking` for the receiver's side.

use std::time::Instant;

use super::op::{End, Stage};
use super::sending::write_control;
use super::wire::{self, Control};
use super::{Outbox, State};
use crate::error::{Result, warn};
use crate::message::address::Key;

/// The most offers awaiting an answer. It exceeds those that a receiver may sit on, and bounds the
/// answers that it has to queue.
const MOST_OFFERS: u32 = 2 * super::asking::SEATS as u32;

pub(super) struct Parked {
    /// The credit that the receiver believes we need.
    need: u64,
    /// Since when nothing has moved, once somebody has looked at the clock.
    since: Option<Instant>,
}

impl State {
    pub(super) fn park(&mut self, rank: usize, need: u64) {
        self.peers[rank].parked = Some(Parked { need, since: None });
        self.parked_at.insert(rank);
        self.reply(rank, Control::Parked { need });
    }

    pub(super) fn on_resume(&mut self, rank: usize) {
        self.peers[rank].parked = None;
        while let Some(id) = self.peers[rank].offers_made.first() {
            self.requeue(id);
        }
        while let Some(id) = self.peers[rank].offers_to_make.first() {
            self.requeue(id);
        }
        self.mark_busy(rank);
    }

    /// Plans to offer the oldest parked send that `pattern` matches.
    pub(super) fn list_offer(&mut self, pattern: Key) {
        let peer = &mut self.peers[pattern.rank()];
        if peer.parked.is_none() {
            return;
        }
        let Some(entry) = peer.backlog.first_matched_by(pattern) else { return };
        let id = peer.backlog[entry].value;
        if self.ops[id].stage == Stage::Queued {
            self.ops[id].stage = Stage::Listed;
            self.ops.push(&mut peer.offers_to_make, id);
            self.mark_busy(pattern.rank());
        }
    }

    /// Writes a parked backlog's news, and counts the fragments.
    pub(super) fn pump_offers(&mut self, outbox: &mut Outbox, rank: usize) -> Result<usize> {
        let (peer, mut written) = (&mut self.peers[rank], 0);
        while peer.offers < MOST_OFFERS
            && let Some(id) = peer.offers_to_make.first()
        {
            let op = &mut self.ops[id];
            let first = peer.backlog.first_matched_by(op.key.with_wildcards(1));
            let (label, len, remote) = (wire::label(op.key), op.len, op.remote(id));
            let first_in_context = first == Some(op.entry);
            if !write_control(
                outbox,
                rank,
                Control::Offer { label, len, remote, first_in_context },
            )? {
                return Ok(written);
            }
            op.stage = Stage::Offered;
            self.ops.unlink(&mut peer.offers_to_make, id);
            self.ops.push(&mut peer.offers_made, id);
            peer.offers += 1;
            written += 1;
        }
        let oldest = peer.backlog.oldest().map(|entry| peer.backlog[entry].value);
        let need = oldest.map_or(0, |id| self.ops[id].charge());
        if let Some(parked) = peer.parked.as_mut().filter(|parked| parked.need != need) {
            parked.need = need;
            self.reply(rank, Control::Need { need });
            written += 1;
        }
        Ok(written)
    }

    /// Whether a parked backlog has offers that it could make.
    pub(super) fn has_offers(&self, rank: usize) -> bool {
        let peer = &self.peers[rank];
        peer.offers < MOST_OFFERS && peer.offers_to_make.first().is_some()
    }

    pub(super) fn on_take(&mut self, rank: usize, send: u32) -> Result<()> {
        let id = self.named(rank, send, &[Stage::Offered])?;
        if let Some(parked) = &mut self.peers[rank].parked {
            parked.since = None;
        }
        self.withdraw(id, Stage::Announced);
        Ok(())
    }

    pub(super) fn on_decline(&mut self, rank: usize, send: u32, again: bool) -> Result<()> {
        let id = self.named(rank, send, &[Stage::Offered])?;
        let key = self.ops[id].key;
        self.requeue(id);
        if again {
            // The send that must go first. Our offers could keep the question out of a short lane.
            self.list_offer(key.with_wildcards(1));
            self.list_offer(key);
        }
        self.mark_busy(rank);
        Ok(())
    }

    /// Makes an offer an ordinary queued send again, or ends it if it was being cancelled.
    fn requeue(&mut self, id: u32) {
        if self.ops[id].cancelling {
            return self.withdraw(id, Stage::Done(End::Cancelled));
        }
        self.unlist(id);
        self.ops[id].stage = Stage::Queued;
    }

    fn unlist(&mut self, id: u32) {
        let peer = &mut self.peers[self.ops[id].key.rank()];
        match self.ops[id].stage {
            Stage::Listed => self.ops.unlink(&mut peer.offers_to_make, id),
            Stage::Offered => {
                self.ops.unlink(&mut peer.offers_made, id);
                peer.offers -= 1;
            }
            _ => {}
        }
    }

    /// Takes a send out of its backlog, to go on in `stage`, and offers those that it hid.
    pub(super) fn withdraw(&mut self, id: u32, stage: Stage) {
        self.unlist(id);
        let key = self.ops[id].key;
        self.peers[key.rank()].backlog.remove(self.ops[id].entry);
        match stage {
            Stage::Done(end) => self.finish(id, end),
            _ => self.ops[id].stage = stage,
        }
        self.list_offer(key);
        self.list_offer(key.with_wildcards(1));
        self.mark_busy(key.rank());
    }

    /// Tells the user, once for each receiver, and the receiver, of sends that are parked for long.
    pub(super) fn report_stalls(&mut self, now: Instant) {
        for at in (0..self.parked_at.len()).rev() {
            let rank = self.parked_at[at];
            let peer = &mut self.peers[rank];
            let Some(parked) = &mut peer.parked else {
                self.parked_at.remove_at(at);
                continue;
            };
            let stalled = now - *parked.since.get_or_insert(now);
            let Some(oldest) = peer.backlog.oldest().filter(|_| stalled >= self.stall_timeout)
            else {
                continue;
            };
            parked.since = Some(now);
            if !std::mem::replace(&mut peer.warned, true) {
                let (me, sends, op) =
                    (self.rank, peer.backlog.len(), &self.ops[peer.backlog[oldest].value]);
                warn(format_args!(
                    "rank {me} has waited {stalled:.1?} for rank {rank}, whose budget is full of \
                     messages that it has not received ({sends} parked here, the oldest of {} bytes \
                     with tag {}). If rank {rank} is only slow, all is well. If it never will receive \
                     first, raise SHMFIFO_BUDGET or set SHMFIFO_BUDGET_POLICY=grow-on-stall",
                    op.len, op.key.tag
                ));
                self.stall_warnings += 1;
            }
            // A receiver that is not reading its lane needs no second notice.
            if self.peers[rank].replies.first().is_none() {
                self.reply(rank, Control::Stalled);
            }
        }
    }
}
