//! Garbage in a live file gives errors or wrong payloads, never a panic, a crash or an endless loop.
//!
//! `tests/segment.rs` has the files that are refused when they are opened.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use shmfifo::message::{Endpoint, Pattern, SharedEndpoint};
use shmfifo::{Config, Error, Segment, fragment};

use crate::common::traffic::SIZES;
use crate::common::{Job, rank};
use crate::layers::{PATIENCE, noise};
use crate::process::alone;
use crate::{assert_fails, size};

const PAGE: u64 = 4096;
const BOARD: u64 = 8 * PAGE;
/// The header, the boards and the cells.
const BEFORE_FIFOS: u64 = PAGE + 2 * BOARD + 6 * PAGE;
/// The bytes in a lane of `LIMIT` slots.
const LANE: u64 = 1152;
const LIMIT: usize = 8;

/// The parts of a segment of two ranks that are in use: see `src/segment/layout.rs`.
struct Scribbler {
    file: File,
    parts: Vec<Range<u64>>,
    random: Rng,
}

impl Scribbler {
    fn new(segment: &Segment, seed: u64) -> Self {
        let (mut parts, home) = (Vec::new(), (segment.file_size() - BEFORE_FIFOS) / 2);
        parts.push(0..136);
        for rank in 0..2 {
            let (board, fifo) = (PAGE + rank * BOARD, BEFORE_FIFOS + rank * home);
            parts.extend(
                [0..8, 2432..2448, 2688..2696, PAGE..PAGE + 176]
                    .map(|part| board + part.start..board + part.end),
            );
            let lane = fifo + (1 - rank) * LANE;
            parts.extend([lane..lane + 16, fifo + PAGE..fifo + PAGE + 32]);
            parts
                .extend((0..LIMIT as u64).map(|slot| lane + 128 + 64 * slot).map(|at| at..at + 56));
        }
        let file = segment.as_fd().try_clone_to_owned().unwrap().into();
        Self { file, parts, random: Rng::with_seed(seed) }
    }

    /// Flips a bit, or writes a few bytes that are zero, full or random.
    fn scribble(&mut self) {
        let part = self.random.choice(&self.parts).unwrap().clone();
        let (at, mut bytes) = (self.random.u64(part), vec![0; 1 << self.random.u32(..7)]);
        match self.random.u8(..6) {
            0 => {}
            1 => bytes.fill(0xff),
            2 => self.random.fill(&mut bytes),
            _ => {
                bytes.truncate(1);
                self.file.read_exact_at(&mut bytes, at).unwrap();
                bytes[0] ^= 1 << self.random.u8(..8);
            }
        }
        self.file.write_all_at(&bytes, at).unwrap();
    }
}

/// Names the seed of a round that panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("with seed {}", self.0);
        }
    }
}

/// Plays seeded rounds, each of which says whether it saw `Corrupt`. Many must.
fn rounds(round: fn(&Segment, &Config, u64) -> bool) {
    alone(|config| {
        // With the kernel copy, a damaged address would reach the peer's private memory.
        let config = config.free_list_limit(LIMIT).pool_size(80_000).kernel_copy(false);
        let seeds = size(1500, 20_000);
        let noticed = (0..seeds).map(Seed).filter(|&Seed(seed)| {
            let config = config.clone().budget([0, 5000, 1 << 20][seed as usize % 3]);
            round(&Segment::create_unnamed(2, &config).unwrap(), &config, seed)
        });
        assert!(noticed.count() as u64 > seeds / 20, "the garbage misses the lanes");
    });
}

#[test]
fn every_fragment_call_survives_garbage() {
    rounds(|segment, config, seed| {
        let (mut scribbler, mut random) = (Scribbler::new(segment, seed), Rng::with_seed(!seed));
        let mut ends =
            [0, 1].map(|rank| fragment::Endpoint::attach(segment, rank, config).unwrap());
        let (mut noticed, instant) = (false, Some(std::time::Duration::ZERO));
        for _ in 0..200 {
            let (rank, len) = (random.usize(..2), random.choice(SIZES).unwrap());
            let (end, largest) = (&mut ends[rank], SIZES[SIZES.len() - 1]);
            let result = match random.u8(..16) {
                0 => {
                    scribbler.scribble();
                    continue;
                }
                1 => end.flush(instant, |_, _| {}),
                2..8 => end.try_send(1 - rank, 0, &vec![1; len]),
                _ => end.poll(|_, got| assert!(got.bytes.to_vec().len() <= largest)).map(drop),
            };
            noticed |= matches!(result, Err(Error::Corrupt { .. }));
        }
        ends.iter_mut().for_each(|end| assert!(end.usage().fragments_held <= LIMIT));
        noticed
    });
}

#[test]
fn every_message_call_that_does_not_wait_survives_garbage() {
    rounds(|segment, config, seed| {
        let (mut scribbler, mut random) = (Scribbler::new(segment, seed), Rng::with_seed(!seed));
        let attach = |rank| SharedEndpoint::attach_shared(segment, rank, config).unwrap();
        let worlds = std::thread::scope(|threads| {
            let other = threads.spawn(|| attach(1));
            [attach(0), other.join().unwrap()]
        });
        let (mut noticed, mut requests) = (false, Vec::new());
        for _ in 0..200 {
            let (rank, tag) = (random.usize(..2), random.u32(..2));
            let len = random.choice([0, 8, 40, 300, 3000, 20_000, 70_000]).unwrap();
            let (world, peer) = (&worlds[rank], (1 - rank, tag));
            let result = match random.u8(..20) {
                0 => {
                    scribbler.scribble();
                    continue;
                }
                1..3 => world.owned().isend(peer, vec![1; len]).map(|new| requests.push(new)),
                3 => world.owned().issend(peer, vec![1; len]).map(|new| requests.push(new)),
                4..6 => world.owned().irecv(peer, vec![0; len]).map(|new| requests.push(new)),
                6 => world.owned().irecv(Pattern::ANY, vec![0; len]).map(|new| requests.push(new)),
                7 => world.try_claim(peer).map(drop),
                8 => {
                    random.choice(&mut requests).into_iter().for_each(|old| old.cancel());
                    continue;
                }
                9 => random.choice(&mut requests).map_or(Ok(()), |old| old.test().map(drop)),
                _ => world.progress().map(drop),
            };
            noticed |= matches!(result, Err(Error::Corrupt { .. }));
        }
        drop(requests);
        // Closing would wait for a peer that this thread has to drive, unless it is unwinding.
        let unwind = move || {
            let _worlds = worlds;
            std::panic::resume_unwind(Box::new(()))
        };
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(unwind)).unwrap_or(());
        noticed
    });
}

#[test]
fn ranks_that_wait_on_a_lane_full_of_garbage_get_errors() {
    for seed in 0..size(4, 40) {
        let config = Config::new().free_list_limit(LIMIT);
        Job::new(2, &config).deadline(PATIENCE).run(|segment, rank| {
            let world = Endpoint::attach(segment, rank, &config).unwrap();
            let result = if rank == 0 {
                world.send((1, 0), b"doomed").unwrap();
                let lane = (segment.file_size() + BEFORE_FIFOS) / 2;
                let garbage = noise(seed, LANE as usize);
                Scribbler::new(segment, 0).file.write_all_at(&garbage, lane).unwrap();
                rank::post("spoilt", 0);
                world.recv((1, 0), &mut [])
            } else {
                rank::fetch("spoilt");
                world.recv((0, 0), &mut [0; 6])
            };
            assert_fails!(
                result,
                Error::Corrupt { .. } | Error::Deadlock(_) | Error::PeerClosed { .. }
            );
        });
    }
}

#[test]
fn a_scope_gets_its_buffer_back_from_a_peer_whose_lane_is_spoilt() {
    let config = Config::new().free_list_limit(LIMIT);
    Job::new(2, &config).deadline(PATIENCE).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 1 {
            rank::fetch("returned");
            return;
        }
        let bytes = noise(0, 1 << 20);
        let result = world.scope(|scope| {
            let _send = scope.isend((1, 0), &bytes[..])?;
            let lane = (segment.file_size() + BEFORE_FIFOS) / 2;
            Scribbler::new(segment, 0).file.write_all_at(&noise(1, LANE as usize), lane).unwrap();
            Ok::<(), Error>(())
        });
        assert_fails!(result, Error::Corrupt { rank: 1, .. });
        rank::post("returned", 0);
    });
}

#[test]
fn garbage_over_a_ranks_board_does_not_hide_its_death() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 1 {
            rank::fetch("attached");
            let garbage = noise(1, BOARD as usize);
            Scribbler::new(segment, 0).file.write_all_at(&garbage, PAGE + BOARD).unwrap();
            rank::die();
        }
        rank::post("attached", 0);
        rank::wait_until_ended(1);
        assert_fails!(world.recv((1, 0), &mut []), Error::PeerDied { rank: 1, .. });
    });
}

#[test]
fn a_damaged_header_is_refused_or_gives_a_segment_that_works() {
    alone(|config| {
        let (config, mut refused) = (config.free_list_limit(LIMIT), 0);
        for bit in 0..48 * 8 {
            let segment = Segment::create_unnamed(2, &config).unwrap();
            let (file, mut byte) = (Scribbler::new(&segment, 0).file, [0]);
            file.read_exact_at(&mut byte, bit / 8).unwrap();
            file.write_all_at(&[byte[0] ^ 1 << (bit % 8)], bit / 8).unwrap();
            let attach = |opened| fragment::Endpoint::attach(&opened, 1, &config);
            match Segment::from_fd(file.into()).and_then(attach) {
                Err(Error::BadSegment { .. }) => refused += 1,
                attached => {
                    let mut end = attached.unwrap();
                    let bytes = noise(0, end.fragment_size());
                    end.try_send(1, 0, &bytes).unwrap();
                    end.flush(None, |_, got| assert!(got.bytes == bytes)).unwrap();
                }
            }
        }
        assert!(refused > 250, "{refused}");
    });
}
