//! Running a job with shmfifo off or on, and making sure that it really was.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};

use super::limited::{self, Ended};

/// How a rank that used the PML starts its last line.
const PROOF: &str = "shmfifo pml: rank";
const LINES_QUOTED: usize = 20;

const NOT_ON: &str = "the job did not use shmfifo when it was turned on. Run `shmfifo doctor` to see \
    whether the components are installed. If the command or Open MPI's parameter file names a PML, \
    add ours, as in `pml = ucx,shmfifo`. The ranks' standard error must not be redirected";
const NOT_OFF: &str = "the job used shmfifo when it was turned off: \
    take `--mca pml shmfifo` or `pml_shmfifo_enable` out of the command";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Off,
    On,
}

pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}

impl Side {
    /// The order turns round each time, so that neither side always finds the caches warm.
    pub fn in_turn(round: u32) -> [Self; 2] {
        if round.is_multiple_of(2) { [Self::Off, Self::On] } else { [Self::On, Self::Off] }
    }

    pub fn name(self) -> &'static str {
        ["off", "on"][self as usize]
    }

    pub fn set(self, mut job: Command) -> Command {
        job.env("OMPI_MCA_pml_shmfifo_enable", self.name());
        job
    }

    /// Runs a job that must succeed.
    pub fn run(self, mut job: Command, limit: Duration) -> Result<Ended> {
        job.env("OMPI_MCA_pml_shmfifo_report", "1");
        let ended = limited::run(self.set(job), limit)?;
        let has_used_it = ended.errors.contains(PROOF) || ended.output.contains(PROOF);
        let fault = match (ended.failure, self, has_used_it) {
            (Some(failure), ..) => format!("with shmfifo {}, the job {failure}", self.name()),
            (None, Self::On, false) => NOT_ON.into(),
            (None, Self::Off, true) => NOT_OFF.into(),
            _ => return Ok(ended),
        };
        let lines = Vec::from_iter(ended.errors.lines().map(crate::text::plain));
        let quoted = &lines[lines.len().saturating_sub(LINES_QUOTED)..];
        bail!("{fault}{}", String::from_iter(quoted.iter().map(|line| format!("\n  {line}"))))
    }
}
