//! Under paced lending nothing hangs on the budget, workers go on working, and floods stay small.

use std::thread::sleep;
use std::time::{Duration, Instant};

use shmfifo::message::Endpoint;
use shmfifo::{BudgetPolicy, Config};

use crate::common::{Job, limits, rank};
use crate::support::{MIB, expect, payload, start};

const LEN: usize = 4000;

fn paced(config: Config, budget: usize) -> Config {
    let impatient = config.stall_timeout(Duration::from_millis(20));
    impatient.budget(budget).budget_policy(BudgetPolicy::GrowOnStall)
}

fn silent(stderr: &[String]) {
    assert_eq!(stderr.concat(), "");
}

/// A blocking send parks, and a nonblocking one is left for its receiver to fetch.
const SENDS: [fn(&Endpoint, usize); 2] = [
    |world, n| world.send((0, 0), &payload(n, LEN)).unwrap(),
    |world, n| _ = start(world, (0, 0), n, LEN).wait().unwrap(),
];

#[test]
fn a_receiver_that_is_never_idle_still_lends_and_says_nothing() {
    const COUNT: usize = 60;
    let configs = limits().map(|config| paced(config, 64 << 10));
    for config in configs.into_iter().chain([paced(Config::new(), 10_000)]) {
        for send in SENDS {
            Job::new(2, &config.clone().paced_limit(LEN)).check_stderr(silent).run_world(|world| {
                if world.rank() == 1 {
                    // Sends that are too long for paced loans must not hold up those behind them.
                    let _long: Vec<_> =
                        (0..20).map(|n| start(world, (0, 3), n, LEN + 500)).collect();
                    (0..COUNT).for_each(|n| send(world, n));
                    return world.send((0, 1), &[]).unwrap();
                }
                while world.try_probe((1, 1)).unwrap().is_none() {
                    let mut own = world.owned().irecv((0, 2), Vec::new()).unwrap();
                    world.send((0, 2), &[]).and_then(|()| own.wait()).unwrap();
                }
                assert!(world.accounts().unwrap().loans > 0);
                world.audit();
                (0..20).for_each(|n| expect(world, (1, 3), n, LEN + 500));
                (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
                world.recv((1, 1), &mut []).unwrap();
            });
        }
    }
}

/// The trickle alone would take more than a minute, and so outlast the deadline.
#[test]
fn a_sender_that_works_between_its_sends_is_not_held_back() {
    const COUNT: usize = 80 * MIB / LEN;
    for send in SENDS {
        let job = Job::new(3, &paced(Config::new(), MIB)).deadline(Duration::from_secs(50));
        job.check_stderr(silent).run_world(|world| match world.rank() {
            0 => {
                world.recv((2, 0), &mut []).unwrap();
                (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
            }
            1 => {
                for n in 0..COUNT {
                    sleep(Duration::from_millis(if n % 20 == 0 { 1 } else { 0 }));
                    send(world, n);
                }
                rank::post("sent", 0);
            }
            _ => {
                rank::fetch("sent");
                world.send((0, 0), &[]).unwrap();
            }
        });
    }
}

/// Each of the three ranks has a fair part of 4 MiB, and the last loan may double the share.
#[test]
fn a_sender_that_works_earns_little_more_than_its_receivers_fair_part_of_the_ceiling() {
    const COUNT: usize = 30 * MIB / LEN;
    let config = paced(Config::new(), MIB).loan_ceiling(24 * MIB);
    Job::new(3, &config).check_stderr(silent).run_world(|world| match world.rank() {
        0 => {
            world.recv((2, 0), &mut []).unwrap();
            let lent = world.accounts().unwrap().loaned.most as usize;
            assert!(lent < 14 * MIB, "{lent}");
            (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
        }
        1 => (0..COUNT).for_each(|n| {
            sleep(Duration::from_millis(if n % 20 == 0 { 1 } else { 0 }));
            SENDS[0](world, n);
        }),
        _ => {
            sleep(Duration::from_secs(1));
            world.send((0, 0), &[]).unwrap();
        }
    });
}

#[test]
fn a_receiver_that_computes_between_polls_is_lent_no_flood() {
    const COUNT: usize = 100 * MIB / LEN;
    for send in SENDS {
        Job::new(2, &paced(Config::new(), MIB)).check_stderr(silent).run_world(|world| {
            if world.rank() == 1 {
                (0..COUNT).for_each(|n| send(world, n));
                return world.send((0, 1), &[]).unwrap();
            }
            let (mut end, start) =
                (world.owned().irecv((1, 1), Vec::new()).unwrap(), Instant::now());
            while start.elapsed() < Duration::from_millis(500) {
                let before = rank::cpu_time();
                while rank::cpu_time() - before < Duration::from_micros(300) {}
                assert!(end.test().unwrap().is_none());
            }
            let lent = world.accounts().unwrap().loaned.most as usize;
            assert!((1..40 * MIB).contains(&lent), "{lent}");
            (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
            end.wait().unwrap();
        });
    }
}

#[test]
fn a_proved_cycle_is_lent_at_once_and_told_that_it_relies_on_buffering() {
    const COUNT: usize = 100 * MIB / LEN;
    let told = |stderr: &[String]| assert_eq!(stderr[0].matches("relies on buffering").count(), 1);
    let job = Job::new(2, &paced(Config::new(), MIB)).deadline(Duration::from_secs(50));
    job.check_stderr(told).run_world(|world| {
        if world.rank() == 1 {
            (0..COUNT).for_each(|n| SENDS[0](world, n));
            return world.send((0, 1), &[]).unwrap();
        }
        world.recv((1, 1), &mut []).unwrap();
        (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
    });
}

#[test]
fn a_rank_that_polls_lends_for_long_messages_only_after_the_stall_timeout() {
    const COUNT: usize = 100;
    for (stall, is_lent) in [(600_000, false), (100, true)] {
        let config = paced(Config::new(), 64 << 10).paced_limit(LEN - 1);
        Job::new(2, &config.stall_timeout(Duration::from_millis(stall))).run_world(|world| {
            if world.rank() == 1 {
                (0..COUNT).for_each(|n| SENDS[0](world, n));
                return world.send((0, 1), &[]).unwrap();
            }
            let start = Instant::now();
            while world.try_probe((1, 1)).unwrap().is_none()
                && (is_lent || start.elapsed().as_millis() < 300)
            {}
            assert_eq!(world.accounts().unwrap().loans > 0, is_lent);
            (0..COUNT).for_each(|n| expect(world, (1, 0), n, LEN));
            world.recv((1, 1), &mut []).unwrap();
        });
    }
}
