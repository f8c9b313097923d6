//! Races at the start of a job, and of sleep against send.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use shmfifo::{Config, Segment, WaitPolicy};

use crate::common::{Job, rank};
use crate::layers::{Layer, PATIENCE, is_readable};
use crate::process::{alone, spawn_ranks};
use crate::{on_both_layers, size};

fn sixteen_ranks_that_start_at_random_finish_an_immediate_all_to_all<L: Layer>() {
    alone(|config| {
        let config = config.pool_size(128 << 10).free_list_limit(16);
        for launch in 0..size(20, 1000) {
            spawn_ranks(16, |rank| {
                let mut random = Rng::with_seed(launch * 16 + rank as u64);
                sleep(Duration::from_micros(random.u64(..5000)));
                let segment = match launch % 2 {
                    0 => Segment::open_or_create("job", 16, &config),
                    _ if rank as u64 == launch / 2 % 16 => Segment::create("job", 16, &config),
                    _ => Segment::open("job", &config),
                };
                let len = [8, 500, 3000][launch as usize % 3];
                L::all_to_all(&segment.unwrap(), rank, &config, len);
            });
            assert!(!rank::directory().join("job").exists());
        }
    });
}

/// Whether there was a moment during this call when every thread of a process was asleep.
///
/// A thread that has been woken counts as running, however long it waits for a CPU.
fn is_asleep(pid: u32) -> bool {
    let look = || -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let status: String =
            tasks.flat_map(|task| fs::read_to_string(task.path().join("status"))).collect();
        let telling = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
        status.lines().filter(telling).map(String::from).collect()
    };
    let first = look();
    first.iter().all(|line| !line.starts_with("State") || line.contains("sleeping"))
        && look() == first
}

/// Rank 1 answers each of rank 0's bursts and calls `rest` at once, as the next is sent.
///
/// A send wakes its receiver before it returns. So a receiver that is asleep after that, and has not
/// answered, has lost its wake-up: no clock is involved.
fn race<L: Layer>(rest: fn(&mut L) -> Vec<u8>) {
    let (config, races) = (Config::new().wait(WaitPolicy::Sleep), size(10_000, 1_000_000));
    Job::new(2, &config).deadline(size(6, 60) * PATIENCE).run(|segment, rank| {
        let (mut layer, sleeper) = (L::join(segment, rank, &config), rank::pid(1));
        let mut random = Rng::with_seed(1);
        for race in 0..races {
            if rank == 1 {
                while rest(&mut layer).is_empty() {}
                layer.put(0, &[]).unwrap();
                continue;
            }
            // A burst makes the receiver busy, and its next sleep then depends on a heavy fence.
            if race % 64 == 0 {
                (0..300).for_each(|_| layer.put(1, &[]).unwrap());
            }
            let (start, delay) = (Instant::now(), 1 << random.u32(4..13));
            let delay = Duration::from_nanos(random.u64(..delay));
            while start.elapsed() < delay {}
            layer.put(1, b"answer").unwrap();
            loop {
                let waited = start.elapsed();
                let slept = waited > Duration::from_millis(2) && is_asleep(sleeper);
                if layer.try_take().unwrap().is_some() {
                    break;
                }
                assert!(!slept, "race {race} lost its wake-up");
                if waited > Duration::from_micros(40) {
                    sleep(Duration::from_micros(20));
                }
            }
        }
        match rank {
            0 => rank::post("done", 0),
            _ => _ = rank::fetch("done"),
        }
    });
}

fn no_race_of_sleep_against_send_loses_a_wake_up<L: Layer>() {
    race::<L>(|layer| layer.take().unwrap().1);
}

fn no_race_of_watch_against_send_loses_a_wake_up<L: Layer>() {
    race::<L>(|layer| {
        loop {
            if let Some((_, bytes)) = layer.try_take().unwrap() {
                return bytes;
            }
            assert!(is_readable(layer.descriptor().unwrap(), PATIENCE));
        }
    });
}

on_both_layers!(
    sixteen_ranks_that_start_at_random_finish_an_immediate_all_to_all,
    no_race_of_sleep_against_send_loses_a_wake_up,
    no_race_of_watch_against_send_loses_a_wake_up,
);
