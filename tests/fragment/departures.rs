//! A rank that has gone is reported to those who need it, and is in nobody else's way.

use std::time::Duration;

use shmfifo::fragment::Sent;
use shmfifo::{Config, Error};

use crate::common::traffic::{Peer, mixed};
use crate::common::{Job, limits, rank};

const COUNT: u64 = 2000;

/// Runs `sender` as rank 0, with sends pending to rank 1, which has closed or died. Rank 2 must
/// get `COUNT` sends.
fn beside_a_departure(sender: fn(Peer)) {
    for (config, dies) in limits().into_iter().flat_map(|c| [(c.clone(), false), (c, true)]) {
        let job = Job::new(3, &config);
        if dies { job.killed(1) } else { job }.run(|segment, rank| {
            let mut peer = Peer::attach(segment, rank, &config);
            if rank == 2 {
                return peer.receive(0, COUNT);
            }
            if rank == 1 {
                rank::fetch("pending");
                return if dies { rank::die() } else { drop(peer) };
            }
            peer.fill(1, 2500);
            assert_eq!(peer.send(1, 2500).unwrap(), Sent::Pending);
            rank::post("pending", 0);
            rank::wait_until_ended(1);
            sender(peer);
        });
    }
}

fn assert_rank_1_is_gone<T>(result: shmfifo::Result<T>) {
    assert_fails!(result, Error::PeerClosed { rank: 1, .. } | Error::PeerDied { rank: 1, .. });
}

#[test]
fn flush_serves_healthy_ranks_before_it_reports_a_gone_one() {
    beside_a_departure(|mut peer| {
        mixed(COUNT).for_each(|len| peer.queue(2, len));
        assert_rank_1_is_gone(peer.flush(None));
        assert_eq!(peer.endpoint.usage().pending, 0);
    });
}

#[test]
fn close_serves_healthy_ranks_before_it_reports_a_gone_one() {
    beside_a_departure(|mut peer| {
        mixed(COUNT).for_each(|len| peer.queue(2, len));
        assert_rank_1_is_gone(peer.endpoint.close(None, |_, _| {}));
    });
}

#[test]
fn a_blocking_send_never_fails_for_a_third_ranks_departure() {
    beside_a_departure(|mut peer| {
        // Once this is known, the next retry discards what is pending.
        assert_rank_1_is_gone(peer.send_within(1, 2500, None));
        mixed(COUNT).for_each(|len| peer.send_blocking(2, len));
        assert_rank_1_is_gone(peer.flush(None));
    });
}

/// Repeats `attempt` on a full lane until it reports that the receiver died.
fn learns_of_a_death(attempt: fn(&mut Peer) -> shmfifo::Result<()>) {
    let config = Config::new();
    Job::new(2, &config).killed(1).run(|segment, rank| {
        let mut peer = Peer::attach(segment, rank, &config);
        if rank == 1 {
            rank::fetch("full");
            rank::die();
        }
        peer.fill(1, 8);
        peer.queue(1, 8);
        rank::post("full", 0);
        let result = loop {
            match attempt(&mut peer) {
                Ok(()) | Err(Error::Full { .. }) => std::thread::sleep(Duration::from_millis(1)),
                failed => break failed,
            }
        };
        assert_fails!(result, Error::PeerDied { rank: 1, .. });
    });
}

#[test]
fn a_rank_that_only_polls_learns_of_a_death() {
    learns_of_a_death(|peer| peer.poll().map(drop));
}

#[test]
fn a_rank_that_only_tries_to_send_learns_of_a_death() {
    learns_of_a_death(|peer| peer.try_send(1, 8));
}
