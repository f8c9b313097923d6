//! The kept samples of a section, and their medians and leads.
//!
//! `NAME.txt` holds a command's rows as it printed them, and `NAME.failed` its failed runs.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::launch::PATTERN_LIMIT_SECONDS;
pub use crate::rows::{Failure, Placement, Row, Runs, Samples, median};
use crate::section::{Job, THREADED};

pub const FEWEST_SAMPLES: usize = 3;

/// The placements that a full comparison must meet. Twins are too rare to wait for.
pub const PLACEMENTS: [Placement; 2] = [Placement::Near, Placement::Far];

impl Placement {
    pub fn title(self) -> &'static str {
        ["Near", "Far", "Twin", "Crowded"][self as usize]
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["near", "far", "twin", "crowded"][*self as usize])
    }
}

impl Failure {
    pub fn cell(self) -> String {
        match self {
            Self::Late => format!("over {PATTERN_LIMIT_SECONDS} s"),
            Self::Crashed => "failed".into(),
            Self::Wrong => "wrong".into(),
        }
    }
}

pub fn record(directory: &Path, job: &Job, outcome: &Result<String, Failure>) -> Result<()> {
    let (ending, text) = match outcome {
        Ok(rows) => ("txt", rows.clone()),
        Err(failure) => ("failed", format!("{} {failure:?}\n", job.subject())),
    };
    let path = directory.join(&job.name).with_extension(ending);
    Ok(File::options().append(true).create(true).open(path)?.write_all(text.as_bytes())?)
}

impl Samples {
    pub fn load(directory: &Path) -> Result<Self> {
        let mut samples = Self::default();
        if !directory.exists() {
            return Ok(samples);
        }
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            for (n, line) in (1..).zip(fs::read_to_string(&path)?.lines()) {
                samples.add(&name, line).with_context(|| {
                    format!("{}:{n} is not a sample: delete it, or measure again", path.display())
                })?;
            }
        }
        Ok(samples)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.runs.is_empty()
    }

    /// The samples of the jobs that asked for threads, under the plain names of their transports.
    pub fn threaded(&self) -> Self {
        self.ending_in(THREADED)
    }

    /// The samples of the jobs whose names have this ending, under the rest of their names.
    pub fn ending_in(&self, suffix: &str) -> Self {
        let values = self.values.iter().filter_map(|((name, placement, row), values)| {
            Some(((name.strip_suffix(suffix)?.into(), *placement, row.clone()), values.clone()))
        });
        Self { values: values.collect(), runs: BTreeMap::new() }
    }

    /// The samples of the rows of at least this size.
    pub fn of_at_least(&self, size: usize) -> Self {
        let mut values = self.values.clone();
        values.retain(|(.., row), _| row.size >= size);
        Self { values, runs: BTreeMap::new() }
    }

    /// The placements that a full comparison of these samples must meet.
    pub fn placements(&self) -> &'static [Placement] {
        let is_crowded = self.values.keys().any(|key| key.1 == Placement::Crowded);
        if is_crowded { &[Placement::Crowded] } else { &PLACEMENTS }
    }

    /// The median, if there are enough samples.
    pub fn median(&self, name: &str, placement: Placement, row: &Row) -> Option<f64> {
        let values = self.of_row(name, placement, row);
        median(values).filter(|_| values.len() >= FEWEST_SAMPLES)
    }

    /// How many times better `own` is than the best of `peers`, if all have enough samples.
    pub fn lead(&self, own: &str, peers: &[&str], placement: Placement, row: &Row) -> Option<f64> {
        let own = self.median(own, placement, row)?;
        peers.iter().try_fold(f64::INFINITY, |least, peer| {
            let peer = self.median(peer, placement, row)?;
            Some(least.min(if row.unit() == "ns" { peer / own } else { own / peer }))
        })
    }

    pub fn failure(&self, name: &str, pattern: &str) -> Option<Failure> {
        self.runs(name, pattern)?.failure
    }

    /// Each command that ever failed, and its worst failure.
    pub fn failures(&self) -> impl Iterator<Item = (&str, Failure)> {
        self.runs.iter().filter_map(|((name, _), runs)| Some((name.as_str(), runs.failure?)))
    }

    pub fn run_count(&self, name: &str, pattern: &str) -> usize {
        self.runs(name, pattern).map_or(0, |runs| runs.values.len())
    }

    /// The runs of a command that never got the pattern wrong.
    fn right_runs(&self, name: &str, pattern: &str) -> Option<&Runs> {
        self.runs(name, pattern).filter(|runs| runs.failure != Some(Failure::Wrong))
    }

    /// What each run gave, or nothing if any run was wrong.
    pub fn results(&self, name: &str, pattern: &str) -> &[f64] {
        self.right_runs(name, pattern).map_or(&[], |runs| &runs.values)
    }

    /// The median of however many runs there are.
    pub fn seconds(&self, name: &str, pattern: &str) -> Option<f64> {
        median(self.results(name, pattern))
    }

    /// Likewise, in MiB.
    pub fn growth(&self, name: &str, pattern: &str) -> Option<f64> {
        median(&self.right_runs(name, pattern)?.growth)
    }

    pub fn fastest<'a>(&self, peers: &[&'a str], pattern: &str) -> Option<(&'a str, f64)> {
        let times = peers.iter().filter_map(|&peer| Some((peer, self.seconds(peer, pattern)?)));
        times.min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

#[cfg(test)]
impl Samples {
    /// Just enough samples of each line for a median.
    pub fn of(lines: &[(&str, &str)]) -> Self {
        let mut samples = Self::default();
        for (name, line) in lines.repeat(FEWEST_SAMPLES) {
            samples.add(name, line).unwrap();
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_is_against_the_best_peer_under_like_placement() {
        let samples = Samples::of(&[
            ("own", "latency 8 100 ns 70 70"),
            ("own", "latency 8 900 ns 70 300"),
            ("own", "latency 8 400 ns 300 300"),
            ("a", "latency 8 150 ns 70 70"),
            ("a", "latency 8 500 ns 300 300"),
            ("b", "latency 8 200 ns 70 70"),
        ]);
        let leads =
            PLACEMENTS.map(|p| samples.lead("own", &["a", "b"], p, &Row::new("latency", 8)));
        assert_eq!(leads, [Some(1.5), None]);
    }

    #[test]
    fn twins_are_not_near() {
        let samples = Samples::of(&[
            ("own", "halo 8 10 ns 30 30"),
            ("own", "halo 8 20 ns 30 70"),
            ("own", "halo 8 90 ns 42 70"),
        ]);
        let median = |placement| samples.median("own", placement, &Row::new("halo", 8));
        assert_eq!([Placement::Twin, Placement::Near].map(median), [Some(10.0), Some(90.0)]);
    }

    #[test]
    fn runs_with_threads_are_kept_apart() {
        let samples =
            Samples::of(&[("own", "halo 8 10 ns 70 70"), ("own-threads", "halo 8 20 ns 70 70")]);
        let median = |of: &Samples| of.median("own", Placement::Near, &Row::new("halo", 8));
        assert_eq!([median(&samples), median(&samples.threaded())], [Some(10.0), Some(20.0)]);
    }

    #[test]
    fn a_peer_that_was_ever_wrong_does_not_count() {
        let samples = Samples::of(&[
            ("a", "queued count=1 0.1 s 5 MiB"),
            ("a", "queued Wrong"),
            ("b", "queued count=1 0.5 s 5 MiB"),
        ]);
        assert_eq!(samples.fastest(&["a", "b"], "queued"), Some(("b", 0.5)));
    }
}
