//! The raw samples of a section, and their medians and leads by the rules of `benches/mpi/compare`.
//!
//! `NAME.txt` holds a command's rows as it printed them, and `NAME.failed` its failed runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::launch::PATTERN_LIMIT_SECONDS;
use crate::section::{Job, THREADED};

const TWIN_BELOW_NS: f64 = 42.0;
const NEAR_BELOW_NS: f64 = 170.0;
pub const FEWEST_SAMPLES: usize = 3;

/// Where the two CPUs were while a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Two cores that share a cache.
    Near,
    /// Two cores that share none.
    Far,
    /// Two threads of one core.
    Twin,
    /// More ranks than CPUs, which have no floor.
    Crowded,
}

/// The placements that a full comparison must meet. Twins are too rare to wait for.
pub const PLACEMENTS: [Placement; 2] = [Placement::Near, Placement::Far];

impl Placement {
    fn of(floor_ns: f64) -> Self {
        match floor_ns {
            ..TWIN_BELOW_NS => Self::Twin,
            TWIN_BELOW_NS..NEAR_BELOW_NS => Self::Near,
            _ => Self::Far,
        }
    }

    pub fn title(self) -> &'static str {
        ["Near", "Far", "Twin", "Crowded"][self as usize]
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["near", "far", "twin", "crowded"][*self as usize])
    }
}

/// In order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Late,
    Crashed,
    Wrong,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(["ran out of time", "failed", "got it wrong"][*self as usize])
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

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub test: String,
    pub size: usize,
}

impl Row {
    pub fn new(test: &str, size: usize) -> Self {
        Self { test: test.into(), size }
    }

    pub fn floor() -> Self {
        Self::new("floor", 8)
    }

    pub fn unit(&self) -> &'static str {
        match self.test.as_str() {
            "rate" => "M/s",
            // The sweep's rows are named for two offsets, as in "0/16".
            test if test == "bandwidth" || test.contains('/') => "GB/s",
            _ => "ns",
        }
    }
}

/// One command's runs of a pattern or an application.
#[derive(Default)]
struct Runs {
    /// Seconds, except for the figures that HPCC reports.
    values: Vec<f64>,
    growth: Vec<f64>,
    failure: Option<Failure>,
}

#[derive(Default)]
pub struct Samples {
    values: BTreeMap<(String, Placement, Row), Vec<f64>>,
    runs: BTreeMap<(String, String), Runs>,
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

    fn add(&mut self, name: &str, line: &str) -> Result<()> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [pattern, .., seconds, "s", growth, "MiB"] => {
                self.runs_mut(name, pattern).values.push(seconds.parse()?);
                self.runs_mut(name, pattern).growth.push(growth.parse()?);
            }
            [pattern, .., value, "s"] | [pattern, value, _] => {
                self.runs_mut(name, pattern).values.push(value.parse()?);
            }
            [pattern, word] => {
                let mut all = [Failure::Late, Failure::Crashed, Failure::Wrong].into_iter();
                let failure = all.find(|f| format!("{f:?}") == word).context("no such failure")?;
                let worst = &mut self.runs_mut(name, pattern).failure;
                *worst = (*worst).max(Some(failure));
            }
            [test, size, value, "ns"] => {
                let key = (name.into(), Placement::Crowded, Row::new(test, size.parse()?));
                self.values.entry(key).or_default().push(value.parse()?);
            }
            [test, size, value, _, before, after] => {
                let (before, after): (f64, f64) = (before.parse()?, after.parse()?);
                let placement = Placement::of(before);
                if placement != Placement::of(after) {
                    return Ok(());
                }
                let sample = (Row::new(test, size.parse()?), value.parse()?);
                for (row, value) in [sample, (Row::floor(), before)] {
                    self.values.entry((name.into(), placement, row)).or_default().push(value);
                }
            }
            _ => bail!("it reads {line:?}"),
        }
        Ok(())
    }

    fn runs_mut(&mut self, name: &str, pattern: &str) -> &mut Runs {
        self.runs.entry((name.into(), pattern.into())).or_default()
    }

    fn runs(&self, name: &str, pattern: &str) -> Option<&Runs> {
        self.runs.get(&(name.into(), pattern.into()))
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

    /// Every row but the floor, by name and size, except that bandwidth is last, as in `speed.c`.
    pub fn rows(&self) -> Vec<Row> {
        let rows: BTreeSet<_> = self.values.keys().map(|(_, _, row)| row).collect();
        let mut rows: Vec<_> = rows.into_iter().filter(|r| r.test != "floor").cloned().collect();
        rows.sort_by_key(|row| row.test == "bandwidth");
        rows
    }

    /// The median, if there are enough samples.
    pub fn median(&self, name: &str, placement: Placement, row: &Row) -> Option<f64> {
        let values = self.values.get(&(name.into(), placement, row.clone()))?;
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

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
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
