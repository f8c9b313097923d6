//! A report's table: who waits, in which call, and where. Many ranks are folded into few rows.

use super::waits::Witness;
use super::words::list;

/// Up to this many waits get a row each. Folded ones get at most this many rows too.
const MOST_ROWS: usize = 8;
/// A longer row does not push the others' places to the right.
const MOST_ALIGNED: usize = 72;

struct Row<'a> {
    ranks: Vec<usize>,
    text: String,
    place: Option<&'a str>,
    /// Whether the other ranks' arguments differ from the first one's.
    varies: bool,
}

impl Row<'_> {
    /// The text up to its first argument.
    fn name(&self) -> &str {
        self.text.split(|c: char| c == '(' || c.is_ascii_digit()).next().unwrap_or_default()
    }

    fn start(&self, ranks_width: usize) -> String {
        let (ranks, text) = (list(&self.ranks), &self.text);
        let like = if self.varies { ", or the like" } else { "" };
        // The library's own words go on from the rank, as a sentence.
        match text.starts_with(char::is_lowercase) && text.contains(' ') && !text.ends_with(')') {
            true if self.ranks.len() > 1 => format!("  each of {ranks} {text}{like}"),
            true => format!("  {ranks} {text}"),
            false => format!("  {ranks:ranks_width$}  {text}{like}"),
        }
    }
}

/// The rows of some ranks, and how many waits are left out.
fn fold<'a>(witnesses: &[Witness<'a>]) -> (Vec<Row<'a>>, usize) {
    let mut each = Vec::new();
    for &Witness { rank, wait, .. } in witnesses {
        let row = |text, place| Row { ranks: vec![rank], text, place, varies: false };
        each.extend(wait.calls.iter().map(|call| row(call.text.clone(), call.place.as_deref())));
        each.extend(wait.calls.is_empty().then(|| row(wait.action(), None)));
    }
    each.sort_by_cached_key(|row| row.ranks[0]);
    if each.len() <= MOST_ROWS {
        return (each, 0);
    }
    let mut rows: Vec<Row<'_>> = Vec::new();
    for row in each {
        match rows.iter_mut().find(|like| like.place == row.place && like.name() == row.name()) {
            Some(like) => {
                like.varies |= like.text != row.text;
                like.ranks.extend(row.ranks);
                like.ranks.dedup();
            }
            None => rows.push(row),
        }
    }
    // The ranks that are unlike the rest are the likeliest to be at fault.
    rows.sort_by_cached_key(|row| row.ranks.len());
    let left_out = rows.drain(MOST_ROWS.min(rows.len())..).map(|row| row.ranks.len()).sum();
    (rows, left_out)
}

pub(super) fn rows(cycle: &[Witness<'_>], others: &[Witness<'_>]) -> Vec<String> {
    let tables = [(None, fold(cycle)), (Some("These wait too:"), fold(others))];
    let all = || tables.iter().flat_map(|(_, (rows, _))| rows);
    let lists = all().map(|row| list(&row.ranks).len());
    let ranks_width = lists.filter(|&width| width <= MOST_ALIGNED / 3).max().unwrap_or(0);
    let widths = all().map(|row| row.start(ranks_width).chars().count());
    let width = widths.filter(|&width| width <= MOST_ALIGNED).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (title, (rows, left_out)) in tables.iter().filter(|(_, (rows, _))| !rows.is_empty()) {
        lines.extend(title.map(String::from));
        lines.extend(rows.iter().map(|row| match (row.start(ranks_width), row.place) {
            (start, Some(place)) => format!("{start:width$}  {place}"),
            (start, None) => start,
        }));
        lines.extend((*left_out > 0).then(|| format!("  and {left_out} more")));
    }
    lines
}
