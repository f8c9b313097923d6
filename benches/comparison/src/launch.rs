//! Builds what the jobs need, and runs each under a time limit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::root;
use crate::samples::Failure;
use crate::section::{Job, Program};

const LIMIT_SECONDS: u32 = 120;
/// Shorter, because a pattern can hang a peer.
pub const PATTERN_LIMIT_SECONDS: u32 = 15;
/// Open MPI 5 must not see these components.
const OPEN_MPI_4: [&str; 6] = ["PML", "BTL", "site", "tcp-site", "vader", "tcp"];
/// What the programs say when one of their checks fails.
const COMPLAINTS: [&str; 4] =
    ["wrong or out of order", "wrong payload", "wrong result", "sum is wrong"];

pub struct Launcher {
    out: PathBuf,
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
        Ok(Self { out: out.into(), component_path })
    }

    /// The job's rows, or how it failed.
    pub fn run(&self, job: &Job) -> Result<Result<String, Failure>> {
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
        let mut launch =
            command("timeout", &format!("--foreground --kill-after 5 {limit} {program}"));
        if job.transport().is_some_and(|transport| OPEN_MPI_4.contains(&transport)) {
            launch.env("OMPI_MCA_mca_base_component_path", &self.component_path);
        }
        // Files, since a rank that outlived its launcher would hold a pipe open.
        let (rows, errors) = (self.out.join("stdout"), self.out.join("stderr"));
        launch.stdin(Stdio::null()).stdout(File::create(&rows)?).stderr(File::create(&errors)?);
        let status = launch.status().context("cannot run `timeout`: install GNU coreutils")?;
        if status.success() {
            return Ok(Ok(fs::read_to_string(rows)?));
        }
        let errors = String::from_utf8_lossy(&fs::read(errors)?).into_owned();
        let failure = match status.code() {
            _ if COMPLAINTS.iter().any(|words| errors.contains(words)) => Failure::Wrong,
            Some(124 | 137) | None => Failure::Late,
            _ => Failure::Crashed,
        };
        eprintln!("`{program}` {failure}");
        // Some peers are known to hang on a pattern, or to get it wrong. Anything else is news.
        if failure == Failure::Crashed || job.pattern.is_none() {
            eprintln!("{errors}");
        }
        Ok(Err(failure))
    }
}

fn command(program: impl AsRef<Path>, words: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command.args(words.split(' ')).current_dir(root());
    command
}

/// Runs a command that must succeed, and returns what it printed.
fn step(mut command: Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}: install it"))?;
    ensure!(output.status.success(), "{command:?} failed: see its message above");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
