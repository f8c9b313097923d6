//! The check, for tests, that the parts agree with each other.

use super::engine::Engine;
use crate::message::flow::charge;
use crate::message::requests::{Kind, OpId, Stage};
use crate::message::table::Id;
use crate::segment::counters::pair;

impl Engine {
    /// Panics unless all adds up, and returns the unspent credit at each rank.
    pub fn audit(&self) -> Vec<u64> {
        let parts = &self.parts;
        let ops = || parts.requests.unfinished(OpId::new(0)).map(|(_, op)| op);
        let count = |rank: Option<usize>, stages: &[Stage]| {
            let with_rank = ops().filter(|op| rank.is_none_or(|rank| op.key().rank() == rank));
            with_rank.filter(|op| stages.contains(&op.stage())).count()
        };
        parts.credit.audit();
        assert_eq!(count(None, &[Stage::New]), 0);
        assert_eq!(count(None, &[Stage::Posted]), parts.queues.posted.len());
        assert_eq!(count(None, &[Stage::Recent]), parts.queues.recent.iter().count());
        let moving = [Stage::Matched, Stage::Pulling, Stage::Pushing, Stage::Pushed];
        assert_eq!(count(None, &moving), parts.transfers.len());

        let mut held = vec![0; parts.ranks()];
        for (_, entry) in parts.queues.unexpected.queue().iter() {
            assert!(!ops().any(|op| op.is_unmatched() && op.key().matches(entry.key)));
            held[entry.key.rank()] +=
                charge(entry.value.buffered()) * u64::from(entry.value.is_charged);
        }
        for (_, entry) in parts.queues.probed_sends.queue().iter() {
            held[entry.key.rank()] += charge(0);
        }
        let claims = parts.queues.claims.iter_from(Id::new(0));
        for (_, claim) in claims.filter(|(_, claim)| claim.arrival.is_charged) {
            held[claim.key.rank()] += charge(claim.arrival.buffered());
        }
        for (_, fetch) in parts.queues.fetches.table().iter_from(Id::new(0)) {
            held[fetch.key.rank()] += fetch.charged;
        }
        for (rank, backlog) in parts.backlogs.iter().enumerate() {
            assert_eq!(parts.credit.account(rank).held().now, held[rank], "charges of {rank}");
            let counted = parts.counters.row(rank).gauge(pair::UNEXPECTED).count;
            assert!(counted <= held[rank] / charge(0), "count of {rank}");
            let waiting = [Stage::Queued, Stage::Listed, Stage::Offered];
            let counts =
                [&waiting[..], &waiting[1..2], &waiting[2..]].map(|s| count(Some(rank), s));
            assert_eq!(backlog.counts(&parts.requests), counts, "backlog for {rank}");
            let is_busy = parts.outgoing.busy().has(rank);
            assert!(is_busy || !parts.has_output(rank), "{rank} is neglected");
            let bytes = [false, true].map(|is_receive| {
                let own = ops().filter(|op| op.key().rank() == rank);
                own.filter(|op| (op.kind() == Kind::Receive) == is_receive)
                    .map(|op| op.buffer().len() as u64)
                    .sum::<u64>()
            });
            assert_eq!(self.buffers(rank).map(|level| level.now), bytes, "counters of {rank}");
        }
        parts.backlogs.iter().map(|backlog| backlog.allowance.unspent()).collect()
    }
}
