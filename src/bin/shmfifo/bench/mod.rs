//! `shmfifo bench`: two processes exchange checked messages over each layer.

mod pattern;
mod report;
mod transport;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressStyle};
use shmfifo::{Config, Segment, fragment, launcher, message};

use self::pattern::{Player, Test};
use self::report::{Row, Sample};
use self::transport::{FragmentPair, MessagePair, Transport};
use crate::floor::{Floor, Page};
use crate::{cpus, job};

/// The samples of each row that `--rows` prints, as in `speed.c`.
const SAMPLES: usize = 5;
/// A table takes more samples of a row, while this lasts.
const TIME_FOR_A_ROW: Duration = Duration::from_millis(300);

const LEGEND: &str = "\
floor: nanoseconds for a bare counter to cross between the same two processes.
Latency is half a round trip. Its quantiles, in ns, are of single trips timed in a second pass.";

#[derive(clap::Args)]
pub struct Args {
    /// Measure only this layer
    #[arg(long, value_enum)]
    layer: Option<Layer>,
    /// Write and read every byte, not only the first and the last
    #[arg(long)]
    touch: bool,
    /// Print only samples, as "test bytes value unit floor-before floor-after", of one layer
    /// (message, unless another is chosen)
    #[arg(long)]
    rows: bool,
    /// Ranks in the job; all but two attach and sleep
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..=1024))]
    ranks: u16,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layer {
    /// Bounded fragments, in the sizes that fit one
    Fragment,
    /// Tagged messages of any size, and collectives
    Message,
    /// A Unix stream socket, as an everyday baseline
    Socket,
}

impl Layer {
    fn title(self) -> &'static str {
        ["fragment layer", "message layer", "Unix socket"][self as usize]
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let config = Config::from_env()?;
    let shares_cpu = cpus::allowed()?.len() < 2;
    if shares_cpu {
        crate::text::complain("only one CPU is allowed, so every figure includes a context switch");
    }
    if cfg!(debug_assertions) {
        crate::text::complain("this is a debug build: measure with `cargo run --release -- bench`");
    }
    let layers = match &args.layer {
        Some(layer) => std::slice::from_ref(layer),
        // Rows do not name their layer, so they are of one.
        None if args.rows => &[Layer::Message],
        None => Layer::value_variants(),
    };
    for &layer in layers {
        let (page, sockets) = (Page::new()?, UnixStream::pair()?);
        let segment = launcher::create_segment(args.ranks.into(), &config)?;
        let status = job::run(&segment, |rank| {
            let bench = || Bench::new(args, layer, rank, page.probe(rank, shares_cpu));
            match layer {
                Layer::Fragment => fragment_rank(&segment, rank, &config, bench),
                Layer::Message => message_rank(&segment, rank, &config, bench),
                Layer::Socket if rank < 2 => bench()?.run(&mut [&sockets.0, &sockets.1][rank]),
                Layer::Socket => Ok(()),
            }
        })?;
        if status != ExitCode::SUCCESS {
            return Ok(status);
        }
    }
    if !args.rows {
        writeln!(std::io::stdout(), "\n{LEGEND}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn fragment_rank<'a>(
    segment: &Segment,
    rank: usize,
    config: &Config,
    bench: impl Fn() -> Result<Bench<'a>>,
) -> Result<()> {
    let mut endpoint = fragment::Endpoint::attach(segment, rank, config)?;
    if rank >= 2 {
        endpoint.wait(None, |_, _| {})?;
        return Ok(());
    }
    segment.wait_for_ranks(Duration::from_secs(60))?;
    let mut pair = FragmentPair(endpoint, 1 - rank);
    bench()?.run(&mut pair)?;
    for sleeper in (2..segment.ranks()).filter(|_| rank == 0) {
        pair.0.try_send(sleeper, 0, &[])?;
    }
    Ok(pair.0.close(None, |_, _| {})?)
}

fn message_rank<'a>(
    segment: &Segment,
    rank: usize,
    config: &Config,
    bench: impl Fn() -> Result<Bench<'a>>,
) -> Result<()> {
    let endpoint = message::Endpoint::attach(segment, rank, config)?;
    if rank >= 2 {
        endpoint.recv((0, 0), &mut [])?;
        return Ok(());
    }
    let both = endpoint.group(1, 0..2)?;
    let mut pair = MessagePair(endpoint, 1 - rank, both);
    bench()?.run(&mut pair)?;
    for sleeper in (2..segment.ranks()).filter(|_| rank == 0) {
        pair.0.send((sleeper, 0), &[])?;
    }
    Ok(pair.0.close()?)
}

/// One active rank's part in measuring one layer.
struct Bench<'a> {
    args: &'a Args,
    layer: Layer,
    rank: usize,
    floor: Floor<'a>,
    player: Player,
}

impl<'a> Bench<'a> {
    fn new(args: &'a Args, layer: Layer, rank: usize, floor: Floor<'a>) -> Result<Self> {
        cpus::bind(rank)?;
        Ok(Self { args, layer, rank, floor, player: Player::new(rank, args.touch)? })
    }

    fn run(mut self, link: &mut impl Transport) -> Result<()> {
        // `--rows` has just the rows of `speed.c`, to be compared with them.
        let has_collectives = link.among().is_some() && !self.args.rows;
        let is_wanted = |&(test, size): &(Test, usize)| {
            size <= link.max_len() && (has_collectives || !test.is_collective())
        };
        let wanted: Vec<_> = pattern::rows().filter(is_wanted).collect();
        let bar = if self.rank == 0 && !self.args.rows {
            let style = ProgressStyle::with_template("{msg:15} {bar:40} {pos}/{len}")?;
            ProgressBar::new(wanted.len() as u64).with_style(style).with_message(self.layer.title())
        } else {
            ProgressBar::hidden()
        };
        let mut rows = Vec::new();
        for (test, size) in bar.wrap_iter(wanted.into_iter()) {
            rows.push(self.row(link, test, size)?);
        }
        bar.finish_and_clear();
        let mut out = std::io::stdout().lock();
        match (self.rank, self.args.rows) {
            (0, true) => report::print_rows(&mut out, &rows)?,
            (0, false) => report::print_table(&mut out, self.layer.title(), &rows)?,
            _ => {}
        }
        Ok(())
    }

    fn row(&mut self, link: &mut impl Transport, test: Test, size: usize) -> Result<Row> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        self.player.measure(link, test, size)?;
        loop {
            let before = self.floor.measure();
            let value = self.player.measure(link, test, size)?;
            let trips = match test {
                Test::Latency if !self.args.rows => self.player.time_trips(link, size)?,
                _ => Vec::new(),
            };
            samples.push(Sample { value, floors: [before, self.floor.measure()], trips });
            // Rank 0's clock decides for both.
            let time_left = !self.args.rows && start.elapsed() < TIME_FOR_A_ROW;
            let mut again = [u8::from(samples.len() < SAMPLES || time_left)];
            if self.rank == 0 {
                link.send(&again)?;
                link.recv(&mut again)?;
            } else {
                link.recv(&mut again)?;
                link.send(&again)?;
            }
            if again == [0] {
                return Ok(Row { test, size, samples });
            }
        }
    }
}
