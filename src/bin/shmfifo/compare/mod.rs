//! `shmfifo compare`: the same MPI jobs with shmfifo off and on, in turn.

mod figures;
mod limited;
mod patterns;
mod rows;
mod sides;
mod table;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::value_parser;

use self::patterns::{Pattern, Programs};
use self::rows::Samples;
use self::sides::Side;
use self::table::{Comparison, Line, Section};
use crate::text;

/// The most that `collectives.c` takes.
const MOST_RANKS: u16 = 256;
/// The fixed set starts no round that would end later than this.
const TIME: Duration = Duration::from_secs(115);
const COMMAND_ROUNDS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// What starts a job on one machine. It is given `-n RANKS PROGRAM`
    #[arg(long, value_name = "WORDS", value_parser = words, conflicts_with = "command")]
    #[arg(default_value = "mpirun --allow-run-as-root --oversubscribe")]
    launcher: Words,
    /// What compiles an MPI program in C
    #[arg(long, value_name = "WORDS", value_parser = words, conflicts_with = "command")]
    #[arg(default_value = "mpicc")]
    compiler: Words,
    /// Ranks in the collectives and the flood [default: SLURM_NTASKS, or one for each core]
    #[arg(short = 'n', long, conflicts_with = "command")]
    #[arg(value_parser = value_parser!(u16).range(2..=MOST_RANKS.into()))]
    ranks: Option<u16>,
    /// Runs of each side [default: those that fit in two minutes, or 5 of a command]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// A command of your own to time in place of the fixed set, with its launcher. It gets no input
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

/// Under this name, clap takes the list for one value.
type Words = Vec<String>;

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text)
        .filter(|words| !words.is_empty())
        .ok_or("it takes a command, as a shell would")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let comparison = if args.command.is_empty() { fixed_set(args) } else { own_command(args) }?;
    if args.json {
        text::print(&(serde_json::to_string_pretty(&comparison)? + "\n"))
    } else {
        text::print(&comparison.text())
    }
}

fn own_command(args: &Args) -> Result<Comparison> {
    let rounds = args.rounds.unwrap_or(COMMAND_ROUNDS);
    let mut seconds = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in Side::in_turn(round) {
            let time = side.run(sides::command(&args.command), Duration::MAX)?.time.as_secs_f64();
            let (n, name) = (round + 1, side.name());
            text::complain(format_args!("round {n} of {rounds}: {time:.2} s with shmfifo {name}"));
            seconds[side as usize].push(time);
        }
    }
    let rows = Vec::from_iter(Line::new("wall time", "s", [&seconds[0], &seconds[1]]));
    let section =
        Section { title: text::plain(&args.command.join(" ")), rows, unscored: Vec::new() };
    Ok(Comparison {
        shmfifo: env!("CARGO_PKG_VERSION"),
        rounds,
        sections: vec![section],
        hang: None,
    })
}

fn fixed_set(args: &Args) -> Result<Comparison> {
    // Under salloc this process may be on a login node, whose cores say nothing of the job's.
    let tasks = std::env::var("SLURM_NTASKS").ok().and_then(|n| n.parse().ok()).filter(|&n| n > 1);
    let cores = tasks.unwrap_or_else(|| num_cpus::get().min(num_cpus::get_physical()));
    let cores = cores.clamp(2, MOST_RANKS.into());
    let (start, ranks) = (Instant::now(), args.ranks.map_or(cores, usize::from));
    let progress =
        |what: &str| text::complain(format_args!("{:3} s: {what}", start.elapsed().as_secs()));
    progress("building the programs");
    let programs = Programs::build(&args.compiler, &args.launcher, ranks)?;

    let (mut samples, mut rounds) = (Pattern::ALL.map(|_| Samples::default()), 0);
    let is_due = |done: u32| match args.rounds {
        Some(rounds) => done < rounds,
        None => done == 0 || start.elapsed() / done * (done + 1) < TIME,
    };
    while is_due(rounds) {
        for (pattern, samples) in Pattern::ALL.into_iter().zip(&mut samples) {
            progress(&format!("round {}, {}", rounds + 1, pattern.name()));
            for side in Side::in_turn(rounds) {
                let output = programs.measure(pattern, side).context(pattern.name())?;
                // A launcher or a site's prologue may print lines of its own.
                let rows = output.lines().filter(|line| samples.add(side.name(), line).is_ok());
                anyhow::ensure!(
                    rows.count() > 0,
                    "the launcher does not pass on a rank's output as it is"
                );
            }
        }
        rounds += 1;
    }
    progress("a job that hangs");
    let hang = Some(programs.hang()?);

    let [messages, collectives, flood] = samples;
    let sections = vec![
        Section::timed("Messages between 2 ranks".into(), &messages),
        Section::timed(format!("Collectives on {ranks} ranks"), &collectives),
        flood_section(ranks, &flood)?,
    ];
    Ok(Comparison { shmfifo: env!("CARGO_PKG_VERSION"), rounds, sections, hang })
}

fn flood_section(ranks: usize, samples: &Samples) -> Result<Section> {
    let runs = |side| samples.runs(side, "laggard").context("the flood printed no figures");
    let (off, on) = (runs("off")?, runs("on")?);
    let growth = Line::new("growth of the largest rank", "MiB", [&off.growth, &on.growth]);
    let time = Line::new("time", "s", [&off.values, &on.values]);
    let senders = text::counted(ranks as u64 - 1, "sender");
    let title = format!("A flood of 150 MB from {senders}, whose receiver is busy for 2 s");
    Ok(Section { title, rows: growth.into_iter().chain(time).collect(), unscored: Vec::new() })
}
