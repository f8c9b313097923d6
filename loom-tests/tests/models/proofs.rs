//! A deadlock is proved when there is one, and only then.

use loom_tests::{block, prove, unblock};

use crate::explore;
use crate::rank::{Rank, SMALL, ranks};

/// Runs each rank's script on a thread, and returns what each proves straight afterwards.
fn proofs<const N: usize>(ranks: [Rank; N], script: fn(&mut Rank)) -> [Option<Vec<u32>>; N] {
    let threads = ranks.map(|rank| {
        rank.spawn_owned(move |mut rank| {
            script(&mut rank);
            (prove(&rank.endpoint), rank)
        })
    });
    // No rank closes until all have finished.
    threads.map(|thread| thread.join().unwrap()).map(|(proof, _rank)| proof)
}

#[test]
fn of_two_ranks_that_block_at_once_at_least_one_proves_it() {
    explore(3, || {
        let [first, second] = proofs(ranks(1), |Rank { endpoint, .. }| {
            block(endpoint, 1 - endpoint.rank(), 7 + endpoint.rank() as u32);
        });
        assert!(first.is_some() || second.is_some(), "the deadlock was missed");
        assert!(first.is_none_or(|marks| marks == [7, 8]));
        assert!(second.is_none_or(|marks| marks == [8, 7]));
    });
}

#[test]
fn nothing_is_proved_while_a_message_is_in_flight() {
    explore(3, || {
        let proved = proofs(ranks(1), |rank| {
            let me = rank.endpoint.rank();
            if me == 1 {
                rank.try_send(0, SMALL).unwrap();
            }
            block(&rank.endpoint, 1 - me, 1);
        });
        assert_eq!(proved, [None, None], "a false proof");
    });
}

#[test]
fn nothing_is_proved_of_a_rank_that_wakes_and_empties_its_lane() {
    explore(3, || {
        let [mut prover, waker] = ranks(1);
        block(&waker.endpoint, 0, 1);
        prover.try_send(1, SMALL).unwrap();
        block(&prover.endpoint, 1, 1);
        let proved = proofs([prover, waker], |rank| {
            if rank.endpoint.rank() == 1 {
                unblock(&rank.endpoint);
                rank.poll();
            }
        });
        assert_eq!(proved, [None, None], "a false proof");
    });
}

#[test]
fn a_proof_never_mixes_two_waits_of_one_rank() {
    explore(2, || {
        let [prover, restless] = ranks(1);
        block(&prover.endpoint, 1, 1);
        block(&restless.endpoint, 0, 2);
        let [first, second] = proofs([prover, restless], |Rank { endpoint, .. }| {
            if endpoint.rank() == 1 {
                unblock(endpoint);
                block(endpoint, 0, 3);
            }
        });
        assert!(first.is_none_or(|marks| marks == [1, 2] || marks == [1, 3]));
        assert_eq!(second, Some(vec![3, 1]));
    });
}

#[test]
fn a_rank_that_only_waits_for_a_knot_proves_nothing() {
    explore(1, || {
        let proved = proofs(ranks::<3>(1), |Rank { endpoint, .. }| {
            block(endpoint, [1, 0, 0][endpoint.rank()], 1);
        });
        assert!(proved[2].is_none() && proved.iter().any(Option::is_some), "{proved:?}");
    });
}
