//! The report of a wait cycle, from the notices of its ranks and of the others that wait.

use std::time::Duration;

use super::account::accounts;
use super::places::symbolize;
use super::standstill::background;
use super::waits::{Group, Waiting, Witness};
use super::words::{capitalized, have, list};
use super::{causes, notice, rows};
use crate::deadlock::{Deadlock, Reason};
use crate::error::{Error, Result, warn};
use crate::segment::notices::{self, Notice, SILENCE_MS};
use crate::segment::observer::Observer;
use crate::segment::sys::coarse_millis;
use crate::segment::{Member, recorder};
use crate::units::{counted, time};
use crate::wait::{CallRequest, Cycle, PATIENCE_MS, Record};

/// The error for a proved cycle: a deadlock, unless a death has left its ranks waiting. If the embedder
/// `has_labels`, the library's own contexts and tags are left out.
pub(crate) fn proved(member: &Member, cycle: &Cycle, has_labels: bool) -> Error {
    let ranks = cycle.iter().filter_map(|(rank, record)| record.blocked(*rank)).collect();
    match describe(member, cycle, has_labels) {
        Ok((who, body)) => {
            Error::Deadlock(Deadlock { ranks, report: format!("deadlock among {who}\n{body}") })
        }
        Err(death) => death,
    }
}

/// Warns of a cycle that has been suspected for so long, with all its ranks' threads blocked.
pub(crate) fn warn_of_suspected(member: &Member, cycle: &Cycle, after: Duration, has_labels: bool) {
    let after = time(after.as_millis() as u64);
    match describe(member, cycle, has_labels) {
        Ok((who, body)) => warn(format_args!(
            "for {after} there has seemed to be a deadlock among {who}. Another thread or \
             transport might end it, so they go on waiting\n{body}"
        )),
        Err(error) => warn(format_args!("ranks seem to wait for each other: {error}")),
    }
}

/// The ranks as a report's first line counts them, and its other lines.
fn describe(member: &Member, cycle: &Cycle, has_labels: bool) -> Result<(String, String)> {
    let ranks = 0..member.layout().ranks;
    let mut operations = cycle.iter().filter_map(|(rank, record)| record.blocked(*rank));
    let needs_any = operations.any(|op| op.peer.is_none() || op.reason == Reason::Barrier);
    ranks.clone().for_each(|rank| member.check_lock(rank));
    let (mut closed, mut dead) = (Vec::new(), Vec::new());
    for rank in ranks {
        match member.require(rank) {
            Ok(()) => {}
            Err(Error::PeerClosed { .. }) => closed.push(recorder::number_of(member, rank)),
            Err(death @ Error::PeerDied { .. }) if needs_any => return Err(death),
            Err(_) => dead.push(recorder::number_of(member, rank)),
        }
    }
    let mut who = counted(cycle.len() as u64, "rank").to_string();
    let mut body = testimony(member, cycle, has_labels);
    if needs_any && !closed.is_empty() {
        who += &format!(", since {} {} closed", list(&closed), have(&closed));
        body += "\nA rank that closes sends no more: see why it left early.";
    }
    if !dead.is_empty() {
        body += &format!("\n{} {} died, which may be why.", capitalized(list(&dead)), have(&dead));
    }
    Ok((who, body))
}

type Testimony = (usize, Waiting, Vec<Group>);

fn witnesses(all: &[Testimony]) -> Vec<Witness<'_>> {
    all.iter().map(|(rank, wait, groups)| Witness { rank: *rank, wait, groups }).collect()
}

fn testimony(member: &Member, cycle: &Cycle, has_labels: bool) -> String {
    let (ranks, now) = (member.layout().ranks, coarse_millis());
    let said = |rank| {
        let places = notices::copy(member, rank);
        let (wait, groups) = notice::read(&Notice::newest(&places)?, (rank, ranks), now);
        (wait.age_ms < SILENCE_MS + PATIENCE_MS && !wait.calls.is_empty())
            .then_some((rank, wait, groups))
    };
    // Of a rank that has not answered there is only its record, whose numbers may mean nothing
    // to the embedder's users.
    let unnamed = |rank, record: &Record| {
        let operation = record.blocked(rank).filter(|_| !has_labels);
        let awaited = record.awaited(ranks).collect();
        (rank, Waiting { operation, awaited, ..Waiting::default() }, Vec::new())
    };
    let inside = cycle.iter().map(|(rank, record)| {
        let is_current =
            |(_, wait, _): &Testimony| wait.operation == record.blocked(*rank) || !wait.is_blocked;
        said(*rank).filter(is_current).unwrap_or_else(|| unnamed(*rank, record))
    });
    let is_outside = |&rank: &usize| {
        let call_request = CallRequest::of(member, rank);
        cycle.iter().all(|(inside, _)| *inside != rank)
            && call_request.is_open()
            && !call_request.is_unanswered()
            && member.require(rank).is_ok()
    };
    let mut inside = Vec::from_iter(inside);
    let mut outside = Vec::from_iter((0..ranks).filter(is_outside).filter_map(said));
    let number = |rank| recorder::number_of(member, rank);
    for (rank, wait, groups) in inside.iter_mut().chain(&mut outside) {
        *rank = number(*rank);
        wait.renumber(groups, number);
    }
    let calls = inside.iter_mut().chain(&mut outside).flat_map(|(_, wait, _)| &mut wait.calls);
    symbolize(calls.map(|call| (call, std::process::id())));
    let report = explain(&witnesses(&inside), &witnesses(&outside));
    let mut needs = inside.iter().flat_map(|(_, wait, _)| &wait.calls).flat_map(|call| &call.needs);
    let is_recorded = needs.any(|needs| needs.group.0 != 0);
    let all = is_recorded.then(|| accounts(&Observer::beside(member)?, PATIENCE_MS));
    report + &background(&all.and_then(Result::ok).unwrap_or_default())
}

/// What follows a report's first line: a row for each rank's wait, the likely cause and the cure.
/// The `others` wait too, but are not in the `cycle`.
pub(crate) fn explain(cycle: &[Witness<'_>], others: &[Witness<'_>]) -> String {
    // A cycle starts at whichever rank found it, and the words must not depend on that.
    let mut by_rank = cycle.to_vec();
    by_rank.sort_by_cached_key(|witness| witness.rank);
    let mut lines = rows::rows(&by_rank, others);
    lines.extend(causes::sentences(&by_rank));
    lines.join("\n")
}
