//! A deadline ends every kind of wait, never early, and loses nothing.

use std::time::{Duration, Instant};

use shmfifo::message::{Endpoint, Pattern, Progress, Request, SharedEndpoint, Threading, within};
use shmfifo::{Config, Error, WaitPolicy};

use crate::common::{Job, rank};
use crate::reference::configs;
use crate::support::{LARGE, expect, is_payload, payload};

const BRIEF: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn times_out<T>(words: &str, call: impl FnOnce() -> shmfifo::Result<T>) {
    let start = Instant::now();
    assert_fails!(within(BRIEF, call), Error::Timeout { after: BRIEF, .. }, words);
    assert!(start.elapsed() >= BRIEF);
}

fn every_wait_times_out_and_then_succeeds<T: Threading>(world: Endpoint<T>) {
    if world.rank() == 1 {
        world.recv((0, 0), &mut []).unwrap();
        assert_eq!(world.try_probe(Pattern::ANY).unwrap(), None);
        (1..=3).for_each(|tag| world.send((0, tag), &payload(tag as usize, 100)).unwrap());
        return world.barrier().and(world.close()).unwrap();
    }
    let mut requests = [2, 3].map(|tag| world.owned().irecv((1, tag), vec![0; 100]).unwrap());
    requests[1].notify(3).unwrap();
    times_out("a message from rank 1 with tag 1", || world.recv((1, 1), &mut [0; 100]));
    times_out("with tag 1", || world.recv_vec(Pattern::ANY.tag(1)));
    times_out("with tag 1", || world.probe((1, 1)));
    times_out("with tag 1", || world.claim((1, 1)));
    times_out("with tag 2", || requests[0].wait());
    times_out("with tag 2", || Request::wait_all(&mut requests));
    times_out("with tag 2", || Request::wait_any(&mut requests));
    times_out("with tag 3", || world.wait_completion());
    times_out("a message", || world.wait_with(|_| Progress::Blocked));
    times_out("a send to rank 1 with tag 9", || world.ssend((1, 9), &[1]));
    times_out("a send to rank 1 with tag 9", || world.send((1, 9), &payload(0, LARGE)));
    times_out("the barrier", || world.barrier());

    world.send((1, 0), &[]).unwrap();
    within(HOUR, || expect(&world, (1, 1), 1, 100));
    for (request, tag) in requests.into_iter().zip(2..) {
        assert_eq!(request.into_vec().unwrap().1, payload(tag, 100));
    }
    world.barrier().and(world.close()).unwrap();
}

#[test]
fn every_wait_times_out_and_can_be_made_again() {
    let [default, limit_1, _] = crate::common::limits();
    for config in [default, limit_1, Config::new().wait(WaitPolicy::Spin)] {
        Job::new(2, &config).run(|segment, rank| {
            every_wait_times_out_and_then_succeeds(
                Endpoint::attach(segment, rank, &config).unwrap(),
            );
        });
        Job::new(2, &config).run(|segment, rank| {
            let world = SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
            every_wait_times_out_and_then_succeeds(world);
        });
    }
}

#[test]
fn a_send_times_out_and_its_rank_closes_while_the_receiver_is_stopped() {
    // With no budget, even the short send has to be offered.
    for config in [Config::new(), Config::new().budget(0)] {
        Job::new(2, &config).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            if rank == 1 {
                let mut posted = world.owned().irecv((0, 1), vec![0; LARGE]).unwrap();
                rank::stop();
                assert_fails!(posted.wait(), Error::PeerClosed { rank: 0, .. });
                return assert_fails!(world.recv_vec((0, 2)), Error::PeerClosed { rank: 0, .. });
            }
            rank::wait_until_stopped(1);
            for tag in [1, 2].repeat(6) {
                times_out("a send to rank 1", || world.send((1, tag), &payload(0, LARGE)));
                times_out("a send to rank 1", || world.ssend((1, tag), &[1]));
            }
            world.close().unwrap();
            rank::resume(1);
        });
    }
}

#[test]
fn a_send_that_has_been_matched_by_its_deadline_succeeds_then_and_arrives_whole() {
    Job::new(2, &Config::new()).run_world(|world| {
        if world.rank() == 1 {
            let claimed = world.claim((0, 0)).unwrap();
            rank::fetch("returned");
            let mut room = vec![0; LARGE];
            return assert!(claimed.recv(&mut room).unwrap().len == LARGE && is_payload(&room, 5));
        }
        let mut bytes = payload(5, LARGE);
        while within(BRIEF, || world.send((1, 0), &bytes)).is_err() {}
        std::hint::black_box(&mut bytes).fill(0);
        rank::post("returned", 0);
    });
}

#[test]
fn timeouts_that_race_with_messages_lose_none_and_repeat_none() {
    let len = |n: usize| [8, 2500, 60_000, LARGE][n % 4];
    for config in configs() {
        Job::new(2, &config).run_world(|world| {
            let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
            let mut room = vec![0; LARGE];
            for n in 0..400 {
                let bytes = payload(n, len(n));
                for patience in 1.. {
                    let allowed = Duration::from_micros(rng.u64(..20 * patience));
                    let moved = within(allowed, || match (world.rank(), n % 3) {
                        (0, 0) => world.recv_vec((1, 7)).map(|(_, got)| assert!(got == bytes)),
                        (0, _) => world.recv((1, 7), &mut room).map(|status| {
                            assert!(status.len == len(n) && is_payload(&room[..len(n)], n));
                        }),
                        _ => world.send((0, 7), &bytes),
                    });
                    match moved {
                        Err(Error::Timeout { .. }) => continue,
                        moved => moved.unwrap(),
                    }
                    break;
                }
            }
            world.barrier().unwrap();
            assert_eq!(world.try_probe(Pattern::ANY).unwrap(), None);
        });
    }
}

#[test]
fn the_earliest_deadline_counts_and_only_inside_its_call() {
    Job::new(1, &Config::new()).run_world(|world| {
        let receive = || world.recv((0, 7), &mut []);
        times_out("tag 7", || within(HOUR, receive));
        times_out("tag 7", || within(Duration::MAX, receive));
        within(HOUR, || times_out("tag 7", receive));
        std::panic::catch_unwind(|| within(BRIEF, || std::panic::resume_unwind(Box::new(()))))
            .unwrap_err();
        assert_fails!(receive(), Error::Deadlock(_));
        world.send((0, 7), &[]).unwrap();
        within(Duration::ZERO, || world.recv_vec((0, 7))).unwrap();
    });
}

#[test]
fn a_rank_with_a_deadline_is_in_no_deadlock() {
    Job::new(2, &Config::new()).run_world(|world| match world.rank() {
        0 => {
            let waited = within(25 * BRIEF, || world.recv((1, 7), &mut []));
            assert_fails!(waited, Error::Timeout { .. });
            world.send((1, 7), &payload(1, 8)).unwrap();
        }
        _ => expect(world, (0, 7), 1, 8),
    });
}

#[test]
fn a_flood_of_other_messages_does_not_put_a_deadline_off() {
    Job::new(2, &Config::new()).run_world(|world| {
        let mut stop = world.owned().irecv((1 - world.rank(), 0), Vec::new()).unwrap();
        if world.rank() == 0 {
            world.probe((1, 1)).unwrap();
            times_out("tag 7", || world.recv((1, 7), &mut []));
            world.send((1, 0), &[]).unwrap();
            while stop.test().unwrap().is_none() {
                drop(world.try_claim((1, 1)).unwrap());
            }
        } else {
            while stop.test().unwrap().is_none() {
                world.send((0, 1), &[0; 8]).unwrap();
            }
            world.ssend((0, 0), &[]).unwrap();
        }
    });
}

#[test]
fn a_death_is_reported_long_before_the_deadline() {
    Job::new(2, &Config::new()).killed(1).run_world(|world| {
        if world.rank() == 1 {
            rank::die();
        }
        for from in [Pattern::ANY, Pattern::ANY.source(1)] {
            assert_fails!(within(HOUR, || world.recv_vec(from)), Error::PeerDied { rank: 1, .. });
        }
    });
}

#[test]
fn a_caller_whose_deadlines_have_always_passed_still_hears_of_a_death() {
    Job::new(2, &Config::new()).killed(1).run_world(|world| {
        if world.rank() == 1 {
            rank::die();
        }
        let mut request = world.owned().irecv((1, 7), Vec::new()).unwrap();
        rank::wait_until_ended(1);
        let mut waits = (0..200).map(|_| {
            std::thread::sleep(BRIEF);
            within(Duration::ZERO, || request.wait())
        });
        let end = waits.find(|waited| !matches!(waited, Err(Error::Timeout { .. })));
        assert_fails!(end.unwrap(), Error::PeerDied { rank: 1, .. });
    });
}

#[test]
fn a_deadline_does_not_have_the_progress_callback_run_before_a_sleep_is_due() {
    Job::new(1, &Config::new()).run_world(|world| {
        let blocked = |before_sleep| if before_sleep { Progress::Blocked } else { Progress::Done };
        world.set_progress(blocked).unwrap();
        times_out("tag 7", || world.recv((0, 7), &mut []));
    });
}
