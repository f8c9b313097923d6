//! A reply buffer has one user at a time, whether it comes back or is dropped.

use loom_tests::FENCES_PER_HEAVY_FENCE;

use crate::explore;
use crate::rank::{LARGE, Rank, finish, ranks};

/// The sends with which rank 1 makes rank 0 busy.
const FIRST: usize = FENCES_PER_HEAVY_FENCE;

/// Rank 0 has answered rank 1 in a reply buffer, which rank 1 has yet to read. Rank 0 is busy, or else
/// rank 1 would fence after reading, which would hide a missing Release.
fn with_a_reply_buffer_on_its_way() -> [Rank; 2] {
    let [mut owner, mut keeper] = ranks(2);
    owner.get_busy(&mut keeper);
    keeper.try_send(0, LARGE).unwrap();
    owner.poll();
    assert!(owner.send_in_room(1, LARGE));
    [owner, keeper]
}

#[test]
fn a_reply_buffer_carries_the_answer_and_then_the_next_send() {
    explore(2, || {
        let [owner, keeper] = with_a_reply_buffer_on_its_way();
        finish([
            owner.spawn(|rank| {
                rank.recall_reply_buffers();
                rank.receive(1, FIRST + 2);
                assert!(rank.send_in_room(1, LARGE));
            }),
            keeper.spawn(|rank| {
                rank.receive(0, 1);
                assert!(rank.send_in_room(0, LARGE));
                rank.receive(0, 2);
            }),
        ]);
    });
}

#[test]
fn a_dropped_reply_buffer_is_reused_only_after_it_has_been_read() {
    explore(2, || {
        let [owner, keeper] = with_a_reply_buffer_on_its_way();
        finish([
            owner.spawn(|rank| {
                rank.recall_reply_buffers();
                rank.try_send(1, LARGE).unwrap();
            }),
            keeper.spawn(|rank| {
                rank.receive(0, 1);
                rank.recall_reply_buffers();
                rank.receive(0, 2);
            }),
        ]);
    });
}
