//! Why ranks wait: cycles, and tags that do not match.

use std::collections::BTreeSet;

use crate::inspect::snapshot::{Fault, Finding, Rank, Snapshot, State};
use crate::report::{self, Group, Waiting, Witness, list, near_miss};
use crate::units;

/// A wait that has lasted this long is worth explaining.
pub(super) const LONG_MS: u64 = 1000;
/// This many messages with one tag are a pile, whatever their sender is doing.
const PILE: u64 = 8;

pub(super) fn long_wait(rank: &Rank) -> Option<&Waiting> {
    rank.wait.as_ref().filter(|wait| rank.state == State::Waiting && wait.for_ms >= LONG_MS)
}

/// How long the ranks are known to have waited all at once, with nothing on its way to them.
///
/// Each posted its notice at another moment, so one that has since gone on cannot make this long.
fn common_wait(job: &Snapshot, ranks: &[usize]) -> Option<u64> {
    let waits: Vec<_> =
        ranks.iter().map(|&rank| long_wait(&job.ranks[rank])).collect::<Option<_>>()?;
    let began = waits.iter().map(|wait| wait.age_ms.saturating_add(wait.for_ms)).min()?;
    let time = began.saturating_sub(waits.iter().map(|wait| wait.age_ms).max()?);
    let is_quiet = |&rank: &usize| job.pairs_into(rank).all(|pair| pair.unread_entries == 0);
    (time >= LONG_MS && ranks.iter().all(is_quiet)).then_some(time)
}

/// For each rank, those that it has long waited for, and those that have long waited for it.
fn graph(job: &Snapshot) -> (Vec<Vec<usize>>, Vec<Vec<usize>>) {
    let awaited = |rank| long_wait(rank).map(|wait| wait.awaited.clone()).unwrap_or_default();
    let edges: Vec<_> = job.ranks.iter().map(awaited).collect();
    let mut waiters = vec![Vec::new(); edges.len()];
    for (rank, awaited) in edges.iter().enumerate() {
        awaited.iter().for_each(|&other| waiters[other].push(rank));
    }
    (edges, waiters)
}

/// The nodes that one or more edges lead to from `start`.
pub(super) fn reachable(edges: &[Vec<usize>], start: usize) -> BTreeSet<usize> {
    let (mut seen, mut next) = (vec![false; edges.len()], vec![start]);
    while let Some(node) = next.pop() {
        next.extend(edges[node].iter().filter(|&&to| !std::mem::replace(&mut seen[to], true)));
    }
    (0..edges.len()).filter(|&node| seen[node]).collect()
}

/// These ranks, and all that wait for them, directly or through others.
pub(super) fn behind<'a>(
    job: &Snapshot,
    ranks: impl Iterator<Item = &'a usize>,
) -> BTreeSet<usize> {
    let (_, mut waiters) = graph(job);
    waiters.push(ranks.copied().collect());
    reachable(&waiters, job.ranks.len())
}

fn witness(rank: &Rank) -> Option<Witness<'_>> {
    let groups = rank.messages.as_ref().map_or(&[][..], |layer| &layer.groups);
    Some(Witness { rank: rank.rank, wait: long_wait(rank)?, groups })
}

/// The sets of ranks that wait for each other and for nobody else.
pub(super) fn cycles(job: &Snapshot) -> Vec<Finding> {
    let (edges, waiters) = graph(job);
    let (mut findings, mut is_settled) = (Vec::new(), vec![false; edges.len()]);
    for rank in 0..edges.len() {
        if is_settled[rank] {
            continue;
        }
        let (ahead, behind) = (reachable(&edges, rank), reachable(&waiters, rank));
        // Whoever waits for this rank is in its cycle, or in none.
        behind.iter().for_each(|&other| is_settled[other] = true);
        let ranks = Vec::from_iter(ahead.iter().copied());
        if ahead.contains(&rank)
            && ahead.is_subset(&behind)
            && let Some(time) = common_wait(job, &ranks)
        {
            let affected = behind.difference(&ahead).copied().collect();
            findings.push(cycle(job, ranks, affected, time));
        }
    }
    findings
}

fn cycle(job: &Snapshot, ranks: Vec<usize>, affected: Vec<usize>, time: u64) -> Finding {
    let [cycle, others] = [&ranks, &affected]
        .map(|ranks| Vec::from_iter(ranks.iter().filter_map(|&rank| witness(&job.ranks[rank]))));
    let who = if ranks.len() == 1 { "has waited for itself" } else { "have waited for each other" };
    let unless = match cycle.iter().all(|rank| rank.wait.is_blocked) {
        true => "",
        false => ", unless a rank that polls or has threads is also doing other work",
    };
    let (time, report) = (units::time(time), report::explain(&cycle, &others));
    let text = format!("{} {who} for {time}. This is a deadlock{unless}.\n{report}", list(&ranks));
    Finding::new(Fault::WaitCycle, ranks, affected, text)
}

/// A receive that has waited long, beside messages that almost match it.
pub(super) fn mismatch(job: &Snapshot, rank: &Rank) -> Option<Finding> {
    let witness = witness(rank)?;
    // While its sender lives, a message or two may only be early, and other ranks' may be next.
    let is_telling = |held: &Group| {
        let sender = held.peer.filter(|peer| witness.wait.awaited.contains(peer));
        sender.is_some_and(|peer| held.count >= PILE || job.ranks[peer].state == State::Closed)
    };
    let miss = near_miss(witness, is_telling)?;
    let (me, sender, time) = (rank.rank, miss.held.peer?, units::time(witness.wait.for_ms));
    let text = format!(
        "rank {me} has waited {time}. It {}. Unless rank {sender} has yet to send that, check the \
         tags on both sides.",
        miss.words()
    );
    let affected = Vec::from_iter((sender != me).then_some(sender));
    Some(Finding::new(Fault::TagMismatch, vec![me], affected, text))
}
