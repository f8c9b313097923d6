//! Sources and sinks are called in order, once for each byte, by every way that a message travels.

use shmfifo::message::{Endpoint, Request, Sink, Source};
use shmfifo::{Config, Error};

use crate::common::Job;
use crate::reference::configs;
use crate::support::{LARGE, MIB, expect, local, payload, settle};

const LENS: [usize; 9] = [0, 1, 48, 49, 561, 2500, 20_001, LARGE, 2 * MIB + 3];

/// Sends `bytes` through a source that insists on consecutive stretches.
fn send_packed(world: &Endpoint, to: (usize, u32), bytes: &[u8]) {
    let mut next = 0;
    let mut source = Source::new(bytes.len(), |offset, to: &mut [u8]| {
        assert_eq!(offset, next);
        next += to.len();
        to.copy_from_slice(&bytes[offset..next]);
    });
    world.scope(|scope| scope.isend(to, &mut source)?.wait()).unwrap();
    assert_eq!(next, bytes.len());
}

fn appending(room: usize, got: &mut Vec<u8>) -> Sink<impl FnMut(usize, &[u8]) + Send> {
    Sink::new(room, |offset, from: &[u8]| {
        assert_eq!(offset, got.len());
        got.extend(from);
    })
}

#[test]
fn every_pairing_of_packed_and_plain_arrives_intact() {
    for config in configs() {
        Job::new(2, &config).run_world(|world| {
            for (len, way) in LENS.into_iter().flat_map(|len| (0..7).map(move |way| (len, way))) {
                let (bytes, mut got) = (payload(way, len), Vec::new());
                match (world.rank(), way) {
                    (0, 0..3) => world.send((1, 0), &bytes).unwrap(),
                    (0, _) => send_packed(world, (1, 0), &bytes),
                    (_, 6) => expect(world, (0, 0), way, len),
                    _ => {
                        let mut sink = appending(usize::MAX, &mut got);
                        let status = world.scope(|scope| match way % 3 {
                            0 => scope.irecv((0, 0), &mut sink)?.wait(),
                            1 => world.probe((0, 0)).and(scope.irecv((0, 0), &mut sink))?.wait(),
                            _ => scope.irecv_claimed(world.claim((0, 0))?, &mut sink)?.wait(),
                        });
                        drop(sink);
                        assert!(status.unwrap().len == len && got == bytes, "{len} by way {way}");
                    }
                }
            }
        });
    }
}

/// Random lengths that add up to `len`, some of them zero.
fn cuts(random: &mut fastrand::Rng, mut len: usize) -> Vec<usize> {
    let mut cuts = vec![0];
    while len > 0 {
        let most = [1, 10, 1000, 100_000][random.usize(..4)];
        cuts.push(random.usize(..=len.min(most)));
        len -= cuts[cuts.len() - 1];
    }
    cuts.push(0);
    cuts
}

#[test]
fn lists_of_slices_need_not_be_cut_alike_and_can_be_used_again() {
    let (worlds, mut random) = (local::<2>(&Config::new()), fastrand::Rng::with_seed(1));
    for len in LENS {
        let bytes = payload(len, len);
        let mut rest = &bytes[..];
        let pieces: Vec<_> =
            cuts(&mut random, len).into_iter().map(|cut| rest.split_off(..cut).unwrap()).collect();
        let mut source = Source::slices(&pieces);
        for _ in 0..2 {
            let mut rooms: Vec<_> =
                cuts(&mut random, len).into_iter().map(|cut| vec![0; cut]).collect();
            let mut sink = Sink::slices(&mut rooms);
            let moved = worlds[0].scope(|sending| {
                let mut send = sending.isend((1, 0), &mut source)?;
                worlds[1].scope(|receiving| {
                    let mut receive = receiving.irecv((0, 0), &mut sink)?;
                    settle(&worlds);
                    send.wait().and(receive.wait())
                })
            });
            drop(sink);
            assert!(moved.unwrap().len == len && rooms.concat() == bytes, "{len} bytes");
        }
    }
}

#[test]
fn a_sink_gets_no_more_than_its_room() {
    let [world] = local(&Config::new());
    for (len, room) in [(8, 7), (8, 0), (20_000, 9000), (LARGE, 0), (LARGE, LARGE - 1)] {
        let (bytes, mut got) = ([payload(1, len)], Vec::new());
        let (mut source, mut sink) = (Source::slices(&bytes), appending(room, &mut got));
        let moved = world.scope(|scope| {
            let receive = scope.irecv((0, 0), &mut sink)?;
            Request::wait_all(&mut [scope.isend((0, 0), &mut source)?, receive])
        });
        drop(sink);
        assert_fails!(moved, Error::Truncated { .. }, &format!("room for {room}"));
        assert!(got == bytes[0][..room], "{len} bytes into {room}");
    }
}

#[test]
fn a_scope_waits_for_a_forgotten_send_of_a_source() {
    Job::new(2, &Config::new()).run_world(|world| {
        if world.rank() == 1 {
            return expect(world, (0, 0), 3, MIB);
        }
        let mut bytes = [payload(3, MIB)];
        let mut source = Source::slices(&bytes);
        world.scope(|scope| scope.isend((1, 0), &mut source).map(std::mem::forget)).unwrap();
        drop(source);
        std::hint::black_box(&mut bytes[0]).fill(0);
    });
}
