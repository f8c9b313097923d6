//! A report's table: who waits, in which call, and where. Ranks that are alike share a row.

use std::collections::BTreeSet;

use super::places::callers_line;
use super::waits::Witness;
use super::words::list;

/// Beyond this many different waits, those that differ only in their arguments share a row too.
const MOST_ROWS: usize = 8;
/// A longer row does not push the others' places to the right.
const MOST_ALIGNED: usize = 72;

struct Row<'a> {
    ranks: Vec<usize>,
    text: String,
    place: Option<&'a str>,
    callers: &'a [String],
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

/// Joins the rows that are at one place and `are_alike`.
fn join<'a>(each: Vec<Row<'a>>, are_alike: impl Fn(&Row<'_>, &Row<'_>) -> bool) -> Vec<Row<'a>> {
    let mut rows: Vec<Row<'_>> = Vec::new();
    for row in each {
        let mut here = rows.iter_mut().filter(|r| (r.place, r.callers) == (row.place, row.callers));
        match here.find(|like| are_alike(like, &row)) {
            Some(like) => {
                like.varies |= like.text != row.text;
                like.ranks.extend(row.ranks);
            }
            None => rows.push(row),
        }
    }
    for row in &mut rows {
        row.ranks.sort_unstable();
        row.ranks.dedup();
    }
    rows
}

/// The rows of some ranks, and how many waits are left out. Rows of equally many ranks keep their order.
fn fold<'a>(witnesses: &[Witness<'a>]) -> (Vec<Row<'a>>, usize) {
    let mut rows = Vec::new();
    for &Witness { rank, wait, .. } in witnesses {
        let row =
            |text, place, callers| Row { ranks: vec![rank], text, place, callers, varies: false };
        let calls = wait.calls.iter();
        rows.extend(calls.map(|call| row(call.text.clone(), call.place.as_deref(), &call.callers)));
        rows.extend(wait.calls.is_empty().then(|| row(wait.action(), None, &[])));
    }
    let mut alike = BTreeSet::new();
    let is_short = rows.iter().all(|row| {
        alike.insert((&row.text, row.place, row.callers));
        alike.len() <= MOST_ROWS
    });
    rows = join(rows, |a, b| if is_short { a.text == b.text } else { a.name() == b.name() });
    // The ranks that are unlike the rest are the likeliest to be at fault.
    rows.sort_by_cached_key(|row| row.ranks.len());
    // The commonest row says where the job as a whole is.
    let rest = (rows.len() > MOST_ROWS).then(|| rows.drain(MOST_ROWS - 1..rows.len() - 1));
    let left_out = rest.into_iter().flatten().map(|row| row.ranks.len()).sum();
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
        for row in rows {
            lines.push(match (row.start(ranks_width), row.place) {
                (start, Some(place)) => format!("{start:width$}  {place}"),
                (start, None) => start,
            });
            lines.extend(callers_line(row.callers));
        }
        lines.extend((*left_out > 0).then(|| format!("  and {left_out} more")));
    }
    lines
}
