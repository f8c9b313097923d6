//! `shmfifo diff`: what changed between two snapshots, or how two ranks differ.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use shmfifo::inspect::{Finding, Pair, Rank, Snapshot};

use crate::inspect::measures::{self, MEMORY, Measure, PAIR, RECEIVING, SENDING};
use crate::inspect::report::{self, HEALTHY, MOST_ROWS};
use crate::source::Source;
use crate::text::{self, UNAVAILABLE, WIDTH, item, omitted, table, time};

#[derive(clap::Args)]
pub struct Args {
    /// A saved snapshot, a segment or a process ID
    a: PathBuf,
    /// Another, usually later
    #[arg(required_unless_present = "between", conflicts_with = "between")]
    b: Option<PathBuf>,
    /// Compare two ranks of A
    #[arg(long, num_args = 2, value_names = ["R", "S"], action = clap::ArgAction::Set)]
    between: Option<Vec<usize>>,
    /// Show every rank and pair that changed, not only those that changed most
    #[arg(long)]
    all: bool,
}

/// The most ranks, and the most pairs, whose changes are listed.
const MOST_CHANGED: usize = 6;

pub fn run(args: &Args) -> Result<ExitCode> {
    let a = Source::one(Some(&args.a))?.snapshot()?;
    let most = |rows| if args.all { usize::MAX } else { rows };
    text::print(&match args.between.as_deref() {
        Some(&[r, s]) => two_ranks(&a, [r, s], most(MOST_ROWS))?,
        _ => two_snapshots(&a, &Source::one(args.b.as_deref())?.snapshot()?, most(MOST_CHANGED))?,
    })
}

/// One line of a comparison.
struct Change {
    name: &'static str,
    sides: [String; 2],
    difference: String,
    /// How large it is, in the measure's unit. Zero if the sides are the same.
    size: u64,
}

impl Change {
    fn of_numbers<T>(measure: &Measure<T>, sides: [Option<u64>; 2]) -> Self {
        let (difference, size) = match sides {
            [a, b] if a == b => (String::new(), 0),
            [Some(a), Some(b)] => {
                let size = a.abs_diff(b);
                (format!("{}{}", if b > a { '+' } else { '-' }, (measure.unit)(size)), size)
            }
            _ => (UNAVAILABLE.into(), 1),
        };
        let sides = sides.map(|side| side.map_or(UNAVAILABLE.into(), measure.unit));
        Self { name: measure.name, sides, difference, size }
    }

    fn of_words(name: &'static str, sides: [String; 2]) -> Self {
        // States flicker in a busy job, and must not crowd out a rank that swells.
        let size = if sides[0] == sides[1] { 0 } else { 1 << 20 };
        Self { name, sides, difference: String::new(), size }
    }

    fn cells(self) -> Vec<String> {
        [self.name.into()].into_iter().chain(self.sides).chain([self.difference]).collect()
    }
}

fn compare_ranks(ranks: [&Rank; 2]) -> Vec<Change> {
    let all = [MEMORY, SENDING, RECEIVING].into_iter().flatten();
    let numbers = all.map(|measure| Change::of_numbers(measure, ranks.map(measure.of)));
    [Change::of_words("state", ranks.map(measures::state))].into_iter().chain(numbers).collect()
}

/// A pair that a snapshot lacks has done nothing, so all that is known of it is zero.
fn compare_pairs(pairs: [Option<&Pair>; 2]) -> Vec<Change> {
    let compare = |measure: &Measure<Pair>| {
        let zero = pairs.into_iter().flatten().find_map(measure.of).map(|_| 0);
        Change::of_numbers(measure, pairs.map(|pair| pair.map_or(zero, measure.of)))
    };
    PAIR.iter().map(compare).collect()
}

fn two_ranks(snapshot: &Snapshot, numbers: [usize; 2], most: usize) -> Result<String> {
    let [r, s] = numbers.map(|number| {
        let last = snapshot.ranks.len() - 1;
        let rank = snapshot.ranks.get(number);
        rank.with_context(|| format!("there is no rank {number}: this job has ranks 0 to {last}"))
    });
    let ranks = [r?, s?];
    let process = Change::of_words("process", ranks.map(measures::name));
    let rows = [process].into_iter().chain(compare_ranks(ranks)).map(Change::cells);
    let [r, s] = numbers.map(|number| format!("rank {number}"));
    let mut sections =
        vec![table(&["<", &r, &s, "difference"], rows), report::groups(&ranks, most)];
    let is_named = |finding: &&Finding| {
        finding.ranks.iter().chain(&finding.affected).any(|rank| numbers.contains(rank))
    };
    let findings: Vec<_> = snapshot.findings.iter().filter(is_named).cloned().collect();
    sections.extend((!findings.is_empty()).then(|| report::diagnosis(&findings, most)));
    sections.retain(|section| !section.is_empty());
    Ok(sections.join("\n"))
}

fn two_snapshots(a: &Snapshot, b: &Snapshot, most: usize) -> Result<String> {
    let (first, second) = (a.ranks.len(), b.ranks.len());
    ensure!(
        first == second,
        "the first snapshot has {first} ranks and the second {second}: compare jobs of one size"
    );
    let heading = format!(
        "B is of {} job, {} {} A\n",
        if a.segment.id == b.segment.id { "the same" } else { "another" },
        time(a.taken_ms.abs_diff(b.taken_ms)),
        if b.taken_ms < a.taken_ms { "before" } else { "after" }
    );
    let ranks =
        a.ranks.iter().zip(&b.ranks).map(|(a, b)| (a.rank.to_string(), compare_ranks([a, b])));
    let mut pairs = BTreeMap::<_, [Option<&Pair>; 2]>::new();
    for (side, snapshot) in [a, b].into_iter().enumerate() {
        for pair in &snapshot.pairs {
            pairs.entry((pair.sender, pair.receiver)).or_default()[side] = Some(pair);
        }
    }
    let pairs = pairs
        .into_iter()
        .map(|((from, to), sides)| (format!("{from} -> {to}"), compare_pairs(sides)));
    let sections =
        [heading, changes("Rank", ranks, most), changes("Pair", pairs, most), findings(a, b, most)];
    Ok(sections.join("\n"))
}

/// A table of the ranks or pairs that changed most.
fn changes(title: &str, items: impl Iterator<Item = (String, Vec<Change>)>, most: usize) -> String {
    let mut items: Vec<_> = items.collect();
    items.iter_mut().for_each(|(_, changes)| changes.retain(|change| change.size > 0));
    items.retain(|(_, changes)| !changes.is_empty());
    let (changed, noun) = (items.len(), title.to_lowercase());
    if changed == 0 {
        return format!("No {noun} changed.\n");
    }
    items
        .sort_by_key(|(_, changes)| Reverse(text::total(changes.iter().map(|change| change.size))));
    let rows = items.into_iter().take(most).flat_map(|(mut label, changes)| {
        changes
            .into_iter()
            .map(move |change| [vec![std::mem::take(&mut label)], change.cells()].concat())
    });
    table(&[&format!("<{title}"), "<", "A", "B", "change"], rows) + &omitted(most, changed, &noun)
}

fn findings(a: &Snapshot, b: &Snapshot, most: usize) -> String {
    // Their texts hold numbers that move, so findings are the same if they blame the same ranks.
    let key = |finding: &Finding| (finding.fault as u8, BTreeSet::from_iter(finding.ranks.clone()));
    let [in_a, in_b] = [a, b].map(|side| side.findings.iter().map(key).collect::<BTreeSet<_>>());
    let now =
        b.findings.iter().map(|f| (if in_a.contains(&key(f)) { "still: " } else { "new:   " }, f));
    let gone = a.findings.iter().filter(|f| !in_b.contains(&key(f))).map(|f| ("gone:  ", f));
    let lines: Vec<_> = now.chain(gone).map(|(lead, f)| item(lead, &f.text, WIDTH)).collect();
    let verdict = if b.findings.is_empty() { format!("B: {HEALTHY}\n") } else { String::new() };
    let shown = lines[..most.min(lines.len())].concat();
    format!("Diagnosis\n{shown}{}{verdict}", omitted(most, lines.len(), "finding"))
}
