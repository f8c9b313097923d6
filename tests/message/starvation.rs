//! Running out of memory is an error that loses nothing, and never an abort.

use fastrand::Rng;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use shmfifo::message::{Endpoint, Pattern, Request};
use shmfifo::{Config, Error, Result};

use crate::allocator::starved;
use crate::common::{Job, rank};
use crate::reference::{configs, random_len};
use crate::support::{MIB, expect, is_payload, local, payload, process_size, settle, strict};

fn unless_out_of_memory<T>(result: Result<T>) -> Option<T> {
    (!matches!(result, Err(Error::OutOfMemory { .. }))).then(|| result.unwrap())
}

#[test]
fn calls_that_fail_for_memory_can_be_repeated_with_nothing_lost() {
    const COUNT: usize = 1500;
    for (config, seed) in configs().zip(0..) {
        let (worlds, mut random) = (local::<2>(&config), Rng::with_seed(seed));
        let sent: Vec<_> = (0..COUNT).map(|n| payload(n, random_len(&mut random))).collect();
        let (mut sends, mut receives) = (Vec::with_capacity(COUNT), Vec::with_capacity(COUNT));
        let mut refusals = 0;
        while receives.len() < COUNT {
            // The last of each hundred is wanted first.
            let (next, wanted) =
                (sends.len(), receives.len() / 100 * 100 + 99 - receives.len() % 100);
            let (choice, is_starved) = (random.u8(..8), random.u8(..10) > 0);
            let buffer = sent.get(next).filter(|_| choice < 3).unwrap_or(&sent[wanted]).clone();
            let room = vec![0; buffer.len()];
            let call = || match choice {
                0..3 if next < COUNT => {
                    worlds[0].owned().isend((1, next as u32), buffer).map(|send| sends.push(send))
                }
                3 => worlds[1].owned().irecv((0, wanted as u32), room).map(|r| receives.push(r)),
                4 => worlds[1].try_probe(Pattern::ANY.tag(next as u32)).map(drop),
                _ => worlds[usize::from(choice % 2)].progress().map(drop),
            };
            let result = if is_starved { starved(call) } else { call() };
            refusals += usize::from(unless_out_of_memory(result).is_none());
        }
        settle(&worlds);
        assert!(refusals > 0);
        for (status, bytes) in receives.into_iter().map(|receive| receive.into_vec().unwrap()) {
            assert!(bytes == sent[status.tag as usize], "{status:?}");
        }
    }
}

/// Starts many synchronous sends from rank 0, which rank 1 hears of through a lane of one slot.
fn announce(worlds: &[Endpoint; 2]) -> Vec<Request<'_>> {
    let start = |n| worlds[0].owned().issend((1, 0), payload(n, 8)).unwrap();
    let sends = (0..2000).map(start).collect();
    settle(worlds);
    sends
}

#[test]
fn sends_can_all_be_cancelled_with_no_memory() {
    let worlds = local(&Config::new().free_list_limit(1));
    let mut sends = announce(&worlds);
    let cancel_all = |_| {
        sends.iter_mut().for_each(Request::cancel);
        for _ in 0..200 {
            worlds.iter().for_each(|world| _ = unless_out_of_memory(world.progress()));
        }
        sends.iter_mut().all(|send| matches!(send.check(), Err(Error::Cancelled)))
    };
    assert!(starved(|| (0..2000).any(cancel_all)));
}

#[test]
fn claimed_messages_can_be_received_or_dropped_with_no_memory() {
    let worlds = local(&Config::new().free_list_limit(1));
    let mut sends = announce(&worlds);
    let claim = |_| (worlds[1].claim((0, 0)).unwrap(), vec![0; 8]);
    let (claims, mut receives): (Vec<_>, _) =
        (sends.iter().map(claim).collect(), Vec::with_capacity(sends.len()));
    starved(|| {
        for (message, room) in claims.into_iter().step_by(2) {
            receives.push(worlds[1].owned().irecv_claimed(message, room).unwrap());
        }
    });
    settle(&worlds);
    Request::wait_all(&mut sends).unwrap();
    for (n, receive) in receives.into_iter().enumerate() {
        assert_eq!(receive.into_vec().unwrap().1, payload(2 * n, 8));
    }
}

#[test]
fn a_burst_under_an_address_space_limit_fails_cleanly_and_then_finishes() {
    const COUNT: usize = 20_000;
    let config = strict().budget(256 * MIB);
    // With one arena, every allocation is of new address space.
    Job::new(2, &config).env("MALLOC_ARENA_MAX", "1").run_world(|world| {
        if world.rank() == 1 {
            return (0..COUNT).for_each(|n| world.send((0, 0), &payload(n, 2500)).unwrap());
        }
        let (mut buffer, (_, most)) = (payload(0, 2500), getrlimit(Resource::RLIMIT_AS).unwrap());
        setrlimit(Resource::RLIMIT_AS, (process_size("VmSize") + 4 * MIB) as u64, most).unwrap();
        while unless_out_of_memory(world.progress()).is_some() {}
        for n in 0..COUNT / 2 {
            while unless_out_of_memory(world.recv((1, 0), &mut buffer)).is_none() {}
            assert!(is_payload(&buffer, n));
            unless_out_of_memory(world.progress());
        }
        setrlimit(Resource::RLIMIT_AS, most, most).unwrap();
        (COUNT / 2..COUNT).for_each(|n| expect(world, (1, 0), n, 2500));
    });
}

#[test]
fn a_barrier_that_failed_counts_once_when_it_is_repeated() {
    Job::new(2, &Config::new()).run_world(|world| {
        world.barrier().unwrap();
        if world.rank() == 1 {
            rank::fetch("ready");
            world.send((0, 0), &payload(0, 2500)).unwrap();
            rank::fetch("failed");
            (0..2).for_each(|_| world.barrier().unwrap());
            return assert!(rank::directory().join("entering the last").is_symlink());
        }
        rank::post("ready", 0);
        assert_fails!(starved(|| world.barrier()), Error::OutOfMemory { .. });
        rank::post("failed", 0);
        world.barrier().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        rank::post("entering the last", 0);
        world.barrier().unwrap();
        expect(world, (1, 0), 0, 2500);
    });
}

#[test]
fn a_scope_that_fails_for_memory_still_ends() {
    Job::new(2, &Config::new()).run_world(|world| {
        let (other, bytes) = (1 - world.rank(), payload(0, 2500));
        let result = world.scope(|scope| {
            let _send = scope.issend((other, 1), &bytes[..])?;
            rank::post(&format!("announced {}", world.rank()), 0);
            rank::fetch(&format!("announced {other}"));
            starved(|| (0..).try_for_each(|_| scope.isend((other, 0), &bytes[..]).map(drop)))
        });
        assert_fails!(result, Error::OutOfMemory { .. });
        world.barrier().unwrap();
        assert_eq!(world.peer_accounts(other).unwrap().send_buffers.now, 0);
    });
}

#[test]
fn ranks_that_are_all_out_of_address_space_still_get_their_buffers_back() {
    const AHEAD: usize = 60;
    Job::new(2, &Config::new()).env("MALLOC_ARENA_MAX", "1").run_world(|world| {
        let (me, other, bytes) = (world.rank(), 1 - world.rank(), payload(0, 2500));
        let meet = |name: &str| {
            rank::post(&format!("{name} {me}"), 0);
            rank::fetch(&format!("{name} {other}"));
        };
        let (_, most) = getrlimit(Resource::RLIMIT_AS).unwrap();
        let result = world.scope(|scope| {
            let _send = scope.issend((other, 1), &bytes[..])?;
            meet("announced");
            // Neither reads these, so the news of the cancelled send will be behind them.
            (0..AHEAD).try_for_each(|n| world.try_send((other, 0), &payload(n, 2500)))?;
            meet("sent");
            setrlimit(Resource::RLIMIT_AS, process_size("VmSize") as u64, most).unwrap();
            (0..).try_for_each(|_| world.progress().map(drop))
        });
        setrlimit(Resource::RLIMIT_AS, most, most).unwrap();
        assert_fails!(result, Error::OutOfMemory { .. });
        (0..AHEAD).for_each(|n| expect(world, (other, 0), n, 2500));
        world.barrier().unwrap();
    });
}

#[test]
fn a_failed_scope_cancels_every_send_though_it_has_no_memory_to_queue_the_news() {
    const SENDS: usize = 2000;
    Job::new(2, &Config::new().free_list_limit(1)).run_world(|world| {
        let await_unexpected = |count| {
            while world.accounts().unwrap().unexpected_messages != count {
                if !world.progress().unwrap() {
                    std::thread::yield_now();
                }
            }
        };
        if world.rank() == 1 {
            await_unexpected(SENDS);
            world.send((0, 0), &[]).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(100));
            return await_unexpected(0);
        }
        let failed = world.scope(|scope| {
            (0..SENDS).try_for_each(|_| scope.issend((1, 0), &b""[..]).map(drop))?;
            world.recv((1, 0), &mut [])?;
            crate::allocator::refuse(true);
            Err::<(), _>(Error::Cancelled)
        });
        crate::allocator::refuse(false);
        assert_fails!(failed, Error::Cancelled);
    });
}
