//! Builds what the jobs need, and runs each under a time limit.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::limited::{self, Ended};
use crate::root;
use crate::samples::Failure;
use crate::section::{Job, Program};

const LIMIT_SECONDS: u32 = 120;
/// Shorter, because a pattern can hang a peer.
pub const PATTERN_LIMIT_SECONDS: u32 = 15;
/// Open MPI 5 must not see these components.
const OPEN_MPI_4: [&str; 6] = ["PML", "BTL", "site", "tcp-site", "vader", "tcp"];

pub struct Launcher {
    component_path: String,
}

impl Launcher {
    pub fn prepare(jobs: &[Job], out: &Path) -> Result<Self> {
        let needs = |wanted: fn(&Program) -> bool| jobs.iter().any(|job| wanted(&job.program));
        let mut component_path = String::new();
        if needs(|program| matches!(program, Program::Bench(_))) {
            step(command(env!("CARGO"), "build --release --bin shmfifo --target-dir target"))?;
        }
        if needs(|program| *program == Program::Iceoryx) {
            let mut build = command(env!("CARGO"), "build --profile measured -p iceoryx-latency");
            build.args(["--target-dir", "target"]).current_dir(env!("CARGO_MANIFEST_DIR"));
            step(build)?;
        }
        if needs(|program| matches!(program, Program::Application { .. })) {
            step(command(root().join("benches/mpi/program"), "install"))?;
        }
        if jobs.iter().any(|job| job.transport().is_some()) {
            step(command(root().join("benches/mpi/mpi"), "install"))?;
            let mut install = command("make", "-s -C openmpi install");
            install.arg(format!("PREFIX={}", out.display()));
            step(install)?;
            let own = step(command("ompi_info", "--parsable --path pkglibdir"))?;
            let own = own.trim().trim_start_matches("path:pkglibdir:");
            component_path = format!("{}/components:{own}", out.display());
        }
        Ok(Self { component_path })
    }

    /// The job's rows or how it failed, and its time.
    pub fn run(&self, job: &Job) -> Result<(Result<String, Failure>, Duration)> {
        let limit = if job.pattern.is_some() { PATTERN_LIMIT_SECONDS } else { LIMIT_SECONDS };
        let program = match &job.program {
            Program::Bench(words) => format!("target/release/shmfifo bench --rows {words}"),
            Program::Iceoryx => "benches/comparison/target/measured/iceoryx-latency".into(),
            Program::Mpi { transport, ranks, words } => {
                format!("benches/mpi/mpi {} {ranks} benches/mpi/{words}", transport.to_lowercase())
            }
            Program::Application { transport, name } => {
                format!("benches/mpi/program {} {name}", transport.to_lowercase())
            }
        };
        let (path, words) = program.split_once(' ').unwrap_or((&program, ""));
        let mut launch = command(root().join(path), words);
        if job.transport().is_some_and(|transport| OPEN_MPI_4.contains(&transport)) {
            launch.env("OMPI_MCA_mca_base_component_path", &self.component_path);
        }
        let Ended { failure, time, output, errors } =
            limited::run(launch, Duration::from_secs(limit.into()))?;
        let Some(failure) = failure else { return Ok((Ok(output), time)) };
        eprintln!("`{program}` {failure}");
        // Some peers are known to hang on a pattern, or to get it wrong. Anything else is news.
        if failure == Failure::Crashed || job.pattern.is_none() {
            eprintln!("{errors}");
        }
        Ok((Err(failure), time))
    }
}

fn command(program: impl AsRef<Path>, words: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(words.split_whitespace()).current_dir(root());
    command
}

/// Runs a command that must succeed, and returns what it printed.
fn step(mut command: Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}: install it"))?;
    ensure!(output.status.success(), "{command:?} failed: see its message above");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
