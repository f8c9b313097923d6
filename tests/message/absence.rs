//! A message moves while one of its ranks makes no call, if the kernel lets the other copy it.

use nix::libc;
use shmfifo::Config;
use shmfifo::message::{Endpoint, Source};

use crate::common::seccomp::forbid;
use crate::common::{Job, limits, rank};
use crate::support::{
    LARGE, MIB, eventually, expect, is_payload, local, payload, settle, start, strict,
};

const LENS: [usize; 4] = [70_001, LARGE, 5 * MIB + 1, LARGE];

/// A way to get to the end of a receive of `payload(seed, len)`.
type Receive = fn(&Endpoint, (usize, u32), usize, usize);

const RECEIVES: [Receive; 3] = [
    expect,
    |world, from, seed, len| {
        let mut receive = world.owned().irecv(from, vec![0; len]).unwrap();
        assert!(eventually(|| receive.test().unwrap().is_some()));
        assert!(is_payload(receive.buffer().unwrap(), seed));
    },
    |world, from, seed, len| {
        let mut receive = world.owned().irecv(from, vec![0; len]).unwrap();
        assert!(eventually(|| world.watch().and_then(|_| receive.check()).unwrap().is_some()));
        assert!(is_payload(receive.buffer().unwrap(), seed));
    },
];

#[test]
fn receives_end_in_any_order_while_their_sender_is_stopped() {
    for (receive, limit) in RECEIVES.into_iter().flat_map(|receive| [(receive, 1024), (receive, 8)])
    {
        Job::new(2, &Config::new().free_list_limit(limit)).run_world(|world| {
            if world.rank() == 0 {
                let sends = [0, 1, 2, 3].map(|n| start(world, (1, n as u32), n, LENS[n]));
                rank::stop();
                return sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            rank::wait_until_stopped(0);
            [2, 0, 3, 1].into_iter().for_each(|n| receive(world, (0, n as u32), n, LENS[n]));
            assert_eq!(world.peer_accounts(0).unwrap().kernel_copies, 4);
            rank::resume(0);
        });
    }
}

#[test]
fn eager_sends_beyond_the_pool_and_the_credit_arrive_while_their_sender_is_stopped() {
    for (count, len) in [(8, 60_000), (200, 60_000), (400, 4000)] {
        Job::new(2, &Config::new()).run_world(|world| {
            if world.rank() == 0 {
                let sends: Vec<_> = (0..count).map(|n| start(world, (1, 0), n, len)).collect();
                rank::stop();
                return sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            }
            rank::wait_until_stopped(0);
            // Half are fetched before their receives, as far as the budget allows.
            (0..count / 2).for_each(|n| expect(world, (0, 0), n, len));
            world.progress().unwrap();
            world.audit();
            (count / 2..count).for_each(|n| expect(world, (0, 0), n, len));
            assert_eq!(world.accounts().unwrap().loans, 0);
            rank::resume(0);
        });
    }
}

#[test]
fn such_sends_end_without_a_receive_even_if_the_kernel_refuses() {
    for is_refused in [false, true] {
        Job::new(2, &Config::new()).run_world(|world| {
            if is_refused {
                forbid(libc::SYS_process_vm_readv);
            }
            let peer = 1 - world.rank();
            let sends: Vec<_> = (0..60).map(|n| start(world, (peer, 0), n, 60_000)).collect();
            sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            world.barrier().unwrap();
            (0..60).for_each(|n| expect(world, (peer, 0), n, 60_000));
            assert_eq!(world.accounts().unwrap().loans, 0);
        });
    }
}

#[test]
fn such_a_send_is_fetched_with_its_senders_own_credit_if_the_spare_is_too_small() {
    const LEN: usize = 180 << 10;
    Job::new(4, &strict().budget(MIB).eager_limit(LEN)).run_world(|world| {
        // Each of the first two senders keeps a third of the spare.
        for sender in 1..4 {
            if world.rank() == sender {
                start(world, (0, 0), sender, LEN).wait().unwrap();
            }
            world.barrier().unwrap();
            if world.rank() == 0 {
                expect(world, (sender, 0), sender, LEN);
                world.audit();
            }
            world.barrier().unwrap();
        }
    });
}

#[test]
fn one_test_on_either_side_takes_long_messages_to_their_end() {
    for is_sender_that_tests in [false, true] {
        let [sender, receiver] = &local(&Config::new());
        let mut sends = [0, 1, 2].map(|n| start(sender, (1, 0), n, 5 * MIB));
        assert!(eventually(|| receiver.try_probe((0, 0)).unwrap().is_some()));
        let mut receives =
            [0, 1, 2].map(|_| receiver.owned().irecv((0, 0), vec![0; 5 * MIB]).unwrap());
        let last = if is_sender_that_tests { &mut sends[2] } else { &mut receives[2] };
        // A lane that is not hot may go unseen for one poll.
        assert!((0..2).any(|_| last.test().unwrap().is_some()));
        for (n, receive) in receives.into_iter().enumerate() {
            assert!(is_payload(&receive.into_vec().unwrap().1, n));
        }
    }
}

#[test]
fn sends_that_have_matched_end_while_their_receiver_is_stopped() {
    Job::new(2, &Config::new()).run_world(|world| {
        if world.rank() == 0 {
            rank::fetch("posted");
            let sends = [0, 1, 2, 3].map(|n| start(world, (1, 0), n, 5 * MIB));
            world.send((1, 1), &[]).unwrap();
            rank::post("sent", 0);
            rank::wait_until_stopped(1);
            sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
            return rank::resume(1);
        }
        let receives = [0; 4].map(|_| world.owned().irecv((0, 0), vec![0; 5 * MIB]).unwrap());
        rank::post("posted", 0);
        rank::fetch("sent");
        world.recv((0, 1), &mut []).unwrap();
        rank::stop();
        for (n, receive) in receives.into_iter().enumerate() {
            assert!(is_payload(&receive.into_vec().unwrap().1, n));
        }
    });
}

#[test]
fn a_send_that_its_receiver_has_read_succeeds_after_that_has_closed() {
    // With two slots, the sender knows of no room for a chunk.
    for config in [Config::new(), Config::new().free_list_limit(2)] {
        let [sender, receiver] = local(&config);
        let sends = [8, LARGE].map(|len| start(&sender, (1, 0), len, len));
        [8, LARGE].into_iter().for_each(|len| expect(&receiver, (0, 0), len, len));
        drop(receiver);
        assert_eq!(sends.map(|mut send| send.wait().unwrap().len), [8, LARGE]);
    }
}

#[test]
fn a_receive_that_may_not_read_waits_for_its_sender() {
    for (config, is_refused) in [(Config::new(), true), (Config::new().kernel_copy(false), false)] {
        Job::new(2, &config).run_world(|world| {
            if world.rank() == 0 {
                let mut send = start(world, (1, 0), 7, MIB);
                rank::stop();
                return assert_eq!(send.wait().unwrap().len, MIB);
            }
            if is_refused {
                forbid(libc::SYS_process_vm_readv);
            }
            rank::wait_until_stopped(0);
            let mut receive = world.owned().irecv((0, 0), vec![0; MIB]).unwrap();
            // A watch gives an absent sender no more time.
            (0..100).for_each(|_| _ = world.watch().unwrap());
            assert_eq!(receive.test().unwrap(), None);
            rank::resume(0);
            assert!(is_payload(&receive.into_vec().unwrap().1, 7));
        });
    }
}

#[test]
fn a_source_is_packed_only_by_its_sender() {
    let worlds = local::<2>(&Config::new());
    let bytes = [payload(1, LARGE)];
    let mut source = Source::slices(&bytes);
    let sent = worlds[0].scope(|scope| {
        let mut send = scope.isend((1, 0), &mut source)?;
        let mut receive = worlds[1].owned().irecv((0, 0), vec![0; LARGE])?;
        (0..100).for_each(|_| _ = worlds[1].watch().unwrap());
        assert_eq!(receive.test()?, None);
        settle(&worlds);
        assert!(receive.into_vec().unwrap().1 == bytes[0]);
        send.wait()
    });
    assert_eq!(sent.unwrap().len, LARGE);
}

/// A send's buffer is spoiled as soon as the send ends, so a late read would show.
#[test]
fn senders_that_come_and_go_share_the_copying_without_a_wrong_byte() {
    for config in limits() {
        for seed in 0..8 {
            let (worlds, mut random) = (local::<2>(&config), fastrand::Rng::with_seed(seed));
            let lens: Vec<_> = (0..6).map(|_| random.usize(70_000..2 * MIB)).collect();
            let rooms: Vec<_> =
                lens.iter().map(|&len| len + random.usize(..2) * random.usize(..9000)).collect();
            let mut sends: Vec<_> =
                (0..6).map(|n| Some(start(&worlds[0], (1, 0), n, lens[n]))).collect();
            let post = |&room| worlds[1].owned().irecv((0, 0), vec![0; room]).unwrap();
            let receives: Vec<_> = rooms.iter().map(post).collect();
            let have_ended = eventually(|| {
                match random.u8(..8) {
                    0 => _ = worlds[1].watch().unwrap(),
                    1..4 => _ = worlds[1].progress().unwrap(),
                    _ => _ = worlds[0].progress().unwrap(),
                }
                for send in &mut sends {
                    if let Some(ended) = send.take_if(|send| send.check().unwrap().is_some()) {
                        std::hint::black_box(&mut ended.into_vec().unwrap().1).fill(0);
                    }
                }
                sends.iter().all(Option::is_none)
            });
            assert!(have_ended, "seed {seed}, with {config:?}");
            settle(&worlds);
            for (n, receive) in receives.into_iter().enumerate() {
                let (status, bytes) = receive.into_vec().unwrap();
                assert!(status.len == lens[n] && is_payload(&bytes[..lens[n]], n), "seed {seed}");
            }
        }
    }
}
