//! The fixed set: MPI programs that the command carries, and builds with the user's own MPI.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::limited;
use super::sides::{self, Side};
use super::table::Hang;

macro_rules! source {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../../benches/mpi/", $name)))
    };
}

const SOURCES: [(&str, &str); 5] = [
    source!("floor.h"),
    source!("speed.c"),
    source!("collectives.c"),
    source!("pressure.c"),
    source!("hang.c"),
];

/// Stock Open MPI keeps about 200 MiB of these.
const FLOOD_MESSAGES: usize = 60_000;
const LIMIT: Duration = Duration::from_secs(120);
/// How much longer than shmfifo's report took the hang is watched without shmfifo.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Messages,
    Collectives,
    Flood,
}

impl Pattern {
    pub const ALL: [Self; 3] = [Self::Messages, Self::Collectives, Self::Flood];

    pub fn name(self) -> &'static str {
        ["messages", "collectives", "flood"][self as usize]
    }
}

pub struct Programs {
    directory: TempDir,
    launcher: Vec<String>,
    ranks: usize,
}

impl Programs {
    pub fn build(compiler: &[String], launcher: &[String], ranks: usize) -> Result<Self> {
        // Another machine's ranks are likelier to see the current directory than /tmp.
        let directory = TempDir::with_prefix_in("shmfifo-compare-", ".").context(
            "cannot build the programs here: change to a directory that you can write and the ranks can see",
        )?;
        for (name, text) in SOURCES {
            fs::write(directory.path().join(name), text)?;
            let Some(program) = name.strip_suffix(".c") else { continue };
            let mut compile = sides::command(compiler);
            compile.args(["-O2", "-g", "-std=gnu11"]).arg(directory.path().join(name));
            compile.arg("-lrt").arg("-o").arg(directory.path().join(program));
            let cure = "load Open MPI's module, or name its mpicc with --compiler";
            let built = limited::run(compile, LIMIT).context(cure)?;
            ensure!(built.failure.is_none(), "cannot compile {name}: {cure}\n{}", built.errors);
        }
        Ok(Self { directory, launcher: launcher.into(), ranks })
    }

    fn job(&self, ranks: usize, program: &str) -> Command {
        let mut job = sides::command(&self.launcher);
        job.args(["-n", &ranks.to_string()]).arg(self.directory.path().join(program));
        job
    }

    /// What the pattern's program prints.
    pub fn measure(&self, pattern: Pattern, side: Side) -> Result<String> {
        let mut job = match pattern {
            Pattern::Messages => self.job(2, "speed"),
            Pattern::Collectives => self.job(self.ranks, "collectives"),
            Pattern::Flood => self.job(self.ranks, "pressure"),
        };
        if pattern == Pattern::Flood {
            job.args(["laggard", &(FLOOD_MESSAGES / (self.ranks - 1)).to_string()]);
        }
        Ok(side.run(job, LIMIT)?.output)
    }

    pub fn hang(&self) -> Result<Hang> {
        let job = |side: Side| side.set(self.job(self.ranks.min(4), "hang"));
        let on = limited::run(job(Side::On), 6 * PATIENCE)?;
        let off = limited::run(job(Side::Off), on.time + PATIENCE)?;
        Ok(Hang::new(&off, &on))
    }
}
