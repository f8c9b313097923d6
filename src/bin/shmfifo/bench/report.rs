//! Samples, and the two ways to print them.

use std::io::{Result, Write};

use super::pattern::Test;

/// Two floors further apart than this factor were taken under different CPU placements.
const LIKE_FLOORS: f64 = 1.5;

pub struct Sample {
    pub value: f64,
    pub floors: [f64; 2],
    /// The time of each trip in a second pass, for latencies.
    pub trips: Vec<f64>,
}

pub struct Row {
    pub test: Test,
    pub size: usize,
    pub samples: Vec<Sample>,
}

/// The rows that `compare` reads: name, bytes, value, unit, floor before, floor after.
pub fn print_rows(out: &mut impl Write, rows: &[Row]) -> Result<()> {
    for Row { test, size, samples } in rows {
        for Sample { value, floors: [before, after], .. } in samples {
            writeln!(
                out,
                "{} {size} {value:.2} {} {before:.0} {after:.0}",
                test.name(),
                test.unit()
            )?;
        }
    }
    Ok(())
}

pub fn print_table(out: &mut impl Write, title: &str, rows: &[Row]) -> Result<()> {
    let heads = ["median", "", "floor", "p50", "p99", "p99.9"];
    let [median, unit, floor, p50, p99, p999] = heads;
    writeln!(out, "\n{title:20}{median:>10} {unit:5}{floor:>7}{p50:>9}{p99:>9}{p999:>9}")?;
    for row in rows {
        let samples = like_samples(&row.samples);
        let value = quantile(&mut samples.iter().map(|s| s.value).collect::<Vec<_>>(), 0.5);
        let floor = quantile(&mut samples.iter().map(|s| s.floors[0]).collect::<Vec<_>>(), 0.5);
        let digits = if row.test.unit() == "ns" { 0 } else { 2 };
        let (name, size, unit) = (row.test.name(), size_text(row.size), row.test.unit());
        write!(out, "  {name:10}{size:>8}{value:>10.digits$} {unit:5}{floor:>7.0}")?;
        let mut trips: Vec<f64> = samples.iter().flat_map(|s| &s.trips).copied().collect();
        for q in [0.5, 0.99, 0.999] {
            // A quantile needs some trips beyond it.
            if trips.len() as f64 * (1.0 - q) >= 2.0 {
                write!(out, "{:>9.0}", quantile(&mut trips, q))?;
            } else if !trips.is_empty() {
                write!(out, "{:>9}", "-")?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}

/// The samples taken under the commonest placement, or all if none was steady.
fn like_samples(samples: &[Sample]) -> Vec<&Sample> {
    let usual = quantile(&mut samples.iter().flat_map(|s| s.floors).collect::<Vec<_>>(), 0.5);
    let alike = |floor: &f64| floor.max(usual) < floor.min(usual) * LIKE_FLOORS;
    let steady: Vec<_> = samples.iter().filter(|s| s.floors.iter().all(alike)).collect();
    if steady.is_empty() { samples.iter().collect() } else { steady }
}

fn quantile(values: &mut [f64], q: f64) -> f64 {
    *values.select_nth_unstable_by((values.len() as f64 * q) as usize, f64::total_cmp).1
}

fn size_text(size: usize) -> String {
    match size.trailing_zeros() {
        _ if size == 0 => String::new(),
        20.. => format!("{} MiB", size >> 20),
        10.. => format!("{} KiB", size >> 10),
        _ => format!("{size} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_leaves_out_samples_from_another_placement() {
        let sample = |value, floors| Sample { value, floors, trips: vec![value; 10] };
        let samples = vec![
            sample(80.0, [70.0, 71.0]),
            sample(400.0, [290.0, 300.0]),
            sample(82.0, [72.0, 70.0]),
            sample(300.0, [70.0, 280.0]),
            sample(81.0, [71.0, 71.0]),
        ];
        let mut out = Vec::new();
        print_table(&mut out, "layer", &[Row { test: Test::Latency, size: 8, samples }]).unwrap();
        let text = String::from_utf8(out).unwrap();
        let row: Vec<_> = text.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(row, ["latency", "8", "B", "81", "ns", "71", "81", "-", "-"]);
    }
}
