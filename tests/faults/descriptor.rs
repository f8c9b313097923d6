//! The descriptor that `watch` arms is ready for a message, for room and for a death.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use shmfifo::message::{Endpoint, Request};
use shmfifo::{Config, Error, Result, Segment};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::common::traffic::Peer;
use crate::common::{Job, rank, seccomp};
use crate::layers::{Layer, PATIENCE, is_readable};
use crate::{assert_fails, on_both_layers};

const MOMENT: Duration = Duration::from_millis(20);

fn await_ready(descriptor: Result<BorrowedFd<'_>>) {
    assert!(is_readable(descriptor.unwrap(), PATIENCE), "the descriptor never became ready");
}

fn epoll_sees_each_message_and_nothing_in_between<L: Layer>() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        if rank == 1 {
            for n in 0..3 {
                rank::fetch(&format!("quiet {n}"));
                layer.put(0, &[n]).unwrap();
            }
            rank::fetch("done");
            return;
        }
        let epoll = Epoll::new(EpollCreateFlags::empty()).unwrap();
        let edge = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0);
        epoll.add(layer.descriptor().unwrap(), edge).unwrap();
        for n in 0..3 {
            let settles = (0..10).any(|_| !is_readable(layer.descriptor().unwrap(), MOMENT));
            assert!(settles, "the descriptor is always ready");
            rank::post(&format!("quiet {n}"), 0);
            let timeout = EpollTimeout::try_from(PATIENCE).unwrap();
            let arrival = loop {
                assert_eq!(epoll.wait(&mut [EpollEvent::empty()], timeout), Ok(1));
                match layer.try_take().unwrap() {
                    Some(arrival) => break arrival,
                    None => _ = layer.descriptor().unwrap(),
                }
            };
            assert_eq!(arrival, (1, vec![n]));
        }
        rank::post("done", 0);
    });
}

fn only_a_rank_that_watches_has_a_thread_for_it<L: Layer>() {
    let config = Config::new();
    Job::new(1, &config).run(|segment, rank| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let mut layer = L::join(segment, rank, &config);
        assert_eq!(threads(), before);
        (0..3).for_each(|_| _ = layer.descriptor().unwrap());
        assert_eq!(threads(), before + 1);
    });
}

fn arming_again_does_not_hide_a_death_that_came_after_the_last_look<L: Layer>() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        if rank == 1 {
            rank::fetch("looked");
            rank::die();
        }
        let descriptor = layer.descriptor().unwrap().try_clone_to_owned().unwrap();
        assert_eq!(layer.try_take().unwrap(), None);
        rank::post("looked", 0);
        await_ready(Ok(descriptor.as_fd()));
        await_ready(layer.descriptor());
    });
}

fn a_watch_that_rests_on_a_heavy_fence_ends_even_if_the_kernel_skips_it<L: Layer>() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        if rank == 1 {
            (0..500).for_each(|_| layer.put(0, &[]).unwrap());
            rank::post("sent", 0);
            rank::fetch("done");
            return;
        }
        rank::fetch("sent");
        (0..500).for_each(|_| _ = layer.take().unwrap());
        // SAFETY: the call takes no pointers.
        let had_heavy_fences = unsafe { libc::syscall(libc::SYS_membarrier, 0, 0, 0) } > 0;
        seccomp::forbid(libc::SYS_membarrier);
        assert!(!had_heavy_fences || is_readable(layer.descriptor().unwrap(), PATIENCE));
        let settles = (0..10).any(|_| !is_readable(layer.descriptor().unwrap(), 25 * MOMENT));
        assert!(settles, "the descriptor is always ready");
        rank::post("done", 0);
    });
}

on_both_layers!(
    a_watch_that_rests_on_a_heavy_fence_ends_even_if_the_kernel_skips_it,
    epoll_sees_each_message_and_nothing_in_between,
    only_a_rank_that_watches_has_a_thread_for_it,
    arming_again_does_not_hide_a_death_that_came_after_the_last_look,
);

#[test]
fn a_full_lane_is_ready_when_it_has_room_and_when_its_reader_dies() {
    let config = Config::new().free_list_limit(4);
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 1 {
            peer.receive(0, 200);
            rank::die();
        }
        let error = loop {
            match peer.try_send(1, 8) {
                Ok(()) => {}
                Err(Error::Full { .. }) => await_ready(peer.endpoint.watch()),
                failed => break failed,
            }
        };
        assert_fails!(error, Error::PeerDied { rank: 1, .. });
        assert!(peer.sent[1] >= 200);
    });
}

#[test]
fn sends_that_wait_for_room_credit_or_a_dead_rank_end_in_an_event_loop() {
    let config = Config::new().free_list_limit(4).budget(10_000).kernel_copy(false);
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        let lengths = [8, 3000, 3000, 3000, 500_000].repeat(10);
        if rank == 1 {
            let mut buffer = vec![0; 500_000];
            for len in lengths {
                assert_eq!(world.recv((0, 0), &mut buffer).unwrap().len, len);
            }
            rank::fetch("sent");
            rank::die();
        }
        let send = |len| {
            let mut send = world.owned().isend((1, 0), vec![0; len])?;
            while send.test()?.is_none() {
                await_ready(world.watch());
            }
            Ok(())
        };
        lengths.into_iter().try_for_each(send).unwrap();
        rank::post("sent", 0);
        assert_fails!(send(500_000), Error::PeerDied { rank: 1, .. });
    });
}

#[test]
fn a_probe_in_an_event_loop_learns_of_a_death() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 1 {
            rank::fetch("watching");
            rank::die();
        }
        world.watch().unwrap();
        rank::post("watching", 0);
        while let Ok(None) = world.try_probe((1, 0)) {
            await_ready(world.watch());
        }
        assert_fails!(world.try_probe((1, 0)), Error::PeerDied { rank: 1, .. });
    });
}

#[test]
fn a_request_that_ends_while_another_is_tested_makes_the_descriptor_ready() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 1 {
            rank::fetch("tested");
            world.send((0, 0), &[]).unwrap();
            rank::post("sent", 0);
            rank::fetch("done");
            return;
        }
        let [mut first, mut second] =
            [0, 1].map(|tag| world.owned().irecv((1, tag), vec![]).unwrap());
        assert_eq!(first.test().unwrap(), None);
        rank::post("tested", 0);
        rank::fetch("sent");
        assert_eq!(second.test().unwrap(), None);
        await_ready(world.watch());
        assert!(first.test().unwrap().is_some());
        rank::post("done", 0);
    });
}

/// Runs `body` in a process of its own, under the watchdog.
fn watched(body: impl FnOnce()) {
    Job::new(1, &Config::new()).deadline(3 * PATIENCE).run_without_segment(|_| body());
}

/// Ranks 0 and 1 of a new segment, so that one thread decides the order of their steps.
fn both_ranks() -> (Endpoint, Endpoint) {
    let config = Config::new();
    let segment = Segment::create_unnamed(2, &config).unwrap();
    let attach = |rank| Endpoint::attach(&segment, rank, &config).unwrap();
    std::thread::scope(|threads| {
        let peer = threads.spawn(|| attach(1));
        (attach(0), peer.join().unwrap())
    })
}

#[track_caller]
fn await_quiet(world: &Endpoint) {
    let settles = (0..10).any(|_| !is_readable(world.watch().unwrap(), MOMENT));
    assert!(settles, "the descriptor is always ready");
}

/// Starts sends to rank 1, which is not reading, and returns the first that finds no room.
fn overflow(world: &Endpoint) -> Request<'_> {
    let mut sends = (0..10_000).map(|_| world.owned().isend((1, 9), vec![0; 8]).unwrap());
    sends.find_map(|mut send| send.check().unwrap().is_none().then_some(send)).unwrap()
}

/// What an event loop has looked for in vain.
#[derive(Clone, Copy)]
enum Awaited {
    EndOfReceive,
    EndOfSend,
    Message,
}

/// A call by rank 0. It is also given rank 1, and a receive from there with tag 2.
type Call = fn(&Endpoint, &mut Endpoint, &mut Request<'_>) -> Result<()>;

/// Calls that may move messages other than their own.
const OTHER_CALLS: [(&str, Call); 14] = [
    ("send", |world, peer, _| {
        std::thread::scope(|threads| {
            threads.spawn(move || peer.recv((0, 1), &mut vec![0; 100_000]).unwrap());
            world.send((1, 1), &vec![0; 100_000])
        })
    }),
    ("the end of a scope", |world, peer, _| {
        std::thread::scope(|threads| {
            threads.spawn(move || peer.recv((0, 1), &mut []).unwrap());
            world.scope(|scope| scope.issend((1, 1), Vec::new()).map(drop))
        })
    }),
    ("recv", |world, peer, _| peer.send((0, 1), &[]).and(world.recv((1, 1), &mut [])).map(drop)),
    ("probe", |world, peer, _| peer.send((0, 1), &[]).and(world.probe((1, 1))).map(drop)),
    ("claim", |world, peer, _| peer.send((0, 1), &[]).and(world.claim((1, 1))).map(drop)),
    ("wait", |_, peer, other| peer.send((0, 2), &[]).and(other.wait()).map(drop)),
    ("ssend", |world, _, _| {
        let _receive = world.owned().irecv((0, 1), Vec::new())?;
        world.ssend((0, 1), &[])
    }),
    // Only a send that joins a queue makes progress.
    ("isend", |world, _, _| {
        let _queued = overflow(world);
        world.owned().isend((1, 9), vec![0; 8]).map(drop)
    }),
    // Dropping this receive would be a second call, which cancels it.
    ("irecv", |world, _, _| world.owned().irecv((1, 1), vec![0; 100_000]).map(std::mem::forget)),
    ("cancel", |_, _, other| {
        other.cancel();
        Ok(())
    }),
    ("barrier", |world, peer, _| {
        std::thread::scope(|threads| {
            threads.spawn(move || peer.barrier().unwrap());
            world.barrier()
        })
    }),
    ("test", |_, _, other| other.test().map(drop)),
    ("try_probe", |world, _, _| world.try_probe((1, 1)).map(drop)),
    ("progress", |world, _, _| world.progress().map(drop)),
];

/// Rank 0 looks for something in vain. It comes, and rank 0 makes another call and then watches.
///
/// Afterwards the descriptor must go quiet again.
fn is_ready_after(call: Call, awaited: Awaited) -> bool {
    let (world, peer) = &mut both_ranks();
    let mut other = world.owned().irecv((1, 2), Vec::new()).unwrap();
    let mut request = match awaited {
        Awaited::EndOfReceive => Some(world.owned().irecv((1, 0), vec![0; 4]).unwrap()),
        Awaited::EndOfSend => Some(overflow(world)),
        Awaited::Message => None,
    };
    let mut is_found = || match &mut request {
        Some(request) => request.test().unwrap().is_some(),
        None => world.try_probe((1, 0)).unwrap().is_some(),
    };
    await_quiet(world);
    let descriptor = world.watch();
    assert!(!is_found());
    match awaited {
        Awaited::EndOfSend => (0..5000).for_each(|_| _ = peer.progress().unwrap()),
        _ => peer.send((0, 0), b"news").unwrap(),
    }
    // The last watch must have had its signal, or that could pass for the next one's.
    await_ready(descriptor);
    std::thread::sleep(MOMENT);

    call(world, peer, &mut other).unwrap();
    let is_ready = is_readable(world.watch().unwrap(), 10 * MOMENT);
    assert!((0..100).any(|_| is_found()), "it never came");
    for _ in 0..5000 {
        peer.progress().and(world.progress()).unwrap();
    }
    await_quiet(world);
    is_ready
}

fn assert_no_call_hides(awaited: Awaited) {
    watched(|| {
        let hiding = OTHER_CALLS.iter().filter(|(_, call)| !is_ready_after(*call, awaited));
        let names: Vec<_> = hiding.map(|(name, _)| name).collect();
        assert!(names.is_empty(), "the descriptor was not ready after {names:?}");
    });
}

#[test]
fn a_receive_that_ends_in_any_other_call_makes_the_descriptor_ready() {
    assert_no_call_hides(Awaited::EndOfReceive);
}

#[test]
fn a_send_that_ends_in_any_other_call_makes_the_descriptor_ready() {
    assert_no_call_hides(Awaited::EndOfSend);
}

#[test]
fn a_message_that_arrives_in_any_other_call_makes_the_descriptor_ready_for_a_probe() {
    assert_no_call_hides(Awaited::Message);
}

#[test]
fn a_request_that_its_own_rank_ends_makes_the_descriptor_ready() {
    watched(|| {
        let (world, _peer) = &both_ranks();
        let post = || {
            let receive = world.owned().irecv((0, 0), vec![0; 4]).unwrap();
            await_quiet(world);
            receive
        };
        let is_ready = || is_readable(world.watch().unwrap(), PATIENCE / 4);

        let mut cancelled = post();
        cancelled.cancel();
        let after_cancel = is_ready();
        assert_fails!(cancelled.check(), Error::Cancelled);

        let matched = post();
        world.send((0, 0), b"news").unwrap();
        let after_send = is_ready();
        assert_eq!(matched.into_vec().unwrap().1, b"news");
        assert!(after_cancel && after_send, "cancel: {after_cancel}, send: {after_send}");
    });
}

#[test]
fn tests_and_probes_that_find_nothing_leave_the_descriptor_quiet() {
    watched(|| {
        let (world, _peer) = &both_ranks();
        let mut receive = world.owned().irecv((1, 0), Vec::new()).unwrap();
        await_quiet(world);
        let wakes = |_: &u32| {
            assert_eq!((receive.test().unwrap(), world.try_probe((1, 1)).unwrap()), (None, None));
            assert!(!world.progress().unwrap());
            is_readable(world.watch().unwrap(), MOMENT)
        };
        // The descriptor may be ready for no reason, but only now and then.
        assert!((0..20).filter(wakes).count() <= 5);
    });
}

#[test]
fn a_future_is_woken_when_a_call_in_another_future_ends_its_request() {
    let futures = async |world: &Endpoint, peer: &Endpoint| {
        await_quiet(world);
        let descriptor = world.watch().unwrap().try_clone_to_owned().unwrap();
        // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
        let ready = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let ready = ready.unwrap();
        let receive = async |tag| {
            let mut request = world.owned().irecv((1, tag), vec![0; 8]).unwrap();
            while request.test().unwrap().is_none() {
                world.watch().unwrap();
                ready.readable().await.unwrap().clear_ready();
            }
            request.into_vec().unwrap().1
        };
        let first = async {
            assert_eq!(receive(0).await, b"first");
            peer.send((0, 2), b"second").unwrap();
        };
        let second = async {
            peer.send((0, 0), b"first").and(peer.send((0, 1), &[])).unwrap();
            // The descriptor is ready, but the runtime cannot see that before the next watch.
            await_ready(Ok(ready.as_fd()));
            std::thread::sleep(MOMENT);
            world.recv((1, 1), &mut []).unwrap();
            assert_eq!(receive(2).await, b"second");
        };
        let both = async { tokio::join!(biased; first, second) };
        tokio::time::timeout(PATIENCE / 4, both).await.expect("the futures stalled");
    };
    watched(|| {
        let (world, peer) = &both_ranks();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(futures(world, peer));
    });
}
