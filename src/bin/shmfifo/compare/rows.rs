//! The rows that the programs in `benches/mpi` print, sorted by where their CPUs were.
//! `cargo compare` compiles this file too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail};

const TWIN_BELOW_NS: f64 = 42.0;
const NEAR_BELOW_NS: f64 = 170.0;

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

impl Placement {
    fn of(floor_ns: f64) -> Self {
        match floor_ns {
            ..TWIN_BELOW_NS => Self::Twin,
            TWIN_BELOW_NS..NEAR_BELOW_NS => Self::Near,
            _ => Self::Far,
        }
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
pub struct Runs {
    /// Seconds, except for the figures that HPCC reports.
    pub values: Vec<f64>,
    pub growth: Vec<f64>,
    pub failure: Option<Failure>,
}

#[derive(Default)]
pub struct Samples {
    pub values: BTreeMap<(String, Placement, Row), Vec<f64>>,
    pub runs: BTreeMap<(String, String), Runs>,
}

impl Samples {
    /// Takes in a line that the command called `name` printed, unless the CPUs moved meanwhile.
    pub fn add(&mut self, name: &str, line: &str) -> Result<()> {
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

    pub fn runs(&self, name: &str, pattern: &str) -> Option<&Runs> {
        self.runs.get(&(name.into(), pattern.into()))
    }

    /// Every row but the floor, by name and size, except that bandwidth is last, as in `speed.c`.
    pub fn rows(&self) -> Vec<Row> {
        let rows: BTreeSet<_> = self.values.keys().map(|(_, _, row)| row).collect();
        let mut rows: Vec<_> = rows.into_iter().filter(|r| r.test != "floor").cloned().collect();
        rows.sort_by_key(|row| row.test == "bandwidth");
        rows
    }

    pub fn of_row(&self, name: &str, placement: Placement, row: &Row) -> &[f64] {
        self.values.get(&(name.into(), placement, row.clone())).map_or(&[], Vec::as_slice)
    }
}

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}
