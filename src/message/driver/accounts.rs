//! What the engine says of itself: accounts for the caller, notices for observers, and its leaks.

use super::engine::Engine;
use super::goals::Anything;
use super::maintain::MOST_POLLS;
use crate::address::ANY;
use crate::deadlock::Blocked;
use crate::message::accounts::{Accounts, Level, PeerAccounts};
use crate::message::flow::charge;
use crate::message::matching::ClaimId;
use crate::message::requests::{Kind, OpId};
use crate::report::Queue;
use crate::report::notice::MOST_SAMPLED;
use crate::report::with_stack;
use crate::segment::counters::totals;
use crate::segment::sys::coarse_millis;
use crate::wait::{Goal, Record};

/// The most things that the embedder is told a call waits for.
const MOST_AWAITED: usize = 32;

impl Engine {
    pub fn accounts(&mut self) -> Accounts {
        let (pool, parts) = (self.net.usage(), &self.parts);
        let (budget, unexpected, loaned) = parts.credit.ledger().levels();
        Accounts {
            pool,
            budget,
            unexpected,
            unexpected_messages: parts.queues.unexpected.queue().len(),
            unmatched_receives: parts.queues.posted.len() + parts.queues.recent.iter().count(),
            loaned,
            loans: parts.loans.count,
            stall_warnings: self.stalls.warned_about.len() as u64,
            payload_bytes: parts.queues.payloads.usage().0 as u64,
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
        let recent = self.parts.queues.recent.iter().map(|id| &self.parts.requests[id]);
        let own = recent.filter(|op| op.key().rank() == rank);
        self.parts.counters.buffers(rank, own.map(|op| op.buffer().len() as u64).sum())
    }

    /// Names this thread's call in a notice, unless that has just been done or the wait has ended. A
    /// thread that is blocked always does, since it may have gone from one call to another with nothing done.
    #[cold]
    pub(super) fn name_call(&mut self, goal: &dyn Goal<Self>, is_blocked: bool, now: u64) {
        self.review_suspicion();
        let is_asked = self.detector.call_request.is_unanswered();
        let is_due = is_blocked || is_asked || !self.reporter.has_just_named_call(now);
        if is_due && self.detector.must_name_call(now) {
            if !self.parts.has_run_out {
                self.reporter.name_call(&self.awaited(goal, is_blocked), is_blocked, now);
                self.post_notice(goal, is_blocked);
            }
            self.detector.call_request.answer();
        }
    }

    /// The first few things that could end the wait. A rank that is not blocked may be after any.
    fn awaited(&self, goal: &dyn Goal<Self>, is_blocked: bool) -> Vec<Blocked> {
        let mut all = Vec::new();
        let mut add = |record: &Record| {
            let is_new = |new: &Blocked| all.len() < MOST_AWAITED && !all.contains(new);
            all.extend(record.blocked(self.parts.rank).filter(is_new));
        };
        goal.explain(self, &mut |reason, key, len| add(&Record::of(reason, key, len)));
        if !is_blocked {
            add(&self.detector.vain_probes);
            Anything.explain(self, &mut |reason, key, len| add(&Record::of(reason, key, len)));
        }
        all
    }

    /// The wait as a notice gives it. A rank that is not blocked may be after any of its operations.
    fn shown_wait(&self, goal: &dyn Goal<Self>, is_blocked: bool) -> Record {
        let mut record = goal.record(self);
        if !is_blocked {
            Anything.explain(self, &mut |reason, key, len| record.await_one(reason, key, len));
            if !record.is_described() {
                record.merge(&self.detector.vain_probes);
            }
        }
        for rank in 0..self.parts.ranks() {
            let could_send = rank != self.parts.rank && self.net.member.require(rank).is_ok();
            if record.is_for_any() && could_send || !is_blocked && self.detector.probed.awaits(rank)
            {
                record.add(rank);
            }
        }
        record
    }

    #[cold]
    pub(super) fn post_notice(&mut self, goal: &dyn Goal<Self>, is_blocked: bool) {
        if !self.reporter.has_named_call() {
            return self.write_notice(goal, is_blocked);
        }
        // Putting a call into words takes more stack than a small thread may have left.
        with_stack(|| {
            self.review_suspicion();
            self.write_notice(goal, is_blocked);
        });
    }

    #[inline(never)]
    fn write_notice(&mut self, goal: &dyn Goal<Self>, is_blocked: bool) {
        let record = self.shown_wait(goal, is_blocked);
        let (parts, queue_summary) = (&self.parts, &mut self.reporter.queue_summary);
        queue_summary.clear();
        let ops = parts.requests.unfinished(OpId::new(0)).take(MOST_SAMPLED);
        for (_, op) in ops.filter(|(_, op)| op.kind() != Kind::Collective) {
            let queue = if op.kind() == Kind::Receive { Queue::Posted } else { Queue::Pending };
            queue_summary.count(queue, op.key(), op.buffer().len() as u64);
        }
        for (_, entry) in parts.queues.unexpected.queue().iter().take(MOST_SAMPLED) {
            queue_summary.count(Queue::Unexpected, entry.key, entry.value.len);
        }
        let operation = record.blocked(parts.rank).map(|op| (op, charge(op.len)));
        let words =
            (!parts.has_run_out).then(|| self.reporter.notice_text(operation, coarse_millis()));
        let words = words.flatten().unwrap_or_default();
        parts.show_memory();
        let body = self.reporter.queue_summary.body((is_blocked, &record), &words);
        // Messages are counted as they start and end, but a long one moves in between too.
        if self.net.notice_writer.post(&self.net.member, parts.activity(), body) {
            parts.counters.moves.add();
        }
    }

    /// Counts the requests that are alive, for observers.
    pub fn count_leaks(&self) {
        let requests = &self.parts.requests;
        let leaked = requests.with_requests(|id| self.collective_state.has_transfer(id)).count()
            + requests.ended.count();
        self.parts.counters.set_total(totals::LEAKED_REQUESTS, leaked as u64);
    }

    /// Warns of the messages that have come and not been received, and the requests that are alive.
    #[cold]
    pub fn warn_of_leaks(&mut self) {
        if !self.reporter.config.leak_warning {
            return;
        }
        // What is still in the lanes counts too. Closing meets any error that matters again.
        self.net.look_everywhere();
        let _ = (0..MOST_POLLS).find(|_| !self.progress().is_ok_and(|moved| moved > 0));
        let (queues, requests) = (&self.parts.queues, &self.parts.requests);
        let arrived = queues.unexpected.queue().iter().map(|(_, entry)| entry.key);
        let claimed = queues.claims.iter_from(ClaimId::new(0)).map(|(_, claim)| claim.key);
        let requests = requests
            .with_requests(|id| self.collective_state.has_transfer(id))
            .map(|op| (op.key(), op.kind() == Kind::Receive));
        self.reporter.warn_of_leaks(self.parts.rank, arrived.chain(claimed), requests);
    }
}
