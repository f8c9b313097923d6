//! `shmfifo stress`: the patterns of `benches/mpi/pressure.c`, with its checks and its row.

mod chaos;
mod patterns;

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use shmfifo::message::{Address, Endpoint, Pattern};
use shmfifo::{Config, launcher};

use self::patterns::{Name, Rank};
use crate::{job, text};

#[derive(clap::Args)]
pub struct Args {
    /// The pattern
    name: Name,
    /// Messages from each sender to each of its receivers, or rounds of `chaos`
    #[arg(value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    count: u32,
    /// Bytes in each message: 8 or more, such as 2500 or 16k
    #[arg(default_value = "2500", value_parser = shmfifo::parse_size)]
    bytes: usize,
    /// How many ranks to start
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..=1024))]
    ranks: u16,
    /// How long the root of `laggard` polls before it receives
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = text::parse_time)]
    lag: Duration,
    /// The seed of the first round of `chaos`
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// Where the ranks' figures are gathered.
const REPORT: u32 = 2;

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(args.bytes >= 8, "messages cannot have {} bytes: they need at least 8", args.bytes);
    let config = Config::from_env()?;
    if args.name == Name::Chaos {
        return chaos::run(args.seed, args.count, args.ranks.into(), &config)
            .map(|()| ExitCode::SUCCESS);
    }
    let segment = launcher::create_segment(args.ranks.into(), &config)?;
    job::run(&segment, |rank| {
        let world = Endpoint::attach(&segment, rank, &config)?;
        measure(&world, args)?;
        Ok(world.close()?)
    })
}

fn measure(world: &Endpoint, args: &Args) -> Result<()> {
    let mut rank = Rank::new(world, args.name, args.count, args.bytes)?;
    let before = status_kib("VmRSS:")?;
    world.barrier()?;
    let start = Instant::now();
    rank.run(args.lag)?;
    world.barrier()?;
    let (seconds, peak) = (start.elapsed().as_secs_f64(), status_kib("VmHWM:")?);
    let (numbers, mut worst) = (world.typed::<u64>(), [peak, peak.saturating_sub(before)]);
    if world.rank() > 0 {
        return Ok(numbers.send(Address::new(0, 0).context(REPORT), &worst)?);
    }
    for _ in 1..world.ranks() {
        let (_, figures) = numbers.recv_vec(Pattern::ANY.context(REPORT))?;
        worst = [0, 1].map(|n| worst[n].max(figures[n]));
    }
    let name = args.name.to_possible_value().context("a pattern has a name")?;
    let Args { ranks, count, bytes, .. } = args;
    let (name, peak, growth) = (name.get_name(), worst[0] / 1024, worst[1] as f64 / 1024.0);
    Ok(writeln!(
        std::io::stdout(),
        "{name} ranks={ranks} count={count} bytes={bytes} peak={peak}MiB {seconds:.3} s {growth:.1} MiB"
    )?)
}

fn status_kib(field: &str) -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("/proc/self/status has no {field}"))?.trim().parse()?)
}
