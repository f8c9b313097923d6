//! The figures of both sides and their ratios, as a table and as JSON.

use std::collections::BTreeSet;

use serde::Serialize;

use super::figures::{self, precise};
use super::limited::Ended;
use super::rows::{Failure, Placement, Samples, median};
use crate::text;

/// A gain within this factor of 1 is neither a win nor a loss.
const LEVEL: f64 = 1.03;

const LEGEND: &str = "A figure is a median, and its spread is the range of the samples, less an \
    eighth at each end. The gain is how many times better shmfifo is. \"?\" means that the spreads overlap.";

#[derive(Serialize)]
pub struct Figure {
    median: f64,
    low: f64,
    high: f64,
    samples: usize,
}

impl Figure {
    fn of(values: &[f64]) -> Option<Self> {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (median, samples) = (median(values)?, values.len());
        let [low, high] = [samples / 8, samples - 1 - samples / 8].map(|at| sorted[at]);
        Some(Self { median, low, high, samples })
    }

    fn cells(&self) -> [String; 2] {
        [precise(self.median), format!("{}-{}", precise(self.low), precise(self.high))]
    }
}

#[derive(Serialize)]
pub struct Line {
    name: String,
    unit: &'static str,
    off: Figure,
    on: Figure,
    gain: f64,
}

impl Line {
    /// It needs a sample from each side.
    pub fn new(name: &str, unit: &'static str, [off, on]: [&[f64]; 2]) -> Option<Self> {
        let (off, on) = (Figure::of(off)?, Figure::of(on)?);
        let is_rate = unit.ends_with("/s");
        let gain = if is_rate { on.median / off.median } else { off.median / on.median };
        Some(Self { name: name.into(), unit, off, on, gain })
    }

    fn verdict(&self) -> &'static str {
        match self.gain {
            gain if gain > LEVEL => "better",
            gain if gain < 1.0 / LEVEL => "WORSE",
            _ => "level",
        }
    }

    fn cells(&self) -> Vec<String> {
        let overlaps = self.off.low <= self.on.high && self.on.low <= self.off.high;
        let doubt = if overlaps && self.verdict() != "level" { "?" } else { "" };
        let name = format!("{}, {}", self.name, self.unit);
        let ratio = [format!("{:.2}", self.gain), format!("{}{doubt}", self.verdict())];
        [&[name][..], &self.off.cells(), &self.on.cells(), &ratio].concat()
    }
}

#[derive(Serialize)]
pub struct Section {
    pub title: String,
    pub rows: Vec<Line>,
    /// The rows for which the two sides never met the same placement of CPUs.
    pub unscored: Vec<String>,
}

impl Section {
    /// Each row is taken under the placement of CPUs in which both sides have most samples.
    pub fn timed(title: String, samples: &Samples) -> Self {
        let (mut rows, mut unscored) = (Vec::new(), Vec::new());
        let placements = BTreeSet::from_iter(samples.values.keys().map(|key| key.1));
        for row in samples.rows() {
            let both = |&placement: &Placement| {
                ["off", "on"].map(|side| samples.of_row(side, placement, &row))
            };
            let fullest = placements.iter().map(both).max_by_key(|[a, b]| a.len().min(b.len()));
            let name = figures::row(&row);
            match fullest.and_then(|values| Line::new(&name, row.unit(), values)) {
                Some(line) => rows.push(line),
                None => unscored.push(name),
            }
        }
        Self { title, rows, unscored }
    }

    fn text(&self) -> String {
        let titles = ["<", "off", "spread", "on", "spread", "gain", "<"];
        let table = text::table(&titles, self.rows.iter().map(Line::cells));
        let mut all = format!("{}\n{table}", self.title);
        if !self.unscored.is_empty() {
            let names = self.unscored.join(", ");
            let why = "The two sides ran on unlike CPUs, so these need more --rounds";
            all += &text::paragraph("", &format!("{why}: {names}."));
        }
        all + "\n"
    }
}

/// How one side's job with a deadlock ended.
#[derive(Serialize)]
struct Outcome {
    seconds: f64,
    ended_by_itself: bool,
    report: Vec<String>,
}

#[derive(Serialize)]
pub struct Hang {
    off: Outcome,
    on: Outcome,
}

impl Hang {
    pub fn new(off: &Ended, on: &Ended) -> Self {
        let outcome = |job: &Ended| {
            let mut lines = job.errors.lines().skip_while(|l| !l.starts_with("shmfifo: deadlock"));
            let first = lines.next();
            let report = first.into_iter().chain(lines.take_while(|line| line.starts_with(' ')));
            Outcome {
                seconds: job.time.as_secs_f64(),
                ended_by_itself: job.failure != Some(Failure::Late),
                report: report.map(text::plain).collect(),
            }
        };
        Self { off: outcome(off), on: outcome(on) }
    }

    fn text(&self) -> String {
        let side = |name: &str, Outcome { seconds, ended_by_itself, report }: &Outcome| {
            let end = if *ended_by_itself { "ended by itself" } else { "had to be killed" };
            let what = if report.is_empty() { "no report" } else { "this report:" };
            let report = String::from_iter(report.iter().map(|line| format!("     {line}\n")));
            format!("{name:4} it {end} after {seconds:.1} s, with {what}\n{report}")
        };
        format!("A job that hangs\n{}{}\n", side("off:", &self.off), side("on:", &self.on))
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub shmfifo: &'static str,
    pub rounds: u32,
    pub sections: Vec<Section>,
    pub hang: Option<Hang>,
}

impl Comparison {
    pub fn text(&self) -> String {
        let lines = Vec::from_iter(self.sections.iter().flat_map(|section| &section.rows));
        let count = |verdict| lines.iter().filter(|line| line.verdict() == verdict).count() as u64;
        let sum = format!(
            "Over {}, shmfifo {} is better in {}, level in {} and worse in {}.",
            text::counted(self.rounds.into(), "round"),
            self.shmfifo,
            text::counted(count("better"), "row"),
            count("level"),
            count("WORSE"),
        );
        String::from_iter(self.sections.iter().map(Section::text))
            + &self.hang.as_ref().map(Hang::text).unwrap_or_default()
            + &text::paragraph("", &sum)
            + &text::paragraph("", LEGEND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(lines: &[(&str, &str)]) -> Vec<String> {
        let mut samples = Samples::default();
        lines.iter().for_each(|(side, line)| samples.add(side, line).unwrap());
        let text = Section::timed("title".into(), &samples).text();
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        text.trim_end().lines().skip(2).map(words).collect()
    }

    #[test]
    fn a_loss_is_as_plain_as_a_win_whichever_way_is_better() {
        let rows = table(&[
            ("off", "latency 8 100 ns 70 70"),
            ("on", "latency 8 200 ns 70 70"),
            ("off", "rate 8 10 M/s 70 70"),
            ("on", "rate 8 20 M/s 70 70"),
            ("off", "rate 64 10 M/s 70 70"),
            ("on", "rate 64 10.2 M/s 70 70"),
        ]);
        let wanted = [
            "latency 8 B, ns 100 100-100 200 200-200 0.50 WORSE",
            "rate 8 B, M/s 10.0 10.0-10.0 20.0 20.0-20.0 2.00 better",
            "rate 64 B, M/s 10.0 10.0-10.0 10.2 10.2-10.2 1.02 level",
        ];
        assert_eq!(rows, wanted);
    }

    #[test]
    fn only_like_placements_are_compared_and_a_row_without_any_is_named() {
        let rows = table(&[
            ("off", "latency 8 400 ns 300 300"),
            ("off", "latency 8 150 ns 70 70"),
            ("on", "latency 8 100 ns 70 70"),
            ("off", "latency 64 400 ns 300 300"),
            ("on", "latency 64 100 ns 70 70"),
        ]);
        assert_eq!(rows[0], "latency 8 B, ns 150 150-150 100 100-100 1.50 better");
        assert!(rows[1].ends_with("more --rounds: latency 64 B."), "{rows:?}");
    }

    #[test]
    fn spreads_that_overlap_are_marked_and_a_rare_outlier_is_not_in_them() {
        let verdict =
            |off: &[f64]| Line::new("", "s", [off, &[1.0, 1.1, 1.2]]).unwrap().cells().pop();
        assert_eq!(verdict(&[1.1, 2.0, 2.0]).unwrap(), "better?");
        assert_eq!(verdict(&[1.1, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0]).unwrap(), "better");
    }
}
