//! `shmfifo run`: the launcher.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::Result;
use shmfifo::{Config, launcher};

use crate::text::complain;
use crate::{cpus, job};

#[derive(clap::Args)]
pub struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long)]
    ranks: usize,
    /// Bind each rank to one of the allowed CPUs, in turn
    #[arg(long)]
    bind: bool,
    /// The program and its arguments. Only rank 0 reads standard input
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let segment = launcher::create_segment(args.ranks, &Config::from_env()?)?;
    job::run(&segment, |rank| {
        if args.bind {
            cpus::bind(rank)?;
        }
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]);
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        let error = segment.launch(rank, &mut command, Command::exec)?;
        complain(format_args!("rank {rank}: cannot run {}: {error}", args.command[0].display()));
        // As a shell would.
        std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    })
}
