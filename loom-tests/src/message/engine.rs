//! The real board and proof, behind the three calls that the engine makes when it naps.

#[path = "../../../src/message/engine/board.rs"]
mod board;
#[path = "../../../src/message/engine/chooser.rs"]
mod chooser;
#[path = "../../../src/message/engine/kernel.rs"]
mod kernel;
#[path = "../../../src/message/engine/proof.rs"]
mod proof;
#[path = "../../../src/message/engine/wire.rs"]
mod wire;

use self::board::Board;
use self::proof::{Record, find_knot};
use super::address::Key;
use crate::deadlock::Reason;
use crate::fragment::Endpoint;

/// Says that the rank waits for `peer`. Both the tag and the length of the wait are `mark`.
pub fn block(endpoint: &Endpoint, peer: usize, mark: u32) {
    let mut record = Record::default();
    record.describe(Reason::Receive, Key { context: 0, tag: mark, peer: peer as u32 }, mark.into());
    record.add(peer);
    Board::of(&endpoint.member, endpoint.rank()).block(&record.0);
}

/// Says that the rank runs again.
pub fn unblock(endpoint: &Endpoint) {
    Board::of(&endpoint.member, endpoint.rank()).unblock();
}

/// The marks of the waits in a proved knot, this rank's first.
///
/// # Panics
/// If the proof rests on a torn record.
pub fn prove(endpoint: &Endpoint) -> Option<Vec<u32>> {
    let mark = |(rank, record): (usize, Record)| {
        let blocked = record.blocked(rank).expect("a torn record");
        blocked.tag.filter(|&tag| u64::from(tag) == blocked.len).expect("a torn record")
    };
    Some(find_knot(&endpoint.member)?.into_iter().map(mark).collect())
}
