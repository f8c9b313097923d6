//! No thread of a shared rank sleeps through what it waits for.

use std::rc::Rc;

use loom_tests::Threads;

use crate::explore;
use crate::rank::{SMALL, ranks_with};

/// Runs each script on a thread of rank 0, while rank 1 sends it `sends` messages, tagged from 0.
fn share<const N: usize>(preemptions: usize, sends: usize, scripts: [fn(&Threads); N]) {
    explore(preemptions, move || {
        let [shared, mut peer] = ranks_with(4, [false; 2]);
        let shared = Rc::new(Threads::new(shared.endpoint));
        let threads = scripts.map(|script| {
            let shared = Rc::clone(&shared);
            loom::thread::spawn(move || script(&shared))
        });
        (0..sends).for_each(|_| peer.try_send(0, SMALL).unwrap());
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_call_that_ends_the_leaders_wait_wakes_it() {
    share(4, 0, [|rank| rank.wait(0), |rank| rank.end(0)]);
}

#[test]
fn the_short_way_is_not_taken_past_a_leader() {
    share(3, 0, [|rank| rank.wait(0), |rank| rank.end_quickly(0)]);
}

#[test]
fn a_poll_by_another_thread_does_not_hide_an_arrival() {
    share(3, 1, [|rank| rank.wait(0), Threads::poll]);
}

#[test]
fn a_follower_leads_in_its_turn_when_the_leader_leaves() {
    share(2, 2, [|rank| rank.wait(0), |rank| rank.wait(1)]);
}

#[test]
fn a_call_that_ends_a_followers_wait_wakes_it_through_the_leader() {
    let follow_then_free = |rank: &Threads| {
        rank.wait(1);
        rank.end(0);
    };
    share(3, 0, [|rank| rank.wait(0), follow_then_free, |rank| rank.end(1)]);
}

#[test]
fn a_thread_that_only_follows_is_woken_by_the_one_that_reads_its_message() {
    share(3, 1, [|rank| rank.follow(0), |rank| rank.wait(0)]);
}
