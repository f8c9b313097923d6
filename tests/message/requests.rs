//! Waiting for requests, abandoning them, and the barrier.

use std::panic::{AssertUnwindSafe, catch_unwind};

use shmfifo::message::{Address, Pattern, Request};
use shmfifo::{Config, Error, Result};

use crate::common::{Job, rank};
use crate::support::{ENVELOPE, LARGE, expect, is_payload, local, payload, settle, start, strict};

#[test]
fn wait_any_reports_each_request_once_as_it_ends() {
    let [sender, receiver] = local(&Config::new());
    let mut receives = [0, 1, 2].map(|tag| receiver.owned().irecv((0, tag), vec![0; 8]).unwrap());
    for tag in [2, 0, 1] {
        sender.send((1, tag as u32), &payload(tag, 8)).unwrap();
        assert_eq!(Request::wait_any(&mut receives).unwrap(), Some(tag));
    }
    assert_eq!(Request::wait_any(&mut receives).unwrap(), None);
    assert_eq!(receives.map(|r| r.into_vec().unwrap().1), [0, 1, 2].map(|tag| payload(tag, 8)));
}

#[test]
fn wait_all_ends_every_request_and_returns_the_first_error() {
    let [sender, receiver] = local(&Config::new());
    let mut receives =
        [8, 4, 2, 8].map(|room| receiver.owned().irecv((0, 0), vec![0; room]).unwrap());
    (0..4).for_each(|n| sender.send((1, 0), &payload(n, 8)).unwrap());
    assert_fails!(Request::wait_all(&mut receives), Error::Truncated { room: 4, .. });
    assert_eq!(receives[3].buffer().unwrap(), payload(3, 8));
}

#[test]
fn a_request_outlives_a_deadlock_that_its_wait_reported() {
    let [world] = local(&Config::new());
    let mut receive = [world.owned().irecv((0, 0), vec![0; 8]).unwrap()];
    assert_fails!(Request::wait_any(&mut receive), Error::Deadlock(_));
    world.send((0, 0), &payload(0, 8)).unwrap();
    assert_eq!(receive[0].wait().unwrap().len, 8);
}

#[test]
fn a_bad_rank_tag_or_context_is_refused() {
    let [world] = local(&Config::new());
    assert_fails!(world.send((1, 0), &[]), Error::NoSuchRank { rank: 1, ranks: 1, .. });
    assert_fails!(world.try_probe((0, u32::MAX)), Error::Argument { .. }, "tag");
    assert_fails!(world.send(Address::new(0, 0).context(u32::MAX), &[]), Error::Argument { .. });
}

#[test]
fn dropped_and_forgotten_sends_are_finished_by_close() {
    for config in [strict(), strict().budget(0)] {
        Job::new(2, &config).run_world(|world| {
            for (n, len) in [8, LARGE, LARGE, 2500].into_iter().enumerate() {
                match world.rank() {
                    0 if n % 2 == 0 => drop(start(world, (1, 0), n, len)),
                    0 => std::mem::forget(start(world, (1, 0), n, len)),
                    _ => expect(world, (0, 0), n, len),
                }
            }
        });
    }
}

#[test]
fn a_dropped_receive_keeps_its_vector_until_its_message_has_come_and_then_passes_that_on() {
    let worlds = local::<2>(&Config::new());
    let post = || worlds[1].owned().irecv((0, 0), vec![0; LARGE]).unwrap();
    drop(post());
    let mut sends = [0, 1].map(|n| start(&worlds[0], (1, 0), n, LARGE));
    settle(&worlds);
    drop(post());
    // This would get the dropped receive's memory, were that freed.
    let (bystander, receives) = (vec![7; LARGE], [post(), post()]);
    settle(&worlds);
    Request::wait_all(&mut sends).unwrap();
    assert!(
        receives.map(|receive| receive.into_vec().unwrap().1) == [0, 1].map(|n| payload(n, LARGE))
    );
    assert!(bystander == vec![7; LARGE]);
}

#[test]
fn dropping_a_claimed_message_frees_its_sender() {
    let worlds = local::<2>(&Config::new());
    let mut send = start(&worlds[0], (1, 0), 0, LARGE);
    drop(worlds[1].claim(Pattern::ANY).unwrap());
    settle(&worlds);
    assert!(send.check().unwrap().is_some());
    assert_eq!(worlds[1].try_probe(Pattern::ANY).unwrap(), None);
}

#[test]
fn a_scope_that_panics_cancels_what_it_can_and_waits_for_the_rest() {
    Job::new(2, &Config::new()).run_world(|world| {
        if world.rank() == 1 {
            world.send((0, 0), &payload(0, LARGE)).unwrap();
            world.barrier().unwrap();
            assert_eq!(world.try_probe(Pattern::ANY).unwrap(), None);
            return world.send((0, 1), &payload(1, 8)).unwrap();
        }
        let (outgoing, mut matched, mut unmatched) = (payload(2, LARGE), vec![0; LARGE], [0; 8]);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            world.scope(|scope| -> Result<()> {
                world.probe((1, 0))?;
                std::mem::forget(scope.irecv((1, 0), &mut matched[..])?);
                std::mem::forget(scope.irecv((1, 1), &mut unmatched[..])?);
                std::mem::forget(scope.isend((1, 2), &outgoing[..])?);
                panic!("the body fails")
            })
        }));
        assert!(unwound.is_err() && is_payload(&matched, 0));
        world.barrier().unwrap();
        expect(world, (1, 1), 1, 8);
        assert_eq!(unmatched, [0; 8]);
    });
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered_even_behind_a_backlog() {
    for (ranks, budget) in [(1, 0), (2, 0), (3, 1000), (5, 0), (8, 1 << 20)] {
        Job::new(ranks, &strict().budget(budget)).run_world(|world| {
            let me = world.rank();
            let _sends: Vec<_> =
                (0..100).map(|n| start(world, ((me + 1) % ranks, 0), n, 100)).collect();
            for round in 0..30 {
                let name = |rank| format!("rank {rank} in round {round}");
                rank::post(&name(me), 0);
                world.barrier().unwrap();
                assert!((0..ranks).all(|rank| rank::directory().join(name(rank)).is_symlink()));
            }
            (0..100).for_each(|n| expect(world, ((me + ranks - 1) % ranks, 0), n, 100));
        });
    }
}

#[test]
fn waiting_for_any_request_of_two_endpoints_is_refused() {
    let worlds = local::<2>(&strict());
    let mut receives = worlds.each_ref().map(|world| world.owned().irecv((0, 0), vec![]).unwrap());
    assert_fails!(Request::wait_any(&mut receives), Error::Argument { .. }, "different endpoints");
}

#[test]
fn try_send_buffers_within_the_budget_or_sends_nothing() {
    let budget = 16 << 10;
    let [sender, receiver] = local(&strict().budget(budget));
    assert_fails!(sender.try_send((2, 0), &[]), Error::NoSuchRank { rank: 2, ranks: 2, .. });
    assert_fails!(sender.try_send((1, 0), &payload(0, LARGE)), Error::Full { rank: 1, .. });
    // The lane has room for more than the budget allows.
    let accepted = |&n: &usize| sender.try_send((1, 0), &payload(n, 8)).is_ok();
    let sent = (0..1000).take_while(accepted).count();
    assert!((2..=budget / (8 + ENVELOPE)).contains(&sent), "{sent}");
    assert_fails!(sender.try_send((1, 0), &[0; 8]), Error::Full { rank: 1, .. });
    (0..sent).for_each(|n| expect(&receiver, (0, 0), n, 8));
    assert!(receiver.try_probe(Pattern::ANY).unwrap().is_none());
}

#[test]
fn try_send_alone_carries_any_number_of_short_messages_to_a_rank_that_keeps_up() {
    let [sender, receiver] = local(&strict().budget(64 << 10));
    for (n, len) in [0, 8, 500, 4096].into_iter().cycle().take(1000).enumerate() {
        sender.try_send((1, 0), &payload(n, len)).unwrap();
        expect(&receiver, (0, 0), n, len);
    }
    receiver.close().unwrap();
    let refusal = (0..1000).find_map(|_| sender.try_send((1, 0), &[]).err());
    assert!(matches!(refusal, Some(Error::PeerClosed { rank: 1, .. })), "{refusal:?}");
}

#[test]
fn try_send_does_not_overtake_a_send_that_is_queued() {
    let worlds = local::<2>(&strict().free_list_limit(4));
    let [sender, receiver] = &worlds;
    let queued = Vec::from_iter((0..20).map(|n| start(sender, (1, 0), n, 8)));
    // This makes room in the lane, which the sender has not yet used.
    (0..4).for_each(|n| expect(receiver, (0, 0), n, 8));
    let count = queued.len() + usize::from(sender.try_send((1, 0), &payload(20, 8)).is_ok());
    settle(&worlds);
    (4..count).for_each(|n| expect(receiver, (0, 0), n, 8));
}
