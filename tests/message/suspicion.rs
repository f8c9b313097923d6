//! Ranks that poll, have threads or run their own progress engine get loans and warnings.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use shmfifo::message::{Endpoint, Pattern, Progress, Request, SharedEndpoint, Threading};
use shmfifo::{Config, Error};

use crate::common::{Job, rank};
use crate::support::{expect, is_payload, payload};

const BUDGET: usize = 64 << 10;
const COUNT: usize = 1000;
const LEN: usize = 2500;
const STALL: Duration = Duration::from_millis(100);

/// The ways to wait for a request.
#[derive(Clone, Copy, Debug)]
enum Way {
    Block,
    Poll,
    PollSlowly,
    Engine,
}

const WAYS: [Way; 4] = [Way::Block, Way::Poll, Way::PollSlowly, Way::Engine];

fn finish<T: Threading>(world: &Endpoint<T>, mut request: Request<'_, T>, way: Way) {
    let mut check = |_| request.check().unwrap().map_or(Progress::Idle, |_| Progress::Done);
    match way {
        Way::Block => {}
        Way::Engine => world.wait_with(&mut check).unwrap(),
        Way::Poll | Way::PollSlowly => {
            while request.test().unwrap().is_none() {
                sleep(Duration::from_millis(if let Way::Poll = way { 0 } else { 30 }));
            }
        }
    }
    request.wait().unwrap();
}

/// Runs `body` on endpoints of each kind.
macro_rules! on_both_kinds {
    ($job:expr, |$world:ident| $body:expr) => {
        $job.run_world(|$world| $body);
        let config = $job.config().clone();
        $job.run(|segment, rank| {
            let $world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
            $body;
        });
    };
}

fn send_first<T: Threading>(world: &Endpoint<T>, way: Way) {
    if world.rank() == 0 {
        (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap());
        return world.send((1, 1), &[]).unwrap();
    }
    finish(world, world.owned().irecv((0, 1), Vec::new()).unwrap(), way);
    assert!(world.accounts().unwrap().loans > 0);
    (0..COUNT).for_each(|n| expect(world, (0, 0), n, LEN));
}

#[test]
fn a_program_that_relies_on_buffering_finishes_however_its_receiver_waits() {
    for way in WAYS {
        on_both_kinds!(Job::new(2, &Config::new().budget(BUDGET)), |world| send_first(world, way));
    }
}

#[test]
fn a_sender_that_pollers_await_by_other_means_is_lent_though_they_seem_to_wait_for_each_other() {
    Job::new(3, &Config::new().budget(BUDGET).stall_timeout(STALL)).run_world(|world| {
        let (me, sent) = (world.rank(), rank::directory().join("sent"));
        if me == 2 {
            (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap());
            return std::fs::write(sent, "").unwrap();
        }
        let mut standing = world.owned().irecv((1 - me, 1), Vec::new()).unwrap();
        let mut has_ended = false;
        while !sent.exists() {
            has_ended = has_ended || standing.test().unwrap().is_some();
        }
        world.send((1 - me, 1), &[]).unwrap();
        if !has_ended {
            standing.wait().unwrap();
        }
        (0..COUNT).filter(|_| me == 1).for_each(|n| expect(world, (2, 0), n, LEN));
    });
}

#[test]
fn a_rank_with_other_transports_lends_only_once_it_has_polled_for_the_stall_timeout() {
    for (stall, is_lent) in [(Duration::from_secs(600), false), (STALL, true)] {
        let config = Config::new().budget(BUDGET).stall_timeout(stall).other_transports(true);
        Job::new(2, &config).run_world(|world| {
            if world.rank() == 0 {
                return (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap());
            }
            let (start, has_lent) = (Instant::now(), || world.accounts().unwrap().loans > 0);
            while if is_lent { !has_lent() } else { start.elapsed() < 3 * STALL } {
                world.progress().unwrap();
            }
            assert_eq!(has_lent(), is_lent);
            (0..COUNT).for_each(|n| expect(world, (0, 0), n, LEN));
        });
    }
}

fn sweep_two_tags<T: Threading>(world: &Endpoint<T>) {
    if world.rank() == 0 {
        return send_first(world, Way::Block);
    }
    while [2, 1].iter().all(|&tag| world.try_probe((0, tag)).unwrap().is_none()) {}
    send_first(world, Way::Block);
}

#[test]
fn probes_for_several_tags_in_turn_do_not_hide_the_cycle() {
    on_both_kinds!(Job::new(2, &Config::new().budget(BUDGET)), |world| sweep_two_tags(world));
}

fn flood_then_mark(world: &Endpoint) {
    (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap());
    world.send((1, 1), &[]).unwrap();
}

#[test]
fn a_rank_that_has_closed_does_not_hide_the_cycle_of_one_that_polls_for_any_source() {
    Job::new(3, &Config::new().budget(BUDGET)).run_world(|world| match world.rank() {
        0 => flood_then_mark(world),
        1 => {
            let mark = world.owned().irecv(Pattern::ANY.tag(1), Vec::new()).unwrap();
            finish(world, mark, Way::Poll);
            (0..COUNT).for_each(|n| expect(world, (0, 0), n, LEN));
        }
        _ => {}
    });
}

#[test]
fn a_rank_that_also_probes_for_a_slow_rank_is_in_no_cycle() {
    Job::new(3, &Config::new().budget(BUDGET)).run_world(|world| match world.rank() {
        0 => flood_then_mark(world),
        1 => {
            let (mut mark, start) =
                (world.owned().irecv((0, 1), Vec::new()).unwrap(), Instant::now());
            while start.elapsed() < 3 * STALL {
                assert_eq!((world.try_probe((2, 0)).unwrap(), mark.test().unwrap()), (None, None));
            }
            assert_eq!(world.accounts().unwrap().loans, 0);
            rank::post("polled", 0);
            (0..COUNT).for_each(|n| expect(world, (0, 0), n, LEN));
            mark.wait().unwrap();
        }
        _ => _ = rank::fetch("polled"),
    });
}

#[test]
fn a_rank_that_only_probes_any_source_lends_after_the_stall_timeout_and_not_before() {
    for is_timeout_short in [false, true] {
        let timeout = if is_timeout_short { STALL } else { Duration::from_secs(3600) };
        Job::new(2, &Config::new().budget(BUDGET).stall_timeout(timeout)).run_world(|world| {
            if world.rank() == 0 {
                return send_first(world, Way::Block);
            }
            let start = Instant::now();
            while world.try_probe(Pattern::ANY.tag(1)).unwrap().is_none()
                && (is_timeout_short || start.elapsed() < 2 * STALL)
            {}
            assert_eq!(world.accounts().unwrap().loans > 0, is_timeout_short);
            send_first(world, Way::Block);
        });
    }
}

fn claim_all<T: Threading>(world: &Endpoint<T>) {
    if world.rank() == 0 {
        return (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap());
    }
    let attempts = std::iter::repeat_with(|| world.try_claim((0, 0)).unwrap());
    let (claims, mut buffer): (Vec<_>, _) = (attempts.flatten().take(COUNT).collect(), [0; LEN]);
    for (n, claim) in claims.into_iter().enumerate() {
        assert!(claim.recv(&mut buffer).unwrap().len == LEN && is_payload(&buffer, n));
    }
}

#[test]
fn polling_for_claims_on_many_blocking_sends_finishes() {
    on_both_kinds!(Job::new(2, &Config::new().budget(BUDGET)), |world| claim_all(world));
}

fn flood<T: Threading>(world: &Endpoint<T>, way: Way) {
    match world.rank() {
        0 => (0..COUNT).for_each(|n| world.send((1, 0), &payload(n, LEN)).unwrap()),
        1 => {
            finish(world, world.owned().irecv((2, 1), Vec::new()).unwrap(), way);
            (0..COUNT).for_each(|n| expect(world, (0, 0), n, LEN));
            assert_eq!(world.accounts().unwrap().loans, 0, "{way:?}");
        }
        _ => {
            sleep(2 * STALL);
            world.send((1, 1), &[]).unwrap();
        }
    }
}

#[test]
fn a_flood_at_a_receiver_that_waits_for_a_slow_third_rank_earns_no_loan() {
    for way in WAYS {
        on_both_kinds!(Job::new(3, &Config::new().budget(BUDGET)), |world| flood(world, way));
    }
}

fn warnings(stderr: &[String]) -> usize {
    stderr.concat().matches("so they go on waiting\n  rank 0 receives").count()
}

#[test]
fn a_ring_that_a_timer_breaks_gets_one_warning_and_finishes() {
    let config = Config::new().stall_timeout(STALL);
    let once = |stderr: &[String]| assert_eq!(warnings(stderr), 1, "{stderr:?}");
    Job::new(3, &config).check_stderr(once).run(|segment, rank| {
        let world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
        scope(|threads| {
            if rank == 0 {
                threads.spawn(|| {
                    sleep(20 * STALL);
                    world.send((1, 0), &payload(1, 8)).unwrap();
                });
            }
            expect(world, ((rank + 2) % 3, 0), rank, 8);
            if rank > 0 {
                world.send(((rank + 1) % 3, 0), &payload((rank + 1) % 3, 8)).unwrap();
            }
        });
    });
}

/// Each rank's second thread listens for the other rank. Rank 0's first thread is away for a while.
#[test]
fn a_thread_that_has_called_and_is_away_gets_no_progress_after_the_hang_timeout_and_no_deadlock() {
    for (hang_timeout, expected) in [(Duration::from_secs(600), 0), (3 * STALL, 1)] {
        let config = Config::new().stall_timeout(STALL).hang_timeout(hang_timeout);
        let told = |stderr: &[String]| {
            let said = |words| stderr.concat().matches(words).count();
            assert_eq!([said("no progress for"), said("deadlock")], [expected, 0], "{stderr:?}");
        };
        Job::new(2, &config).check_stderr(told).run(|segment, rank| {
            let world = &SharedEndpoint::attach_shared(segment, rank, &config).unwrap();
            scope(|threads| {
                threads.spawn(|| world.recv(Pattern::ANY.tag(1), &mut []).unwrap());
                sleep(if rank == 0 { 15 * STALL } else { Duration::ZERO });
                world.barrier().and_then(|()| world.send((1 - rank, 1), &[])).unwrap();
            });
        });
    }
}

#[test]
fn idle_tasks_are_never_warned_of() {
    let config = Config::new().stall_timeout(STALL).hang_timeout(STALL);
    Job::new(2, &config).check_stderr(|stderr| assert_eq!(stderr.concat(), "")).run_world(
        |world| {
            let peer = 1 - world.rank();
            let call = async {
                tokio::time::sleep(15 * STALL).await;
                world.owned().isend((peer, 7), vec![1])?.await
            };
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let both = async { tokio::try_join!(world.owned().irecv((peer, 7), vec![0])?, call) };
            assert_eq!(runtime.block_on(both).unwrap().0.1, [1]);
        },
    );
}

#[test]
fn a_wait_that_serves_never_sleeps() {
    Job::new(1, &Config::new()).run_world(|world| {
        let sleeps = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().voluntary_context_switches();
        let [serving, idle] = [Progress::Serving, Progress::Idle].map(|answer| {
            let (before, start) = (sleeps(), Instant::now());
            world
                .wait_with(|_| if start.elapsed() < 3 * STALL { answer } else { Progress::Done })
                .unwrap();
            sleeps() - before
        });
        // A page that has to be read from the disk counts as a sleep too.
        assert!(serving < 5 && idle >= 5, "{serving} and {idle}");
    });
}

#[test]
fn an_engine_that_says_it_is_blocked_proves_a_deadlock() {
    Job::new(1, &Config::new()).run_world(|world| {
        let _receive = world.owned().irecv((0, 0), Vec::new()).unwrap();
        assert_fails!(world.wait_with(|_| Progress::Blocked), Error::Deadlock(_));
    });
}

#[test]
fn a_blocking_call_runs_the_callback_which_may_send_or_interrupt() {
    Job::new(1, &Config::new()).run(|segment, rank| {
        let world = Arc::new(SharedEndpoint::attach_shared(segment, rank, &Config::new()).unwrap());
        let (own, calls) = (Arc::downgrade(&world), AtomicUsize::new(0));
        let progress = move |_| match calls.fetch_add(1, Relaxed) {
            5 => own
                .upgrade()
                .unwrap()
                .send((0, 1), &payload(3, 8))
                .map(|()| Progress::Moved)
                .unwrap(),
            100 => Progress::Done,
            _ => Progress::Idle,
        };
        world.set_progress(progress).unwrap();
        assert_fails!(world.set_progress(|_| Progress::Idle), Error::Argument { .. });
        expect(&world, (0, 1), 3, 8);
        assert_fails!(world.recv((0, 1), &mut []), Error::Interrupted);
        assert_eq!(world.accounts().unwrap().unmatched_receives, 0);
    });
}

#[test]
fn a_callback_cannot_interrupt_the_sends_of_a_close() {
    Job::new(2, &Config::new()).run(|segment, rank| {
        let world = Endpoint::attach(segment, rank, &Config::new()).unwrap();
        if rank == 0 {
            world.set_progress(|_| Progress::Done).unwrap();
            drop(world.owned().issend((1, 0), payload(4, LEN)).unwrap());
        } else {
            sleep(STALL);
            expect(&world, (0, 0), 4, LEN);
        }
        world.close().unwrap();
    });
}
