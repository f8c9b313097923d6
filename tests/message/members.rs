//! What a collective does when a member is late, gone or mistaken.

use std::thread::sleep;
use std::time::Duration;

use shmfifo::inspect::{Job as Observed, Snapshot};
use shmfifo::message::{
    Among, Endpoint, Group, Operator, Reason, Reduction, SharedEndpoint, within,
};
use shmfifo::{Config, Error, Result};

use crate::common::{Job, rank};
use crate::support::{expect, local, payload, strict};

fn everyone(world: &Endpoint) -> Group {
    world.group(1, 0..world.ranks()).unwrap()
}

#[test]
fn a_root_goes_on_without_its_readers_however_far_ahead_it_is() {
    Job::new(3, &Config::new()).run_world(|world| {
        let (group, is_root) = (everyone(world), world.rank() == 0);
        let broadcast = |round: u32| {
            let mut items = [if is_root { round } else { 0 }; 100];
            world.typed::<u32>().among(&group).broadcast(0, &mut items).unwrap();
            assert_eq!(items, [round; 100]);
        };
        // The others are outside the library for more rounds than there are cells, and then in a receive.
        if is_root {
            (0..100).for_each(broadcast);
            rank::post("ahead", 1);
            (100..5000).for_each(broadcast);
            (1..3).for_each(|rank| world.send((rank, 7), &payload(1, 8)).unwrap());
        } else {
            rank::fetch("ahead");
            expect(world, (0, 7), 1, 8);
            (0..5000).for_each(broadcast);
        }
    });
}

#[test]
fn a_group_never_waits_for_the_cells_of_another() {
    Job::new(3, &Config::new()).run_world(|world| {
        let (with_late, without) =
            (world.group(1, [0, 2]).unwrap(), world.group(2, [0, 1]).unwrap());
        let numbers = world.typed::<u64>();
        let hold_all_cells = || {
            (0..70).for_each(|n| {
                let mut items = [n * u64::from(world.rank() == 0); 500];
                numbers.among(&with_late).broadcast(0, &mut items).unwrap();
                assert_eq!(items, [n; 500]);
            })
        };
        match world.rank() {
            0 => hold_all_cells(),
            1 => {}
            _ => return (rank::fetch("done"), hold_all_cells()).1,
        }
        for count in [1, 100_000] {
            let mut items = vec![world.rank() as u64 + 1; count];
            numbers.among(&without).allreduce(Operator::Sum, &mut items).unwrap();
            assert!(items.iter().all(|&sum| sum == 3));
        }
        if world.rank() == 0 {
            rank::post("done", 1);
        }
    });
}

#[test]
fn a_waiting_member_sleeps_receives_and_lends() {
    Job::new(2, &Config::new().budget(64 << 10)).run_world(|world| {
        let (group, before) = (everyone(world), rank::cpu_time());
        if world.rank() == 1 {
            sleep(Duration::from_secs(1));
            (0..500).for_each(|n| world.send((0, 7), &payload(n, 2500)).unwrap());
        }
        world.typed::<u8>().among(&group).barrier().unwrap();
        if world.rank() == 0 {
            assert!(rank::cpu_time() - before < Duration::from_millis(300));
            assert!(world.accounts().unwrap().loans > 0);
            (0..500).for_each(|n| expect(world, (1, 7), n, 2500));
        }
    });
}

#[test]
fn any_wait_takes_a_started_collective_further_and_is_no_deadlock_meanwhile() {
    Job::new(3, &strict()).run_world(|world| {
        let group = everyone(world);
        if world.rank() == 2 {
            sleep(Duration::from_millis(700));
        }
        let mut sum =
            world.typed::<u32>().among(&group).iallreduce(Operator::Sum, vec![1; 200_000]).unwrap();
        match world.rank() {
            0 => expect(world, (1, 7), 1, 8),
            1 => sum.wait().and_then(|_| world.send((0, 7), &payload(1, 8))).unwrap(),
            _ => {}
        }
        assert_eq!(sum.into_vec().unwrap().1, vec![3; 200_000]);
    });
}

#[test]
fn a_death_ends_a_collective_at_every_member() {
    for ranks in [2, 4, 34] {
        Job::new(ranks, &Config::new()).killed(1).run(|segment, me| {
            let world = Endpoint::attach(segment, me, &Config::new()).unwrap();
            if me == 1 {
                rank::die();
            }
            let group = everyone(&world);
            let ended = world.typed::<u32>().among(&group).allreduce(Operator::Max, &mut [0; 10]);
            assert_fails!(ended, Error::PeerDied { rank: 1, .. });
            // None leaves until all have heard, so each must find the death by itself.
            rank::post(&format!("told {me}"), 1);
            (0..ranks)
                .filter(|&other| other != 1)
                .for_each(|other| _ = rank::fetch(&format!("told {other}")));
        });
    }
}

#[test]
fn a_member_that_is_elsewhere_is_named_in_the_deadlock() {
    let is_told = |stderr: &[String]| {
        for words in [
            "deadlock among 3 ranks",
            "each of ranks 0 and 1 is in an allreduce of group 1, waiting for rank 2",
            "rank 2 receives",
            "members.rs:",
        ] {
            assert!(stderr.concat().contains(words), "{stderr:?} lacks {words}");
        }
    };
    Job::new(3, &Config::new()).check_stderr(is_told).run_world(|world| {
        let ended = match world.rank() {
            2 => world.recv(shmfifo::message::Pattern::ANY, &mut []).map(drop),
            _ => world.typed::<u32>().among(&everyone(world)).allreduce(Operator::Sum, &mut 1),
        };
        match ended.unwrap_err() {
            Error::PeerClosed { .. } => {}
            Error::Deadlock(deadlock) => eprintln!("{deadlock}"),
            error => panic!("{error}"),
        }
    });
}

#[test]
fn an_observer_sees_which_members_are_missing() {
    Job::new(4, &Config::new()).run(|segment, me| {
        let world = Endpoint::attach(segment, me, &Config::new()).unwrap();
        if me == 1 {
            let job = Observed::of(segment).unwrap();
            let wait_of = |snapshot: Snapshot| {
                snapshot.ranks[0]
                    .wait
                    .clone()
                    .filter(|wait| wait.awaited == [1, 3])
                    .zip(Some(snapshot.version))
            };
            let mut seen = None;
            assert!(crate::support::eventually(|| (
                seen = wait_of(job.snapshot().unwrap()),
                seen.is_some()
            )
                .1));
            let (wait, version) = seen.unwrap();
            assert_eq!((wait.operation.unwrap().reason, version), (Reason::Collective, 3));
            rank::post("seen", 1);
        } else if me == 3 {
            rank::fetch("seen");
        }
        world.typed::<u8>().among(&everyone(&world)).barrier().unwrap();
    });
}

/// The last of so many ranks makes the `odd` call. The job must warn once, with all these words.
fn assert_disputed(ranks: usize, words: &[&str], call: fn(&Endpoint, &Group, bool) -> Result<()>) {
    let is_told = |stderr: &[String]| {
        let all = stderr.concat();
        assert_eq!(all.matches("shmfifo: warning").count(), 1, "{all}");
        words.iter().for_each(|words| assert!(all.contains(words), "{all} lacks {words}"));
    };
    Job::new(ranks, &Config::new()).check_stderr(is_told).run_world(|world| {
        let group = everyone(world);
        for _ in 0..2 {
            world.barrier().unwrap();
            match call(world, &group, world.rank() + 1 == ranks) {
                Err(error @ Error::Mismatch { .. }) => eprintln!("told: {error}"),
                other => other.unwrap(),
            }
        }
        let mut sum = 1;
        world.typed::<usize>().among(&group).allreduce(Operator::Sum, &mut sum).unwrap();
        assert_eq!(sum, ranks);
    });
}

#[test]
fn members_that_disagree_are_told_with_each_call_and_line() {
    for ranks in [3, 34] {
        let odd = format!("rank {}", ranks - 1);
        let words = [
            "on the operation of an allreduce",
            &odd,
            "8 bytes of float64, max  at tests/message/members.rs:",
            "float64, sum  at",
            "told:",
        ];
        assert_disputed(ranks, &words, |world, group, odd| {
            world
                .typed::<f64>()
                .among(group)
                .allreduce(if odd { Operator::Max } else { Operator::Sum }, &mut 1.0)
        });
    }
    assert_disputed(
        3,
        &["on the type of an allreduce", "80000 bytes of int64", "of float64"],
        |world, group, odd| match odd {
            true => world.typed::<i64>().among(group).allreduce(Operator::Sum, &mut [1; 10_000]),
            false => world.typed::<f64>().among(group).allreduce(Operator::Sum, &mut [1.0; 10_000]),
        },
    );
    assert_disputed(
        3,
        &["on the length of an allreduce", "with 40 bytes", "with 80 bytes"],
        |world, group, odd| {
            world
                .typed::<u32>()
                .among(group)
                .allreduce(Operator::Sum, &mut [1; 20][..if odd { 10 } else { 20 }])
        },
    );
    assert_disputed(2, &["on the order of", "rank 1"], |world, group, odd| {
        let numbers = world.typed::<u32>().among(group);
        let early = if odd { numbers.broadcast(1, &mut 5) } else { Ok(()) };
        let others = numbers.barrier().and(if odd { Ok(()) } else { numbers.broadcast(1, &mut 5) });
        early.and(others)
    });
}

#[test]
fn a_block_of_another_length_is_delivered_as_far_as_there_is_room() {
    fn broadcast<const SENT: usize, const ROOM: usize>(
        world: &Endpoint,
        group: &Group,
        is_root: bool,
    ) -> Result<()> {
        let mut items = vec![u16::from(is_root); if is_root { SENT } else { ROOM }];
        let ended = world.typed::<u16>().among(group).broadcast(world.ranks() - 1, &mut items);
        assert_eq!(items.iter().filter(|&&item| item == 1).count(), items.len().min(SENT));
        assert!(
            is_root
                || matches!(ended, Err(Error::Mismatch { is_cut, .. }) if is_cut == (SENT > ROOM))
        );
        ended
    }
    for ranks in [2, 3] {
        let words = ["on the length of a broadcast", "and has gone on"];
        assert_disputed(ranks, &words, broadcast::<10, 20>);
        assert_disputed(ranks, &words[..1], broadcast::<10, 200_000>);
        assert_disputed(ranks, &words[..1], broadcast::<200_000, 10>);
    }
}

#[test]
fn two_roots_are_told_as_they_close() {
    let is_told = |stderr: &[String]| {
        assert_eq!(stderr.concat().matches("began a broadcast (4 bytes of uint32, root").count(), 1)
    };
    Job::new(2, &Config::new()).check_stderr(is_told).run_world(|world| {
        world.typed::<u32>().among(&everyone(world)).broadcast(world.rank(), &mut 5).unwrap();
        world.barrier().unwrap();
    });
}

#[test]
fn bad_arguments_are_refused_and_count_as_no_call() {
    let [world, other] = local(&Config::new());
    let (alone, pair) = (world.group(1, [0]).unwrap(), everyone(&world));
    let reals: Among<'_, '_, '_, f32> = world.typed().among(&pair);
    assert_fails!(
        other.typed::<u8>().among(&alone).barrier(),
        Error::Argument { .. },
        "rank 1 is not in the group"
    );
    assert_fails!(reals.broadcast(2, &mut 0.0), Error::NoSuchRank { rank: 2, .. });
    assert_fails!(
        other.typed::<u8>().among(&pair).barrier(),
        Error::Argument { .. },
        "another endpoint"
    );
    assert_fails!(
        reals.allreduce(Operator::BitOr, &mut 0.0),
        Error::Argument { .. },
        "`f32` has no BitOr"
    );
    assert_fails!(
        reals.allgather(&0.0, &mut [0.0; 3]),
        Error::Argument { .. },
        "3 items do not make 2 equal blocks"
    );
    assert_fails!(
        reals.counts(&[1]).allgather(&0.0, &mut 0.0),
        Error::Argument { .. },
        "1 counts for 2 members"
    );
    assert_fails!(
        reals.counts(&[1, usize::MAX]).allgather(&0.0, &mut [0.0; 0]),
        Error::Argument { .. },
        "do not add up"
    );
    assert_fails!(
        reals.reduce_scatter(Operator::Sum, &[0.0; 4], &mut 0.0),
        Error::Argument { .. },
        "room for just its result"
    );
    reals.broadcast(0, &mut 7.0).unwrap();
    let mut got = 0.0;
    other.typed::<f32>().among(&everyone(&other)).broadcast(0, &mut got).unwrap();
    assert_eq!(got, 7.0);
}

#[test]
fn a_collective_that_is_given_up_frees_its_buffers_and_one_that_is_dropped_goes_on() {
    let [world, other] = local(&Config::new());
    let (group, theirs, mut long) = (everyone(&world), everyone(&other), vec![1u8; 100_000]);
    let late = within(Duration::from_millis(5), || world.typed::<u8>().among(&group).barrier());
    assert_fails!(late, Error::Timeout { .. }, "rank 1 to reach a barrier");
    let failed: Result<()> = world.scope(|scope| {
        std::mem::forget(scope.typed::<u8>().among(&group).iallreduce(Operator::Sum, &mut long)?);
        assert_fails!(world.retire(&group), Error::Argument { .. }, "has yet to end");
        Err(Error::Cancelled)
    });
    assert_fails!(failed, Error::Cancelled);
    drop(
        world
            .typed::<u8>()
            .among(&group)
            .ireduce(1, Reduction::with(|a, b| 10 * a + b), vec![4; 300_000])
            .unwrap(),
    );
    let mut sum = other
        .typed::<u8>()
        .among(&theirs)
        .ireduce(1, Reduction::with(|a, b| 10 * a + b), vec![2; 300_000])
        .unwrap();
    assert!(crate::support::eventually(
        || world.progress().is_ok() && sum.test().unwrap().is_some()
    ));
    assert_eq!(sum.into_vec().unwrap().1, vec![42; 300_000]);
}

#[test]
fn what_a_retired_group_has_left_never_passes_for_the_next_ones() {
    for order in ["left, first", "first, left", "left, both"] {
        let [one, other] = local(&Config::new());
        let (old, theirs) = (everyone(&one), everyone(&other));
        let leave = || one.typed::<u32>().among(&old).broadcast(0, &mut 1).unwrap();
        let retire = |world: &Endpoint, group| world.retire(group).unwrap();
        match order {
            "left, first" => (leave(), retire(&other, &theirs), retire(&one, &old)).0,
            "first, left" => (retire(&other, &theirs), leave(), retire(&one, &old)).0,
            _ => {
                (leave(), retire(&one, &old), other.progress().unwrap(), retire(&other, &theirs)).0
            }
        }
        // The later rounds reach the reader before it has heard of the retiring.
        let (new, theirs) = (everyone(&one), everyone(&other));
        (2..6)
            .for_each(|mut round| one.typed::<u32>().among(&new).broadcast(0, &mut round).unwrap());
        for round in 2..6 {
            let mut got = 0;
            other.typed::<u32>().among(&theirs).broadcast(0, &mut got).unwrap();
            assert_eq!(got, round, "{order}");
        }
    }
}

#[test]
fn a_short_broadcast_that_is_never_read_holds_up_nothing() {
    Job::new(2, &Config::new()).check_stderr(|_| ()).run_world(|world| {
        let group = everyone(world);
        let numbers = world.typed::<u32>().among(&group);
        numbers.broadcast(world.rank(), &mut 5).unwrap();
        for round in 0..200 {
            let mut sum = round;
            numbers.allreduce(Operator::Sum, &mut sum).unwrap();
            assert_eq!(sum, 2 * round);
        }
    });
}

#[test]
fn closing_finishes_a_dropped_collective_in_silence() {
    const BLOCK: usize = 1 << 20;
    let is_silent = |stderr: &[String]| assert_eq!(stderr.concat(), "");
    Job::new(2, &Config::new()).check_stderr(is_silent).run(|segment, me| {
        let world = Endpoint::attach(segment, me, &Config::new()).unwrap();
        let (group, given) = (everyone(&world), vec![me as u8 + 1; 2 * BLOCK]);
        if me == 0 {
            rank::fetch("begun");
        }
        let started =
            world.typed::<u8>().among(&group).ialltoall(given, vec![0; 2 * BLOCK]).unwrap();
        if me == 0 {
            drop(started);
            rank::post("dropped", 1);
        } else {
            rank::post("begun", 1);
            rank::fetch("dropped");
            sleep(Duration::from_millis(50));
            assert!(started.into_vec().unwrap().1 == [[1; BLOCK], [2; BLOCK]].concat());
        }
        world.close().unwrap();
    });
}

#[test]
fn tasks_await_collectives_without_spinning() {
    Job::new(3, &Config::new()).run(|segment, me| {
        let world = SharedEndpoint::attach_shared(segment, me, &Config::new()).unwrap();
        let (group, before) = (world.group(1, 0..3).unwrap(), rank::cpu_time());
        let numbers = world.typed::<u32>().among(&group);
        let start = std::time::Instant::now();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for round in 0..60 {
                sleep(Duration::from_millis(if round % 3 == me { 10 } else { 0 }));
                let both = (
                    numbers.iallreduce(Operator::Sum, vec![1; 1 << (round % 16)]).unwrap(),
                    numbers.ibarrier().unwrap(),
                );
                let ((_, sums), _) = tokio::try_join!(both.0, both.1).unwrap();
                assert_eq!(sums, vec![3; 1 << (round % 16)]);
            }
        });
        // A lost wake-up would cost a round 300 ms.
        assert!(
            rank::cpu_time() - before < Duration::from_millis(300)
                && start.elapsed() < Duration::from_secs(6)
        );
    });
}
