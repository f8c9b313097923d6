//! Each fault is built with real processes, and the diagnosis must name the right ranks.

use std::hint::black_box;
use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, poll};
use shmfifo::inspect::{Fault, Finding, Job, Queue, Rank, Snapshot, State};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Segment, fragment};

use crate::common::rank;
use crate::support::*;

fn attach(segment: &Segment, rank: usize) -> Endpoint {
    Endpoint::attach(segment, rank, &Config::new()).unwrap()
}

/// Waits for a finding of `fault` that blames exactly `ranks`, and has `affected` exactly those.
#[track_caller]
fn finding(job: &Job, fault: Fault, ranks: &[usize], affected: &[usize]) -> (Snapshot, String) {
    let same = |found: &[usize], wanted: &[usize]| {
        found.len() == wanted.len() && wanted.iter().all(|rank| found.contains(rank))
    };
    let is_it =
        |f: &&Finding| f.fault == fault && same(&f.ranks, ranks) && same(&f.affected, affected);
    let snapshot = snapshot_when(job, |snapshot| snapshot.findings.iter().any(|f| is_it(&f)));
    let alike = snapshot.findings.iter().filter(|finding| finding.fault == fault);
    assert_eq!(alike.count(), 1, "{:?}", snapshot.findings);
    let text = snapshot.findings.iter().find(is_it).unwrap().text.clone();
    (snapshot, text)
}

#[test]
fn a_rank_that_leaves_its_fragments_unread_is_the_slow_consumer() {
    let config = Config::new().free_list_limit(16);
    let body = |segment: &Segment, rank| {
        let mut endpoint = fragment::Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 0 || rank == 3 {
            (0..100).for_each(|_| _ = endpoint.send(2, 0, vec![0; 2000]).unwrap());
        }
        until_seen(|| _ = (rank != 2).then(|| endpoint.poll(|_, _| {})));
    };
    observe(with_observer(4, &config), body, |job| {
        let (snapshot, _) = finding(job, Fault::SlowConsumer, &[2], &[0, 3]);
        let pair = snapshot.pairs.iter().find(|pair| pair.sender == 3).unwrap();
        assert_eq!((pair.receiver, pair.unread_entries + pair.pending_sends), (2, 100));
        assert!(pair.fragments_held > 0 && pair.messages.is_none(), "{pair:?}");
    });
}

#[test]
fn a_rank_that_polls_and_leaves_its_messages_unmatched_is_the_slow_consumer() {
    let (config, messages) = (Config::new().budget(64 << 10), 200);
    let body = |segment: &Segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        match rank {
            1 => {
                until_seen(|| _ = world.progress().unwrap());
                for sender in [0, 3] {
                    (0..messages)
                        .for_each(|_| _ = world.recv((sender, 5), &mut [0; 2000]).unwrap());
                }
            }
            2 => until_seen(|| {}),
            _ => (0..messages).for_each(|_| world.send((1, 5), &[0; 2000]).unwrap()),
        }
    };
    observe(with_observer(4, &config), body, |job| {
        let (snapshot, _) = finding(job, Fault::SlowConsumer, &[1], &[0, 3]);
        let layer = snapshot.ranks[1].messages.as_ref().unwrap();
        assert!((1..=layer.budget).contains(&layer.unexpected.now), "{layer:?}");
    });
}

#[test]
fn a_cycle_of_ranks_that_poll_is_named_with_its_tags_and_sizes() {
    let body = |segment: &Segment, rank| {
        let world = attach(segment, rank);
        // Ranks 1, 2 and 3 are the cycle. Rank 0 only waits for it, and rank 4 is busy elsewhere.
        let mut request = match rank {
            0 => world.owned().irecv((1, 40), vec![0; 8]),
            1 => world.owned().isend((2, 41), vec![0; 1_000_000]),
            2 => world.owned().irecv((3, 42), vec![0; 222]),
            3 => world.owned().irecv((1, 43), vec![0; 333]),
            _ => return until_seen(|| {}),
        }
        .unwrap();
        until_seen(|| _ = request.test());
        // Rank 1's send ends, with an error, only once rank 2 has closed.
        request.cancel();
    };
    observe(with_observer(5, &Config::new()), body, |job| {
        let (_, text) = finding(job, Fault::WaitCycle, &[1, 2, 3], &[0]);
        assert_has(&text, &["tag 41", "1000000", "tag 42", "222", "tag 43", "333"]);
    });
}

#[test]
fn a_receive_on_one_tag_while_another_piles_up_is_a_mismatch() {
    let body = |segment: &Segment, rank| {
        let world = attach(segment, rank);
        match rank {
            2 => {
                (0..50).for_each(|_| world.send((1, 8), &[0; 100]).unwrap());
                until_seen(|| {});
                world.send((1, 7), &[]).unwrap();
            }
            1 => _ = world.recv((2, 7), &mut [0; 100]).unwrap(),
            _ => until_seen(|| {}),
        }
    };
    observe(with_observer(3, &Config::new()), body, |job| {
        let (_, text) = finding(job, Fault::TagMismatch, &[1], &[2]);
        assert_has(&text, &["tag 7", "tag 8"]);
        snapshot_when(job, |snapshot| {
            let groups = &snapshot.ranks[1].messages.as_ref().unwrap().groups;
            let pile = (Queue::Unexpected, Some(2), Some(8), 50, 5000);
            groups.iter().any(|g| (g.queue, g.peer, g.tag, g.count, g.bytes) == pile)
        });
    });
}

#[test]
fn ranks_behind_a_stopped_or_slow_one_are_not_told_to_check_their_tags() {
    for (stops, early) in [(true, 50), (false, 1)] {
        let body = |segment: &Segment, rank| {
            let world = attach(segment, rank);
            // Each sends some messages early, and the one that is awaited once it has had its own.
            let next = (rank + 1) % 3;
            (0..early).for_each(|_| world.send((next, 1), &[]).unwrap());
            match rank {
                0 if stops => rank::stop(),
                0 => until_seen(|| {}),
                _ => _ = world.recv((rank - 1, 2), &mut []).unwrap(),
            }
            let _ = world.send((next, 2), &[]);
        };
        observe(with_observer(3, &Config::new()), body, |job| {
            let is_long = |rank: &Rank| rank.wait.as_ref().is_some_and(|wait| wait.for_ms > 1100);
            let snapshot = snapshot_when(job, |snapshot| snapshot.ranks[1..].iter().all(is_long));
            if stops {
                rank::resume(0);
            }
            let faults = Vec::from_iter(snapshot.findings.iter().map(|finding| finding.fault));
            assert_eq!(faults, [if stops { Fault::MissingRank } else { Fault::Standstill }]);
        });
    }
}

/// Sleeps on a descriptor as an event loop does, and says whether it became readable before the end.
fn becomes_readable(descriptor: BorrowedFd<'_>) -> bool {
    let is_readable = || poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], 20u8) == Ok(1);
    std::iter::repeat_with(is_readable).take_while(|_| !is_seen()).any(|is_readable| is_readable)
}

#[test]
fn ranks_that_wait_for_each_other_on_descriptors_are_a_cycle() {
    let body = |segment: &Segment, rank| {
        let world = attach(segment, rank);
        let mut request = world.owned().irecv((1 - rank, 5), Vec::new()).unwrap();
        while matches!(request.test(), Ok(None)) && becomes_readable(world.watch().unwrap()) {}
    };
    observe(with_observer(2, &Config::new()), body, |job| {
        finding(job, Fault::WaitCycle, &[0, 1], &[]);
        let has_lines = |f: &Finding| f.text.matches("at tests/inspect/diagnosis.rs:").count() == 2;
        let snapshot = snapshot_when(job, |snapshot| snapshot.findings.iter().any(has_lines));
        assert_eq!(snapshot.version, 2);
        assert_eq!(Snapshot::from_json(snapshot.to_json().as_bytes()).unwrap(), snapshot);
    });
}

#[test]
fn fragment_endpoints_that_all_wait_on_descriptors_are_a_standstill() {
    let body = |segment: &Segment, rank| {
        let mut endpoint = fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
        while becomes_readable(endpoint.watch().unwrap()) {}
    };
    observe(with_observer(2, &Config::new()), body, |job| {
        finding(job, Fault::Standstill, &[0, 1], &[]);
    });
}

#[test]
fn a_dead_rank_is_named_with_those_that_still_expect_something_of_it() {
    let body = |segment: &Segment, rank| {
        let world = attach(segment, rank);
        let _receive = (rank == 0).then(|| world.owned().irecv((2, 7), vec![0; 8]).unwrap());
        match rank {
            0 => rank::post("posted", 0),
            2 => {
                rank::fetch("posted");
                rank::die()
            }
            _ => {}
        }
        until_seen(|| {});
    };
    observe(with_observer(3, &Config::new()).killed(2), body, |job| {
        let (snapshot, text) = finding(job, Fault::DeadRank, &[2], &[0]);
        assert_eq!(snapshot.ranks[2].state, State::Dead);
        assert_has(&text, &[&rank::pid(2).to_string()]);
    });
}

const SWELLING: usize = 128 << 20;

#[test]
fn a_rank_swollen_by_unexpected_messages_is_put_down_to_the_transport() {
    let config = Config::new().budget(4 * SWELLING);
    let body = |segment: &Segment, rank| {
        let world = Endpoint::attach(segment, rank, &config).unwrap();
        if rank == 0 {
            (0..SWELLING >> 14).for_each(|_| world.send((2, 1), &[1; 1 << 14]).unwrap());
        }
        world.barrier().unwrap();
        rank::post(&format!("swollen {rank}"), 0);
        until_seen(|| _ = world.progress());
    };
    observe(with_observer(4, &config), body, |job| {
        rank::fetch("swollen 2");
        snapshot_when(job, |s| s.ranks[2].messages.as_ref().unwrap().heap >= SWELLING as u64);
        assert_has(
            &finding(job, Fault::UnusualMemory, &[2], &[]).1,
            &["The transport accounts for"],
        );
    });
}

#[test]
fn a_rank_swollen_by_its_own_heap_is_not() {
    let body = |segment: &Segment, rank| {
        let _world = attach(segment, rank);
        let _heap = black_box(vec![1u8; if rank == 1 { SWELLING } else { 0 }]);
        until_seen(|| {});
    };
    observe(with_observer(4, &Config::new()), body, |job| {
        assert_has(&finding(job, Fault::UnusualMemory, &[1], &[]).1, &["does not account"]);
    });
}

/// Runs a job to its end on a kept segment, and returns the snapshot of its file.
fn post_mortem(ranks: usize, body: impl Fn(&Segment, usize), check: impl FnOnce(Snapshot, String)) {
    with_observer(ranks, &Config::new()).run_without_segment(|rank| {
        let (path, config) = (rank::directory().join("kept"), Config::new().keep(true));
        if rank < ranks {
            return body(&Segment::open_or_create(&path, ranks, &config).unwrap(), rank);
        }
        (0..ranks).for_each(rank::wait_until_ended);
        let snapshot = Job::open(&path).unwrap().snapshot().unwrap();
        check(snapshot, output(shmfifo("inspect").arg(&path)));
    });
}

#[test]
fn a_kept_segment_shows_the_requests_that_a_rank_leaked() {
    let body = |segment: &Segment, rank| {
        let world = attach(segment, rank);
        if rank == 1 {
            (0..3).for_each(|tag| std::mem::forget(world.owned().irecv((0, tag), vec![0; 8])));
        }
        world.barrier().unwrap();
        world.close().unwrap();
    };
    post_mortem(3, body, |snapshot, report| {
        let [leak] = &snapshot.findings[..] else { panic!("{report}") };
        assert_eq!((leak.fault, &leak.ranks[..]), (Fault::Leak, &[1][..]));
        assert_eq!(snapshot.ranks[1].messages.as_ref().unwrap().leaked_requests, 3);
        assert_has(&report, &[&leak.text]);
    });
}

#[test]
fn a_kept_segment_shows_the_fragments_that_were_never_read() {
    let body = |segment: &Segment, rank| {
        let mut endpoint = fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
        if rank == 2 {
            (0..5).for_each(|_| endpoint.try_send(0, 0, &[0; 2000]).unwrap());
            rank::post("sent", 0);
        }
        rank::fetch("sent");
    };
    post_mortem(3, body, |snapshot, report| {
        let [leak] = &snapshot.findings[..] else { panic!("{report}") };
        assert_eq!(
            (leak.fault, &leak.ranks[..], &leak.affected[..]),
            (Fault::Leak, &[0][..], &[2][..])
        );
        assert_eq!(snapshot.ranks[2].fragments.now, 5);
    });
}

#[test]
fn a_job_that_ended_well_is_healthy() {
    let body = |segment: &Segment, rank| {
        let (world, mut buffer) = (attach(segment, rank), vec![0; 100_000]);
        for len in [8, 2000, 100_000] {
            let mut send = world.owned().isend(((rank + 1) % 3, 1), vec![0; len]).unwrap();
            world.recv(((rank + 2) % 3, 1), &mut buffer).unwrap();
            send.wait().unwrap();
        }
        world.barrier().unwrap();
        world.close().unwrap();
    };
    post_mortem(3, body, |snapshot, report| {
        assert!(snapshot.ranks.iter().all(|rank| rank.state == State::Closed), "{report}");
        assert!(report.ends_with("Diagnosis\nThe job is healthy.\n"), "{report}");
    });
}
