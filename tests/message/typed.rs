//! Items of plain types travel whole, by every send and receive, and into vectors of their own length.

use bytemuck::{Pod, Zeroable};
use shmfifo::message::{Pattern, Request};
use shmfifo::{Config, Error};

use crate::allocator::{live_bytes, starved};
use crate::common::Job;
use crate::reference::configs;
use crate::support::{LARGE, is_payload, local, payload, settle, start};

/// Its size is no power of two, and its alignment is more than the allocator gives unasked.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(32))]
struct Body {
    place: [f64; 11],
    id: u64,
}

fn bodies(count: usize) -> Vec<Body> {
    (0..count as u64).map(|id| Body { place: [id as f64 / 3.0; 11], id }).collect()
}

#[test]
fn every_send_meets_every_receive_with_lengths_in_items() {
    for config in configs() {
        Job::new(2, &config).run_world(|world| {
            let typed = world.typed::<Body>();
            let cases = [0, 1, 30, 4000].into_iter().flat_map(|n| (0..30).map(move |way| (n, way)));
            for (count, way) in cases {
                let (sent, mut room) = (bodies(count), vec![Body::zeroed(); count + 1]);
                if world.rank() == 1 {
                    let to = (0, way);
                    let started = match way % 5 {
                        0 => typed.try_send(to, &sent).or_else(|_| typed.send(to, &sent)),
                        1 => typed.ssend(to, &sent[..]),
                        2 => {
                            typed.isend(to, sent).unwrap().wait().map(|s| assert_eq!(s.len, count))
                        }
                        3 => typed.issend(to, sent).unwrap().wait().map(drop),
                        _ => world.scope(|scope| {
                            scope.typed::<Body>().isend(to, &sent)?.wait().map(drop)
                        }),
                    };
                    started.unwrap();
                    continue;
                }
                let (from, claim) = (Pattern::ANY, || world.claim(Pattern::ANY).unwrap());
                let (status, got) = match way / 5 {
                    0 => typed.recv(from, &mut room).map(|status| (status, room)),
                    1 => typed.recv_vec(from),
                    2 => typed.irecv(from, room).unwrap().into_vec(),
                    3 => typed.recv_claimed(claim(), &mut room[..]).map(|status| (status, room)),
                    4 => typed.irecv_claimed(claim(), room).unwrap().into_vec(),
                    _ => world.scope(|scope| {
                        let mut requests = [scope.typed::<Body>().irecv(from, &mut room)?];
                        assert_eq!(Request::wait_any(&mut requests)?, Some(0));
                        Ok((requests[0].wait()?, requests[0].buffer().unwrap().to_vec()))
                    }),
                }
                .unwrap();
                assert_eq!((status.rank, status.tag, status.len), (1, way, count));
                assert_eq!(got[..count], sent);
                assert!(got[count..].iter().all(|body| *body == Body::zeroed()));
            }
        });
    }
}

#[test]
fn a_length_that_is_no_whole_number_of_items_is_an_error_that_names_the_type() {
    let [world, other] = local(&Config::new());
    let numbers = world.typed::<u64>();
    (0..5).for_each(|_| other.send((0, 7), &payload(1, 12)).unwrap());
    assert_fails!(
        numbers.recv((1, 7), &mut [0; 2]),
        Error::PartialItem { rank: 1, tag: 7, len: 12, size: 8, .. },
        "has 12 bytes",
        "`u64` at 8 bytes each"
    );
    assert_fails!(numbers.irecv((1, 7), vec![0; 2]).unwrap().wait(), Error::PartialItem { .. });
    let claimed = world.claim((1, 7)).unwrap();
    assert_fails!(numbers.recv_claimed(claimed, &mut [0; 2]), Error::PartialItem { .. });
    assert_fails!(numbers.recv((1, 7), &mut 0), Error::Truncated { len: 12, room: 8, .. });
    assert_fails!(numbers.recv_vec((1, 7)), Error::PartialItem { .. });
    assert_eq!(world.recv_vec((1, 7)).unwrap().1, payload(1, 12));
}

#[test]
fn vectors_get_each_length_in_order_from_senders_that_are_parked() {
    let len = |n: usize| [0, 8, 2500, 60_000, LARGE][n % 5];
    for config in configs() {
        Job::new(3, &config).run_world(|world| {
            if world.rank() > 0 {
                let sends = (0..300).map(|n| start(world, (0, n as u32), n, len(n)));
                return Request::wait_all(&mut Vec::from_iter(sends)).unwrap();
            }
            let mut next = [0; 3];
            for _ in 0..600 {
                let (status, bytes) = world.recv_vec(Pattern::ANY).unwrap();
                let n = next[status.rank];
                assert_eq!((status.tag as usize, status.len, bytes.len()), (n, len(n), len(n)));
                assert!(is_payload(&bytes, n));
                next[status.rank] += 1;
            }
        });
    }
}

#[test]
fn a_message_stays_if_there_is_no_memory_for_its_vector() {
    let worlds = local::<2>(&Config::new());
    (0..2).for_each(|seed| worlds[1].send((0, 7), &payload(seed, 100)).unwrap());
    settle(&worlds);
    assert_eq!(worlds[0].recv_vec((1, 7)).unwrap().1, payload(0, 100));
    let refused = starved(|| worlds[0].recv_vec((1, 7)));
    assert_fails!(refused, Error::OutOfMemory { .. }, "vector");
    assert_eq!(worlds[0].recv_vec((1, 7)).unwrap().1, payload(1, 100));
}

#[test]
fn the_vector_of_a_dropped_send_lasts_until_it_is_received_and_is_then_freed_whole() {
    let worlds = local::<2>(&Config::new());
    let round = || {
        let mut sent = bodies(4000);
        sent.reserve(1000);
        drop(worlds[1].typed::<Body>().isend((0, 7), sent).unwrap());
        let receive = worlds[0].typed::<Body>().irecv((1, 7), vec![Body::zeroed(); 4000]).unwrap();
        settle(&worlds);
        assert_eq!(receive.into_vec().unwrap().1, bodies(4000));
        live_bytes()
    };
    let before = round();
    assert!((round() - before).abs() < 10_000);
}
