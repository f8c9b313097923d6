//! A rank's queues for matching, together.

use super::fetches::Fetches;
use super::payloads::Payloads;
use super::posted::Posted;
use super::probed_sends::ProbedSends;
use super::recent::Recent;
use super::unexpected::{Taken, Unexpected};
use crate::address::Key;
use crate::error::Result;
use crate::group::Retired;
use crate::message::requests::{OpId, Requests, Stage};
use crate::message::table::Slab;
use crate::segment::counters::RecentWords;

/// Payload memory of this many bytes makes a burst, after which it goes back to the system.
const BURST: usize = 256 << 10;

pub struct Queues {
    pub posted: Posted,
    /// These receives are younger than all in `posted`.
    pub recent: Recent,
    pub unexpected: Unexpected,
    /// The messages that a matched probe has set aside, each for one receive alone.
    pub claims: Slab<Taken>,
    pub fetches: Fetches,
    pub probed_sends: ProbedSends,
    pub payloads: Payloads,
    pub(crate) retired: Retired,
}

impl Queues {
    pub fn new(ranks: usize, paced_limit: u64, words: RecentWords) -> Self {
        Self {
            posted: Posted::default(),
            recent: Recent::new(words),
            unexpected: Unexpected::new(ranks),
            claims: Slab::new(),
            fetches: Fetches::new(ranks, paced_limit),
            probed_sends: ProbedSends::new(),
            payloads: Payloads::new(),
            retired: Retired::default(),
        }
    }

    /// Moves the recent receives to the table, where every search finds them.
    pub fn move_recent_to_table(&mut self, requests: &mut Requests) -> Result<()> {
        while !self.recent.is_empty() {
            if let Some(id) = self.recent.oldest().some() {
                self.posted.reserve()?;
                requests.count(id);
                self.posted.post(id, requests);
            }
            self.recent.pop();
        }
        Ok(())
    }

    /// Takes a receive out of matching, if it has not matched.
    pub fn unpost(&mut self, id: OpId, requests: &mut Requests) {
        match requests[id].stage() {
            Stage::Recent => self.recent.remove(requests[id].place() as u8),
            Stage::Posted => self.posted.remove(id, requests),
            _ => {}
        }
    }

    /// The oldest receive in the table that may have a message which has just arrived.
    pub fn receive_for(&self, message: Key, requests: &Requests) -> Option<OpId> {
        self.posted.first_matching(message, requests).filter(|_| !self.retired.is_stale(message))
    }

    /// Whether a burst of messages has mostly passed, and has left memory to give back.
    pub fn has_spare_payloads(&self) -> bool {
        let (used, mapped) = self.payloads.usage();
        mapped >= BURST && used <= mapped / 4 || self.unexpected.queue().is_oversized()
    }

    /// The same for a burst of any kind.
    pub fn has_spare_memory(&self) -> bool {
        self.has_spare_payloads()
            || self.claims.is_oversized()
            || self.fetches.table().is_oversized()
            || self.probed_sends.queue().is_oversized()
    }

    pub fn shrink(&mut self) {
        self.posted.shrink();
        self.unexpected.shrink();
        self.claims.shrink(0);
        self.fetches.shrink();
        self.probed_sends.shrink();
        self.payloads.shrink();
    }

    pub fn heap_bytes(&self) -> usize {
        self.posted.heap_bytes()
            + self.unexpected.queue().heap_bytes()
            + self.claims.heap_bytes()
            + self.fetches.heap_bytes()
            + self.probed_sends.heap_bytes()
            + self.payloads.heap_bytes()
            + self.retired.heap_bytes()
    }
}
