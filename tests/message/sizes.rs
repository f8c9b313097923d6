//! Messages of every size arrive intact, by every way of copying.

use nix::libc;
use shmfifo::message::Endpoint;
use shmfifo::{Config, Error, WaitPolicy};

use crate::common::seccomp::forbid;
use crate::common::{Job, rank};
use crate::support::{
    ENVELOPE, LARGE, MIB, expect, fill, is_payload, local, payload, settle, start,
};

const GUARD: u8 = 0xa5;

/// Rank 0 sends to rank 1 between odd addresses, where nothing but the message may be written.
fn transfer(world: &Endpoint, seed: usize, len: usize) {
    let mut buffer = vec![GUARD; len + 128];
    let offset = 1 + (seed + 13 * world.rank()) % 63;
    let bytes = &mut buffer[offset..][..len];
    if world.rank() == 0 {
        fill(bytes, seed);
        return world.send((1, 0), bytes).unwrap();
    }
    if seed.is_multiple_of(2) {
        assert_eq!(world.probe((0, 0)).unwrap().len, len);
    }
    assert_eq!(world.recv((0, 0), bytes).unwrap().len, len);
    assert!(is_payload(bytes, seed), "{len} bytes at offset {offset}");
    let mut around = buffer[..offset].iter().chain(&buffer[offset + len..]);
    assert!(around.all(|&byte| byte == GUARD), "{len} bytes at offset {offset}");
}

/// Enough transfers of one size for every way of copying to have had its trial.
fn try_every_way(world: &Endpoint, len: usize) {
    (0..(48 * MIB / len).clamp(40, 400)).for_each(|n| transfer(world, n, len));
}

fn has_used_the_kernel(world: &Endpoint) -> bool {
    world.peer_accounts(0).unwrap().kernel_copies > 0
}

#[test]
fn sizes_either_side_of_every_threshold_arrive_intact() {
    // Everything up to the most that is inline; then each fragment and power of two, less headers.
    let edges = [1088, 4160, 32_832].into_iter().chain((10..=16).map(|power| 1 << power));
    let near = edges.flat_map(|edge| [0, 8, 16].map(|header| edge - header));
    let most_that_can_be_eager = 4 * MIB - ENVELOPE;
    let near = near.chain([most_that_can_be_eager]).flat_map(|edge| edge - 1..=edge + 1);
    let configs = [
        Config::new(),
        Config::new().kernel_copy(false),
        Config::new().free_list_limit(1).eager_limit(0),
        Config::new().eager_limit(30 * MIB),
    ];
    for config in configs {
        Job::new(2, &config).run_world(|world| {
            for len in (0..600).chain(near.clone()) {
                (0..4).for_each(|n| transfer(world, len + n, len));
            }
        });
    }
}

#[test]
fn sizes_that_go_whole_in_a_stream_arrive_intact_and_in_order() {
    let lens = [49, 560, 561, 2047, 2048, 4096, 4097, 8192, 16 << 10, 32 << 10, 32_769];
    for config in
        [Config::new(), Config::new().free_list_limit(2), Config::new().fragment_size(1024)]
    {
        Job::new(2, &config).run_world(|world| {
            for (len, window) in lens.into_iter().flat_map(|len| [(len, 3), (len, 200)]) {
                if world.rank() == 0 {
                    (0..window).for_each(|n| world.send((1, 0), &payload(n, len)).unwrap());
                } else {
                    let post = |_| world.owned().irecv((0, 0), vec![0; len]).unwrap();
                    for (n, receive) in
                        Vec::from_iter((0..window).map(post)).into_iter().enumerate()
                    {
                        assert!(receive.into_vec().unwrap().1 == payload(n, len), "{n} of {len}");
                    }
                }
                world.barrier().unwrap();
            }
        });
    }
}

#[test]
fn each_class_of_large_message_arrives_intact_with_the_kernel_copy_on_and_off() {
    let sizes = [16 << 10, 128 << 10, 2 * MIB].into_iter().flat_map(|edge| edge - 1..=edge);
    for (len, kernel) in sizes.flat_map(|len| [(len, true), (len, false)]) {
        Job::new(2, &Config::new().eager_limit(0).kernel_copy(kernel)).run_world(|world| {
            try_every_way(world, len);
            // A shorter message has no trials, and is read with the kernel only if its sender is away,
            // as one that has lost its CPU is.
            let may_use = kernel && world.rank() == 1;
            if !may_use || len >= 16 << 10 {
                assert_eq!(has_used_the_kernel(world), may_use);
            }
        });
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_message_beyond_four_gibibytes_arrives_intact() {
    const LEN: usize = (1 << 32) + 1;
    Job::new(2, &Config::new()).run_world(|world| {
        // Pages that the sender never writes take no memory, so only some stretches have content.
        let mut map = memmap2::MmapMut::map_anon(LEN).unwrap();
        _ = map.advise(memmap2::Advice::HugePage);
        let stretches = (0..=16).map(|n| (n, (n << 28).max(MIB) - MIB..((n << 28) + MIB).min(LEN)));
        if world.rank() == 0 {
            stretches.for_each(|(n, stretch)| fill(&mut map[stretch], n));
            return world.send((1, 0), &map).unwrap();
        }
        assert_eq!(world.recv((0, 0), &mut map).unwrap().len, LEN);
        stretches.for_each(|(n, stretch)| assert!(is_payload(&map[stretch], n), "stretch {n}"));
    });
}

#[test]
fn a_refusal_by_the_kernel_at_the_start_or_midway_is_not_noticed() {
    let (read, write) = (libc::SYS_process_vm_readv, libc::SYS_process_vm_writev);
    for refused in [[Some(write), None], [Some(read), None], [None, Some(read)], [Some(read); 2]] {
        for midway in [false, true] {
            Job::new(2, &Config::new()).run_world(|world| {
                if midway {
                    try_every_way(world, 100_001);
                    assert_eq!(has_used_the_kernel(world), world.rank() == 1);
                }
                refused[world.rank()].into_iter().for_each(forbid);
                // Another class of size, so that the kernel has a new trial.
                try_every_way(world, LARGE);
            });
        }
    }
}

#[test]
fn an_eager_message_is_read_on_trial_and_arrives_intact_if_the_kernel_refuses() {
    for refuses in [false, true] {
        Job::new(2, &Config::new().wait(WaitPolicy::Spin)).run_world(|world| {
            refuses.then(|| forbid(libc::SYS_process_vm_readv));
            let (sent, mut room) = ([1, 2].map(|seed| payload(seed, 20_001)), vec![0; 20_001]);
            for n in 0..3000 {
                if world.rank() == 0 {
                    world.recv((1, 0), &mut []).unwrap();
                    world.send((1, 0), &sent[n % 2]).unwrap();
                } else {
                    let receive = world.owned().irecv((0, 0), room).unwrap();
                    world.send((0, 0), &[]).unwrap();
                    room = receive.into_vec().unwrap().1;
                    assert!(room == sent[n % 2], "message {n}");
                }
            }
            // An invitation lapses if its receiver lacks a CPU, so the driver's tests show that one is read.
            assert!(!(refuses && has_used_the_kernel(world)));
        });
    }
}

#[test]
fn a_rendezvous_completes_while_stopped_ranks_hold_the_pool() {
    let small = Config::new().kernel_copy(false).free_list_limit(1);
    for config in [Config::new().kernel_copy(false), small] {
        Job::new(8, &config).run_world(|world| match world.rank() {
            0 => {
                (2..8).for_each(rank::wait_until_stopped);
                let flood = (0..2000).flat_map(|n| (2..8).map(move |rank| (rank, n)));
                let _sends: Vec<_> =
                    flood.map(|(rank, n)| start(world, (rank, 0), n, 2500)).collect();
                let pool = world.accounts().unwrap().pool;
                assert!(pool.fragments_held > pool.fragments / 4, "{pool:?}");
                world.send((1, 0), &payload(1, MIB)).unwrap();
                expect(world, (1, 0), 2, MIB);
                (2..8).for_each(rank::resume);
            }
            1 => {
                expect(world, (0, 0), 1, MIB);
                world.send((0, 0), &payload(2, MIB)).unwrap();
            }
            _ => {
                rank::stop();
                (0..2000).for_each(|n| expect(world, (0, 0), n, 2500));
            }
        });
    }
}

#[test]
fn a_message_too_long_for_its_buffer_fills_it_and_spares_the_next() {
    let shapes = [(8, 7), (8, 0), (2500, 100), (20_000, 5000), (LARGE, 0), (LARGE, LARGE - 1)];
    for config in [Config::new(), Config::new().budget(0)] {
        let worlds = local::<2>(&config);
        for ((len, room), early) in shapes.into_iter().flat_map(|s| [(s, true), (s, false)]) {
            let mut sends = [len, 8].map(|len| start(&worlds[0], (1, 3), len, len));
            if early {
                settle(&worlds);
            }
            let [mut cut, next] =
                [room, 8].map(|room| worlds[1].owned().irecv((0, 3), vec![0; room]).unwrap());
            settle(&worlds);
            let (has, fits) = (format!("has {len} bytes"), format!("room for {room}"));
            assert_fails!(cut.wait(), Error::Truncated { rank: 0, tag: 3, .. }, &has, &fits);
            assert_eq!(cut.buffer().unwrap(), payload(len, room));
            assert_eq!(next.into_vec().unwrap().1, payload(8, 8));
            assert_eq!(sends[0].wait().unwrap().len, len);
        }
    }
}
