//! A lane delivers what was sent and nothing else, whatever the bytes and the order of calls.

use fastrand::Rng;
use shmfifo::fragment::Endpoint;
use shmfifo::{Config, Error, Result, Segment};

use crate::common::traffic::{Peer, SIZES, peers, settle};

/// Has `litter` put imitation headers in a lane, then checks that two more laps bring no phantom.
///
/// `litter` returns how many of the bytes it sent, if any.
fn assert_no_phantom(litter: impl Fn(&mut Endpoint, &[u8]) -> Option<usize>) {
    // The stamps of a lane's first laps, in every word that could overlay a header.
    for stamp in [0xffff_u64, 0, 1] {
        let imitation = stamp.to_le_bytes().repeat(71);
        for (limit, skew) in [(1, 0), (2, 0), (2, 1), (3, 0), (9, 0), (16, 3), (16, 12), (1024, 5)]
        {
            for len in [57, 58, 64, 121, 300, 568] {
                let config = Config::new().free_list_limit(limit).pool_size(64 << 10);
                let segment = Segment::create_unnamed(1, &config).unwrap();
                let mut endpoint = Endpoint::attach(&segment, 0, &config).unwrap();
                step(&mut endpoint, skew);
                let sent = litter(&mut endpoint, &imitation[..len]);
                assert_eq!(drain(&mut endpoint), sent.map(|len| &imitation[..len]).as_slice());
                step(&mut endpoint, 2 * limit + 1);
            }
        }
    }
}

/// Moves the reader on one slot at a time, so that it polls each before anything is written there.
fn step(endpoint: &mut Endpoint, slots: usize) {
    for _ in 0..slots {
        endpoint.try_send(0, 0, b"step").unwrap();
        assert_eq!(drain(endpoint), [b"step"]);
    }
}

fn drain(endpoint: &mut Endpoint) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    while endpoint.poll(|_, got| all.push(got.bytes.to_vec())).unwrap() > 0 {}
    all
}

fn reserve<'a>(endpoint: &'a mut Endpoint, bytes: &[u8]) -> shmfifo::fragment::Reservation<'a> {
    let mut room = endpoint.reserve(0, bytes.len()).unwrap();
    room.write(|to| to.copy_from_slice(bytes));
    room
}

#[test]
fn a_payload_never_passes_for_a_header() {
    assert_no_phantom(|endpoint, bytes| {
        endpoint.try_send(0, 0, bytes).unwrap();
        Some(bytes.len())
    });
}

#[test]
fn an_abandoned_reservation_sends_nothing() {
    assert_no_phantom(|endpoint, bytes| {
        drop(reserve(endpoint, bytes));
        None
    });
}

#[test]
fn a_forgotten_reservation_sends_nothing() {
    assert_no_phantom(|endpoint, bytes| {
        #[allow(clippy::forget_non_drop, reason = "the promise must outlast a new destructor")]
        std::mem::forget(reserve(endpoint, bytes));
        None
    });
}

#[test]
fn a_shortened_reservation_sends_only_what_was_committed() {
    for kept in [0, 56, 57] {
        assert_no_phantom(|endpoint, bytes| {
            reserve(endpoint, bytes).commit(0, kept).unwrap();
            Some(kept)
        });
    }
}

#[test]
fn a_commit_of_more_than_was_reserved_fails_and_sends_nothing() {
    assert_no_phantom(|endpoint, bytes| {
        assert_fails!(reserve(endpoint, bytes).commit(0, bytes.len() + 1), Error::TooLong { .. });
        None
    });
}

/// The model is a count of sends for each pair of ranks, from which `Peer` knows every delivery.
#[test]
fn random_calls_agree_with_a_plain_queue_for_each_pair() {
    const RANKS: usize = 4;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let limit = random.choice([1, 2, 3, 5, 9, 10, 64]).unwrap();
        let pending_limit = random.usize(1..20);
        let config = Config::new().free_list_limit(limit).pending_limit(pending_limit);
        let mut peers = peers::<RANKS>(&config.pool_size(random.usize(33_000..200_000)));
        let polls_in_ten = random.u32(1..9);
        for _ in 0..2000 {
            let (source, dest) = (random.usize(..RANKS), random.usize(..RANKS));
            if random.u32(..10) < polls_in_ten {
                peers[source].poll().unwrap();
            } else if let Err(error) = random_send(&mut peers[source], dest, &mut random) {
                assert!(matches!(error, Error::Full { .. } | Error::PendingFull { .. }), "{error}");
                let unread = peers[source].sent[dest] - peers[dest].received[source];
                assert!(unread > 0, "{error}, though that rank has read everything");
            }
        }
        settle(&mut peers);
        for source in 0..RANKS {
            let received: Vec<_> = peers.iter().map(|peer| peer.received[source]).collect();
            assert_eq!(received, peers[source].sent);
            let usage = peers[source].endpoint.usage();
            assert!(usage.fragments <= limit && usage.most_pending < pending_limit + RANKS);
        }
        peers.into_iter().for_each(Peer::finish);
    }
}

fn random_send(peer: &mut Peer, dest: usize, random: &mut Rng) -> Result<()> {
    let len = if random.bool() { random.choice(SIZES).unwrap() } else { random.usize(..700) };
    let reserved = len.max(random.choice(SIZES).unwrap());
    let litter = random.choice([0, 0xff]).unwrap();
    match random.u32(..5) {
        0 => peer.try_send(dest, len),
        1 => peer.send(dest, len).map(drop),
        2 => peer.send_by(dest, len, |peer, tag, bytes| {
            let (header, payload) = bytes.split_at(random.usize(..=len));
            peer.endpoint.try_send_parts(dest, tag, header, payload)
        }),
        3 => peer.send_by(dest, len, |peer, tag, bytes| {
            let mut room = peer.endpoint.reserve(dest, reserved)?;
            room.write(|to| to.fill(litter));
            room.write(|to| to[..len].copy_from_slice(bytes));
            room.commit(tag, len)
        }),
        _ => peer.endpoint.reserve(dest, reserved).map(|mut room| room.write(|to| to.fill(litter))),
    }
}
