//! The descriptor that `watch` arms is ready for a message, for room and for a death.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, Result};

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
        await_ready(Ok(std::os::fd::AsFd::as_fd(&descriptor)));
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
