//! The likely cause of a wait cycle, as far as its ranks' calls and queues show one, and the cure.

use std::collections::BTreeSet;

use super::labels::Call;
use super::waits::{Envelope, Group, Queue, Witness};
use super::words::{capitalized, list};
use crate::deadlock::Reason;
use crate::units::counted;

/// The ranks that get a sentence of one kind before the rest are only listed.
const MOST_SPELT_OUT: usize = 2;

/// The one way in which a message differs from what is waited for. The first is the most telling.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Difference {
    Tag,
    Context,
    Source,
}

/// Messages that a rank holds, and that almost match what it waits for.
pub(crate) struct NearMiss<'a> {
    pub(crate) held: &'a Group,
    wanted: Envelope<'a>,
    difference: Difference,
}

fn compare<'a>(wanted: Envelope<'a>, held: &'a Group) -> Option<NearMiss<'a>> {
    let other = held.envelope();
    let differences = (
        wanted.tag.is_some() && wanted.tag != other.tag,
        wanted.context != other.context,
        wanted.peer.is_some() && wanted.peer != other.peer,
    );
    let difference = match (differences, wanted.purpose(), other.purpose()) {
        ((true, false, false), None, None) => Difference::Tag,
        ((false, true, false), None, None) => Difference::Context,
        ((false, false, true), None, None) => Difference::Source,
        // The embedder's own messages tell of a mistake only if they are for another thing.
        ((true, false, false), Some(one), Some(another)) if one != another => Difference::Tag,
        _ => return None,
    };
    Some(NearMiss { held, wanted, difference })
}

/// A rank's nearest miss among the groups that are `telling`.
pub(crate) fn near_miss<'a>(
    Witness { wait, groups, .. }: Witness<'a>,
    telling: impl Fn(&Group) -> bool,
) -> Option<NearMiss<'a>> {
    let of = |queue| groups.iter().filter(move |group| group.queue == queue);
    let receives = |reason| matches!(reason, Reason::Receive | Reason::Probe);
    let own = wait.envelope().filter(|_| wait.operation.is_some_and(|op| receives(op.reason)));
    let nearest = |wanted: Envelope<'a>| {
        let held = of(Queue::Unexpected).filter(|held| telling(held));
        let mut misses: Vec<_> = held.filter_map(|held| compare(wanted, held)).collect();
        // Messages from several other ranks are those of a gather, each waiting for its turn.
        if misses.iter().filter(|miss| miss.difference == Difference::Source).count() > 1 {
            misses.retain(|miss| miss.difference != Difference::Source);
        }
        misses.into_iter().min_by_key(|miss| miss.difference)
    };
    let wanted = own.into_iter().chain(of(Queue::Posted).map(Group::envelope));
    wanted.filter_map(nearest).min_by_key(|miss| miss.difference)
}

impl NearMiss<'_> {
    /// The miss, as it would follow "Rank 3".
    pub(crate) fn words(&self) -> String {
        let (held, wanted) = (self.held.envelope(), self.wanted);
        let messages = match self.held.count {
            1 => "a message".into(),
            count => counted(count, "message"),
        };
        let (sender, tag) = (list(held.peer.as_slice()), held.tag_words());
        match self.difference {
            Difference::Tag => {
                let wanted = wanted.tag_words();
                format!("holds {messages} from {sender} {held}, but waits for one {wanted}")
            }
            Difference::Context => {
                let context = held.context_words();
                let twin =
                    if context == wanted.context_words() { ", not the same one" } else { "" };
                format!("holds {messages} from {sender} {tag}, but {context}{twin}")
            }
            Difference::Source => {
                let (sender, wanted) = (held.peer_words(), wanted.peer_words());
                format!("holds {messages} {held}, but from {sender} and not from {wanted}")
            }
        }
    }
}

/// A sentence for each of the first few ranks, and one for the rest.
fn spell_out(mut clauses: Vec<(usize, String)>) -> Vec<String> {
    clauses.sort();
    let rest = clauses.split_off(MOST_SPELT_OUT.min(clauses.len()));
    let rest = Vec::from_iter(BTreeSet::from_iter(rest.into_iter().map(|(rank, _)| rank)));
    let first = clauses.into_iter().map(|(rank, clause)| format!("Rank {rank} {clause}."));
    first
        .chain((!rest.is_empty()).then(|| format!("It is much the same in {}.", list(&rest))))
        .collect()
}

fn calls<'a>(cycle: &[Witness<'a>]) -> impl Iterator<Item = (usize, &'a Call)> {
    cycle.iter().flat_map(|&Witness { rank, wait, .. }| wait.calls.iter().map(move |c| (rank, c)))
}

fn ranks_in(cycle: &[Witness<'_>], test: impl Fn(&Call) -> bool) -> String {
    let ranks = calls(cycle).filter(|(_, call)| test(call)).map(|(rank, _)| rank);
    list(&Vec::from_iter(BTreeSet::from_iter(ranks)))
}

fn last_calls(cycle: &[Witness<'_>]) -> Option<String> {
    let (_, last) = calls(cycle).find(|(_, call)| call.is_last)?;
    let ranks = capitalized(ranks_in(cycle, |call| call.is_last));
    let are = if ranks.starts_with("Ranks") { "are" } else { "is" };
    Some(format!("{ranks} {are} already in {}, and will send and receive no more.", last.name()))
}

/// A rank that waits outside the collectives would explain why those inside are at different ones.
fn collectives(cycle: &[Witness<'_>]) -> Option<String> {
    let is_inside = |rank: &Witness<'_>| rank.wait.calls.iter().any(|c| c.collective.is_some());
    let mut inside = calls(cycle).map(|(_, call)| call).filter(|call| call.collective.is_some());
    let first = inside.next().filter(|_| cycle.iter().all(is_inside))?;
    let is_like = |a: &Call, b: &Call| (a.collective, &a.text) == (b.collective, &b.text);
    let Some(other) = inside.find(|call| !is_like(call, first)) else {
        let (name, arguments) = (first.name(), first.agreement.as_ref()?);
        return Some(format!(
            "They are all in {name} and still wait for each other, so they have probably given it \
             different {arguments}."
        ));
    };
    let is_one_group = first.collective == other.collective && first.name() != other.name();
    let how = if is_one_group { "" } else { ", or in a different order" };
    let [one, another] = [first, other]
        .map(|which| format!("{} in {}", ranks_in(cycle, |call| is_like(call, which)), which.text));
    Some(format!("They call different collectives{how}: {one}, and {another}."))
}

fn cure(cycle: &[Witness<'_>], has_cause: bool) -> Option<String> {
    let sends = |rank: &&Witness<'_>| {
        let reason = rank.wait.operation.map(|operation| operation.reason);
        matches!(reason, Some(Reason::Budget | Reason::Rendezvous | Reason::Synchronous))
    };
    let is_in_collective =
        |rank: &Witness<'_>| rank.wait.operation.is_some_and(|op| op.reason == Reason::Collective);
    // The longest send needs the most.
    let len = |rank: &&Witness<'_>| rank.wait.operation.map(|operation| operation.len);
    let settings = cycle.iter().filter(|rank| rank.wait.cure.is_some()).max_by_key(len);
    let settings = settings.and_then(|rank| rank.wait.cure.as_ref());
    let or = settings.map(|settings| format!(", or {settings}")).unwrap_or_default();
    match (cycle.iter().find(sends).is_some(), has_cause) {
        (true, false) => Some(format!("Post receives before sending{or}.")),
        (true, true) => {
            settings.map(|_| format!("If that is meant, post receives before sending{or}."))
        }
        (false, false) if cycle.iter().any(is_in_collective) => {
            Some("Check that all members make the same collective calls, in the same order.".into())
        }
        (false, false) => {
            Some("Check the order of the sends and receives, and their ranks and tags.".into())
        }
        (false, true) => None,
    }
}

/// What the calls and queues of some ranks show, with the near misses unless a cause `is_known`.
pub(super) fn clues(ranks: &[Witness<'_>], is_known: bool) -> Vec<String> {
    let misses = ranks.iter().filter_map(|&rank| Some((rank.rank, near_miss(rank, |_| true)?)));
    let mut misses: Vec<_> = misses.filter(|_| !is_known).collect();
    let nearest = misses.iter().map(|(_, miss)| miss.difference).min();
    misses.retain(|(_, miss)| Some(miss.difference) == nearest);
    let mut clues = spell_out(misses.iter().map(|(rank, miss)| (*rank, miss.words())).collect());
    clues.extend(last_calls(ranks));
    clues
}

pub(super) fn details(ranks: &[Witness<'_>]) -> Vec<String> {
    spell_out(calls(ranks).filter_map(|(rank, call)| Some((rank, call.detail.clone()?))).collect())
}

pub(super) fn sentences(cycle: &[Witness<'_>]) -> Vec<String> {
    let mut causes = Vec::from_iter(collectives(cycle));
    causes.extend(clues(cycle, !causes.is_empty()));
    let cure = cure(cycle, !causes.is_empty());
    details(cycle).into_iter().chain(causes).chain(cure).collect()
}
