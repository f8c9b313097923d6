//! Finding a job.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::diagnosis::Standstill;
use super::snapshot::{Snapshot, version_for};
use super::{diagnosis, read};
use crate::error::{Error, Result};
use crate::report;
use crate::segment::observer::Observer;
use crate::segment::{Segment, processes};

/// A segment that is open only to be looked at. It stays readable after its job has ended.
#[derive(Debug)]
pub struct Job(Observer);

impl Job {
    /// This user's running jobs, or every user's for root.
    pub fn running() -> Result<Vec<Self>> {
        Self::held_by(processes::all())
    }

    /// The jobs of a rank's process, or of a launcher that ranks descend from. It fails if there
    /// are none.
    pub fn of_process(pid: u32) -> Result<Vec<Self>> {
        let mut jobs = Self::held_by(std::iter::once(pid))?;
        if jobs.is_empty() {
            jobs =
                Self::held_by(processes::all().filter(|&other| processes::is_under(other, pid)))?;
        }
        if jobs.is_empty() {
            let why = match processes::Status::of(pid) {
                Some(_) => "no segment is open in it or its children, or it is another user's",
                None => "there is no such process",
            };
            let cause = std::io::Error::new(ErrorKind::NotFound, why);
            let action = format!("inspect process {pid} (give a rank or its launcher)");
            return Err(Error::os(action, cause));
        }
        Ok(jobs)
    }

    fn held_by(pids: impl Iterator<Item = u32>) -> Result<Vec<Self>> {
        std::fs::metadata("/proc/self")
            .map_err(|cause| Error::os("read /proc (is it mounted?)", cause))?;
        let mut jobs = BTreeMap::new();
        for (link, identity) in pids.flat_map(processes::candidates) {
            if !jobs.contains_key(&identity)
                && processes::is_locked_as_segment(&link)
                && let Ok(observer) = Observer::open(&link)
            {
                jobs.insert(identity, Self(observer));
            }
        }
        Ok(jobs.into_values().collect())
    }

    /// The job of a segment file, which may be in use or [kept](crate::Config::keep).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Observer::open(path.as_ref()).map(Self)
    }

    /// The job of a segment that this process has open.
    pub fn of(segment: &Segment) -> Result<Self> {
        Observer::of(segment).map(Self)
    }

    /// Reads the job's state, and diagnoses it.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = read::snapshot(&self.0)?;
        let waits = snapshot.ranks.iter_mut().filter_map(|rank| rank.wait.as_mut().zip(rank.pid));
        report::symbolize(
            waits.flat_map(|(wait, pid)| wait.calls.iter_mut().map(move |call| (call, pid))),
        );
        snapshot.version = version_for(&snapshot.ranks);
        snapshot.findings = diagnosis::diagnose(&snapshot, Standstill::find(&snapshot, &self.0)?);
        Ok(snapshot)
    }
}
