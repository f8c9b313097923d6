//! What each way of sending, receiving and leaving promises.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use shmfifo::fragment::{Endpoint, Sent};
use shmfifo::{Config, Error, Segment};

use crate::common::traffic::{LARGEST, Peer, SIZES, content, mixed, peers, settle};
use crate::common::{Job, limits, rank};

#[test]
fn a_rank_can_send_itself_more_than_its_lane_holds() {
    for config in limits() {
        let [mut peer] = peers(&config);
        mixed(3000).for_each(|len| peer.send_blocking(0, len));
        peer.flush(None).unwrap();
        assert_eq!(peer.received, [3000]);
        peer.finish();
    }
}

#[test]
fn a_header_and_a_payload_arrive_as_one() {
    let [mut peer] = peers(&Config::new());
    for len in SIZES {
        for split in [0, len.min(1), len.min(24), len / 2, len] {
            let gather = |peer: &mut Peer, tag, bytes: &[u8]| {
                peer.endpoint.try_send_parts(0, tag, &bytes[..split], &bytes[split..])
            };
            peer.send_by(0, len, gather).unwrap();
            assert_eq!(peer.poll().unwrap(), 1);
        }
    }
    assert_eq!(peer.received, peer.sent);
}

#[test]
fn each_lane_holds_exactly_the_limit_whatever_the_others_hold() {
    for (config, limit) in limits().into_iter().zip([1024, 1, 2]) {
        let mut peers = peers::<3>(&config);
        for peer in &mut peers {
            peer.fill(0, 8);
            assert!(peer.endpoint.usage().fragments <= limit);
        }
        settle(&mut peers);
        assert_eq!(peers[0].received, [limit as u64; 3]);
    }
}

#[test]
fn one_destination_cannot_take_the_whole_pool() {
    let [mut sender, _idle] = peers(&Config::new());
    sender.fill(1, 1000);
    let usage = sender.endpoint.usage();
    assert!((1..=usage.fragments * 3 / 4 + 2).contains(&usage.fragments_held), "{usage:?}");
}

#[test]
fn a_handler_can_reply_to_a_rank_that_has_no_room() {
    const REQUESTS: u64 = 3000;
    for config in limits() {
        Job::new(2, &config).run(|segment, rank| {
            if rank == 0 {
                let mut client = Peer::attach(segment, 0, &config);
                mixed(REQUESTS).for_each(|len| client.send_blocking(1, len));
                client.receive(1, REQUESTS);
                return client.finish();
            }
            let mut server = Endpoint::attach(segment, 1, &config).unwrap();
            let mut served = 0;
            while served < REQUESTS {
                let waited = server.wait(None, |outbox, got| {
                    assert_eq!((got.tag, got.bytes), content(0, 1, served, got.bytes.len()));
                    let (tag, reply) = content(1, 0, served, got.bytes.len());
                    if outbox.try_send(got.source, tag, reply).is_err() {
                        outbox.send(got.source, tag, reply.to_vec()).unwrap();
                    }
                    served += 1;
                });
                waited.unwrap();
            }
            server.close(None, |_, _| panic!("a request too many")).unwrap();
        });
    }
}

#[test]
fn a_delivery_whose_handler_panics_is_made_again() {
    // Inline, in a fragment, and in pieces because rank 2 holds the only fragment.
    for (len, starved) in [(8, false), (2500, false), (600, true)] {
        let [mut sender, mut receiver, _idle] = peers(&Config::new().free_list_limit(1));
        if starved {
            sender.fill(2, LARGEST);
        }
        sender.try_send(1, len).unwrap();
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            while receiver.endpoint.poll(|_, _| panic!("the handler fails")).unwrap() > 0 {
                sender.poll().unwrap();
            }
        }));
        assert!(unwound.is_err());
        assert_eq!((receiver.poll().unwrap(), receiver.poll().unwrap()), (1, 0));
        assert_eq!(receiver.received, [1, 0, 0]);
    }
}

#[test]
fn a_new_send_retries_pending_ones_and_never_overtakes_them() {
    let [mut sender, mut receiver] = peers(&Config::new().free_list_limit(1));
    assert_eq!(sender.send(1, 8).unwrap(), Sent::Now);
    assert_eq!(sender.send(1, 2500).unwrap(), Sent::Pending);
    receiver.receive(0, 1);
    assert_fails!(sender.try_send(1, 8), Error::Full { rank: 1, .. });
    assert_eq!(sender.endpoint.usage().pending, 0);
    receiver.receive(0, 2);
}

#[test]
fn the_pending_bound_hands_the_buffer_back_and_spares_other_destinations() {
    let config = Config::new().free_list_limit(1).pending_limit(3);
    let segment = Segment::create_unnamed(3, &config).unwrap();
    let mut endpoint = Endpoint::<Arc<[u8]>>::attach_with_buffers(&segment, 0, &config).unwrap();
    let buffer: Arc<[u8]> = Arc::from(*b"bytes");
    let mut send = |dest| endpoint.send(dest, 0, Arc::clone(&buffer));

    let accepted = [1, 1, 1, 1].map(|dest| send(dest).unwrap());
    assert_eq!(accepted, [Sent::Now, Sent::Pending, Sent::Pending, Sent::Pending]);
    assert_eq!(Arc::strong_count(&buffer), 4, "pending sends keep the caller's buffer");
    let rejected = send(1).unwrap_err();
    assert!(Arc::ptr_eq(&rejected.buffer, &buffer));
    assert!(matches!(rejected.error, Error::PendingFull { rank: 1, limit: 3, .. }), "{rejected:?}");
    assert_eq!([2, 2].map(|dest| send(dest).unwrap()), [Sent::Now, Sent::Pending]);
    assert!(matches!(send(2).unwrap_err().error, Error::PendingFull { rank: 2, .. }));
}

#[test]
fn a_bad_rank_or_length_is_refused_with_the_allowed_range() {
    let config = Config::new().fragment_size(2000);
    let segment = Segment::create_unnamed(2, &config).unwrap();
    let mut endpoint = Endpoint::attach(&segment, 0, &config).unwrap();
    type Call = fn(&mut Endpoint, usize, &[u8]) -> shmfifo::Result<()>;
    let calls: [Call; 5] = [
        |from, dest, bytes| from.try_send(dest, 0, bytes),
        |from, dest, bytes| from.try_send_parts(dest, 0, &bytes[..1], &bytes[1..]),
        |from, dest, bytes| Ok(from.send(dest, 0, bytes.to_vec()).map(drop)?),
        |from, dest, bytes| from.send_blocking(dest, 0, bytes, None, |_, _| {}),
        |from, dest, bytes| from.reserve(dest, bytes.len()).map(drop),
    ];
    for call in calls {
        let mut send = |dest, len| call(&mut endpoint, dest, &vec![0; len]);
        assert_fails!(send(2, 8), Error::NoSuchRank { rank: 2, ranks: 2, .. }, "0 to 1");
        assert_fails!(send(1, 2001), Error::TooLong { len: 2001, max: 2000, .. }, "0 to 2000");
        send(1, 2000).unwrap();
    }
}

#[test]
fn a_send_or_flush_that_times_out_loses_and_repeats_nothing() {
    let moment = Some(Duration::from_millis(20));
    for config in limits() {
        let mut peers = peers::<2>(&config);
        peers[0].fill(1, 8);
        assert_fails!(peers[0].send_within(1, 8, moment), Error::Timeout { .. }, "rank 1");
        assert_eq!(peers[0].send(1, 2500).unwrap(), Sent::Pending);
        assert_fails!(peers[0].flush(moment), Error::Timeout { .. }, "rank 1");
        settle(&mut peers);
        assert_eq!(peers[1].received[0], peers[0].sent[1]);
        peers.into_iter().for_each(Peer::finish);
    }
}

#[test]
fn dropping_an_endpoint_keeps_what_is_in_the_lane_and_warns_of_the_rest() {
    let config = Config::new().free_list_limit(2);
    let warned =
        |stderr: &[String]| assert!(stderr[0].contains("discards 3 pending"), "{stderr:?}");
    Job::new(2, &config).check_stderr(warned).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 0 {
            [2500, 8, 8, 8, 8].into_iter().for_each(|len| peer.queue(1, len));
            drop(peer);
            rank::post("dropped", 0);
        } else {
            rank::fetch("dropped");
            settle(std::slice::from_mut(&mut peer));
            assert_eq!(peer.received, [2, 0]);
        }
    });
}

#[test]
fn a_sender_that_waits_for_a_closed_rank_is_told() {
    for config in limits() {
        Job::new(2, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            if rank == 1 {
                rank::fetch("full");
                return drop(peer);
            }
            peer.fill(1, 8);
            rank::post("full", 0);
            assert_fails!(peer.send_within(1, 8, None), Error::PeerClosed { rank: 1, .. });
            assert_fails!(peer.flush(None), Error::PeerClosed { rank: 1, .. });
        });
    }
}

#[test]
fn a_killed_rank_is_reported_and_what_it_sent_still_arrives() {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 1 {
            peer.try_send(0, 2500).unwrap();
            rank::die();
        }
        peer.try_send(1, 8).unwrap();
        let pid = format!("process {}", rank::pid(1));
        assert_fails!(peer.flush(None), Error::PeerDied { rank: 1, .. }, &pid);
        peer.receive(1, 1);
    });
}

#[test]
fn a_stopped_rank_is_not_taken_for_dead() {
    let config = Config::new();
    Job::new(2, &config).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 1 {
            rank::stop();
            peer.receive(0, 1);
        } else {
            rank::wait_until_stopped(1);
            peer.try_send(1, 2500).unwrap();
            assert_fails!(peer.flush(Some(Duration::from_millis(700))), Error::Timeout { .. });
            rank::resume(1);
        }
        peer.finish();
    });
}
