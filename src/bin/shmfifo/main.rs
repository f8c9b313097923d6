//! The `shmfifo` command.

mod bench;
mod compare;
mod cpus;
mod diff;
mod doctor;
mod floor;
mod help;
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

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use shmfifo::{Config, Segment};

/// Messages between processes through a mapped file, bounded and free of congestion deadlock.
#[derive(Parser)]
#[command(version, name = "shmfifo", after_help = help::SHMFIFO)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure latency, rate and bandwidth between two processes, beside the least that the machine allows
    #[command(after_help = help::BENCH)]
    Bench(bench::Args),
    /// Time MPI jobs with shmfifo off and on, over your own Open MPI and launcher
    #[command(after_help = help::COMPARE)]
    Compare(compare::Args),
    /// Start a program's ranks, which join with `Endpoint::join` or `shmfifo_segment_from_launcher`
    #[command(after_help = help::RUN)]
    Run(run::Args),
    /// Run a checked pattern that congests the transport, and print its time and memory
    #[command(after_help = help::STRESS)]
    Stress(stress::Args),
    /// Show a job's queues and memory, and say why it is stuck
    #[command(after_help = help::INSPECT)]
    Inspect(inspect::Args),
    /// Watch a job live, with rates and a heat map
    #[command(after_help = help::TOP)]
    Top(top::Args),
    /// Compare two snapshots, or two ranks of one
    #[command(after_help = help::DIFF)]
    Diff(diff::Args),
    /// Print the size of a job's file and each rank's worst-case memory, or settings that fit
    #[command(after_help = help::PLAN)]
    Plan(plan::Args),
    /// Check what this machine allows, and say how to cure what it does not
    #[command(after_help = help::DOCTOR)]
    Doctor,
    /// Remove the segments that killed jobs left in SHMFIFO_DIR; never one that is in use
    #[command(after_help = help::CLEAN)]
    Clean {
        /// Also remove those that SHMFIFO_KEEP kept
        #[arg(long)]
        kept: bool,
    },
    /// Print a script with which a shell completes these commands and their flags
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write a manual page for each of these commands
    #[command(after_help = help::MANUAL)]
    Manual {
        /// Where the pages go. It is made if need be
        directory: PathBuf,
    },
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Stress(args) => stress::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Plan(args) => plan::run(&args),
        Command::Doctor => doctor::run(),
        Command::Clean { kept } => clean(kept),
        Command::Completions { shell } => completions(shell),
        Command::Manual { directory } => manual(&directory),
    };
    result.unwrap_or_else(|error| {
        text::complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn clean(kept: bool) -> anyhow::Result<ExitCode> {
    let removed = Segment::remove_leftovers(&Config::from_env()?, kept)?;
    if removed.is_empty() {
        return text::print("nothing to remove\n");
    }
    let line = |path: &PathBuf| format!("removed {}\n", text::plain(&path.to_string_lossy()));
    text::print(&removed.iter().map(line).collect::<String>())
}

fn completions(shell: Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it does not get standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "shmfifo", &mut script);
    text::print(&String::from_utf8(script)?)
}

fn manual(directory: &Path) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write manual pages in {}", directory.display()))?;
    Ok(ExitCode::SUCCESS)
}
