//! Saying what is wrong with a job, from its snapshot alone.

mod memory;
mod standstill;
mod waits;

use std::collections::BTreeSet;

pub(super) use self::standstill::Standstill;
use super::snapshot::{Fault, Finding, Pair, Rank, Snapshot, State};
use crate::message::Reason;
use crate::report::{have, list};
use crate::units::{counted, size, time, total};

pub(super) fn diagnose(job: &Snapshot, standstill: Option<Standstill>) -> Vec<Finding> {
    let mut findings: Vec<_> = missing_ranks(job).collect();
    let held_up = waits::behind(job, findings.iter().flat_map(|finding| &finding.ranks));
    // The other findings on waits know neither the job's other machines nor its numbers for the ranks.
    let is_partial = standstill.as_ref().is_some_and(|standstill| standstill.is_partial);
    if !is_partial {
        let mut cycles = waits::cycles(job);
        cycles.iter_mut().zip(&standstill).for_each(|(first, all)| first.text += &all.background);
        findings.extend(cycles);
        let others = job.ranks.iter().filter(|rank| !held_up.contains(&rank.rank));
        findings.extend(others.filter_map(|rank| waits::mismatch(job, rank)));
    }
    // A rank that is stuck holds its senders back too, but is not slow.
    let stuck: BTreeSet<_> = findings.iter().flat_map(|finding| finding.ranks.clone()).collect();
    findings.extend(slow_consumers(job, &stuck));
    if findings.is_empty() || is_partial {
        findings.extend(standstill.map(|standstill| standstill.finding));
    }
    findings.extend(memory::outliers(job));
    findings.extend(job.ranks.iter().filter_map(|rank| memory::leak(job, rank)));
    findings
}

/// Whether `rank` lives and has something outstanding with `other`.
fn depends_on(job: &Snapshot, rank: &Rank, other: usize) -> bool {
    let sends = |pair: &Pair| pair.pending_sends > 0 || pair.unread_entries > 0;
    let receives = |pair: &Pair| pair.messages.as_ref().is_some_and(|m| m.posted_receives > 0);
    matches!(rank.state, State::Running | State::Waiting)
        && (rank.wait.as_ref().is_some_and(|wait| wait.awaited.contains(&other))
            || job.pair(rank.rank, other).is_some_and(sends)
            || job.pair(other, rank.rank).is_some_and(receives))
}

fn missing_ranks(job: &Snapshot) -> impl Iterator<Item = Finding> {
    let kinds = [
        (
            State::Dead,
            Fault::DeadRank,
            "died without closing",
            "See what was printed, and the kernel's log for a lack of memory",
        ),
        (
            State::Stopped,
            Fault::MissingRank,
            "been stopped by a signal or a debugger",
            "`kill -CONT` ends a signal's stop",
        ),
        (
            State::Absent,
            Fault::MissingRank,
            "not attached",
            "Unless the job is only just starting, check the launcher",
        ),
    ];
    kinds.into_iter().filter_map(|(state, fault, what, cure)| {
        let ranks = job.ranks_that(|rank| rank.state == state);
        let affected = job.ranks_that(|rank| ranks.iter().any(|&gone| depends_on(job, rank, gone)));
        let process = match job.ranks[*ranks.first()?].pid {
            Some(pid) if ranks.len() == 1 => format!(" (process {pid})"),
            _ => String::new(),
        };
        let mut text = format!("{}{process} {} {what}", list(&ranks), have(&ranks));
        if !affected.is_empty() {
            text += &format!(", which holds up {}", list(&affected));
        }
        Some(Finding::new(fault, ranks, affected, format!("{text}. {cure}.")))
    })
}

/// The receivers at the ends of chains of senders that are held back.
fn slow_consumers(job: &Snapshot, stuck: &BTreeSet<usize>) -> Vec<Finding> {
    let waits_to_send = |pair: &Pair| {
        let operation = waits::long_wait(&job.ranks[pair.sender]).and_then(|wait| wait.operation);
        operation.is_some_and(|op| {
            matches!(op.reason, Reason::Budget | Reason::Rendezvous | Reason::Synchronous)
                && op.peer == Some(pair.receiver)
        })
    };
    let mut held_by = vec![Vec::new(); job.ranks.len()];
    let mut is_held = vec![false; job.ranks.len()];
    for pair in job.pairs.iter().filter(|pair| pair.sender != pair.receiver) {
        if pair.is_held_back || waits_to_send(pair) {
            held_by[pair.receiver].push(pair.sender);
            is_held[pair.sender] = true;
        }
    }
    let is_slow = |rank: &Rank| {
        let lives = matches!(rank.state, State::Running | State::Waiting);
        lives
            && !held_by[rank.rank].is_empty()
            && !is_held[rank.rank]
            && !stuck.contains(&rank.rank)
    };
    let finding = |slow: usize| {
        let affected = Vec::from_iter(waits::reachable(&held_by, slow));
        let text = slowness(job, slow, &affected);
        Finding::new(Fault::SlowConsumer, vec![slow], affected, text)
    };
    job.ranks_that(is_slow).into_iter().map(finding).collect()
}

fn slowness(job: &Snapshot, slow: usize, affected: &[usize]) -> String {
    let inbound = |part: fn(&Pair) -> u64| total(job.pairs_into(slow).map(part));
    let mut text = format!(
        "rank {slow} is a slow consumer, and holds back {}. Its senders have {} pending and have \
         been stalled for {} in all. It has {} unread",
        list(affected),
        counted(inbound(|pair| pair.pending_sends), "send"),
        time(inbound(|pair| pair.stalled_ms)),
        counted(inbound(|pair| pair.unread_entries), "entry"),
    );
    if let Some(messages) = &job.ranks[slow].messages {
        text += &format!(
            " and {}, which take {} of its budget of {}",
            counted(messages.unexpected_messages, "unexpected message"),
            size(messages.unexpected.now),
            size(messages.budget),
        );
    }
    match waits::long_wait(&job.ranks[slow]).filter(|wait| wait.operation.is_some()) {
        Some(wait) => text + &format!(". It is waiting itself: {wait}."),
        None => text + ". Have it receive more often, or give it less work.",
    }
}
