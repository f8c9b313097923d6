//! The sender-by-receiver heat map. Where ranks outnumber rows, a cell is a block of them.

use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};

/// Both the glyph and the colour rise, so that either is enough.
const SHADES: [(&str, Color); 4] =
    [("░░", Color::Blue), ("▒▒", Color::Cyan), ("▓▓", Color::Yellow), ("██", Color::Red)];
/// Each shade spans this factor.
const STEP: u64 = 4;
/// The columns before the cells, for a sender's number.
const GUTTER: usize = 5;

/// The lines that a map needs beside its rows of cells.
pub const EXTRA_LINES: usize = 2;

/// A map of at most `side` cells each way, from senders, receivers and their values.
pub fn map(
    ranks: usize,
    side: usize,
    pairs: impl Iterator<Item = (usize, usize, u64)>,
    unit: impl Fn(u64) -> String,
) -> Vec<Line<'static>> {
    // The ranks along each side of a cell.
    let block = ranks.div_ceil(side.max(1));
    let side = ranks.div_ceil(block);
    // The hottest pair of each cell, which a sum would let its neighbours hide.
    let mut cells = vec![vec![0u64; side]; side];
    for (sender, receiver, value) in pairs {
        let cell = &mut cells[sender / block][receiver / block];
        *cell = value.max(*cell);
    }
    let hottest = cells.iter().flatten().copied().max().unwrap_or(0);
    let last = (side - 1) * block;
    let every = (last.to_string().len() + 1).div_ceil(2);
    let receivers = (0..side).step_by(every);
    let axis: String = receivers.map(|n| format!("{:<1$}", n * block, 2 * every)).collect();
    let mut lines = vec![Line::from(format!("{:GUTTER$}{axis}", "to")).dim()];
    for (n, row) in cells.iter().enumerate() {
        let sender = format!("{:>1$} ", n * block, GUTTER - 1).dim();
        lines.push([sender].into_iter().chain(row.iter().map(|&v| shade(v, hottest))).collect());
    }
    let mut key: Line = SHADES.iter().map(|&(glyph, colour)| glyph[..3].fg(colour)).collect();
    key.push_span(format!(" to {}", unit(hottest)));
    if block > 1 {
        key.push_span(format!(", {block}×{block} a cell").dim());
    }
    lines.push(key);
    lines
}

fn shade(value: u64, hottest: u64) -> Span<'static> {
    if value == 0 {
        return "· ".dim();
    }
    let steps_down = (hottest / value).ilog(STEP) as usize;
    let (glyph, colour) = SHADES[(SHADES.len() - 1).saturating_sub(steps_down)];
    glyph.fg(colour)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_hot_pair_among_256_ranks_shows_in_its_block() {
        let all = (0..256).flat_map(|from| (0..256).map(move |to| (from, to, 1)));
        let lines = map(256, 9, all.chain([(255, 30, 1000)]), |n| n.to_string());
        let lines: Vec<_> = lines.iter().map(Line::to_string).collect();
        assert_eq!(lines.len(), 9 + EXTRA_LINES);
        assert_eq!(lines[8], " 203 ░░░░░░░░░░░░░░░░░░");
        assert_eq!(lines[9], " 232 ░░██░░░░░░░░░░░░░░");
        assert_eq!(lines[10], "░▒▓█ to 1000, 29×29 a cell");
    }
}
