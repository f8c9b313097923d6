//! A snapshot as tables, ending with the diagnosis.

use std::cmp::Reverse;

use shmfifo::inspect::{Finding, Group, Pair, Rank, Snapshot};

use super::measures::{self, MEMORY, Measure, PAIR, RECEIVING, SENDING};
use crate::text::{
    UNAVAILABLE, WIDTH, counted, item, omitted, paragraph, plain, size, table, time,
};

/// The most rows of each table, unless all are wanted.
pub const MOST_ROWS: usize = 12;
pub const HEALTHY: &str = "The job is healthy.";

pub fn report(snapshot: &Snapshot, all: bool) -> String {
    let most = if all { usize::MAX } else { MOST_ROWS };
    let mut ranks = measures::heaviest_ranks(snapshot);
    ranks.truncate(most);
    ranks.sort_by_key(|rank| rank.rank);
    let sections = [
        heading(snapshot) + "\n",
        processes(&ranks) + &omitted(most, snapshot.ranks.len(), "rank"),
        by_rank("Sending", SENDING, &ranks),
        receiving(&ranks),
        pairs(&measures::heaviest_pairs(snapshot), most),
        groups(&snapshot.ranks.iter().collect::<Vec<_>>(), most),
        waits(&ranks),
        diagnosis(&snapshot.findings, most),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn heading(Snapshot { segment, ranks, .. }: &Snapshot) -> String {
    format!(
        "{} on {} of {}, with queues of {} and pools of {}",
        counted(ranks.len() as u64, "rank"),
        segment.path.as_deref().map_or("a segment".into(), plain),
        size(segment.bytes),
        counted(segment.free_list_limit, "slot"),
        counted(segment.fragments, "fragment"),
    )
}

/// A table whose rows start with `labels` and go on with `measures`.
fn measured<T>(
    titles: &[&str],
    measures: &[Measure<T>],
    items: &[&T],
    labels: impl Fn(&T) -> Vec<String>,
) -> String {
    let titles: Vec<_> = titles.iter().copied().chain(measures.iter().map(|m| m.title)).collect();
    let row =
        |&item| labels(item).into_iter().chain(measures.iter().map(|m| m.show(item))).collect();
    table(&titles, items.iter().map(row))
}

fn processes(ranks: &[&Rank]) -> String {
    measured(&["<Rank", "pid", "<process", "<state"], MEMORY, ranks, |rank| {
        let pid = rank.pid.map_or(UNAVAILABLE.into(), |pid| pid.to_string());
        vec![rank.rank.to_string(), pid, measures::name(rank), measures::state(rank)]
    })
}

fn by_rank(title: &str, measures: &[Measure<Rank>], ranks: &[&Rank]) -> String {
    measured(&[&format!("<{title}")], measures, ranks, |rank| vec![rank.rank.to_string()])
}

fn receiving(ranks: &[&Rank]) -> String {
    if ranks.iter().all(|rank| rank.messages.is_none()) {
        let why = "unexpected messages and posted receives are unavailable (n/a). Only the \
                   message layer knows them; over the BTL, Open MPI holds them.";
        return paragraph("Receiving: ", why);
    }
    by_rank("Receiving", RECEIVING, ranks)
}

fn pairs(pairs: &[&Pair], most: usize) -> String {
    if pairs.is_empty() {
        return String::new();
    }
    let label = |pair: &Pair| {
        vec![measures::ends(pair) + if pair.is_held_back { " held back" } else { "" }]
    };
    measured(&["<Pair"], PAIR, &pairs[..most.min(pairs.len())], label)
        + &omitted(most, pairs.len(), "pair")
}

/// The ranks' queues by peer and tag, heaviest first.
pub fn groups(ranks: &[&Rank], most: usize) -> String {
    let layers = ranks.iter().filter_map(|rank| Some((rank.rank, rank.messages.as_ref()?)));
    let mut groups: Vec<_> = layers
        .flat_map(|(rank, layer)| layer.groups.iter().map(move |g| (rank, g, layer.groups_age_ms)))
        .collect();
    if groups.is_empty() {
        return String::new();
    }
    groups.sort_by_key(|(_, group, _)| Reverse((group.bytes, group.count)));
    let row = |&(rank, group, age): &(usize, &Group, Option<u64>)| {
        let label = group.label.as_ref();
        let purpose = label.and_then(|label| label.purpose.as_deref());
        vec![
            rank.to_string(),
            format!("{:?}", group.queue).to_lowercase(),
            group.peer.map_or("any".into(), |peer| peer.to_string()),
            label.map_or(group.context.to_string(), |label| plain(&label.context)),
            purpose.map_or(group.tag.map_or("any".into(), |tag| tag.to_string()), plain),
            group.count.to_string(),
            size(group.bytes),
            age.map_or(UNAVAILABLE.into(), |age| time(age) + " ago"),
        ]
    };
    let titles = ["<By tag", "<queue", "peer", "context", "tag", "count", "bytes", "sampled"];
    table(&titles, groups.iter().take(most).map(row)) + &omitted(most, groups.len(), "queue")
}

fn waits(ranks: &[&Rank]) -> String {
    let mut rows = Vec::new();
    for (rank, wait) in ranks.iter().filter_map(|rank| Some((rank.rank, rank.wait.as_ref()?))) {
        let row = |what: &str, place: Option<&str>| {
            vec![rank.to_string(), time(wait.for_ms), plain(what), plain(place.unwrap_or_default())]
        };
        rows.extend(wait.calls.iter().map(|call| row(&call.text, call.place.as_deref())));
        rows.extend(wait.calls.is_empty().then(|| row(&wait.to_string(), None)));
    }
    if rows.is_empty() { String::new() } else { table(&["<Waiting", "for", "<in", "<"], rows) }
}

pub fn diagnosis(findings: &[Finding], most: usize) -> String {
    if findings.is_empty() {
        return format!("Diagnosis\n{HEALTHY}\n");
    }
    let shown = findings.iter().take(most).map(|finding| item("- ", &finding.text, WIDTH));
    format!("Diagnosis\n{}{}", shown.collect::<String>(), omitted(most, findings.len(), "finding"))
}
