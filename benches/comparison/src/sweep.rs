//! Finds the cliffs in the bandwidth sweep.

use crate::samples::{Placement, Row, Samples, median};
use crate::text;

/// A point, and the neighbour that it falls furthest below.
pub struct Dip {
    pub row: Row,
    pub value: f64,
    pub neighbour: String,
    /// The point's bandwidth as a share of what the neighbour leads one to expect.
    pub share: f64,
}

/// Every point that has enough samples and a neighbour, worst first.
///
/// The neighbours are the next smaller size, the next larger size, and the median of the other
/// alignments. Bandwidth may grow in step with size, so the larger is scaled down by that much.
pub fn dips(samples: &Samples, placement: Placement) -> Vec<Dip> {
    let rows = samples.rows();
    let at = |row: &Row| samples.median("PML", placement, row);
    let dip = |(n, row): (usize, &Row)| {
        let value = at(row)?;
        let by_size = [n.wrapping_sub(1), n + 1].map(|n| {
            let other = rows.get(n).filter(|other| other.test == row.test)?;
            let (theirs, scale) = (at(other)?, (row.size as f64 / other.size as f64).min(1.0));
            Some((theirs * scale, format!("{theirs:.2} at {}", text::size(other.size))))
        });
        let others = rows.iter().filter(|other| other.size == row.size && *other != row);
        let by_alignment = median(&others.filter_map(at).collect::<Vec<_>>())
            .map(|theirs| (theirs, format!("{theirs:.2} at other offsets")));
        let neighbours = by_size.into_iter().chain([by_alignment]).flatten();
        let (expected, neighbour) = neighbours.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Dip { row: row.clone(), value, neighbour, share: value / expected })
    };
    let mut dips: Vec<_> = rows.iter().enumerate().filter_map(dip).collect();
    dips.sort_by(|a, b| a.share.total_cmp(&b.share));
    dips
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst(lines: [&str; 3]) -> (usize, f64) {
        let dips = dips(&Samples::of(&lines.map(|line| ("PML", line))), Placement::Near);
        (dips[0].row.size, dips[0].share)
    }

    #[test]
    fn a_step_down_and_a_slow_alignment_are_cliffs_but_growth_is_not() {
        let first = "0/0 64 2 GB/s 70 70";
        assert_eq!(worst([first, "0/0 128 1 GB/s 70 70", "0/0 256 1 GB/s 70 70"]), (128, 0.5));
        assert_eq!(worst([first, "0/16 64 1 GB/s 70 70", "16/0 64 2 GB/s 70 70"]), (64, 0.5));
        assert_eq!(worst([first, "0/0 128 4 GB/s 70 70", "0/0 256 8 GB/s 70 70"]).1, 1.0);
    }
}
