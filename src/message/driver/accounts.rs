//! What the engine says of itself: accounts for the caller, and notices for observers.

use super::engine::Engine;
use super::goal::Goal;
use super::voice::has_room_for_words;
use crate::message::accounts::{Accounts, Level, PeerAccounts};
use crate::message::address::ANY;
use crate::message::observe::Statement;
use crate::message::observe::notice::{Census, MOST_SAMPLED, STATEMENT_ROOM};
use crate::message::requests::{Kind, OpId};
use crate::message::waits::Record;
use crate::report::{Envelope, Queue};
use crate::segment::sys::coarse_millis;

impl Engine {
    pub fn accounts(&mut self) -> Accounts {
        let (pool, parts) = (self.net.usage(), &self.parts);
        let (budget, unexpected, loaned) = parts.credit.ledger().levels();
        Accounts {
            pool,
            budget,
            unexpected,
            unexpected_messages: parts.unexpected.queue().len(),
            unmatched_receives: parts.posted.len() + parts.recent.iter().count(),
            loaned,
            loans: parts.loans,
            stall_warnings: self.warned_about.len() as u64,
            payload_bytes: parts.payloads.usage().0 as u64,
            queue_bytes: parts.queue_bytes() as u64,
            any_source_buffers: self.buffers(ANY as usize)[1],
        }
    }

    pub fn peer_accounts(&mut self, rank: usize) -> PeerAccounts {
        self.net.usage();
        let [send_buffers, receive_buffers] = self.buffers(rank);
        PeerAccounts {
            fragments_held: self.net.outbox.fragments_held_by(rank),
            unexpected: self.parts.credit.account(rank).held(),
            share: self.parts.credit.account(rank).share(),
            is_parked: self.parts.backlogs[rank].is_parked(),
            send_buffers,
            receive_buffers,
            kernel_copies: self.parts.transfers.kernel_copies(rank),
        }
    }

    /// The user bytes held by sends to `rank` and by receives from it. It may be the wildcard.
    pub(super) fn buffers(&self, rank: usize) -> [Level; 2] {
        let recent = self.parts.recent.iter().map(|id| &self.parts.requests[id]);
        let own = recent.filter(|op| op.key().rank() == rank);
        self.parts.tallies.buffers(rank, own.map(|op| op.buffer().len() as u64).sum())
    }

    /// Posts a notice. A rank that is not blocked may be after any of its operations.
    #[cold]
    pub(super) fn post_notice(&mut self, goal: &dyn Goal, is_blocked: bool) {
        if self.voice.has_spoken() {
            self.review_suspicion();
        }
        let (parts, mut record, census) = (&self.parts, Record::default(), &mut self.voice.census);
        census.clear();
        let mut any_source = false;
        let mut await_it = |reason, key, len| any_source |= record.await_one(reason, key, len);
        goal.explain(&parts.requests, &mut await_it);
        for (n, (id, op)) in parts.requests.unfinished(OpId::new(0)).enumerate() {
            if !is_blocked {
                id.explain(&parts.requests, &mut await_it);
            }
            if n < MOST_SAMPLED {
                let queue = if op.kind() == Kind::Receive { Queue::Posted } else { Queue::Pending };
                census.count(queue, op.key(), op.buffer().len() as u64);
            }
        }
        for (_, entry) in parts.unexpected.queue().iter().take(MOST_SAMPLED) {
            census.count(Queue::Unexpected, entry.key, entry.value.len);
        }
        if !is_blocked && !record.is_described() {
            record.merge(&self.vain_probes.0);
            any_source |= self.vain_probes.1;
        }
        for rank in 0..parts.gone.len() {
            let could_send =
                any_source && rank != parts.rank && self.net.member.require(rank).is_ok();
            if could_send || !is_blocked && self.probed.awaits(rank) {
                record.add(rank);
            }
        }
        let census = &self.voice.census;
        let has_words = self.voice.has_labels() || self.voice.has_spoken();
        if has_words && !has_room_for_words() {
            return;
        }
        let words = has_words.then(|| self.statement(&record, census).write(STATEMENT_ROOM));
        let body = census.body((is_blocked, &record), words.as_deref().unwrap_or_default());
        parts.show_memory();
        self.net.bulletin.post(&self.net.member, parts.activity(), body);
    }

    fn statement(&self, record: &Record, census: &Census) -> Statement {
        let (voice, operation) = (&self.voice, record.blocked(self.parts.rank));
        let labels = || census.groups().map(|group| voice.label(group.envelope())).collect();
        Statement {
            calls: voice.calls(coarse_millis()),
            cure: operation.and_then(|operation| voice.cure(&operation)),
            label: operation.and_then(|operation| voice.label(Envelope::of(&operation, None))),
            labels: voice.has_labels().then(labels),
        }
    }
}
