//! The completion queue gives each word once, in the order of the ends, and never a stale one.

use shmfifo::message::{Endpoint, Reason, Request};
use shmfifo::{Config, Error};

use crate::common::Job;
use crate::reference::configs;
use crate::support::{LARGE, is_payload, local, payload, settle, start};

fn receive(world: &Endpoint, from: (usize, u32), len: usize) -> Request<'_> {
    let mut request = world.owned().irecv(from, vec![0; len]).unwrap();
    request.notify(from.1.into()).unwrap();
    request
}

fn words(world: &Endpoint) -> Vec<u64> {
    std::iter::from_fn(|| world.check_completion().unwrap()).collect()
}

#[test]
fn words_come_in_the_order_in_which_their_requests_end() {
    const COUNT: u32 = 300;
    let len = |tag: u32| [8, 2500, LARGE][tag as usize % 3];
    for config in configs() {
        Job::new(2, &config).run_world(|world| {
            if world.rank() == 1 {
                for tag in (0..COUNT).rev() {
                    world.ssend((0, tag), &payload(tag as usize, len(tag))).unwrap();
                }
                return;
            }
            let mut receives: Vec<_> =
                (0..COUNT).map(|tag| receive(world, (1, tag), len(tag))).collect();
            for tag in (0..COUNT).rev() {
                assert_eq!(world.wait_completion().unwrap(), Some(tag.into()));
                let request = &mut receives[tag as usize];
                assert_eq!(request.check().unwrap().unwrap().len, len(tag));
                assert!(is_payload(request.buffer().unwrap(), tag as usize));
            }
            assert_eq!(world.wait_completion().unwrap(), None);
        });
    }
}

#[test]
fn a_test_of_the_queue_takes_in_what_has_arrived() {
    let [world, other] = local(&Config::new());
    let mut receives = [1, 2].map(|tag| receive(&world, (1, tag), 8));
    assert_eq!(world.test_completion().unwrap(), None);
    for tag in [2, 1] {
        other.send((0, tag), &payload(tag as usize, 8)).unwrap();
    }
    assert_eq!(world.check_completion().unwrap(), None);
    for word in [Some(2), Some(1), None] {
        assert_eq!(world.test_completion().unwrap(), word);
    }
    for (request, tag) in receives.iter_mut().zip(1..) {
        assert!(request.check().unwrap().is_some() && is_payload(request.buffer().unwrap(), tag));
    }
}

#[test]
fn every_kind_of_end_is_queued() {
    let [world, other] = local(&Config::new());
    other.send((0, 1), &payload(1, 8)).unwrap();
    world.progress().unwrap();
    let mut at_once = receive(&world, (1, 1), 8);
    let mut sent = start(&world, (1, 0), 0, 8);
    sent.notify(2).unwrap();
    let mut cancelled = receive(&world, (1, 3), 8);
    cancelled.cancel();
    let mut orphaned = receive(&world, (1, 4), 8);
    assert_eq!(words(&world), [1, 2, 3]);
    drop(other);
    assert_eq!(world.wait_completion().unwrap(), Some(4));
    assert_eq!((at_once.wait().unwrap().len, sent.wait().unwrap().len), (8, 8));
    assert!(is_payload(at_once.buffer().unwrap(), 1));
    assert_fails!(cancelled.wait(), Error::Cancelled);
    assert_fails!(orphaned.wait(), Error::PeerClosed { rank: 1, .. });
}

#[test]
fn a_word_is_withdrawn_with_its_request_and_replaced_by_a_later_one() {
    let worlds = local::<2>(&Config::new());
    let [mut collected, dropped, mut renamed, kept, unmatched] =
        [0, 1, 2, 3, 4].map(|tag| receive(&worlds[0], (1, tag), 8));
    (0..4).for_each(|tag| worlds[1].send((0, tag), &payload(0, 8)).unwrap());
    settle(&worlds);
    collected.wait().unwrap();
    collected.notify(7).unwrap();
    drop((dropped, unmatched));
    renamed.notify(9).unwrap();
    assert_eq!(words(&worlds[0]), [3, 9]);
    assert_eq!(worlds[0].wait_completion().unwrap(), None);
    assert!(is_payload(&kept.into_vec().unwrap().1, 0));
}

#[test]
fn a_wait_for_a_word_that_cannot_come_is_a_deadlock() {
    Job::new(1, &Config::new()).run_world(|world| {
        let _receive = receive(world, (0, 5), 8);
        let Err(Error::Deadlock(deadlock)) = world.wait_completion() else { panic!("no deadlock") };
        assert_eq!((deadlock.ranks[0].reason, deadlock.ranks[0].tag), (Reason::Receive, Some(5)));
    });
}
