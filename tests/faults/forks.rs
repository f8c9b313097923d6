//! A forked child can neither use nor harm its parent's handles.

use nix::sys::prctl::set_pdeathsig;
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, Segment, fragment};

use crate::common::traffic::Peer;
use crate::common::{Job, rank};
use crate::layers::{Layer, noise};
use crate::process::{alone, finish, spawn, split};
use crate::{assert_fails, on_both_layers};

fn a_child_gets_errors_and_its_drop_harms_nobody<L: Layer>() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        if rank == 1 {
            (0..300).for_each(|_| layer.put(0, b"early").unwrap());
            rank::post("sent", 0);
            assert!(layer.take().unwrap() == (0, noise(0, L::LARGE)));
            return;
        }
        layer.descriptor().unwrap();
        rank::fetch("sent");
        let Some(child) = split() else {
            finish(|| {
                for len in [0, 8, 500, L::LARGE] {
                    assert_fails!(layer.put(1, &noise(1, len)), Error::Forked, "fork");
                }
                assert_fails!(layer.take(), Error::Forked);
                assert_fails!(layer.try_take(), Error::Forked);
                assert_fails!(layer.descriptor(), Error::Forked);
                drop(layer);
            })
        };
        child.join();
        (0..300).for_each(|_| assert_eq!(layer.take().unwrap(), (1, b"early".to_vec())));
        layer.put(1, &noise(0, L::LARGE)).unwrap();
    });
}

fn a_living_child_does_not_hide_its_parents_death<L: Layer>() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let mut layer = L::join(segment, rank, &config);
        if rank == 1 {
            let directory = rank::directory();
            let _orphan = spawn(|| {
                set_pdeathsig(None).unwrap();
                rank::post("child", std::process::id().into());
                while directory.exists() {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            });
            rank::fetch("child");
            rank::die();
        }
        let sent = std::iter::repeat(()).try_for_each(|()| layer.put(1, &noise(0, L::LARGE)));
        assert_fails!(sent, Error::PeerDied { rank: 1, .. });
        let child = std::fs::read_to_string(format!("/proc/{}/status", rank::fetch("child")));
        assert!(!child.unwrap().contains("zombie"));
    });
}

on_both_layers!(
    a_child_gets_errors_and_its_drop_harms_nobody,
    a_living_child_does_not_hide_its_parents_death,
);

#[test]
fn a_child_cannot_read_the_accounts_whose_lock_another_thread_may_have_held() {
    let config = Config::new();
    Job::new(1, &config).run(|segment, rank| {
        let world =
            shmfifo::message::SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
        spawn(|| assert_fails!(world.accounts(), Error::Forked)).join();
    });
}

#[test]
fn a_child_cannot_add_to_pending_sends() {
    let config = Config::new().free_list_limit(2);
    Job::new(2, &config).only(&[0]).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        (0..5).for_each(|_| peer.queue(1, 8));
        spawn(|| {
            assert_fails!(peer.send(1, 8), Error::Forked);
            assert_fails!(peer.try_send(1, 8), Error::Forked);
            assert_fails!(peer.endpoint.reserve(1, 8), Error::Forked);
            assert_fails!(peer.flush(None), Error::Forked);
        })
        .join();
    });
}

#[test]
fn a_child_can_neither_write_nor_commit_an_inherited_reservation() {
    let config = Config::new();
    Job::new(1, &config).run(|segment, rank| {
        let mut endpoint = fragment::Endpoint::attach(segment, rank, &config).unwrap();
        for len in [8, 500, 20_000] {
            let mut room = endpoint.reserve(0, len).unwrap();
            room.write(|bytes| bytes.fill(1));
            let Some(child) = split() else {
                finish(|| {
                    room.write(|bytes| bytes.fill(2));
                    assert_fails!(room.commit(0, len), Error::Forked);
                })
            };
            child.join();
            room.commit(0, len).unwrap();
            let polled = endpoint.wait(None, |_, got| assert!(got.bytes == vec![1; len]));
            assert_eq!(polled.unwrap(), 1);
        }
    });
}

#[test]
fn a_child_leaves_inherited_requests_and_claims_to_its_parent() {
    let config = Config::new();
    Job::new(1, &config).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        let mut send = world.owned().isend((0, 0), noise(0, 100_000)).unwrap();
        let (claimed, mut buffer) = (world.claim((0, 0)).unwrap(), vec![0; 100_000]);
        let Some(child) = split() else {
            finish(|| {
                assert_fails!(send.test(), Error::Forked);
                assert_fails!(send.wait(), Error::Forked);
                assert_fails!(claimed.recv(&mut buffer), Error::Forked);
                assert_fails!(world.barrier(), Error::Forked);
                send.cancel();
                drop(send);
            })
        };
        child.join();
        claimed.recv(&mut buffer).unwrap();
        assert!(send.wait().is_ok() && buffer == noise(0, 100_000));
    });
}

#[test]
fn a_child_that_drops_a_segment_leaves_its_name() {
    alone(|config| {
        let segment = Segment::create("job", 2, &config).unwrap();
        let Some(child) = split() else { finish(|| drop(segment)) };
        child.join();
        assert!(segment.path().unwrap().exists());
    });
}
