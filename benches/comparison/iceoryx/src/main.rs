//! The 8-byte latency of iceoryx2 between two pinned processes, in the rows of `speed.c`.
//!
//! The set-up is that of iceoryx2's own benchmark: the single-threaded service, one publisher and
//! one subscriber each way, a queue of one, no history, and polling. As there, a sample is loaned
//! while its sender would otherwise wait. The payload is written only once the last has been read.

#[path = "../../../../src/bin/shmfifo/floor.rs"]
mod floor;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};

use floor::{Floor, Page};

/// The counts of `speed.c`.
const SAMPLES: usize = 5;
const TRIPS: u64 = 60_000_000 / (8 + 8192) + 1;

struct Link {
    publisher: Publisher<ipc::Service, u64, ()>,
    subscriber: Subscriber<ipc::Service, u64, ()>,
}

impl Link {
    /// Nanoseconds for half a round trip.
    fn latency(&self, rank: usize) -> Result<f64> {
        let start = Instant::now();
        if rank == 0 {
            self.publisher.send_copy(0)?;
        }
        for step in (1 - rank as u64..2 * TRIPS).step_by(2) {
            let reply = self.publisher.loan_uninit()?;
            let got = loop {
                if let Some(got) = self.subscriber.receive()? {
                    break got;
                }
            };
            ensure!(*got == step, "wrong payload");
            // `got` goes back after the reply has left, so that its release is not waited for.
            if step + 1 < 2 * TRIPS {
                reply.write_payload(step + 1).send()?;
            }
        }
        Ok(start.elapsed().as_secs_f64() * 1e9 / (2 * TRIPS) as f64)
    }
}

fn play(rank: usize, config: &Config, mut floor: Floor) -> Result<()> {
    let mut cpu = CpuSet::new();
    cpu.set(rank)?;
    sched_setaffinity(Pid::from_raw(0), &cpu).context("this needs CPUs 0 and 1")?;
    let node = NodeBuilder::new()
        .config(config)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc::Service>()?;
    let service = |sender: usize| {
        let builder = node.service_builder(&format!("from-{sender}").as_str().try_into()?);
        let builder = builder.publish_subscribe::<u64>().max_publishers(1).max_subscribers(1);
        let builder = builder.history_size(0).subscriber_max_buffer_size(1);
        anyhow::Ok(builder.enable_safe_overflow(true).open_or_create()?)
    };
    let publisher = service(rank)?.publisher_builder().create()?;
    // A floor is also a barrier.
    floor.measure();
    let link = Link { publisher, subscriber: service(1 - rank)?.subscriber_builder().create()? };
    floor.measure();
    link.latency(rank)?;
    for _ in 0..SAMPLES {
        let (before, value, after) = (floor.measure(), link.latency(rank)?, floor.measure());
        if rank == 0 {
            println!("latency 8 {value:.2} ns {before:.0} {after:.0}");
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    set_log_level(LogLevel::Error);
    let (page, directory) = (Page::new()?, tempfile::tempdir()?);
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(directory.path().as_os_str().as_encoded_bytes())?);
    let prefix = format!("iceoryx-latency-{}-", std::process::id());
    config.global.prefix = FileName::new(prefix.as_bytes())?;
    // SAFETY: this process has one thread.
    match unsafe { fork() }? {
        ForkResult::Child => {
            let _ = directory.keep();
            set_pdeathsig(Signal::SIGKILL)?;
            play(1, &config, page.probe(1, false))?;
        }
        ForkResult::Parent { child } => {
            play(0, &config, page.probe(0, false))?;
            ensure!(waitpid(child, None)? == WaitStatus::Exited(child, 0), "rank 1 failed");
            // iceoryx2 leaves one file for the next node of the same prefix.
            for file in fs::read_dir("/dev/shm")?.flatten() {
                if file.file_name().to_string_lossy().starts_with(&prefix) {
                    fs::remove_file(file.path())?;
                }
            }
        }
    }
    Ok(())
}
