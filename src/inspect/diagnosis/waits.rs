//! Why ranks wait: cycles, tags that do not match, and standstills.

use super::words::list;
use super::{LONG_MS, reachable};
use crate::inspect::{Fault, Finding, Group, Queue, Rank, Snapshot, State, Waiting};
use crate::message::Reason;
use crate::units::{self, counted, size};

/// This many messages with one tag are a pile, whatever their sender is doing.
const PILE: u64 = 8;
/// The waits of a cycle that are spelt out.
const MOST_SHOWN: usize = 8;

pub(super) fn long_wait(rank: &Rank) -> Option<&Waiting> {
    rank.wait.as_ref().filter(|wait| rank.state == State::Waiting && wait.for_ms >= LONG_MS)
}

/// How long the ranks are known to have waited all at once, with nothing on its way to them.
///
/// Each spoke at another moment, so one that has since gone on cannot make this long.
fn common_wait(job: &Snapshot, ranks: &[usize]) -> Option<u64> {
    let waits: Vec<_> =
        ranks.iter().map(|&rank| long_wait(&job.ranks[rank])).collect::<Option<_>>()?;
    let began = waits.iter().map(|wait| wait.age_ms.saturating_add(wait.for_ms)).min()?;
    let time = began.saturating_sub(waits.iter().map(|wait| wait.age_ms).max()?);
    let is_quiet = |&rank: &usize| job.pairs_into(rank).all(|pair| pair.unread_entries == 0);
    (time >= LONG_MS && ranks.iter().all(is_quiet)).then_some(time)
}

/// The sets of ranks that wait for each other and for nobody else.
pub(super) fn cycles(job: &Snapshot) -> Vec<Finding> {
    let awaited = |rank| long_wait(rank).map(|wait| wait.awaited.clone()).unwrap_or_default();
    let edges: Vec<_> = job.ranks.iter().map(awaited).collect();
    let mut waiters = vec![Vec::new(); edges.len()];
    for (rank, awaited) in edges.iter().enumerate() {
        awaited.iter().for_each(|&other| waiters[other].push(rank));
    }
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
    let waits = || ranks.iter().filter_map(|&rank| job.ranks[rank].wait.as_ref());
    let who = if ranks.len() == 1 { "has waited for itself" } else { "have waited for each other" };
    let operations = waits().filter_map(|wait| Some(wait.operation?.to_string()));
    let mut text = format!(
        "{} {who} for {}: {}",
        list(&ranks),
        units::time(time),
        Vec::from_iter(operations.take(MOST_SHOWN)).join("; ")
    );
    if ranks.len() > MOST_SHOWN {
        text += &format!("; and {} more", ranks.len() - MOST_SHOWN);
    }
    if !affected.is_empty() {
        text += &format!(". That holds up {}", list(&affected));
    }
    text += if waits().all(|wait| wait.is_blocked) {
        ". This is a deadlock."
    } else {
        ". This is a deadlock, unless a rank that polls or has threads is also doing other work."
    };
    let sends = |wait: &Waiting| {
        wait.operation.is_some_and(|op| matches!(op.reason, Reason::Budget | Reason::Rendezvous))
    };
    text += if waits().any(sends) {
        " Post receives before sending."
    } else {
        " Check the order of the sends and receives, and their ranks and tags."
    };
    Finding::new(Fault::WaitCycle, ranks, affected, text)
}

/// A receive that has waited long, beside messages from the same source with another tag.
pub(super) fn mismatch(job: &Snapshot, rank: &Rank) -> Option<Finding> {
    let (wait, groups) = (long_wait(rank)?, &rank.messages.as_ref()?.groups);
    let of = |queue| groups.iter().filter(move |group| group.queue == queue);
    let awaited = wait.operation.filter(|op| matches!(op.reason, Reason::Receive | Reason::Probe));
    let others = of(Queue::Posted).filter(|_| !wait.is_blocked);
    let mut wanted = (awaited.iter().map(|op| (op.peer, op.context, op.tag)))
        .chain(others.map(|group| (group.peer, group.context, group.tag)));
    // While its sender runs, a message or two may only be early.
    let is_telling = |pile: &Group, context| {
        let sender_is_done = pile.peer.is_some_and(|peer| job.ranks[peer].state != State::Running);
        pile.count >= PILE || pile.context == context && sender_is_done
    };
    let (pile, context, tag) = wanted.find_map(|(peer, context, tag)| {
        let pile = of(Queue::Unexpected).find(|pile| {
            let differs = pile.context != context || tag.is_some_and(|tag| pile.tag != Some(tag));
            differs && peer.is_none_or(|peer| pile.peer == Some(peer)) && is_telling(pile, context)
        })?;
        Some((pile, context, tag))
    })?;
    let label = |own: u32, tag: Option<u32>| {
        let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        if pile.context == context { tag } else { format!("{tag} in context {own}") }
    };
    let (me, sender) = (rank.rank, pile.peer?);
    let text = format!(
        "rank {me} has waited {} for a message with {}, while it holds {} ({}) with {} from rank \
         {sender} that nothing receives. Check the tags on both sides.",
        units::time(wait.for_ms),
        label(context, tag),
        counted(pile.count, "message"),
        size(pile.bytes),
        label(pile.context, pile.tag),
    );
    Some(Finding::new(
        Fault::TagMismatch,
        vec![me],
        Vec::from_iter((sender != me).then_some(sender)),
        text,
    ))
}

/// Every rank that is left waits, and no cycle explains it.
pub(super) fn standstill(job: &Snapshot) -> Option<Finding> {
    let ranks = job.ranks_that(|rank| rank.state != State::Closed);
    let time = units::time(common_wait(job, &ranks)?);
    let cure = if ranks.iter().all(|&rank| job.ranks[rank].messages.is_some()) {
        "They wait for something outside shmfifo, or for a message that no receive has been posted for"
    } else {
        "The fragment layer cannot know what for: under Open MPI, `--mca pml shmfifo` shows the receives"
    };
    let text = format!("nothing has moved for {time}, and every rank is waiting. {cure}.");
    Some(Finding::new(Fault::Standstill, ranks, Vec::new(), text))
}
