//! An endpoint that threads share.

use std::thread::{scope, sleep};
use std::time::Duration;

use shmfifo::message::{Pattern, SharedEndpoint};
use shmfifo::{Config, Error};

use crate::common::{Job, rank};
use crate::reference::{configs, random_len};
use crate::support::{expect, payload};

fn run_shared(ranks: usize, config: &Config, body: impl FnOnce(&SharedEndpoint)) {
    Job::new(ranks, config).run(|segment, rank| {
        let world = SharedEndpoint::attach_shared(segment, rank, config).unwrap();
        body(&world);
        world.close().unwrap();
    });
}

#[test]
fn each_threads_messages_arrive_in_order() {
    let len = |n| random_len(&mut fastrand::Rng::with_seed(n as u64));
    for config in configs() {
        run_shared(2, &config, |world| {
            scope(|threads| {
                for peer in (0..3).map(|tag| (1 - world.rank(), tag)) {
                    let send = move |n| world.send(peer, &payload(n, len(n))).unwrap();
                    threads.spawn(move || (0..300).for_each(send));
                    threads.spawn(move || (0..300).for_each(|n| expect(world, peer, n, len(n))));
                }
            });
        });
    }
}

#[test]
fn threads_that_claim_get_each_message_once() {
    for config in configs() {
        run_shared(2, &config, |world| {
            if world.rank() == 1 {
                return (0..400).for_each(|n| world.send((0, n as u32), &payload(n, n)).unwrap());
            }
            let claim = |_| {
                let message = world.claim(Pattern::ANY).unwrap();
                let mut bytes = vec![0; message.status().len];
                let n = message.recv(&mut bytes).unwrap().tag as usize;
                assert_eq!(bytes, payload(n, n));
                n
            };
            let mut got = scope(|threads| {
                let all =
                    [(); 4].map(|()| threads.spawn(|| (0..100).map(claim).collect::<Vec<_>>()));
                all.map(|thread| thread.join().unwrap()).concat()
            });
            got.sort_unstable();
            assert!(got.into_iter().eq(0..400));
        });
    }
}

#[test]
fn threads_that_probe_a_parked_sender_in_vain_sleep() {
    const WAIT: Duration = Duration::from_secs(1);
    run_shared(2, &Config::new().budget(0), |world| {
        if world.rank() == 1 {
            scope(|threads| {
                threads.spawn(|| world.send((0, 0), &payload(0, 8)).unwrap());
                rank::fetch("measured");
                (1..3).for_each(|tag| world.send((0, tag), &payload(tag as usize, 8)).unwrap());
            });
            return;
        }
        world.probe((1, 0)).unwrap();
        scope(|threads| {
            for tag in 1..3 {
                threads.spawn(move || {
                    world.probe((1, tag)).unwrap();
                    expect(world, (1, tag), tag as usize, 8);
                });
            }
            let before = rank::cpu_time();
            sleep(WAIT);
            let used = rank::cpu_time() - before;
            rank::post("measured", 0);
            assert!(used < WAIT / 20, "{used:?}");
        });
        expect(world, (1, 0), 0, 8);
    });
}

#[test]
fn waiting_for_another_thread_is_no_deadlock() {
    run_shared(1, &Config::new(), |world| {
        scope(|threads| {
            for tag in 0..3 {
                threads.spawn(move || expect(world, (0, tag), 0, 8));
            }
            sleep(Duration::from_millis(100));
            (0..3).for_each(|tag| world.ssend((0, tag), &payload(0, 8)).unwrap());
        });
    });
}

#[test]
fn every_waiting_thread_is_told_that_a_peer_has_closed() {
    run_shared(2, &Config::new(), |world| {
        if world.rank() == 1 {
            rank::fetch("waiting");
            return;
        }
        scope(|threads| {
            threads.spawn(|| assert_fails!(world.recv((1, 0), &mut []), Error::PeerClosed { .. }));
            threads.spawn(|| assert_fails!(world.probe((1, 0)), Error::PeerClosed { .. }));
            threads.spawn(|| assert_fails!(world.ssend((1, 0), &[]), Error::PeerClosed { .. }));
            rank::post("waiting", 0);
        });
    });
}
