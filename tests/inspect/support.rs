//! Running the command, observing a job, and making up snapshots.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shmfifo::inspect::{self, Snapshot};
use shmfifo::{Config, Segment};
use tempfile::NamedTempFile;

pub use crate::command::shmfifo;
use crate::common::{Job, rank};

/// A real snapshot of `examples/stuck.rs` on four ranks. It must load for ever, so never edit it.
pub const VERSION_1: &str = include_str!("version-1.json");

/// The output of a command that must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The complaint of a command that must fail, and not by a panic.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {complaint}");
    complaint
}

/// Asserts that `text` has each phrase, however it is spaced or wrapped.
#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(words.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}

pub fn save(snapshot: &Value) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(snapshot.to_string().as_bytes()).unwrap();
    file
}

pub fn version_1() -> Value {
    serde_json::from_str(VERSION_1).unwrap()
}

/// A healthy job in which every rank has sent to the next eight.
pub fn crowd(ranks: usize) -> Value {
    let mut snapshot = version_1();
    let (rank, pair) = (snapshot["ranks"][1].clone(), snapshot["pairs"][0].clone());
    let rank = |number| {
        let mut rank = rank.clone();
        (rank["rank"], rank["wait"]) = (json!(number), Value::Null);
        rank
    };
    let pair = |n: usize| {
        let mut pair = pair.clone();
        (pair["sender"], pair["receiver"]) = (json!(n / 8), json!((n / 8 + n % 8 + 1) % ranks));
        pair
    };
    snapshot["ranks"] = (0..ranks).map(rank).collect();
    snapshot["pairs"] = (0..8 * ranks).map(pair).collect();
    snapshot["findings"] = json!([]);
    snapshot
}

/// A job with one more process, which is no rank.
pub fn with_observer(ranks: usize, config: &Config) -> Job<'static> {
    Job::new(ranks, config).only(&Vec::from_iter(0..=ranks)).deadline(Duration::from_secs(60))
}

/// Runs `body` in each rank, and `observer` beside them. The ranks can ask if it [is done](is_seen).
pub fn observe(job: Job, body: impl FnOnce(&Segment, usize), observer: impl FnOnce(&inspect::Job)) {
    job.run(|segment, rank| {
        if rank < segment.ranks() {
            return body(segment, rank);
        }
        observer(&inspect::Job::of(segment).unwrap());
        rank::post("seen", 0);
    });
}

pub fn is_seen() -> bool {
    rank::directory().join("seen").is_symlink()
}

/// Repeats `step` until the observer is done.
pub fn until_seen(mut step: impl FnMut()) {
    while !is_seen() {
        step();
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// The first snapshot that is `wanted`. It gives up before the watchdog does, to show the last.
#[track_caller]
pub fn snapshot_when(job: &inspect::Job, wanted: impl Fn(&Snapshot) -> bool) -> Snapshot {
    let start = Instant::now();
    loop {
        let snapshot = job.snapshot().unwrap();
        if wanted(&snapshot) {
            return snapshot;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "it never came: {snapshot:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
