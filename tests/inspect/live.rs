//! Finding a running job, and reading it whatever it is doing.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use shmfifo::inspect::{Fault, Job, Plan, Snapshot, State};
use shmfifo::message::Endpoint;
use shmfifo::{Config, Segment, fragment};

use crate::common::rank;
use crate::support::*;

/// Passes checked messages of every kind round a ring, blocking and polling in turn.
fn ring(segment: &Segment, rank: usize) {
    let world = Endpoint::attach(segment, rank, &Config::new()).unwrap();
    let (next, previous) = ((rank + 1) % world.ranks(), (rank + world.ranks() - 1) % world.ranks());
    let mut is_last = false;
    for round in 0usize.. {
        let (len, byte) = ([8, 500, 5000, 100_000][round % 4], round as u8);
        let mut send = world.owned().isend((next, 1), vec![byte; len]).unwrap();
        let mut receive = world.owned().irecv((previous, 1), vec![0; len]).unwrap();
        while round % 3 == 0 && receive.test().unwrap().is_none() {
            std::thread::yield_now();
        }
        assert!(receive.into_vec().unwrap().1 == vec![byte; len], "round {round}");
        send.wait().unwrap();
        // Rank 0 decides for all when to stop.
        let mut word = [u8::from(rank == 0 && is_last)];
        if rank > 0 {
            world.recv((previous, 2), &mut word).unwrap();
        }
        if next > 0 {
            world.send((next, 2), &word).unwrap();
        }
        if word == [1] {
            break;
        }
        is_last = rank == 0 && is_seen();
    }
    world.close().unwrap();
}

#[test]
fn a_busy_job_inspected_a_thousand_times_goes_on_and_shows_no_cycle() {
    observe(with_observer(4, &Config::new()), ring, |job| {
        let sent =
            |snapshot: &Snapshot| snapshot.pairs.iter().map(|pair| pair.entries).sum::<u64>();
        let mut last = snapshot_when(job, |snapshot| sent(snapshot) > 100);
        // A cycle is reported only once it has lasted a second, so the job must last several.
        let (start, mut inspections) = (Instant::now(), 0);
        while inspections < 1000 || start.elapsed() < Duration::from_secs(3) {
            inspections += 1;
            // Each that counts is of a new moment, and those in between are checked too.
            last = snapshot_when(job, |snapshot| {
                let is_false = |fault| !matches!(fault, Fault::SlowConsumer);
                assert!(!snapshot.findings.iter().any(|f| is_false(f.fault)), "{snapshot:?}");
                sent(snapshot) > sent(&last)
            });
        }
        snapshot_when(job, |snapshot| snapshot.findings.is_empty());
    });
}

#[test]
fn a_job_is_found_by_its_launcher_by_a_rank_and_with_no_argument() {
    let mut command = shmfifo("stress laggard 100 -n 3 --lag 50");
    let mut launcher = command.stdout(Stdio::null()).spawn().unwrap();
    let checks = std::panic::catch_unwind({
        let launcher = launcher.id();
        move || {
            let job = (0..3000).find_map(|_| {
                std::thread::sleep(Duration::from_millis(10));
                // Until it has started, it still has whatever this process has open.
                let jobs = Job::of_process(launcher).ok()?;
                jobs.into_iter().find(|job| job.snapshot().unwrap().ranks.len() == 3)
            });
            let found = snapshot_when(&job.unwrap(), |s| s.ranks.iter().all(|r| r.pid.is_some()));
            let rank = found.ranks[0].pid.unwrap();
            for pid in [launcher, rank] {
                let json = output(&mut shmfifo(&format!("inspect {pid} --json")));
                assert_eq!(Snapshot::from_json(json.as_bytes()).unwrap().segment, found.segment);
            }
            assert_has(&output(&mut shmfifo("inspect")), &[&format!("0 {rank} shmfifo")]);
        }
    });
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    checks.unwrap();
}

#[test]
fn a_process_with_no_job_is_refused() {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut shell = shell.spawn().unwrap();
    BufReader::new(shell.stdout.take().unwrap()).lines().next();
    let pid = shell.id().to_string();
    assert_has(&refusal(shmfifo("inspect").arg(&pid)), &[&pid]);
    shell.wait().unwrap();
    assert_has(&refusal(shmfifo("inspect").arg(&pid)), &[&pid]);
}

#[test]
fn a_live_process_cannot_put_escapes_in_the_report_with_its_name() {
    let body = |segment: &Segment, rank| {
        let _endpoint = fragment::Endpoint::attach(segment, rank, &Config::new()).unwrap();
        std::fs::write("/proc/self/comm", b"\x1b[2J) \"<\n\xff").unwrap();
        rank::post("named", 0);
        until_seen(|| {});
    };
    observe(with_observer(1, &Config::new()), body, |_| {
        rank::fetch("named");
        let report = output(&mut shmfifo(&format!("inspect {}", rank::pid(0))));
        assert_has(&report, &[r#"\u{1b}[2J) "<\n"#, "running", "unavailable"]);
    });
}

#[test]
fn garbage_over_a_kept_segments_counters_never_breaks_the_commands() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let settings = [("FREE_LIST_LIMIT", "8"), ("POOL_SIZE", "64k"), ("KEEP", "on")];
    let mut command = shmfifo("stress burst 20 -n 3");
    command.envs(settings.map(|(name, value)| (format!("SHMFIFO_{name}"), value)));
    output(command.env("SHMFIFO_DIR", directory.path()));
    let path = directory.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let (clean, file) = (std::fs::read(&path).unwrap(), OpenOptions::new().write(true).open(&path));
    let (file, plan) = (file.unwrap(), Plan::new(3, &Config::new(), None).unwrap());

    let mut has_changed = false;
    for seed in 0..300 {
        let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), clean.clone());
        let one_in = [1, 2, 10][random.usize(..3)];
        for word in bytes[plan.header as usize..].chunks_exact_mut(8) {
            if random.usize(..one_in) == 0 {
                let garbage = [u64::MAX, random.u64(..), random.u64(..4), 1 << random.u32(..64)];
                word.copy_from_slice(&garbage[random.usize(..4)].to_ne_bytes());
            }
        }
        file.write_all_at(&bytes, 0).unwrap();
        let snapshot = Job::open(&path).unwrap().snapshot().unwrap();
        has_changed |= snapshot.ranks.iter().any(|rank| rank.state != State::Closed);
        assert_eq!(Snapshot::from_json(snapshot.to_json().as_bytes()).unwrap(), snapshot);
        if seed % 10 == 0 {
            for words in ["inspect --all", "inspect --dot", "inspect --svg", "diff --between 0 1"] {
                output(shmfifo(words).arg(&path));
            }
        }
    }
    assert!(has_changed, "the garbage missed the boards");
}

#[test]
fn a_reported_backlog_counts_as_pending_until_the_next_report() {
    let config = Config::new();
    let segment = Segment::create_unnamed(3, &config).unwrap();
    let mut endpoint = fragment::Endpoint::attach(&segment, 0, &config).unwrap();
    let job = Job::of(&segment).unwrap();
    endpoint.report_pending(2, 1, 10).unwrap();
    for (sends, bytes) in [(5, 500), (2, 200), (0, 0)] {
        endpoint.report_pending(1, sends, bytes).unwrap();
        let snapshot = job.snapshot().unwrap();
        let pair = snapshot.pairs.iter().find(|pair| pair.receiver == 1);
        let pending = pair.map_or((0, 0), |pair| (pair.pending_sends, pair.send_buffers.now));
        assert_eq!(pending, (sends, bytes));
        assert_eq!(snapshot.ranks[0].pending_sends.now, sends + 1);
    }
    let refused = endpoint.report_pending(3, 1, 1);
    assert!(matches!(refused, Err(shmfifo::Error::NoSuchRank { rank: 3, ranks: 3, .. })));
}
