//! The short ways match as the general one does.

use shmfifo::Config;
use shmfifo::message::Pattern;

use crate::common::Job;
use crate::support::{eventually, expect, is_payload, local, payload, settle};

/// A probe may leave its message in a lane, while other lanes have some that match too.
#[test]
fn a_receive_from_any_source_gets_what_the_probe_before_it_found() {
    const EACH: usize = 3000;
    let len = |n: usize| [8, 300, 2500, 9000][n % 4];
    for config in [Config::new(), Config::new().free_list_limit(2)] {
        Job::new(4, &config).run_world(|world| {
            if world.rank() > 0 {
                let send = |n| world.send((0, n as u32), &payload(n, len(n))).unwrap();
                return (0..EACH).for_each(send);
            }
            let (mut next, mut buffer) = ([0; 4], [0; 9000]);
            for round in 0..3 * EACH {
                let mut found = None;
                if round % 2 == 0 {
                    found = Some(world.probe(Pattern::ANY).unwrap());
                }
                assert!(eventually(|| {
                    found = found.or_else(|| world.try_probe(Pattern::ANY).unwrap());
                    found.is_some()
                }));
                if round % 5 == 0 {
                    assert_eq!(world.try_probe(Pattern::ANY).unwrap(), found);
                }
                let got = world.recv(Pattern::ANY, &mut buffer).unwrap();
                let n = next[got.rank];
                assert_eq!((Some(got), got.tag as usize, got.len), (found, n, len(n)));
                assert!(is_payload(&buffer[..got.len], n));
                next[got.rank] += 1;
            }
        });
    }
}

#[test]
fn a_probe_does_not_report_a_message_that_a_posted_receive_will_take() {
    let worlds = local::<2>(&Config::new());
    for round in 0..200 {
        let receive = worlds[0].owned().irecv((1, 0), vec![0; 8]).unwrap();
        worlds[1].send((0, 0), &payload(round, 8)).unwrap();
        worlds[1].send((0, 0), &payload(round, 9)).unwrap();
        let mut found = None;
        assert!(eventually(|| {
            found = worlds[0].try_probe((1, 0)).unwrap();
            found.is_some()
        }));
        assert_eq!(found.unwrap().len, 9);
        expect(&worlds[0], (1, 0), round, 9);
        assert_eq!(receive.into_vec().unwrap().1, payload(round, 8));
    }
}

/// The counts are either side of those that the ring of recent receives searches, and holds.
#[test]
fn each_message_takes_the_oldest_receive_that_matches_in_whatever_order_they_come() {
    let (worlds, mut random) = (local::<2>(&Config::new()), fastrand::Rng::with_seed(1));
    for count in [2, 6, 31, 32, 33, 34, 255, 256, 257].repeat(10) {
        let tags: Vec<_> = (0..count).map(|_| random.u32(..1 + count as u32 / 2)).collect();
        let post = |&tag| worlds[0].owned().irecv((1, tag), vec![0; 8]).unwrap();
        let mut receives: Vec<_> = tags.iter().map(post).collect();
        let (mut sent, mut seeds) = (tags.clone(), vec![None; count]);
        random.shuffle(&mut sent);
        for (seed, &tag) in sent.iter().enumerate() {
            worlds[1].send((0, tag), &payload(seed, 8)).unwrap();
            let oldest = (0..count).find(|&n| tags[n] == tag && seeds[n].is_none()).unwrap();
            seeds[oldest] = Some(seed);
            if random.bool() {
                receives[oldest].wait().unwrap();
            }
        }
        settle(&worlds);
        for (receive, seed) in receives.into_iter().zip(seeds) {
            assert_eq!(receive.into_vec().unwrap().1, payload(seed.unwrap(), 8));
        }
    }
}
