//! A rank that always finds its next message waiting still serves its other senders.

use shmfifo::Config;
use shmfifo::message::{Endpoint, Pattern, Request};

use crate::support::{LARGE, expect, is_payload, local, payload, settle, start};

/// Three ranks, of which rank 0 has heard much from both others.
fn acquainted() -> [Endpoint; 3] {
    let worlds = local::<3>(&Config::new());
    for sender in [1, 2].repeat(200) {
        worlds[sender].send((0, 9), &payload(0, 8)).unwrap();
        expect(&worlds[0], (sender, 9), 0, 8);
    }
    settle(&worlds);
    worlds
}

/// How many messages rank 0 receives from rank 1, who keeps ahead, before the sends all end.
fn receives_until_done(worlds: &[Endpoint; 3], sends: &mut [Request<'_>]) -> usize {
    let is_done = |n: &usize| {
        worlds[1].send((0, 1), &payload(*n, 8)).unwrap();
        expect(&worlds[0], (1, 1), *n, 8);
        worlds[2].progress().unwrap();
        sends.iter_mut().rev().all(|send| send.check().unwrap().is_some())
    };
    (0..50_000).find(is_done).expect("the sends starved")
}

#[test]
fn a_full_lane_is_read_while_another_sender_is_always_ready() {
    let worlds = acquainted();
    let mut sends: Vec<_> = (0..2000).map(|n| start(&worlds[2], (0, 2), n, 8)).collect();
    assert!((1..1000).contains(&receives_until_done(&worlds, &mut sends)));
    (0..2000).for_each(|n| expect(&worlds[0], (2, 2), n, 8));
}

#[test]
fn a_rendezvous_goes_on_at_each_receive_from_another_sender() {
    let worlds = acquainted();
    let send = start(&worlds[0], (2, 2), 5, LARGE);
    let mut receive = [worlds[2].owned().irecv((0, 2), vec![0; LARGE]).unwrap()];
    assert!(receives_until_done(&worlds, &mut receive) < 20);
    assert!(is_payload(receive[0].buffer().unwrap(), 5));
    send.into_vec().unwrap();
}

#[test]
fn receives_from_any_source_take_turns_among_ready_senders() {
    let worlds = acquainted();
    for sender in [1, 2] {
        (0..500).for_each(|n| worlds[sender].send((0, 1), &payload(n, 8)).unwrap());
    }
    let mut heard = [0; 3];
    for _ in 0..500 {
        let mut buffer = [0; 8];
        let source = worlds[0].recv(Pattern::ANY, &mut buffer).unwrap().rank;
        assert!(is_payload(&buffer, heard[source]));
        heard[source] += 1;
    }
    assert!(heard[1].min(heard[2]) > 150, "{heard:?}");
}
