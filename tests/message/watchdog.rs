//! A job that stands still gets one report, and one that moves or is suspended gets none.

use std::thread::sleep;
use std::time::{Duration, Instant};

use shmfifo::message::Operator;
use shmfifo::{Config, OnHang};

use crate::common::{Job, rank};

const TIMEOUT: Duration = Duration::from_millis(600);
const STEP: Duration = Duration::from_millis(100);

/// A rank that ends the job fails the test.
fn quiet_job<'a>(ranks: usize) -> Job<'a> {
    let config = Config::new().hang_timeout(TIMEOUT).on_hang(OnHang::Abort);
    Job::new(ranks, &config).check_stderr(|stderr| assert_eq!(stderr.concat(), ""))
}

#[test]
fn a_rank_that_is_away_for_long_twice_gets_one_warning_and_finishes() {
    for (on_hang, warnings) in [(OnHang::Warn, 1), (OnHang::Ignore, 0)] {
        let check = move |stderr: &[String]| {
            let all = stderr.concat().split_whitespace().collect::<Vec<_>>().join(" ");
            for words in [
                "warning: no progress for",
                "2 of 3 ranks wait in the library rank 2 has been outside the library",
                "each of ranks 0 and 1 receives up to 0 bytes with tag 5 from rank 2 at tests/message/watchdog.rs",
                "set SHMFIFO_ON_HANG to abort",
            ] {
                assert_eq!(all.matches(words).count(), warnings, "{words} in {all}");
            }
            assert!(!all.contains("deadlock"), "{all}");
        };
        let config = Config::new().hang_timeout(TIMEOUT).on_hang(on_hang);
        Job::new(3, &config).check_stderr(check).run_world(|world| {
            for _ in 0..1 + warnings {
                if world.rank() == 2 {
                    sleep(3 * TIMEOUT);
                    (0..2).for_each(|to| world.send((to, 5), &[]).unwrap());
                } else {
                    world.recv((2, 5), &mut []).unwrap();
                }
            }
        });
    }
}

/// Ranks 1 and 2 never wait, so their calls take the short ways, which post no notice.
#[test]
fn each_kind_of_quick_call_is_progress() {
    quiet_job(3).run_world(|world| {
        let alone = world.group(1, [1]).unwrap();
        for step in 0..36 {
            match (world.rank(), step / 12) {
                (0, _) => continue,
                (1, 0) => world.send((2, 0), &[]).unwrap(),
                (2, 1) => _ = world.recv((1, 0), &mut []).unwrap(),
                (1, 2) => {
                    world.typed::<u32>().among(&alone).allreduce(Operator::Sum, &mut 1).unwrap()
                }
                _ => {}
            }
            sleep(STEP);
        }
        world.barrier().unwrap();
    });
}

#[test]
fn ranks_that_all_compute_between_polls_do_not_wait() {
    quiet_job(2).run_world(|world| {
        let start = Instant::now();
        while start.elapsed() < 3 * TIMEOUT {
            assert!(world.try_probe((0, 1)).unwrap().is_none());
            let before = rank::cpu_time();
            while rank::cpu_time() - before < Duration::from_millis(2) {}
        }
    });
}

#[test]
fn time_for_which_the_watchdog_was_stopped_does_not_count() {
    let config = Config::new().hang_timeout(3 * TIMEOUT).on_hang(OnHang::Abort);
    Job::new(2, &config).run_world(|world| {
        if world.rank() == 0 {
            return world.recv((1, 0), &mut []).map(drop).unwrap();
        }
        let tasks = format!("/proc/{}/task", rank::pid(0));
        let is_watchdog = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("comm"))
                .is_ok_and(|name| name == "shmfifo-hang\n")
        };
        while !std::fs::read_dir(&tasks).unwrap().flatten().any(is_watchdog) {
            sleep(STEP / 10);
        }
        sleep(3 * STEP);
        let pid = nix::unistd::Pid::from_raw(rank::pid(0) as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGSTOP).unwrap();
        sleep(4 * TIMEOUT);
        rank::resume(0);
        sleep(4 * STEP);
        world.send((0, 0), &[]).unwrap();
    });
}
