//! The message-queue graph, apart from how it is drawn.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use shmfifo::inspect::{Fault, Pair, Queue, Rank, Snapshot, State};

use super::{measures, report};
use crate::text::{count, counted, plain, size, total};

/// A graph with more edges than this is cut down, unless all are wanted.
const MOST_EDGES: usize = 64;
/// The edges of each kind that then stay, beside one way round each wait cycle.
const MOST_OF_A_KIND: usize = 12;
/// The edges of each kind that go ahead of all others.
const LEADING: usize = 4;
/// Among more ranks than this, in a job or in a finding, those with no edge are left out.
const MOST_IDLE_RANKS: usize = 16;
const MOST_TAGS: usize = 3;
const MOST_FINDINGS: usize = 4;

pub struct Graph {
    pub title: String,
    pub nodes: Vec<Node>,
    /// The heaviest few of each kind come first.
    pub edges: Vec<Edge>,
    /// The diagnosis, and what was left out.
    pub notes: Vec<String>,
}

pub struct Node {
    pub rank: usize,
    pub name: String,
    pub state: String,
    pub is_at_fault: bool,
    pub fill: &'static str,
    pub outline: &'static str,
}

pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub kind: Kind,
    pub label: String,
    weight: u64,
}

/// Messages point at their receiver, and waits at the rank that could end them.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    Cycle,
    Pending,
    Unexpected,
    Awaited,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Pending, Self::Unexpected, Self::Awaited, Self::Cycle];

    pub fn name(self) -> &'static str {
        ["wait cycle", "pending", "unexpected", "awaited"][self as usize]
    }

    /// From Okabe and Ito's palette, which the colour-blind can tell apart.
    pub fn colour(self) -> &'static str {
        ["#d55e00", "#0072b2", "#009e73", "#666666"][self as usize]
    }
}

impl Graph {
    pub fn new(snapshot: &Snapshot, all: bool) -> Self {
        let mut edges = waits(snapshot);
        edges.extend(snapshot.pairs.iter().flat_map(|pair| messages(snapshot, pair)));
        let at_fault: BTreeSet<_> = snapshot.findings.iter().flat_map(|f| &f.ranks).collect();
        edges.sort_by_key(|edge| {
            let is_to_blame = at_fault.contains(&edge.from) || at_fault.contains(&edge.to);
            (edge.kind, Reverse((is_to_blame, edge.weight)))
        });
        let every_edge = edges.len();
        let edges = select(edges, all || every_edge <= MOST_EDGES);

        let few = snapshot.findings.iter().filter(|f| f.ranks.len() <= MOST_IDLE_RANKS);
        let shown: BTreeSet<_> = (edges.iter().flat_map(|edge| [edge.from, edge.to]))
            .chain(few.flat_map(|finding| finding.ranks.clone()))
            .collect();
        let shows_idle = all || snapshot.ranks.len() <= MOST_IDLE_RANKS;
        let nodes: Vec<_> = (snapshot.ranks.iter())
            .filter(|rank| shows_idle || shown.contains(&rank.rank))
            .map(|rank| node(rank, at_fault.contains(&rank.rank)))
            .collect();

        let mut notes = diagnosis(snapshot);
        if (nodes.len(), edges.len()) != (snapshot.ranks.len(), every_edge) {
            notes.push(format!(
                "Shown: {} of {} ranks, and the heaviest {} of {every_edge} edges. --all shows all.",
                nodes.len(),
                snapshot.ranks.len(),
                edges.len()
            ));
        }
        Self { title: report::heading(snapshot), nodes, edges, notes }
    }
}

/// Thins out and reorders edges that are sorted by kind and then by weight.
fn select(edges: Vec<Edge>, keeps_all: bool) -> Vec<Edge> {
    let (rounds, mut seen) = (rounds(&edges), [0; Kind::ALL.len()]);
    let (mut leading, mut rest) = (Vec::new(), Vec::new());
    for edge in edges {
        seen[edge.kind as usize] += 1;
        let place = seen[edge.kind as usize];
        let goes_round = edge.kind == Kind::Cycle && rounds.contains(&(edge.from, edge.to));
        if place <= LEADING {
            leading.push(edge);
        } else if keeps_all || goes_round || place <= MOST_OF_A_KIND {
            rest.push(edge);
        }
    }
    leading.into_iter().chain(rest).collect()
}

/// The closed loops that are found by following each rank's first edge in a wait cycle.
fn rounds(edges: &[Edge]) -> BTreeSet<(usize, usize)> {
    let in_cycles = edges.iter().rev().filter(|edge| edge.kind == Kind::Cycle);
    let mut next: BTreeMap<_, _> = in_cycles.map(|edge| (edge.from, edge.to)).collect();
    let mut rounds = BTreeSet::new();
    while let Some(step) = next.pop_first() {
        let follow = |&(_, to): &(usize, usize)| next.remove_entry(&to);
        let walk: Vec<_> = std::iter::successors(Some(step), follow).collect();
        let end = walk[walk.len() - 1].1;
        rounds.extend(walk.into_iter().skip_while(|&(from, _)| from != end));
    }
    rounds
}

fn diagnosis(snapshot: &Snapshot) -> Vec<String> {
    let findings = &snapshot.findings;
    let lines = findings.iter().take(MOST_FINDINGS).flat_map(|finding| finding.text.lines());
    let mut notes: Vec<_> = lines.map(plain).collect();
    match findings.len() {
        0 => notes.push(report::HEALTHY.into()),
        1..=MOST_FINDINGS => {}
        all => notes.push(format!("`shmfifo inspect --all` has all {all} findings.")),
    }
    if snapshot.ranks.iter().all(|rank| rank.messages.is_none()) {
        notes.push("Unexpected messages and posted receives are unavailable in this layer.".into());
    }
    notes
}

fn node(rank: &Rank, is_at_fault: bool) -> Node {
    Node {
        rank: rank.rank,
        name: rank.process.as_ref().map(|_| measures::name(rank)).unwrap_or_default(),
        state: measures::state(rank),
        is_at_fault,
        fill: match rank.state {
            State::Absent | State::Closed | State::Dead => "#d9d9d9",
            _ if is_at_fault => "#fbe3d0",
            _ => "#ffffff",
        },
        outline: if is_at_fault { Kind::Cycle.colour() } else { "#333333" },
    }
}

/// What is on its way from a pair's sender, and what has arrived unasked.
fn messages(snapshot: &Snapshot, pair: &Pair) -> Vec<Edge> {
    let (from, to, mut edges) = (pair.sender, pair.receiver, Vec::new());
    let mut parts = Vec::new();
    if pair.pending_sends > 0 {
        let tags = tags(&snapshot.ranks[from], Queue::Pending, to);
        let bytes = size(pair.send_buffers.now);
        parts.push(format!("{} pending, {bytes}{tags}", pair.pending_sends));
    }
    if pair.unread_entries > 0 {
        parts.push(format!("{} unread", count(pair.unread_entries)));
    }
    if !parts.is_empty() {
        let weight = total([pair.send_buffers.now, pair.unread_entries.saturating_mul(64)]);
        edges.push(Edge { from, to, kind: Kind::Pending, label: parts.join("; "), weight });
    }
    if let Some(layer) = pair.messages.as_ref().filter(|layer| layer.unexpected_messages > 0) {
        let (weight, tags) =
            (layer.unexpected.now, tags(&snapshot.ranks[to], Queue::Unexpected, from));
        let label = format!("{} unexpected, {}{tags}", layer.unexpected_messages, size(weight));
        edges.push(Edge { from, to, kind: Kind::Unexpected, label, weight });
    }
    edges
}

/// One edge from each rank to each that it has posted receives for, or is waiting for.
fn waits(snapshot: &Snapshot) -> Vec<Edge> {
    let mut labels = BTreeMap::new();
    for pair in &snapshot.pairs {
        if let Some(layer) = pair.messages.as_ref().filter(|layer| layer.posted_receives > 0) {
            let tags = tags(&snapshot.ranks[pair.receiver], Queue::Posted, pair.sender);
            let label = format!("awaits {}{tags}", counted(layer.posted_receives, "message"));
            labels.insert((pair.receiver, pair.sender), (label, false));
        }
    }
    for rank in &snapshot.ranks {
        let Some(wait) = &rank.wait else { continue };
        for &peer in &wait.awaited {
            let (label, is_waiting) =
                labels.entry((rank.rank, peer)).or_insert(("waits".into(), true));
            *is_waiting = true;
            if wait.operation.is_some_and(|op| op.peer.is_none_or(|p| p == peer)) {
                *label = plain(&wait.to_string());
            }
        }
    }
    let mut cycle_of = vec![None; snapshot.ranks.len()];
    let cycles = snapshot.findings.iter().filter(|finding| finding.fault == Fault::WaitCycle);
    for (n, cycle) in cycles.enumerate() {
        cycle.ranks.iter().for_each(|&rank| cycle_of[rank] = Some(n));
    }
    let edge = |((from, to), (label, is_waiting)): ((usize, usize), _)| {
        let in_cycle = is_waiting && cycle_of[from].is_some() && cycle_of[from] == cycle_of[to];
        let kind = if in_cycle { Kind::Cycle } else { Kind::Awaited };
        // A wait holds no bytes, but one that names its rank matters more than a few messages.
        let is_sole = snapshot.ranks[from].wait.as_ref().is_some_and(|wait| wait.awaited == [to]);
        Edge { from, to, kind, label, weight: if is_sole { 4096 } else { 0 } }
    };
    labels.into_iter().map(edge).collect()
}

/// The first few tags in one of a rank's queues, each after a comma.
fn tags(rank: &Rank, queue: Queue, peer: usize) -> String {
    let groups = rank.messages.iter().flat_map(|layer| &layer.groups);
    let groups = groups.filter(|group| group.queue == queue && group.peer == Some(peer));
    let tags: BTreeSet<_> = groups.map(|group| (group.tag, plain(&group.to_string()))).collect();
    let shown = tags.iter().take(MOST_TAGS);
    let shown = shown.map(|(_, words)| format!(", {}", words.trim_start_matches("with ")));
    shown.chain((tags.len() > MOST_TAGS).then(|| " and more".into())).collect()
}
