//! Finding messages that the budget holds back, and doing so fairly.

use shmfifo::Config;
use shmfifo::message::{Endpoint, Pattern, Request};

use crate::common::Job;
use crate::reference::configs;
use crate::support::{expect, is_payload, local, settle, start, strict};

fn receive(worlds: &[Endpoint], pattern: Pattern) -> (usize, Vec<u8>) {
    let request = worlds[0].owned().irecv(pattern, vec![0; 100]).unwrap();
    settle(worlds);
    let (status, bytes) = request.into_vec().unwrap();
    (status.rank, bytes)
}

#[test]
fn alternating_probes_all_find_their_messages_behind_a_backlog() {
    const PATTERNS: u32 = 100;
    // The sender answers after every probe, or only after a whole round of them.
    for (config, gap) in configs().flat_map(|c| [1, 7, PATTERNS].map(|gap| (c.clone(), gap))) {
        let worlds = local::<2>(&config);
        let tags = std::iter::repeat_n(PATTERNS, 200).chain(0..PATTERNS);
        let _sends: Vec<_> = tags.map(|tag| start(&worlds[1], (0, tag), 0, 100)).collect();
        let mut unseen: Vec<_> = (0..PATTERNS).collect();
        for _round in 0..2000 {
            for tag in 0..PATTERNS {
                if worlds[0].try_probe((1, tag)).unwrap().is_some() {
                    unseen.retain(|&other| other != tag);
                }
                if tag % gap == 0 {
                    settle(&worlds);
                }
            }
            if unseen.is_empty() {
                break;
            }
        }
        assert_eq!(unseen, [0u32; 0], "with a gap of {gap} and {config:?}");
        (0..200 + PATTERNS).for_each(|_| assert!(is_payload(&receive(&worlds, Pattern::ANY).1, 0)));
    }
}

#[test]
fn probes_that_find_nothing_do_not_starve_one_that_could() {
    for config in configs() {
        let worlds = local::<2>(&config);
        let _sends: Vec<_> = (0..300).map(|tag| start(&worlds[1], (0, tag), 0, 100)).collect();
        settle(&worlds);
        let found = (0..2000).any(|_| {
            (1000..1100).for_each(|tag| assert_eq!(worlds[0].try_probe((1, tag)).unwrap(), None));
            let found = worlds[0].try_probe((1, 299)).unwrap();
            settle(&worlds);
            found.is_some()
        });
        assert!(found, "with {config:?}");
        (0..300).for_each(|_| assert_eq!(receive(&worlds, Pattern::ANY).0, 1));
    }
}

/// Three senders have a long backlog each, and the first half of the receives must serve all.
fn assert_fair(config: &Config, tags: [u32; 3]) {
    const EACH: u32 = 1000;
    let (worlds, mut sends) = (local::<4>(config), Vec::new());
    for n in 0..EACH {
        sends.extend((1..4).map(|rank| start(&worlds[rank], (0, n % tags[rank - 1]), 0, 100)));
        settle(&worlds);
    }
    let sources: Vec<_> = (0..3 * EACH).map(|_| receive(&worlds, Pattern::ANY).0).collect();
    let early = &sources[..sources.len() / 2];
    let shares = [1, 2, 3].map(|rank| early.iter().filter(|&&source| source == rank).count());
    assert!(shares.iter().all(|&share| share >= 100), "{shares:?} for {tags:?} with {config:?}");
}

#[test]
fn receives_from_any_source_serve_every_sender() {
    for config in configs() {
        [[1, 1, 1], [1, 5, 1], [1, 1000, 3]]
            .into_iter()
            .for_each(|tags| assert_fair(&config, tags));
    }
}

#[test]
fn the_last_of_a_million_sends_can_be_probed_and_received_first() {
    const COUNT: usize = 1_000_000;
    Job::new(2, &strict()).run_world(|world| {
        if world.rank() == 1 {
            let tag = |n| u32::from(n == COUNT - 1);
            let mut sends: Vec<_> = (0..COUNT).map(|n| start(world, (0, tag(n)), n, 8)).collect();
            return Request::wait_all(&mut sends).unwrap();
        }
        assert_eq!(world.probe(Pattern::ANY.tag(1)).unwrap().rank, 1);
        expect(world, (1, 1), COUNT - 1, 8);
        (0..COUNT - 1).for_each(|n| expect(world, (1, 0), n, 8));
        assert!(world.accounts().unwrap().unexpected.most <= world.accounts().unwrap().budget);
    });
}
