//! A rank that has closed or died fails what needs it, and nothing else.

use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shmfifo::message::{Endpoint, Pattern};
use shmfifo::{Config, Error, Result, WaitPolicy};

use crate::common::{Job, rank};
use crate::support::{LARGE, expect, local, payload, settle, start, strict};

/// Long enough for another rank to have gone to sleep. The tests hold if it has not.
const A_MOMENT: Duration = Duration::from_millis(50);

/// Rank 1 sends one message, then closes or dies. Rank 0's `call` must fail, and say which.
fn assert_told(call: fn(&Endpoint) -> Result<()>) {
    for dies in [false, true] {
        let job = Job::new(2, &strict());
        if dies { job.killed(1) } else { job }.run_world(|world| {
            if world.rank() == 1 {
                world.send((0, 9), &payload(0, 2500)).unwrap();
                sleep(A_MOMENT);
                return if dies {
                    rank::die()
                };
            }
            match dies {
                true => assert_fails!(call(world), Error::PeerDied { rank: 1, .. }),
                false => assert_fails!(call(world), Error::PeerClosed { rank: 1, .. }),
            }
            expect(world, (1, 9), 0, 2500);
        });
    }
}

#[test]
fn receives_and_probes_are_told_and_what_was_sent_still_arrives() {
    assert_told(|world| world.recv((1, 0), &mut []).map(drop));
    assert_told(|world| world.recv(Pattern::ANY.tag(0), &mut []).map(drop));
    assert_told(|world| world.probe((1, 0)).map(drop));
}

#[test]
fn sends_and_barriers_are_told() {
    assert_told(|world| world.send((1, 0), &payload(0, LARGE)));
    assert_told(|world| (0..).try_for_each(|_| world.send((1, 0), &[0; 2500])));
    assert_told(Endpoint::barrier);
}

#[test]
fn a_rank_that_only_tests_is_told() {
    assert_told(|world| {
        let mut receive = world.owned().irecv((1, 0), Vec::new())?;
        while receive.test()?.is_none() {}
        Ok(())
    });
}

#[test]
fn no_send_succeeds_once_its_receiver_is_known_to_be_gone() {
    assert_told(|world| {
        world.send((1, 0), b"there is credit and room for more")?;
        world.recv((1, 0), &mut []).unwrap_err();
        world.send((1, 0), b"lost")
    });
}

#[test]
fn a_scope_reports_a_failed_send_whenever_its_request_was_dropped() {
    assert_told(|world| world.scope(|scope| scope.issend((1, 0), &b"before"[..]).map(drop)));
    assert_told(|world| {
        world.scope(|scope| {
            let _send = scope.issend((1, 0), &b"dropped after it failed"[..])?;
            world.recv((1, 0), &mut []).unwrap_err();
            Ok(())
        })
    });
    assert_told(|world| {
        world.recv((1, 0), &mut []).unwrap_err();
        world.scope(|scope| scope.isend((1, 0), &b"started too late"[..]).map(drop))
    });
}

#[test]
fn closing_serves_healthy_ranks_before_it_reports_a_gone_one() {
    let config = Config::new().wait(WaitPolicy::Sleep);
    Job::new(3, &config).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 0 {
            [1, 2].into_iter().for_each(|dest| drop(start(&world, (dest, 0), 0, LARGE)));
            rank::post("started", 0);
            return assert_fails!(world.close(), Error::PeerClosed { rank: 1, .. });
        }
        rank::fetch("started");
        if rank == 2 {
            rank::wait_until_ended(1);
            sleep(A_MOMENT);
            expect(&world, (0, 0), 0, LARGE);
        }
    });
}

#[test]
fn a_message_left_with_a_sender_that_is_gone_fails_its_receive() {
    let [sender, receiver] = local(&Config::new());
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
        let sender = sender;
        let _send = start(&sender, (1, 0), 0, LARGE);
        panic!("the sender fails");
    }));
    assert!(unwound.is_err());
    settle(std::slice::from_ref(&receiver));
    assert_fails!(receiver.recv((0, 0), &mut vec![0; LARGE]), Error::PeerClosed { rank: 0, .. });
}

#[test]
fn a_rank_that_died_waiting_is_not_taken_for_part_of_a_deadlock() {
    // Rank 0 waits for 1, which waits for 2, which was waiting for 0.
    Job::new(3, &Config::new()).killed(2).run_world(|world| match world.rank() {
        0 => {
            sleep(A_MOMENT);
            kill(Pid::from_raw(rank::pid(2).cast_signed()), Signal::SIGKILL).unwrap();
            rank::wait_until_ended(2);
            world.recv((1, 0), &mut []).map(drop).unwrap();
        }
        1 => {
            assert_fails!(world.recv((2, 0), &mut []), Error::PeerDied { rank: 2, .. });
            world.send((0, 0), &[]).unwrap();
        }
        _ => panic!("{:?}", world.recv((0, 0), &mut [])),
    });
}

#[test]
fn a_death_that_leaves_a_receive_from_any_source_in_a_cycle_is_the_error() {
    let told = |stderr: &[String]| {
        let text = stderr.concat();
        assert!(text.contains("rank 2 (process") && !text.contains("deadlock"), "{stderr:?}");
    };
    Job::new(3, &Config::new()).killed(2).check_stderr(told).run_world(|world| {
        let from = [Pattern::ANY, Pattern::ANY.source(0)].get(world.rank()).copied();
        eprintln!("{}", world.recv(from.unwrap_or_else(|| rank::die()), &mut []).unwrap_err());
    });
}

#[test]
fn half_a_message_from_a_dead_rank_does_not_block_a_matched_probe() {
    // With the kernel copy, a send that cannot go whole would be announced instead.
    Job::new(3, &Config::new().free_list_limit(1).kernel_copy(false)).killed(2).run_world(
        |world| match world.rank() {
            0 => {
                rank::fetch("begun");
                world.probe((2, 0)).unwrap();
                rank::post("probed", 0);
                rank::wait_until_ended(2);
                assert_eq!(world.claim(Pattern::ANY).unwrap().status().rank, 1);
                rank::post("claimed", 0);
            }
            1 => {
                rank::fetch("probed");
                world.send((0, 0), &[]).unwrap();
                rank::fetch("claimed");
            }
            _ => {
                let _send = start(world, (0, 0), 0, 40_000);
                rank::post("begun", 0);
                rank::fetch("probed");
                rank::die();
            }
        },
    );
}

#[test]
fn a_dropped_send_that_fails_is_not_blamed_on_a_scope() {
    let [world, other] = local(&strict());
    drop(start(&world, (1, 0), 0, LARGE));
    other.close().unwrap();
    while world.peer_accounts(1).unwrap().send_buffers.now > 0 {
        world.progress().unwrap();
    }
    world.scope(|_| Ok::<_, Error>(())).unwrap();
    assert!(matches!(world.close(), Err(Error::PeerClosed { rank: 1, .. })));
}
