//! An endpoint that threads share.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use shmfifo::message::{Pattern, SharedEndpoint};
use shmfifo::{Config, Error, WaitPolicy};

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

/// How many times a thread of this process has gone to sleep.
fn sleeps(thread: nix::unistd::Pid) -> u128 {
    let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[test]
fn calls_that_change_nothing_for_a_sleeping_thread_do_not_wake_it() {
    const CALLS: usize = 100;
    run_shared(2, &Config::new().wait(WaitPolicy::Sleep), |world| {
        if world.rank() == 1 {
            rank::fetch("measured");
            (0..2 * CALLS).for_each(|n| expect(world, (0, 0), n % CALLS, 8));
            return world.send((0, 0), &payload(0, 8)).unwrap();
        }
        let mut receive = world.owned().irecv((1, 1), Vec::new()).unwrap();
        let calls: [(_, &mut dyn FnMut(usize)); _] = [
            ("send", &mut |n| world.send((1, 0), &payload(n, 8)).unwrap()),
            ("isend", &mut |n| drop(world.owned().isend((1, 0), payload(n, 8)).unwrap())),
            ("test", &mut |_| assert_eq!(receive.test().unwrap(), None)),
            ("try_probe", &mut |_| assert_eq!(world.try_probe((1, 2)).unwrap(), None)),
            ("progress", &mut |_| _ = world.progress().unwrap()),
        ];
        let mut waking = Vec::new();
        scope(|threads| {
            threads.spawn(|| {
                rank::post("leader", nix::unistd::gettid().as_raw() as u64);
                expect(world, (1, 0), 0, 8);
            });
            let leader = nix::unistd::Pid::from_raw(rank::fetch("leader") as i32);
            for (name, call) in calls {
                let (start, before) = (Instant::now(), sleeps(leader));
                for n in 0..CALLS {
                    // A thread that was woken gets the time to fall asleep again.
                    sleep(Duration::from_millis(1));
                    call(n);
                }
                // A sleep also ends by itself, a few times a second.
                let (wakes, allowed) =
                    (sleeps(leader) - before, 10 + start.elapsed().as_millis() / 100);
                waking.extend((wakes > allowed).then_some((name, wakes)));
            }
            rank::post("measured", 0);
        });
        assert!(waking.is_empty(), "wake-ups in {CALLS} calls: {waking:?}");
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
