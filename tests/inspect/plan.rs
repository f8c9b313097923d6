//! `shmfifo plan` against real files and real memory.

use std::process::Command;

use nix::sys::resource::{UsageWho, getrusage};
use shmfifo::inspect::Plan;
use shmfifo::message::Endpoint;
use shmfifo::{Config, fragment};

use crate::common::Job;
use crate::support::*;

/// The command with settings, which are written as `plan --fit` prints them.
fn with(settings: &str, words: &str) -> Command {
    let mut command = shmfifo(words);
    command.envs(settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()));
    command
}

fn bytes(plan: &str, row: &str) -> u64 {
    let line = plan.lines().find_map(|line| line.strip_prefix(&format!("{row} "))).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn real_file(settings: &str, ranks: usize) -> u64 {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut run = with(settings, &format!("run -n {ranks} /bin/true"));
    output(run.env("SHMFIFO_KEEP", "on").env("SHMFIFO_DIR", directory.path()));
    directory.path().read_dir().unwrap().next().unwrap().unwrap().metadata().unwrap().len()
}

#[test]
fn the_plan_is_the_real_file_to_the_byte() {
    let cases = [
        ("", 1),
        ("", 17),
        ("SHMFIFO_FREE_LIST_LIMIT=1", 5),
        ("SHMFIFO_FRAGMENT_SIZE=1M", 2),
        ("SHMFIFO_FREE_LIST_LIMIT=333 SHMFIFO_FRAGMENT_SIZE=5001 SHMFIFO_POOL_SIZE=777777", 3),
        ("SHMFIFO_FREE_LIST_LIMIT=3 SHMFIFO_POOL_SIZE=64k", 130),
    ];
    for (settings, ranks) in cases {
        let plan = output(&mut with(settings, &format!("plan -n {ranks}")));
        let parts = ["header", "boards", "FIFOs", "pools"].map(|part| bytes(&plan, part));
        let real = real_file(settings, ranks);
        assert_eq!((bytes(&plan, "file"), parts.iter().sum()), (real, real), "{plan}");
    }
}

#[test]
fn the_settings_that_fit_do_and_waste_less_than_half() {
    for (ranks, size) in [(2, 140_000), (8, 4 << 20), (32, 64 << 20), (100, 20 << 20)] {
        let settings = output(&mut shmfifo(&format!("plan -n {ranks} --fit {size}")));
        assert!((size / 2..=size).contains(&real_file(&settings, ranks)), "{ranks}: {settings}");
    }
}

#[test]
fn the_tables_of_a_large_job_stay_under_their_bound() {
    // The least of everything else that the bound allows for.
    let config = Config::new().free_list_limit(1).fragment_size(1024).pending_limit(1);
    Job::new(200, &config).only(&[0]).run(|segment, _| {
        let private = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let (_, rest) = status.split_once("RssAnon:").unwrap();
            rest.split_whitespace().next().unwrap().parse::<u64>().unwrap() * 1024
        };
        let attach = |rank| fragment::Endpoint::attach(segment, rank, &config).unwrap();
        let _others: Vec<_> = (1..200).map(attach).collect();
        let before = private();
        let _world = Endpoint::attach(segment, 0, &config).unwrap();
        let (grown, bound) = (private() - before, Plan::new(200, &config, None).unwrap().tables);
        assert!((1..=bound).contains(&grown), "{grown} of {bound}");
    });
}

#[test]
fn memory_stays_under_the_worst_case_in_every_stress_pattern() {
    // A small file, so that it is not what keeps the peak below the bound.
    let settings = "SHMFIFO_FREE_LIST_LIMIT=64 SHMFIFO_POOL_SIZE=256k SHMFIFO_LOAN_CEILING=32M";
    // The pattern, the row that bounds it, and the most requests and buffers that a rank holds.
    let cases = [
        ("incast 20000 2500", "safe", 0, 0),
        ("funnel 20000 2500", "safe", 0, 0),
        ("laggard 20000 2500 --lag 1", "safe", 0, 0),
        ("collectives 20000 2500", "safe", 0, 0),
        ("burst 50000 8", "safe", 200_000, 200_000 * 8),
        ("reverse 200000 8", "safe", 200_000, 200_000 * 8),
        ("queued 200000 8", "safe", 200_000, 200_000 * 8),
        ("headon 10000 2500", "unsafe", 0, 0),
        ("chaos 3", "safe", 200, 4 << 20),
    ];
    for (pattern, row, requests, buffers) in cases {
        // In a process of its own, whose only children are these.
        let relay = |stderr: &[String]| print!("{}", stderr[0]);
        Job::new(1, &Config::new()).check_stderr(relay).run_without_segment(|_| {
            let peak_after = |pattern| {
                output(&mut with(settings, &format!("stress {pattern} -n 3")));
                getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss() as u64 * 1024
            };
            let (program, peak) = (peak_after("funnel 1 8"), peak_after(pattern));
            let plan = output(&mut with(settings, "plan -n 3"));
            let worst = program + buffers + bytes(&plan, row) + requests * bytes(&plan, "request");
            eprintln!("{pattern}: {peak} of {worst} bytes, with {program} for the program");
            assert!(peak <= worst);
        });
    }
}
