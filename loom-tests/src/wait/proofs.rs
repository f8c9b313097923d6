//! The real board and proof, behind the three calls that the engine makes when it sleeps.

use super::board::Board;
use super::proof::{Record, find_cycle};
use crate::address::Key;
use crate::deadlock::Reason;
use crate::fragment::Endpoint;

/// Says that the rank waits for `peer`. Both the tag and the length of the wait are `mark`.
pub fn block(endpoint: &Endpoint, peer: usize, mark: u32) {
    let mut record = Record::default();
    record.await_one(Reason::Receive, Key::new(0, mark, peer as u32), mark.into());
    Board::of(&endpoint.member, endpoint.rank()).block(&record.0);
}

/// Says that the rank runs again.
pub fn unblock(endpoint: &Endpoint) {
    Board::of(&endpoint.member, endpoint.rank()).unblock();
}

/// The marks of the waits in a proved cycle, this rank's first.
///
/// # Panics
/// If the proof rests on a torn record.
pub fn prove(endpoint: &Endpoint) -> Option<Vec<u32>> {
    let mark = |(rank, record): (usize, Record)| {
        let blocked = record.blocked(rank).expect("a torn record");
        blocked.tag.filter(|&tag| u64::from(tag) == blocked.len).expect("a torn record")
    };
    Some(find_cycle(&endpoint.member)?.into_iter().map(mark).collect())
}
