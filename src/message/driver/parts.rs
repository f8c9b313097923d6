//! The parts of the engine, and their memory: reserving it ahead and giving it back.

use crate::config::{BudgetPolicy, Config};
use crate::error::Result;
use crate::message::counters::Counters;
use crate::message::flow::{Backlog, Credit, MOST_KEPT, Pacer};
use crate::message::matching::Queues;
use crate::message::requests::{End, Requests};
use crate::message::transfer::{Invitations, Tickets, Transfers};
use crate::message::wire::Outgoing;
use crate::segment::counters::{RecentWords, totals};

/// The rules for lending beyond the budget, and what has been lent.
pub(super) struct Loans {
    pub(super) policy: BudgetPolicy,
    pub(super) pacer: Pacer,
    /// Whether the rank may be waiting for messages that come by other means.
    pub(super) has_other_transports: bool,
    /// How many loans have been made, whether one was to end a cycle, and whether the user was told of that.
    pub(super) count: u64,
    pub(super) has_ended_cycle: bool,
    pub(super) has_warned: bool,
}

/// What ends the operations with each rank that has gone, and how many ranks have.
pub(super) struct Departures {
    pub(super) ends: Box<[Option<End>]>,
    pub(super) count: u64,
}

/// All that an arrival can change. It is apart from the engine, whose lanes are borrowed meanwhile.
pub(super) struct Parts {
    pub(super) rank: usize,
    pub(super) requests: Requests,
    pub(super) queues: Queues,
    pub(super) credit: Credit,
    pub(super) loans: Loans,
    pub(super) backlogs: Box<[Backlog]>,
    pub(super) transfers: Transfers,
    /// For each peer, the tickets of its sends to this rank, and of this rank's to it.
    pub(super) tickets: Box<[[Tickets; 2]]>,
    pub(super) invitations: Invitations,
    pub(super) outgoing: Outgoing,
    pub(super) counters: Counters,
    pub(super) departures: Departures,
    /// Whether an allocation has failed since the last round of maintenance. Rust aborts if there is no
    /// memory for a text, so the rank then leaves the words out of its notices.
    pub(super) has_run_out: bool,
}

impl Parts {
    pub(super) fn new(
        rank: usize,
        config: &Config,
        (credit, backlogs, transfers): (Credit, Box<[Backlog]>, Transfers),
        tickets: Box<[[Tickets; 2]]>,
        (counters, words): (Counters, RecentWords),
    ) -> Self {
        let ranks = backlogs.len();
        Self {
            rank,
            requests: Requests::new(counters.clone()),
            queues: Queues::new(ranks, config.paced_limit as u64, words),
            credit,
            loans: Loans {
                policy: config.budget_policy,
                pacer: Pacer::new(ranks, config.budget as u64),
                has_other_transports: config.other_transports,
                count: 0,
                has_ended_cycle: false,
                has_warned: false,
            },
            backlogs,
            transfers,
            tickets,
            invitations: Invitations::new(ranks),
            outgoing: Outgoing::new(ranks),
            counters,
            departures: Departures { ends: vec![None; ranks].into(), count: 0 },
            has_run_out: false,
        }
    }

    pub(super) fn ranks(&self) -> usize {
        self.backlogs.len()
    }

    /// Room is always kept to receive each claimed message, so that this cannot fail.
    #[inline(always)]
    pub(super) fn promised(&self) -> usize {
        self.queues.claims.len()
    }

    /// The most replies that one step can queue: one for each kept offer, three for each peer and a
    /// few more. Receiving a claimed message can queue three.
    pub(super) fn replies_in_a_step(&self) -> usize {
        MOST_KEPT + 3 * self.backlogs.len() + 8 + 3 * self.promised()
    }

    /// Makes room for whatever one step may add, so that no step can fail half done.
    pub(super) fn reserve_step(&mut self) -> Result<()> {
        self.outgoing.reserve(self.replies_in_a_step())?;
        self.transfers.reserve(1 + self.promised())
    }

    /// The same for a step that adds an operation.
    pub(super) fn reserve_op(&mut self) -> Result<()> {
        self.reserve_step()?;
        self.requests.reserve(1 + self.promised())
    }

    /// Runs `reserve`, and if memory is short, runs it again after releasing what is cached.
    #[inline(always)]
    pub(super) fn reserving<T>(
        &mut self,
        mut reserve: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        reserve(self).or_else(|_| {
            self.trim();
            reserve(self).inspect_err(|_| self.has_run_out = true)
        })
    }

    pub(super) fn move_recent_to_table(&mut self) -> Result<()> {
        self.reserving(|parts| parts.queues.move_recent_to_table(&mut parts.requests))
    }

    /// A number that changes whenever an operation starts or ends, or a message is sent, stored,
    /// first found by a probe, claimed, matched or copied. Questions and offers leave it alone.
    pub(super) fn activity(&self) -> u64 {
        let spent = self.backlogs.iter().map(|backlog| backlog.allowance.spent());
        let counts = [
            self.requests.table().len(),
            self.queues.unexpected.queue().len(),
            self.queues.probed_sends.queue().len(),
            self.promised(),
        ];
        let others = [self.requests.completed(), self.credit.all_taken(), self.transfers.steps()];
        let all = spent.chain(others).chain(counts.map(|count| count as u64));
        all.fold(0, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }

    /// Whether a burst has mostly passed, and has left memory to give back.
    pub(super) fn has_spare_memory(&self) -> bool {
        self.queues.has_spare_memory()
            || self.requests.table().is_oversized()
            || self.backlogs.iter().any(|backlog| backlog.queue().is_oversized())
    }

    /// It can come in the middle of a step, so it leaves the room that a step counts on.
    #[cold]
    pub(super) fn trim(&mut self) {
        self.requests.shrink(1 + self.promised());
        self.transfers.shrink(1 + self.promised());
        self.outgoing.shrink(1 + self.replies_in_a_step());
        self.queues.shrink();
        self.backlogs.iter_mut().for_each(Backlog::shrink);
        self.show_memory();
    }

    pub(super) fn queue_bytes(&self) -> usize {
        self.requests.heap_bytes()
            + self.transfers.heap_bytes()
            + self.outgoing.heap_bytes()
            + self.queues.heap_bytes()
            + self.backlogs.iter().map(|backlog| backlog.queue().heap_bytes()).sum::<usize>()
    }

    /// Call with a table's length after it grows, so that observers see it swell between notices.
    pub(super) fn show_growth(&self, len: usize) {
        if len.is_multiple_of(1024) {
            self.show_memory();
        }
    }

    pub(super) fn show_payloads(&self) {
        self.counters.set_total(totals::PAYLOAD_BYTES, self.queues.payloads.usage().0 as u64);
    }

    pub(super) fn show_memory(&self) {
        self.counters.set_total(totals::QUEUE_BYTES, self.queue_bytes() as u64);
    }
}
