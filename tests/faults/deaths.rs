//! A death is reported to those who need the rank, and a pause is not a death.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shmfifo::message::{Endpoint, Operator, Pattern, SharedEndpoint};
use shmfifo::{Config, Error, Result, WaitPolicy};

use crate::common::traffic::{LARGEST, Peer, SIZES};
use crate::common::{Job, rank};
use crate::layers::{Layer, PATIENCE, noise};
use crate::{assert_fails, on_both_layers, relay, size};

const LARGE: usize = 4 << 20;

/// Repeats `attempt`, far too seldom for any count of polls to matter, until it fails.
fn slowly<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        attempt()?;
        sleep(Duration::from_millis(50));
    }
    Ok(())
}

#[test]
fn a_death_between_reserve_and_commit_loses_only_that_send() {
    for len in [8, 500, LARGEST] {
        let config = Config::new();
        Job::new(2, &config).killed(1).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            if rank == 1 {
                SIZES.into_iter().for_each(|len| peer.send_blocking(0, len));
                peer.endpoint.reserve(0, len).unwrap().write(|bytes| {
                    bytes.fill(0xff);
                    rank::die()
                });
            }
            rank::wait_until_ended(1);
            assert_fails!(
                peer.send_within(1, 8, None).and(peer.flush(None)),
                Error::PeerDied { rank: 1, .. }
            );
            while peer.poll().unwrap() > 0 {}
            assert_eq!(peer.received[1], SIZES.len() as u64);
        });
    }
}

#[test]
fn a_dead_ranks_fragments_come_back_to_serve_the_others() {
    let config = Config::new().pool_size(4 * LARGEST);
    Job::new(3, &config).killed(1).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        match rank {
            0 => {
                peer.try_send(1, LARGEST).unwrap();
                assert_eq!(peer.endpoint.usage().fragments_held, 1);
                rank::post("held", 0);
                while peer.endpoint.usage().fragments_held > 0 {
                    sleep(Duration::from_millis(20));
                }
                (0..100).for_each(|_| peer.send_blocking(2, LARGEST));
                assert_fails!(peer.flush(None), Error::PeerDied { rank: 1, .. });
            }
            1 => {
                rank::fetch("held");
                rank::die()
            }
            _ => peer.receive(0, 100),
        }
    });
}

#[test]
fn every_kind_of_wait_names_a_rank_that_was_killed_in_its_sleep() {
    type Attempt = fn(&Endpoint) -> Result<()>;
    let waits: [(&str, Attempt); 9] = [
        ("recv", |world| world.recv((0, 0), &mut []).map(drop)),
        ("probe", |world| world.probe((0, 0)).map(drop)),
        ("ssend", |world| world.ssend((0, 0), b"unmatched")),
        ("large send", |world| world.send((0, 0), &vec![0; LARGE])),
        ("sends beyond the budget", |world| {
            std::iter::repeat(()).try_for_each(|()| world.send((0, 0), &[0; 20_000]))
        }),
        ("slow test", |world| {
            let mut receive = world.owned().irecv((0, 0), vec![])?;
            slowly(|| receive.test())
        }),
        ("slow progress", |world| {
            let mut send = world.owned().issend((0, 0), vec![])?;
            slowly(|| world.progress().and(send.check()))
        }),
        ("slow probe", |world| slowly(|| world.try_probe((0, 0)))),
        ("slow probe after progress", |world| {
            slowly(|| world.progress().and(world.try_probe((0, 0))))
        }),
    ];
    // A job for each, because one rank's discovery would tell the others.
    for (name, wait) in waits {
        let config = Config::new();
        Job::new(3, &config).killed(0).check_stderr(relay).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
            match rank {
                0 => panic!("nothing was sent: {:?}", world.recv((2, 9), &mut [])),
                1 => {
                    let result = wait(&world);
                    let took = Duration::from_millis(now().saturating_sub(rank::fetch("killed")));
                    eprintln!("{name} noticed a death after {took:?}");
                    assert_fails!(result, Error::PeerDied { rank: 0, .. }, "rank 0");
                    assert!(took < PATIENCE / 2);
                    rank::post("noticed", 0);
                    world.ssend((2, 0), b"carry on").unwrap();
                }
                _ => {
                    sleep(Duration::from_millis(30));
                    rank::post("killed", now());
                    kill(Pid::from_raw(rank::pid(0).cast_signed()), Signal::SIGKILL).unwrap();
                    rank::fetch("noticed");
                    assert_eq!(world.recv((1, 0), &mut [0; 8]).unwrap().len, 8);
                }
            }
        });
    }
}

#[test]
fn a_death_at_either_end_of_a_rendezvous_fails_the_other() {
    for (kernel_copy, victim) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let config = Config::new().kernel_copy(kernel_copy).free_list_limit(8);
        Job::new(2, &config).killed(victim).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            let mut request = if rank == 0 {
                let mut send = world.owned().isend((1, 0), noise(0, LARGE)).unwrap();
                if !kernel_copy {
                    rank::fetch("matched");
                    assert_eq!(send.test().unwrap(), None);
                }
                rank::post("sent", 0);
                send
            } else {
                world.probe((0, 0)).unwrap();
                // The kernel copy could finish in one step, so there the death comes first.
                match (kernel_copy, victim) {
                    (true, 0) => rank::wait_until_ended(0),
                    (true, _) => rank::die(),
                    _ => {}
                }
                let receive = world.owned().irecv((0, 0), vec![0; LARGE]).unwrap();
                world.progress().unwrap();
                rank::post("matched", 0);
                rank::fetch("sent");
                receive
            };
            if rank == victim {
                rank::die();
            }
            assert_fails!(
                request.wait(),
                Error::PeerDied { rank: 0 | 1, .. },
                &format!("rank {victim}")
            );
            assert_eq!(world.accounts().unwrap().pool.fragments_held, 0);
        });
    }
}

#[test]
fn a_dead_ranks_messages_are_delivered_and_its_budget_comes_back() {
    let config = Config::new().budget(1 << 20);
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 1 {
            (0..20).for_each(|n| world.send((0, 0), &noise(n, n * 200)).unwrap());
            rank::die();
        }
        assert_fails!(world.recv((1, 1), &mut []), Error::PeerDied { rank: 1, .. });
        assert!(world.accounts().unwrap().unexpected.now > 0);
        let mut buffer = [0; 4000];
        for n in 0..20 {
            let len = world.recv((1, 0), &mut buffer).unwrap().len;
            assert_eq!(buffer[..len], noise(n, n * 200));
        }
        assert_fails!(world.recv(Pattern::ANY, &mut []), Error::PeerDied { rank: 1, .. });
        assert_eq!(world.accounts().unwrap().unexpected.now, 0);
        assert_eq!(world.peer_accounts(1).unwrap().share, 0);
    });
}

#[test]
fn a_death_fails_every_survivors_barrier_and_all_later_ones() {
    for wait in [WaitPolicy::Adaptive, WaitPolicy::Spin] {
        let config = Config::new().wait(wait);
        Job::new(6, &config).killed(3).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            world.barrier().unwrap();
            rank::post(&format!("passed {rank}"), 0);
            if rank == 3 {
                (0..6).for_each(|rank| _ = rank::fetch(&format!("passed {rank}")));
                rank::die();
            }
            for _ in 0..3 {
                assert_fails!(world.barrier(), Error::PeerDied { rank: 3, .. });
            }
        });
    }
}

/// The long blocks are messages, which the survivors have to take back from each other.
#[test]
fn a_death_fails_every_survivors_collective_and_leaves_them_able_to_talk() {
    for (len, kind) in [8, 200_000].into_iter().flat_map(|len| (0..4).map(move |kind| (len, kind)))
    {
        let config = Config::new();
        Job::new(3, &config).killed(2).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            if rank == 2 {
                rank::fetch("started");
                sleep(Duration::from_millis(30));
                rank::die();
            }
            let hear = || {
                let mut word = [0; 8];
                world.recv((1 - rank, 0), &mut word).unwrap();
                assert!(word[..] == noise(1 - rank, 8));
            };
            // Rank 1 joins only once rank 0 has given up.
            if rank == 0 {
                rank::post("started", 0)
            } else {
                hear()
            }
            let group = world.group(1, 0..3).unwrap();
            let (all, mut one, mut many) =
                (world.typed::<u8>().among(&group), vec![1u8; len], vec![2u8; 3 * len]);
            let result = match kind {
                0 => all.allreduce(Operator::Max, &mut many),
                1 => all.allgather(&one, &mut many),
                2 => all.alltoall(&many.clone(), &mut many),
                _ => all.reduce_scatter(Operator::Max, &many, &mut one),
            };
            assert_fails!(result, Error::PeerDied { rank: 2, .. });
            world.send((1 - rank, 0), &noise(rank, 8)).unwrap();
            if rank == 0 {
                hear();
            }
        });
    }
}

#[test]
fn every_thread_that_waits_for_a_dead_rank_is_told() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
        if rank == 1 {
            sleep(Duration::from_millis(30));
            rank::die();
        }
        std::thread::scope(|threads| {
            for tag in 0..3 {
                threads.spawn(move || {
                    assert_fails!(world.recv((1, tag), &mut []), Error::PeerDied { rank: 1, .. });
                });
            }
        });
    });
}

fn a_stopped_rank_is_never_declared_dead<L: Layer>() {
    let (config, pause) = (Config::new().free_list_limit(4), size(1, 60));
    Job::new(3, &config).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        match rank {
            0 => {
                rank::wait_until_stopped(1);
                layer.put(2, b"meanwhile").unwrap();
                (0..20).for_each(|n| layer.put(1, &noise(n, L::LARGE)).unwrap());
                assert_eq!(layer.take().unwrap(), (1, b"alive".to_vec()));
            }
            1 => {
                rank::stop();
                (0..20).for_each(|n| assert!(layer.take().unwrap() == (0, noise(n, L::LARGE))));
                layer.put(0, b"alive").unwrap();
            }
            _ => {
                assert_eq!(layer.take().unwrap(), (0, b"meanwhile".to_vec()));
                sleep(Duration::from_secs(pause));
                rank::resume(1);
            }
        }
    });
}

on_both_layers!(a_stopped_rank_is_never_declared_dead);

#[test]
fn the_attach_timeout_names_the_ranks_that_never_came() {
    let config = Config::new().attach_timeout(Duration::from_millis(50));
    Job::new(3, &config).only(&[1]).run(|segment, rank| {
        let attached = Endpoint::attach(segment, rank, &config);
        assert_fails!(attached, Error::Timeout { .. }, "[0, 2]", "SHMFIFO_ATTACH_TIMEOUT");
    });
}
