//! Dropping a receive into a vector, as `select!` does, loses no message and changes no order.

use shmfifo::Config;
use shmfifo::message::{Pattern, SharedEndpoint};

use crate::common::Job;
use crate::reference::configs;
use crate::support::{LARGE, eventually, expect, is_payload, local, payload, settle, start};

const LENS: [usize; 5] = [0, 8, 2500, 60_000, LARGE];

#[test]
fn receives_dropped_at_any_stage_give_their_messages_back_in_order() {
    for (config, seed) in configs().flat_map(|c| (0..30).map(move |n| (c.clone(), n))) {
        // A message that has overtaken parked sends keeps its lead, so this sender never parks.
        let (config, mut random) = (config.budget(8 << 20), fastrand::Rng::with_seed(seed));
        let worlds = local::<2>(&config);
        let lens: Vec<_> = (0..8).map(|_| LENS[random.usize(..LENS.len())]).collect();
        let send = |n: usize| start(&worlds[0], (1, n as u32 % 3), n, lens[n]);
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for _ in 0..200 {
            match random.u8(..6) {
                0 if sends.len() < lens.len() => sends.push(send(sends.len())),
                1 => receives
                    .push(worlds[1].owned().irecv((0, random.u32(..3)), vec![0; LARGE]).unwrap()),
                2 if !receives.is_empty() => {
                    drop(receives.swap_remove(random.usize(..receives.len())))
                }
                _ => _ = worlds[random.usize(..2)].progress().unwrap(),
            }
            worlds[1].audit();
        }
        drop(receives);
        sends.extend((sends.len()..lens.len()).map(send));
        for (n, &len) in lens.iter().enumerate() {
            let mut receive = worlds[1].owned().irecv(Pattern::ANY, vec![0; len]).unwrap();
            assert!(eventually(|| worlds[0]
                .progress()
                .and_then(|_| receive.test())
                .unwrap()
                .is_some()));
            let (status, bytes) = receive.into_vec().unwrap();
            assert!(
                (status.tag, status.len) == (n as u32 % 3, len) && is_payload(&bytes, n),
                "seed {seed}"
            );
        }
        settle(&worlds);
        assert_eq!(worlds[1].accounts().unwrap().payload_bytes, 0);
        assert_eq!(worlds[1].try_probe(Pattern::ANY).unwrap(), None);
    }
}

#[test]
fn a_result_that_has_been_seen_a_message_cut_short_and_a_send_give_nothing_back() {
    let worlds = local::<2>(&Config::new());
    for (len, room, is_seen) in [(8, 8, true), (8, 4, false)] {
        let mut receive = worlds[1].owned().irecv((0, 0), vec![0; room]).unwrap();
        worlds[0].send((1, 0), &payload(0, len)).unwrap();
        settle(&worlds);
        assert!(!is_seen || receive.test().unwrap().is_some());
    }
    start(&worlds[1], (0, 0), 0, 0).notify(7).unwrap();
    assert_eq!(worlds[1].try_probe(Pattern::ANY).unwrap(), None);
    expect(&worlds[0], (1, 0), 0, 0);
}

#[test]
fn a_select_over_two_receives_gets_every_message() {
    const COUNT: usize = 600;
    let len = |n: usize| LENS[n / 2 % LENS.len()];
    for config in configs() {
        Job::new(2, &config).run(|segment, rank| {
            let world = SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
            if rank == 1 {
                (0..COUNT)
                    .for_each(|n| world.send((0, n as u32 % 2), &payload(n, len(n))).unwrap());
                return world.close().unwrap();
            }
            let (receive, mut next) =
                (|tag| world.owned().irecv((1, tag), vec![0; LARGE]).unwrap(), [0, 1]);
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                for _ in 0..COUNT {
                    // Once the sender has closed, a receive for which nothing is left fails.
                    let (status, bytes) = tokio::select! {
                        got = receive(0), if next[0] < COUNT => got.unwrap(),
                        got = receive(1), if next[1] < COUNT => got.unwrap(),
                    };
                    let n = &mut next[status.tag as usize];
                    assert!(
                        status.len == len(*n) && is_payload(&bytes, *n),
                        "message {n} was lost"
                    );
                    *n += 2;
                }
            });
        });
    }
}
