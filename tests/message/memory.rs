//! Memory stays bounded, is accounted for, and goes back.

use std::time::{Duration, Instant};

use shmfifo::Config;
use shmfifo::message::{Endpoint, Pattern, Request};

use crate::allocator::live_bytes;
use crate::common::{Job, rank};
use crate::support::{
    ENVELOPE, LARGE, MIB, expect, is_payload, local, payload, process_size, settle, start, strict,
};

const WORKERS: usize = 70;
const BUDGET: usize = 8 * MIB;
const THIRTY_MB: usize = 30_000_000;

fn eager_limits() -> [Config; 2] {
    [Config::new(), Config::new().eager_limit(THIRTY_MB)]
}

fn anonymous() -> usize {
    process_size("RssAnon")
}

#[test]
fn seventy_workers_send_from_one_byte_to_thirty_megabytes() {
    let len = |rank| (THIRTY_MB as f64).powf((rank - 1) as f64 / 69.0).round() as usize;
    for config in eager_limits() {
        Job::new(WORKERS + 1, &config).run_world(|world| {
            if let rank @ 1.. = world.rank() {
                return world.send((0, 0), &payload(rank, len(rank))).unwrap();
            }
            let mut buffer = vec![0; THIRTY_MB];
            for _ in 0..WORKERS {
                let got = world.recv(Pattern::ANY, &mut buffer).unwrap();
                assert!(got.len == len(got.rank) && is_payload(&buffer[..got.len], got.rank));
            }
            assert!(world.accounts().unwrap().unexpected.most <= BUDGET as u64);
        });
    }
}

#[test]
fn unexpected_messages_cost_their_own_size_and_are_given_back() {
    const LEN: usize = 20_000;
    for config in eager_limits() {
        Job::new(WORKERS + 1, &config).env("MALLOC_ARENA_MAX", "1").run_world(|world| {
            if let rank @ 1.. = world.rank() {
                return world.send((0, 0), &payload(rank, LEN)).unwrap();
            }
            let before = (anonymous(), process_size("VmSize"));
            (1..=WORKERS).for_each(|rank| assert_eq!(world.probe((rank, 0)).unwrap().len, LEN));
            assert_eq!(
                world.accounts().unwrap().unexpected.now,
                (WORKERS * (LEN + ENVELOPE)) as u64
            );
            assert!(
                anonymous() < before.0 + 4 * MIB && process_size("VmSize") < before.1 + 4 * MIB
            );
            (1..=WORKERS).for_each(|rank| expect(world, (rank, 0), rank, LEN));
            assert!(anonymous() < before.0 + MIB, "{} from {before:?}", anonymous());
        });
    }
}

/// How many of the whole pages in a stretch of addresses are in memory.
#[cfg(target_env = "gnu")]
fn resident_pages(stretch: &std::ops::Range<*const u8>) -> usize {
    // SAFETY: the call takes no pointers.
    let page = unsafe { nix::libc::sysconf(nix::libc::_SC_PAGESIZE) } as usize;
    let start = stretch.start.map_addr(|address| address.next_multiple_of(page));
    let mut pages = vec![0; stretch.end.addr().saturating_sub(start.addr()) / page];
    let (start, len) = (start.cast_mut().cast(), pages.len() * page);
    // SAFETY: the kernel writes one byte for each page, and does not touch the stretch.
    assert_eq!(unsafe { nix::libc::mincore(start, len, pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&&flags| flags & 1 == 1).count()
}

#[test]
#[cfg(target_env = "gnu")]
fn a_burst_goes_back_to_the_system_and_the_applications_heap_is_left_alone() {
    const BURST: usize = 16 * MIB;
    for len in [2500, 60_000] {
        Job::new(2, &strict().budget(4 * BURST)).run_world(|world| {
            if world.rank() == 1 {
                (0..BURST / len).for_each(|n| world.send((0, 0), &payload(n, len)).unwrap());
                return world.barrier().unwrap();
            }
            world.barrier().unwrap();
            // glibc takes blocks of this size from its heap. It keeps the pages of a freed one that
            // lies below a live one, until somebody has it walk the whole heap.
            let mut blocks: Vec<_> = (0..100).map(|n| payload(n, 100_000)).collect();
            blocks.sort_by_key(|block| block.as_ptr());
            let freed: Vec<_> = blocks.drain(10..90).map(|block| block.as_ptr_range()).collect();
            let kept = || freed.iter().map(resident_pages).sum::<usize>();
            let (kept_before, peak) = (kept(), anonymous());

            (0..BURST / len).for_each(|n| expect(world, (1, 0), n, len));
            let has_gone_back = crate::support::eventually(|| {
                world.progress().unwrap();
                anonymous() + BURST * 3 / 4 < peak
            });
            assert!(has_gone_back, "{} from {peak}", anonymous());
            assert!(kept() >= kept_before, "{} of {kept_before} freed pages are left", kept());
        });
    }
}

#[test]
fn the_root_of_an_incast_from_seventy_grows_by_little_more_than_its_budget() {
    const COUNT: usize = 20_000;
    Job::new(WORKERS + 1, &Config::new()).run_world(|world| {
        if world.rank() > 0 {
            return (0..COUNT).for_each(|n| world.send((0, 0), &payload(n, 2500)).unwrap());
        }
        let before = anonymous();
        for (rank, n) in (1..=WORKERS).flat_map(|rank| (0..COUNT).map(move |n| (rank, n))) {
            expect(world, (rank, 0), n, 2500);
            if n % 2000 == 0 {
                assert!(anonymous() <= before + BUDGET + 2 * MIB, "{} from {before}", anonymous());
            }
        }
        let accounts = world.accounts().unwrap();
        assert!(accounts.unexpected.most <= BUDGET as u64 && accounts.loans == 0, "{accounts:?}");
    });
}

#[test]
fn a_parked_sender_stays_flat_against_a_million_receives_that_match_nothing() {
    Job::new(2, &strict().budget(0)).run_world(|world| {
        if world.rank() == 1 {
            let (mut send, before) = (start(world, (0, 0), 0, 8), anonymous());
            rank::post("parked", 0);
            send.wait().unwrap();
            assert!(world.accounts().unwrap().queue_bytes < 64 << 10);
            return assert!(anonymous() < before + MIB);
        }
        rank::fetch("parked");
        world.probe((1, 0)).unwrap();
        let post = |tag| world.owned().irecv((1, tag), Vec::new()).unwrap();
        let _receives: Vec<_> = (1..=1_000_000).map(post).collect();
        while world.progress().unwrap() {}
        expect(world, (1, 0), 0, 8);
    });
}

fn accounted(world: &Endpoint) -> isize {
    world.accounts().unwrap().queue_bytes as isize
}

#[test]
fn the_accounts_agree_with_the_allocator_throughout_a_burst() {
    const COUNT: usize = 4000;
    for len in [8, 2500, 40_000] {
        Job::new(3, &strict()).run_world(|world| {
            let (bytes, mut room) = (payload(0, len), vec![0; 2 * COUNT * len.min(2500)]);
            let peers = (1..3).map(|step| (world.rank() + step) % 3);
            let messages =
                || peers.clone().flat_map(|peer| (0..COUNT as u32).map(move |n| (peer, n)));
            let burst: shmfifo::Result<()> = world.scope(|scope| {
                let mut requests = Vec::with_capacity(4 * COUNT);
                let fixed = live_bytes() - accounted(world);
                let audit = || assert_eq!(live_bytes() - fixed, accounted(world));
                for to in messages() {
                    requests.push(scope.isend(to, &bytes[..])?);
                    audit();
                }
                for ((peer, n), room) in messages().zip(room.chunks_mut(len.min(2500))) {
                    requests.push(scope.irecv((peer, COUNT as u32 - 1 - n), room)?);
                    audit();
                }
                for request in &mut requests {
                    assert!(matches!(
                        request.wait(),
                        Ok(_) | Err(shmfifo::Error::Truncated { .. })
                    ));
                    audit();
                }
                Ok(())
            });
            burst.unwrap();
        });
    }
}

#[test]
fn the_accounts_show_each_peers_buffers_and_their_high_water_marks() {
    let worlds = local::<3>(&strict());
    let receives = [(2, 0).into(), Pattern::ANY.tag(9)];
    let _receives = receives.map(|from| worlds[0].owned().irecv(from, vec![0; 500]).unwrap());
    let mut sends = [start(&worlds[0], (1, 0), 0, LARGE), start(&worlds[0], (1, 0), 1, 1000)];
    settle(&worlds);
    let of = |rank: usize, peer| worlds[rank].peer_accounts(peer).unwrap();
    assert_eq!([of(0, 1).send_buffers.now, of(0, 2).send_buffers.now], [LARGE as u64, 0]);
    assert_eq!([of(0, 1).receive_buffers.now, of(0, 2).receive_buffers.now], [0, 500]);
    assert_eq!(worlds[0].accounts().unwrap().any_source_buffers.now, 500);
    let charged = 1000 + 2 * ENVELOPE as u64;
    assert_eq!(
        (of(1, 0).unexpected.now, worlds[1].accounts().unwrap().payload_bytes),
        (charged, 1000)
    );

    let _taken = [LARGE, 1000].map(|len| worlds[1].owned().irecv((0, 0), vec![0; len]).unwrap());
    settle(&worlds);
    Request::wait_all(&mut sends).unwrap();
    let (sending, unexpected) = (of(0, 1).send_buffers, of(1, 0).unexpected);
    assert!(sending.now == 0 && sending.most >= LARGE as u64, "{sending:?}");
    assert_eq!((unexpected.now, unexpected.most), (0, charged));
}

#[test]
fn the_share_of_a_sender_that_has_gone_comes_back_as_its_messages_are_received() {
    let mut worlds = Vec::from(local::<3>(&strict().budget(MIB)));
    for n in 0..250 {
        let mut send = start(&worlds[2], (0, 0), n, 1000);
        settle(&worlds);
        send.wait().unwrap();
    }
    worlds.pop().unwrap().close().unwrap();
    assert_fails!(worlds[0].probe((2, 1)), shmfifo::Error::PeerClosed { .. });
    (0..250).for_each(|n| expect(&worlds[0], (2, 0), n, 1000));
    assert_eq!(worlds[0].peer_accounts(2).unwrap().share, 0);
}

#[test]
fn the_queues_of_a_burst_go_back_once_it_has_passed() {
    let worlds = local::<2>(&strict());
    let mut sends: Vec<_> = (0..50_000).map(|tag| start(&worlds[0], (1, tag), 0, 8)).collect();
    settle(&worlds);
    assert!(worlds.iter().all(|world| accounted(world) > MIB as isize));
    let post = |tag| worlds[1].owned().irecv((0, tag), vec![0; 8]).unwrap();
    let mut receives: Vec<_> = (0..50_000).rev().map(post).collect();
    settle(&worlds);
    Request::wait_all(&mut sends).and(Request::wait_all(&mut receives)).unwrap();
    let start = Instant::now();
    while let Some(world) = worlds.iter().find(|world| accounted(world) > 256 << 10) {
        assert!(start.elapsed() < Duration::from_secs(60), "{:?}", world.accounts().unwrap());
        world.progress().unwrap();
    }
}
