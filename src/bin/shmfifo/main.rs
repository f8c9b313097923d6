//! The `shmfifo` command.

mod bench;
mod job;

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
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("shmfifo: {error:#}");
        ExitCode::FAILURE
    })
}
