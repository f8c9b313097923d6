//! The `shmfifo` command.

mod bench;
mod job;
mod run;
mod stress;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Stress(args) => stress::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("shmfifo: {error:#}");
        ExitCode::FAILURE
    })
}
