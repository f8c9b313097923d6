//! Pending sends go when there is room, whether or not anything arrives.

use crate::explore;
use crate::rank::{LARGE, Rank, SMALL, finish, ranks};

/// Rank 0 has filled its lane and has one more to send. Rank 1 never sends.
fn one_way(preemptions: usize, send_another: fn(&mut Rank)) {
    explore(preemptions, move || {
        let [mut sender, receiver] = ranks(1);
        sender.try_send(1, LARGE).unwrap();
        finish([sender.spawn(send_another), receiver.spawn(|rank| rank.receive(0, 2))]);
    });
}

#[test]
fn a_pending_send_is_retried_with_no_reverse_traffic() {
    one_way(2, |rank| {
        rank.send(1, SMALL).unwrap();
        while rank.endpoint.usage().pending > 0 {
            rank.wait();
        }
    });
}

/// The sender holds the refused send itself, so its `wait` returns only when something arrives.
#[test]
#[should_panic(expected = "deadlock")]
fn retrying_only_when_something_arrives_strands_a_send() {
    one_way(2, |rank| {
        while rank.try_send(1, SMALL).is_err() {
            rank.wait();
        }
    });
}

#[test]
fn a_flush_delivers_every_pending_send_and_gets_every_fragment_back() {
    one_way(1, |rank| {
        rank.send(1, LARGE).unwrap();
        rank.flush().unwrap();
        assert_eq!(rank.endpoint.usage().fragments_held, 0);
    });
}

#[test]
fn two_ranks_that_block_on_each_other_both_get_through() {
    explore(1, || {
        finish(ranks::<2>(1).map(|rank| {
            rank.spawn(|rank| {
                let other = 1 - rank.endpoint.rank();
                (0..2).for_each(|_| rank.send_blocking(other, SMALL).unwrap());
                rank.receive(other, 2);
            })
        }));
    });
}
