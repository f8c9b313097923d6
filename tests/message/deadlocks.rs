//! A wait cycle is named or broken by a loan, and nothing else is taken for one.

use std::thread::sleep;
use std::time::Duration;

use shmfifo::message::{Endpoint, Pattern, Reason};
use shmfifo::{Config, Error, Result, WaitPolicy};

use crate::common::{Job, rank};
use crate::support::{LARGE, MIB, expect, is_payload, payload, start, strict};

/// Longer than a rank sleeps between looks for a deadlock.
const A_WHILE: Duration = Duration::from_millis(500);
const SMALL_BUDGET: usize = 64 << 10;

/// Each rank of a ring blocks on the next. A rank that is told so must be told `story` of each.
fn assert_named(
    config: &Config,
    reason: Reason,
    story: impl Fn(usize, usize) -> String,
    block: impl Fn(&Endpoint, (usize, u32)) -> Result<()>,
) {
    for ranks in [1, 2, 3] {
        let someone_was_told = |stderr: &[String]| assert!(stderr.concat().contains("deadlock"));
        Job::new(ranks, config).check_stderr(someone_was_told).run_world(|world| {
            let next = |rank| (rank + 1) % ranks;
            match block(world, (next(world.rank()), 10 + world.rank() as u32)).unwrap_err() {
                Error::PeerClosed { .. } => {}
                Error::Deadlock(deadlock) => {
                    eprintln!("{deadlock}");
                    let reasons: Vec<_> = deadlock.ranks.iter().map(|rank| rank.reason).collect();
                    assert_eq!(
                        (reasons, deadlock.ranks[0].rank),
                        (vec![reason; ranks], world.rank())
                    );
                    for story in (0..ranks).map(|rank| story(rank, next(rank))) {
                        assert!(deadlock.to_string().contains(&story), "{deadlock} lacks {story}");
                    }
                }
                error => panic!("{error}"),
            }
        });
    }
}

fn sends(len: usize) -> impl Fn(usize, usize) -> String {
    move |rank, next| format!("rank {rank} sends {len} bytes with tag 1{rank} to rank {next}")
}

fn flood(world: &Endpoint, to: (usize, u32)) -> Result<()> {
    loop {
        world.send(to, &[0; 2500])?;
    }
}

#[test]
fn a_cycle_on_the_budget_is_named() {
    assert_named(&strict(), Reason::Budget, sends(2500), flood);
}

#[test]
fn a_cycle_of_large_sends_is_named() {
    let send = |world: &Endpoint, to| world.send(to, &payload(0, LARGE));
    assert_named(&Config::new(), Reason::Rendezvous, sends(LARGE), send);
}

#[test]
fn a_cycle_of_synchronous_sends_is_named_however_ranks_wait() {
    for wait in [WaitPolicy::Adaptive, WaitPolicy::Spin, WaitPolicy::Sleep] {
        let config = Config::new().wait(wait);
        assert_named(&config, Reason::Synchronous, sends(5), |world, to| world.ssend(to, b"hello"));
    }
}

#[test]
fn a_cycle_of_receives_is_named() {
    let story =
        |rank, next| format!("{rank} receives up to 9 bytes with tag 1{rank} from rank {next}");
    let receive = |world: &Endpoint, from| world.recv(from, &mut [0; 9]).map(drop);
    assert_named(&Config::new(), Reason::Receive, story, receive);
}

#[test]
fn a_cycle_of_probes_is_named() {
    let story = |rank, next| format!("rank {rank} probes for tag 1{rank} from rank {next}");
    assert_named(&Config::new(), Reason::Probe, story, |world, from| world.probe(from).map(drop));
}

#[test]
fn a_barrier_against_a_receive_from_any_source_is_named() {
    let named = |stderr: &[String]| {
        let stories = ["rank 0 is in a barrier", "any tag from any rank"];
        assert!(stories.iter().all(|story| stderr.concat().contains(story)), "{stderr:?}");
    };
    Job::new(2, &Config::new()).check_stderr(named).run_world(|world| {
        let receive = || world.recv(Pattern::ANY, &mut []).map(drop);
        eprintln!("{}", if world.rank() == 0 { world.barrier() } else { receive() }.unwrap_err());
    });
}

#[test]
fn a_send_that_fails_in_a_deadlock_was_not_sent() {
    Job::new(1, &Config::new()).run_world(|world| {
        assert_fails!(world.ssend((0, 0), b"first"), Error::Deadlock(_));
        world.send((0, 0), &payload(0, 8)).unwrap();
        expect(world, (0, 0), 0, 8);
    });
}

#[test]
fn a_send_that_is_too_late_to_cancel_lets_its_receiver_be_told() {
    Job::new(2, &Config::new()).run(|segment, me| {
        // A rank that spins is the last to block, and so the first to find the cycle.
        let config = Config::new().wait([WaitPolicy::Spin, WaitPolicy::Sleep][me]);
        let world = Endpoint::attach(segment, me, &config).unwrap();
        if me == 0 {
            let failed = world.scope(|scope| {
                let _send = scope.issend((1, 0), &b""[..])?;
                rank::fetch("claimed");
                sleep(A_WHILE / 10);
                Err::<(), _>(Error::Cancelled)
            });
            return assert_fails!(failed, Error::Cancelled);
        }
        let claimed = world.claim((0, 0)).unwrap();
        rank::post("claimed", 0);
        assert_fails!(world.recv((0, 1), &mut []), Error::Deadlock(_));
        claimed.recv(&mut []).unwrap();
    });
}

#[test]
fn a_parked_send_that_was_claimed_ends_on_a_loan() {
    Job::new(1, &Config::new().budget(SMALL_BUDGET)).run_world(|world| {
        let _filling: Vec<_> = (0..100).map(|n| start(world, (0, 1), n, 2500)).collect();
        let mut send = start(world, (0, 0), 7, 10_000);
        let claimed = world.claim((0, 0)).unwrap();
        send.wait().unwrap();
        assert_eq!(world.accounts().unwrap().loans, 1);
        world.audit();
        let mut buffer = [0; 10_000];
        assert_eq!(claimed.recv(&mut buffer).unwrap().len, 10_000);
        assert!(is_payload(&buffer, 7));
        (0..100).for_each(|n| expect(world, (0, 1), n, 2500));
    });
}

#[test]
fn a_scope_that_can_never_end_says_so_once() {
    let warned = |stderr: &[String]| {
        assert_eq!(stderr[0].matches("cannot return").count(), 1, "{stderr:?}");
        assert!(stderr[0].contains("deadlock"), "{stderr:?}");
    };
    Job::new(1, &Config::new()).killed(0).check_stderr(warned).run_world(|world| {
        std::thread::spawn(|| {
            while !std::fs::read_to_string("/proc/self/fd/2").unwrap().contains("cannot return") {
                sleep(A_WHILE / 50);
            }
            sleep(2 * A_WHILE);
            rank::die();
        });
        let _ = world.scope(|scope| {
            let _send = scope.issend((0, 0), &b""[..])?;
            world.claim((0, 0)).map(std::mem::forget)
        });
    });
}

#[test]
fn a_rank_that_polls_or_is_slow_is_not_in_a_deadlock() {
    for polls in [false, true] {
        Job::new(3, &strict()).run_world(|world| {
            if let rank @ 1.. = world.rank() {
                // Rank 1 could only be freed by rank 0, though rank 2 waits for it in turn.
                world.recv(Pattern::ANY, &mut []).unwrap();
                return world.send(((rank + 1) % 3, 0), &[]).unwrap();
            }
            let mut answer = world.owned().irecv((2, 0), Vec::new()).unwrap();
            for _ in 0..100 {
                assert!(!polls || answer.test().unwrap().is_none());
                sleep(A_WHILE / 100);
            }
            world.send((1, 0), &[]).unwrap();
            assert_eq!(answer.wait().unwrap().rank, 2);
        });
    }
}

#[test]
fn loans_break_a_cycle_are_announced_once_and_are_taken_back() {
    let once = |stderr: &[String]| {
        let counts = stderr.iter().map(|text| text.matches("is lending memory").count());
        assert_eq!(counts.max(), Some(1), "{stderr:?}");
    };
    Job::new(2, &Config::new().budget(SMALL_BUDGET)).check_stderr(once).run_world(|world| {
        let other = 1 - world.rank();
        for _ in 0..3 {
            (0..1000).for_each(|n| world.send((other, 0), &payload(n, 2500)).unwrap());
            (0..1000).for_each(|n| expect(world, (other, 0), n, 2500));
            // A borrower gives back what it did not spend when it next makes progress.
            (0..3).for_each(|_| world.barrier().unwrap());
            assert_eq!(world.accounts().unwrap().loaned.now, 0);
            world.barrier().unwrap();
        }
        assert!(world.peer_accounts(other).unwrap().share <= SMALL_BUDGET as u64);
    });
}

#[test]
fn loans_end_at_the_ceiling() {
    let config = Config::new().budget(SMALL_BUDGET).loan_ceiling(MIB);
    assert_named(&config, Reason::Budget, sends(2500), |world, to| {
        let (result, accounts) = (flood(world, to), world.accounts().unwrap());
        assert_eq!(accounts.loaned.most, MIB as u64);
        assert!(accounts.unexpected.most <= (SMALL_BUDGET + MIB) as u64);
        result
    });
}

/// Rank 1 sends more than the budget. Rank 0 polls for rank 2, which is busy and so in no cycle.
#[test]
fn a_stall_gets_one_warning_and_no_loan() {
    let config = Config::new().budget(SMALL_BUDGET).stall_timeout(A_WHILE / 50);
    let warned = |stderr: &[String]| assert_eq!(stderr[1].matches("has waited").count(), 1);
    Job::new(3, &config).check_stderr(warned).run_world(|world| {
        if world.rank() == 2 {
            rank::fetch("over");
            return;
        }
        if world.rank() == 1 {
            let _sends: Vec<_> = (0..200).map(|n| start(world, (0, 0), n, 2500)).collect();
            while world.accounts().unwrap().stall_warnings == 0 {
                world.progress().unwrap();
            }
            return rank::post("warned", 0);
        }
        let _awaited = world.owned().irecv((2, 0), Vec::new()).unwrap();
        rank::fetch("warned");
        (0..50).for_each(|_| world.progress().map(|_| sleep(A_WHILE / 200)).unwrap());
        rank::post("over", 0);
        assert_eq!(world.accounts().unwrap().loans, 0);
        (0..200).for_each(|n| expect(world, (1, 0), n, 2500));
    });
}
