//! The parts of the engine, and their memory: reserving it ahead and giving it back.

use crate::config::{BudgetPolicy, Config};
use crate::error::Result;
use crate::message::flow::{Backlog, Credit, MOST_KEPT, Pacer};
use crate::message::matching::{Fetches, Payloads, Posted, Recent, Sightings, Taken, Unexpected};
use crate::message::observe::Tallies;
use crate::message::requests::{End, Requests};
use crate::message::table::Slab;
use crate::message::transfer::{Tickets, Transfers};
use crate::message::wire::Outgoing;
use crate::segment::tally::{RecentWords, totals};

/// Payload memory of this many bytes makes a burst, after which it goes back to the system.
const BURST: usize = 256 << 10;

/// All that an arrival can change. It is apart from the engine, whose lanes are borrowed meanwhile.
pub(super) struct Parts {
    pub(super) rank: usize,
    pub(super) requests: Requests,
    pub(super) posted: Posted,
    /// These are younger than all in `posted`.
    pub(super) recent: Recent,
    pub(super) unexpected: Unexpected,
    /// The messages that a matched probe has set aside, each for one receive alone.
    pub(super) claims: Slab<Taken>,
    pub(super) fetches: Fetches,
    pub(super) sightings: Sightings,
    pub(super) payloads: Payloads,
    pub(super) credit: Credit,
    pub(super) pacer: Pacer,
    pub(super) backlogs: Box<[Backlog]>,
    pub(super) transfers: Transfers,
    /// For each peer, the tickets of its sends to this rank, and of this rank's to it.
    pub(super) tickets: Box<[[Tickets; 2]]>,
    pub(super) outgoing: Outgoing,
    pub(super) tallies: Tallies,
    /// What ends the operations with each rank that has gone, and how many ranks have.
    pub(super) gone: Box<[Option<End>]>,
    pub(super) departures: u64,
    pub(super) policy: BudgetPolicy,
    /// How many loans have been made, and whether one was to end a cycle.
    pub(super) loans: u64,
    pub(super) has_ended_cycle: bool,
    pub(super) has_warned_of_loan: bool,
}

impl Parts {
    pub(super) fn new(
        rank: usize,
        config: &Config,
        (credit, backlogs, transfers): (Credit, Box<[Backlog]>, Transfers),
        tickets: Box<[[Tickets; 2]]>,
        (tallies, words): (Tallies, RecentWords),
    ) -> Self {
        let ranks = backlogs.len();
        Self {
            rank,
            requests: Requests::new(tallies.clone()),
            posted: Posted::default(),
            recent: Recent::new(words),
            unexpected: Unexpected::new(ranks),
            claims: Slab::new(),
            fetches: Fetches::new(ranks, config.paced_limit as u64),
            pacer: Pacer::new(ranks, config.budget as u64),
            tickets,
            sightings: Sightings::new(),
            payloads: Payloads::new(),
            credit,
            backlogs,
            transfers,
            outgoing: Outgoing::new(ranks),
            tallies,
            gone: vec![None; ranks].into(),
            departures: 0,
            policy: config.budget_policy,
            loans: 0,
            has_ended_cycle: false,
            has_warned_of_loan: false,
        }
    }

    /// Room is always kept to receive each claimed message, so that this cannot fail.
    #[inline(always)]
    pub(super) fn promised(&self) -> usize {
        self.claims.len()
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
            reserve(self)
        })
    }

    /// A number that changes whenever an operation starts or ends, or a message is sent, stored,
    /// claimed, matched or copied. Questions and offers leave it alone.
    pub(super) fn activity(&self) -> u64 {
        let spent = self.backlogs.iter().map(|backlog| backlog.allowance.spent());
        let counts = [self.requests.table().len(), self.unexpected.queue().len(), self.promised()];
        let others = [self.requests.completed(), self.credit.all_taken(), self.transfers.steps()];
        let all = spent.chain(others).chain(counts.map(|count| count as u64));
        all.fold(0, |sum, word| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }

    /// Whether a burst of messages has mostly passed, and has left memory to give back.
    pub(super) fn has_spare_payloads(&self) -> bool {
        let (used, mapped) = self.payloads.usage();
        mapped >= BURST && used <= mapped / 4 || self.unexpected.queue().is_oversized()
    }

    /// The same for a burst of any kind.
    pub(super) fn has_spare_memory(&self) -> bool {
        self.has_spare_payloads()
            || self.requests.table().is_oversized()
            || self.claims.is_oversized()
            || self.fetches.table().is_oversized()
            || self.sightings.queue().is_oversized()
            || self.backlogs.iter().any(|backlog| backlog.queue().is_oversized())
    }

    /// It can come in the middle of a step, so it leaves the room that a step counts on.
    #[cold]
    pub(super) fn trim(&mut self) {
        self.requests.shrink(1 + self.promised());
        self.transfers.shrink(1 + self.promised());
        self.outgoing.shrink(1 + self.replies_in_a_step());
        self.posted.shrink();
        self.unexpected.shrink();
        self.claims.shrink(0);
        self.fetches.shrink();
        self.sightings.shrink();
        self.payloads.shrink();
        self.backlogs.iter_mut().for_each(Backlog::shrink);
        self.show_memory();
    }

    pub(super) fn queue_bytes(&self) -> usize {
        self.requests.heap_bytes()
            + self.transfers.heap_bytes()
            + self.outgoing.heap_bytes()
            + self.posted.heap_bytes()
            + self.unexpected.queue().heap_bytes()
            + self.claims.heap_bytes()
            + self.fetches.heap_bytes()
            + self.sightings.heap_bytes()
            + self.payloads.heap_bytes()
            + self.backlogs.iter().map(|backlog| backlog.queue().heap_bytes()).sum::<usize>()
    }

    /// Call with a table's length after it grows, so that observers see it swell between notices.
    pub(super) fn show_growth(&self, len: usize) {
        if len.is_multiple_of(1024) {
            self.show_memory();
        }
    }

    pub(super) fn show_payloads(&self) {
        self.tallies.set_total(totals::PAYLOAD_BYTES, self.payloads.usage().0 as u64);
    }

    pub(super) fn show_memory(&self) {
        self.tallies.set_total(totals::QUEUE_BYTES, self.queue_bytes() as u64);
    }
}
