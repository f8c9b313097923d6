//! What a waiting rank costs as a job grows: `cargo bench --bench idle [WAIT]`, as root, with `perf`.
//!
//! Two ranks exchange messages, and all the others wait. `perf` counts the system calls of those that
//! wait, and samples their time. It fails if either grows more than twofold from the smallest job, or
//! if a waiting rank takes a hundredth of a CPU.

use std::os::fd::AsFd;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use shmfifo::message::{Endpoint, Pattern, Request};
use shmfifo::{Config, Result, Segment};
use tokio::runtime::Builder;
use tokio::task::LocalSet;

const JOBS: [usize; 3] = [16, 128, 512];
/// Whom a rank waits for: one rank, any, each of them, one through the descriptor, and one in 1,000 futures.
const WAITS: [&str; 5] = ["one", "any", "each", "watch", "await"];
const SAMPLE_NANOS: u64 = 50_000;

fn be_rank(wait: &str) -> Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL).unwrap();
    let world = Endpoint::join()?;
    let (rank, ranks) = (world.rank(), world.ranks());
    world.barrier()?;
    if rank < 2 {
        loop {
            world.send((1 - rank, 1), &[0; 8])?;
            world.recv((1 - rank, 1), &mut [0; 8])?;
        }
    }
    nix::sys::prctl::set_name(c"idle-rank").unwrap();
    match wait {
        "one" => world.recv((0, 0), &mut []).map(drop),
        "any" => world.recv(Pattern::ANY.tag(0), &mut []).map(drop),
        "each" => {
            let receives = (0..ranks).map(|source| world.owned().irecv((source, 0), Vec::new()));
            Request::wait_all(&mut receives.collect::<Result<Vec<_>>>()?).map(drop)
        }
        "await" => {
            let (world, tasks) = (&*Box::leak(Box::new(world)), LocalSet::new());
            for tag in 0..1000 {
                tasks.spawn_local(world.owned().irecv((0, tag), Vec::new())?);
            }
            Builder::new_current_thread().build().unwrap().block_on(tasks);
            Ok(())
        }
        _ => {
            let mut receive = world.owned().irecv((0, 0), Vec::new())?;
            while receive.test()?.is_none() {
                let ready = world.watch()?;
                poll(&mut [PollFd::new(ready.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                    .unwrap();
            }
            Ok(())
        }
    }
}

/// For each idle rank and second: system calls, and microseconds in the kernel and outside it.
fn measure(ranks: usize, wait: &str) -> [f64; 3] {
    let segment = Segment::create_unnamed(ranks, &Config::new()).unwrap();
    let start = |rank| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        segment.launch(rank, command.env("WAIT", wait), Command::spawn).unwrap().unwrap()
    };
    let mut children: Vec<_> = (0..ranks).map(start).collect();
    segment.wait_for_ranks(Duration::from_secs(60)).unwrap();
    // A rank that has waited for three seconds works out its statement, once.
    std::thread::sleep(Duration::from_secs(5));
    let seconds = if ranks < 100 { 15 } else { 6 };
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
         perf record -o samples -q -a -m 4096 -e cpu-clock/period={SAMPLE_NANOS}/ -e raw_syscalls:sys_enter \
           --filter 'comm ~ \"*-*\"' sleep {seconds}
         perf script -i samples -F comm,event,ip --comms idle-rank,shmfifo-watch"
    );
    let mut perf = Command::new("unshare");
    let perf = perf.args(["--mount", "sh", "-ec", &script]).current_dir(&dir).output().unwrap();
    let have_lasted = children.iter_mut().all(|child| child.try_wait().unwrap().is_none());
    children.iter_mut().for_each(|child| child.kill().unwrap());
    children.iter_mut().for_each(|child| _ = child.wait());
    assert!(perf.status.success() && have_lasted, "{}", String::from_utf8_lossy(&perf.stderr));

    let (mut totals, micros) = ([0.0; 3], SAMPLE_NANOS as f64 / 1000.0);
    for line in String::from_utf8_lossy(&perf.stdout).lines() {
        let address = u64::from_str_radix(line.split_whitespace().last().unwrap(), 16).unwrap();
        match line.contains("sys_enter") {
            true => totals[0] += 1.0,
            false => totals[if address >> 63 == 1 { 1 } else { 2 }] += micros,
        }
    }
    totals.map(|total| total / f64::from(seconds) / (ranks - 2) as f64)
}

fn main() -> ExitCode {
    if let Ok(wait) = std::env::var("WAIT") {
        // Those that outlive a peer at the end have nothing to report.
        return ExitCode::from(u8::from(be_rank(&wait).is_err()));
    }
    let mut is_flat = true;
    println!("| Waits for | Ranks | System calls | Kernel, µs | User, µs |\n|---|--:|--:|--:|--:|");
    let chosen = Vec::from_iter(std::env::args().filter(|word| WAITS.contains(&&**word)));
    for wait in
        WAITS.into_iter().filter(|&wait| chosen.is_empty() || chosen.iter().any(|c| c == wait))
    {
        let costs = JOBS.map(|ranks| measure(ranks, wait));
        for (ranks, [calls, kernel, user]) in JOBS.into_iter().zip(costs) {
            println!("| {wait} | {ranks} | {calls:.1} | {kernel:.0} | {user:.0} |");
            is_flat &= calls > 0.0 && calls <= 2.0 * costs[0][0] && kernel <= 2.0 * costs[0][1];
            is_flat &= kernel + user < 10_000.0;
        }
    }
    ExitCode::from(u8::from(!is_flat))
}
