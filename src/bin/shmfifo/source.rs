//! From an argument to a job or a snapshot.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use shmfifo::inspect::{Job, Snapshot};

use crate::text::{counted, plain, size};

/// How every segment's file starts, finished or not.
const SEGMENT: &[u8] = b"shmfifo";

pub enum Source {
    Job(Job),
    Saved(Box<Snapshot>),
}

impl Source {
    /// The jobs of a process, the content of a file, or with no argument this user's jobs.
    pub fn all(argument: Option<&Path>) -> Result<Vec<Self>> {
        let jobs = match argument {
            None => Job::running()?,
            Some(path) => match path.to_str().and_then(|text| text.trim().parse().ok()) {
                Some(pid) => Job::of_process(pid)?,
                None => return Ok(vec![Self::open(path)?]),
            },
        };
        ensure!(
            !jobs.is_empty(),
            "no job of yours is running: start one, or name a kept segment or a saved snapshot"
        );
        Ok(jobs.into_iter().map(Self::Job).collect())
    }

    /// The same, where there must be no choice.
    pub fn one(argument: Option<&Path>) -> Result<Self> {
        let mut all = Self::all(argument)?;
        if all.len() == 1 {
            return Ok(all.remove(0));
        }
        let mut choices = String::new();
        for source in all {
            let Snapshot { ranks, .. } = source.snapshot()?;
            let live = ranks.iter().find_map(|rank| rank.pid.zip(rank.process.as_ref()));
            let who = live.map_or("no rank is running".into(), |(pid, process)| {
                format!("{pid} {}", plain(&process.name))
            });
            choices += &format!("\n  {who} ({})", counted(ranks.len() as u64, "rank"));
        }
        bail!(
            "there are several jobs: name a process that is in only one, \
             or a segment as /proc/PID/fd/N{choices}"
        )
    }

    fn open(path: &Path) -> Result<Self> {
        let name = plain(&path.to_string_lossy());
        let failed = || format!("cannot read {name} (give a process ID, a segment or a snapshot)");
        let (mut file, mut bytes) = (File::open(path).with_context(failed)?, Vec::new());
        file.by_ref().take(4096).read_to_end(&mut bytes).with_context(failed)?;
        if bytes.starts_with(SEGMENT) {
            return Ok(Self::Job(Job::open(path)?));
        }
        // Anything else may be huge, or endless.
        ensure!(
            bytes.contains(&b'{'),
            "{name} is neither a segment nor a snapshot: save one with `shmfifo inspect --json`"
        );
        // A pipe has no length to go by, and `from_json` refuses it once it has given too much.
        let (len, most) = (file.metadata().with_context(failed)?.len(), Snapshot::MOST_JSON as u64);
        ensure!(
            len <= most,
            "{name} has {}, and no snapshot has more than {}",
            size(len),
            size(most)
        );
        let failed = || format!("cannot read {name}");
        file.take(most).read_to_end(&mut bytes).with_context(failed)?;
        Ok(Self::Saved(Snapshot::from_json(&bytes).context(name)?.into()))
    }

    pub fn snapshot(self) -> Result<Snapshot> {
        match self {
            Self::Job(job) => Ok(job.snapshot()?),
            Self::Saved(snapshot) => Ok(*snapshot),
        }
    }
}
