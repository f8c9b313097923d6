//! Congested jobs finish, in order and with every fragment back, however small the limit.

use std::time::Duration;

use shmfifo::{Config, Segment};

use crate::common::traffic::{LARGEST, Peer, mixed};
use crate::common::{Job, limits, rank};

/// Eight ranks in a binary tree take turns at runs of broadcasts and runs of reductions.
///
/// Within a run nothing flows the other way, so only back-pressure holds the fast ranks.
fn broadcast_and_reduce(config: &Config, slow: usize) {
    const RANKS: usize = 8;
    const STEPS: u64 = 1_000_000;
    const RUN: u64 = 10_000;
    Job::new(RANKS, config).deadline(Duration::from_secs(600)).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, config);
        let parent: Vec<_> = rank.checked_sub(1).map(|rank| rank / 2).into_iter().collect();
        let children: Vec<_> = (2 * rank + 1..RANKS).take(2).collect();
        let mut due = [0; RANKS];
        for step in 0..STEPS {
            if rank == slow && step % (RUN / 2) == 0 {
                std::thread::sleep(Duration::from_millis(2));
            }
            let broadcasts = (step / RUN).is_multiple_of(2);
            let (from, to) = if broadcasts { (&parent, &children) } else { (&children, &parent) };
            for &source in from {
                due[source] += 1;
                peer.receive(source, due[source]);
            }
            for &dest in to {
                peer.send_blocking(dest, if step % 64 == 0 { 1000 } else { 8 });
            }
        }
        assert_eq!(peer.received, due);
        peer.finish();
    });
}

#[test]
fn a_million_broadcasts_and_reductions_finish_with_a_slow_root() {
    limits().iter().for_each(|config| broadcast_and_reduce(config, 0));
}

#[test]
fn a_million_broadcasts_and_reductions_finish_with_a_slow_leaf() {
    limits().iter().for_each(|config| broadcast_and_reduce(config, 7));
}

#[test]
fn a_receiver_that_never_sends_gets_all_of_a_flood_from_64_senders() {
    const SENDERS: usize = 64;
    const EACH: u64 = 1500;
    for config in limits() {
        let config = config.pending_limit(100);
        Job::new(SENDERS + 1, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            segment.wait_for_ranks(Duration::MAX).unwrap();
            if rank == 0 {
                (1..=SENDERS).for_each(|source| peer.receive(source, EACH));
                assert_eq!(peer.received[1..], [EACH; SENDERS]);
            } else if rank % 2 == 0 {
                mixed(EACH).for_each(|len| peer.queue(0, len));
            } else {
                mixed(EACH).for_each(|len| peer.send_blocking(0, len));
            }
            peer.finish();
        });
    }
}

#[test]
fn all_to_all_bursts_far_beyond_every_pool_are_delivered() {
    const RANKS: usize = 6;
    const BURST: u64 = 1500;
    for config in limits() {
        let config = config.pending_limit(RANKS * BURST as usize);
        Job::new(RANKS, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            for burst in 1..=2 {
                for len in mixed(BURST) {
                    (0..RANKS).for_each(|dest| peer.queue(dest, len));
                }
                (0..RANKS).for_each(|source| peer.receive(source, burst * BURST));
            }
            assert_eq!(peer.received, [2 * BURST; RANKS]);
            let usage = peer.endpoint.usage();
            assert!(usage.most_pending > usage.fragments, "{usage:?}");
            peer.finish();
        });
    }
}

#[test]
fn two_ranks_keep_exchanging_while_stopped_peers_hold_every_fragment() {
    const RANKS: usize = 12;
    for config in limits() {
        Job::new(RANKS, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            if rank < 2 {
                lose_the_pool_to_stopped_peers(&mut peer, RANKS);
                for (len, total) in [2500, LARGEST].into_iter().cycle().zip(1..=200) {
                    peer.send_blocking(1 - rank, len);
                    peer.receive(1 - rank, total);
                }
                rank::post(&format!("{rank} is done"), 0);
                if rank == 0 {
                    rank::fetch("1 is done");
                    (2..RANKS).for_each(rank::resume);
                }
            } else {
                rank::stop();
                for source in 0..2 {
                    peer.receive(source, rank::fetch(&format!("{source} to {rank}")));
                }
            }
            peer.finish();
        });
    }
}

fn lose_the_pool_to_stopped_peers(peer: &mut Peer, ranks: usize) {
    for dest in 2..ranks {
        rank::wait_until_stopped(dest);
        // The first length can take fragments of every class.
        for len in [1000, LARGEST, 8] {
            peer.fill(dest, len);
        }
        rank::post(&format!("{} to {dest}", peer.endpoint.rank()), peer.sent[dest]);
    }
    let usage = peer.endpoint.usage();
    assert_eq!(usage.fragments_held, usage.fragments);
}

#[test]
fn every_count_up_to_twice_the_lane_depth_is_delivered_by_close() {
    for (config, depth) in limits().into_iter().zip([1024, 1, 2]) {
        Job::new(2, &config).run_without_segment(|rank| {
            // A rank attaches once, so each count needs a segment, and small ones are quick to make.
            let config = config.dir(rank::directory()).fragment_size(1024).pool_size(64 << 10);
            for count in 1..=2 * depth {
                send_then_close(rank, &config, count, 8, Peer::close);
                send_then_close(rank, &config, count, 600, Peer::finish);
            }
        });
    }
}

fn send_then_close(rank: usize, config: &Config, count: u64, len: usize, close: fn(Peer)) {
    let name = format!("{count} of {len}");
    if rank == 0 {
        let mut peer = Peer::attach(&Segment::create(&name, 2, config).unwrap(), 0, config);
        (0..count).for_each(|_| peer.queue(1, len));
        rank::post(&format!("{name} queued"), 0);
        close(peer);
    } else {
        rank::fetch(&format!("{name} queued"));
        let mut peer = Peer::attach(&Segment::open(&name, config).unwrap(), 1, config);
        peer.receive(0, count);
        assert_eq!((peer.poll().unwrap(), peer.received[0]), (0, count));
        peer.finish();
    }
}

#[test]
fn order_holds_while_every_counter_wraps() {
    // Counters start just short of wrapping. At limits 1 and 2, the lap comes all the way round too.
    const SENDS: u64 = 2 * 65_536 + 5000;
    for config in limits() {
        Job::new(2, &config).run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            for len in [600, 8, 200, 0, 8].into_iter().cycle().take(SENDS as usize) {
                peer.send_blocking(1 - rank, len);
            }
            peer.receive(1 - rank, SENDS);
            assert_eq!(peer.received[1 - rank], SENDS);
            peer.finish();
        });
    }
}
