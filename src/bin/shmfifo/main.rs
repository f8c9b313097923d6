//! The `shmfifo` command.

mod bench;
mod diff;
mod doctor;
mod floor;
mod inspect;
mod job;
mod plan;
mod run;
mod source;
mod stress;
mod text;
mod top;
#[path = "../../units.rs"]
mod units;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use shmfifo::{Config, Segment};

/// Bounded, deadlock-free messages between processes through a mapped file.
#[derive(Parser)]
#[command(version, after_help = "Settings come from SHMFIFO_* variables: see docs/settings.md.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure latency, rate and bandwidth between two processes, beside the machine's floor
    Bench(bench::Args),
    /// Start a program's ranks, which join with `Endpoint::join`
    Run(run::Args),
    /// Run a checked pattern that congests the transport, and print its time and memory
    Stress(stress::Args),
    /// Show a job's queues and memory, and say why it is stuck
    Inspect(inspect::Args),
    /// Watch a job live, with rates and a heat map
    Top(top::Args),
    /// Compare two snapshots, or two ranks of one
    Diff(diff::Args),
    /// Print the size of a job's file and each rank's worst-case memory, or settings that fit
    Plan(plan::Args),
    /// Check what this machine allows, and say how to cure what it does not
    Doctor,
    /// Remove the segments that killed jobs left in SHMFIFO_DIR; never one that is in use
    Clean {
        /// Also remove those that SHMFIFO_KEEP kept
        #[arg(long)]
        kept: bool,
    },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Stress(args) => stress::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Doctor => doctor::run(),
        Command::Clean { kept } => clean(kept),
    };
    result.unwrap_or_else(|error| {
        eprintln!("shmfifo: {error:#}");
        ExitCode::FAILURE
    })
}

fn clean(kept: bool) -> anyhow::Result<ExitCode> {
    let (removed, mut out) =
        (Segment::remove_leftovers(&Config::from_env()?, kept)?, std::io::stdout());
    for path in &removed {
        writeln!(out, "removed {}", path.display())?;
    }
    if removed.is_empty() {
        writeln!(out, "nothing to remove")?;
    }
    Ok(ExitCode::SUCCESS)
}
