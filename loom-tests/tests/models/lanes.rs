//! Slots and fragments change hands with no race, and carry their bytes in order.

use crate::explore;
use crate::rank::{LARGE, Rank, SMALL, TWO_SLOTS, finish, ranks};

/// Rank 0 sends rank 1 the lengths in `ahead` before it starts to read, and `lens` while it reads.
fn stream([mut sender, receiver]: [Rank; 2], ahead: &[usize], lens: &'static [usize]) {
    ahead.iter().for_each(|&len| sender.try_send(1, len).unwrap());
    let total = ahead.len() + lens.len();
    finish([
        sender.spawn(move |rank| lens.iter().for_each(|&len| rank.send_blocking(1, len).unwrap())),
        receiver.spawn(move |rank| rank.receive(0, total)),
    ]);
}

#[test]
fn a_lane_wraps_around_in_order() {
    explore(3, || stream(ranks(1), &[SMALL], &[SMALL]));
    explore(1, || stream(ranks(1), &[], &[SMALL; 3]));
    explore(1, || stream(ranks(2), &[], &[SMALL; 4]));
}

#[test]
fn an_entry_of_several_slots_leaves_nothing_that_passes_for_a_header() {
    explore(2, || stream(ranks(2), &[TWO_SLOTS], &[SMALL, SMALL]));
}

#[test]
fn an_entry_overlays_only_headers_that_the_reader_has_left() {
    explore(2, || stream(ranks(2), &[SMALL, SMALL], &[TWO_SLOTS]));
}

#[test]
fn an_abandoned_reservation_leaves_nothing_that_passes_for_a_header() {
    explore(2, || {
        let [sender, receiver] = ranks(2);
        let sender = sender.spawn(|rank| {
            // All ones imitates a lane's first lap.
            rank.endpoint.reserve(1, TWO_SLOTS).unwrap().write(|bytes| bytes.fill(0xff));
            rank.try_send(1, SMALL).unwrap();
            rank.try_send(1, SMALL).unwrap();
        });
        finish([sender, receiver.spawn(|rank| rank.receive(0, 2))]);
    });
}

#[test]
fn a_fragment_is_reused_only_after_it_has_been_read() {
    explore(2, || stream(ranks(2), &[LARGE], &[LARGE]));
    explore(1, || stream(ranks(1), &[], &[LARGE; 2]));
}

#[test]
fn a_send_goes_in_pieces_while_another_rank_holds_the_pool() {
    explore(1, || {
        let [mut sender, receiver, _idle] = ranks(1);
        sender.try_send(2, LARGE).unwrap();
        stream([sender, receiver], &[], &[LARGE, SMALL]);
    });
}

#[test]
fn two_senders_each_reach_one_receiver_in_order() {
    explore(1, || {
        let [receiver, mut one, two] = ranks(1);
        one.try_send(0, SMALL).unwrap();
        finish([
            receiver.spawn(|rank| {
                rank.receive(1, 2);
                rank.receive(2, 1);
            }),
            one.spawn(|rank| rank.send_blocking(0, SMALL).unwrap()),
            two.spawn(|rank| rank.try_send(0, LARGE).unwrap()),
        ]);
    });
}

#[test]
fn answering_the_doorbell_never_loses_a_ring() {
    explore(3, || {
        let [receiver, one, two] = ranks(1);
        let receiver = receiver.spawn(Rank::poll);
        let senders = [one, two].map(|rank| rank.spawn(|rank| rank.try_send(0, SMALL).unwrap()));
        let _senders = senders.map(|thread| thread.join().unwrap());
        // Two polls are too few for the sweep, and do not sleep, so only the doorbell can tell.
        let mut receiver = receiver.join().unwrap();
        receiver.poll();
        assert_eq!(receiver.received, [0, 1, 1]);
    });
}
