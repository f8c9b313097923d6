//! The job's one warning of ranks that disagree about a collective.
//!
//! Each rank that finds a disagreement puts its call in its notice. The first of them waits a moment
//! for the others' calls, and warns. The others wait for that, so that their notices stay, and so
//! that none ends the job before the warning. Only the warning's text depends on the shared state, so that
//! needs no ordering.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::notice;
use super::places::{callers_line, symbolize};
use super::words::list;
use crate::error::warn;
use crate::segment::layout::MISMATCH_WARNING;
use crate::segment::memory::Word;
use crate::segment::notices::{self, Notice};
use crate::segment::sys::coarse_millis;
use crate::segment::{Member, recorder};

/// What marks a call in a notice as one for this warning, in place of the arguments to agree on.
pub(super) const DISPUTED: &str = "disputed";

const OPEN: u64 = 1;
const OVER: u64 = 2;
/// How long the first rank waits for the others' calls, and how long they wait for its warning.
const FOR_CALLS: Duration = Duration::from_millis(100);
const FOR_WARNING: Duration = Duration::from_secs(5);
const MOST_ROWS: usize = 8;

pub(crate) struct MismatchWarning<'a> {
    member: &'a Member,
    state: Word<[AtomicU64; 1]>,
}

fn wait_until(longest: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < longest {
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl<'a> MismatchWarning<'a> {
    pub(crate) fn of(member: &'a Member) -> Self {
        Self { member, state: member.memory().counters(MISMATCH_WARNING) }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.state[0].load(Relaxed) == OVER
    }

    fn claim(&self) -> bool {
        self.state[0].compare_exchange(0, OPEN, Relaxed, Relaxed).is_ok()
    }

    /// Returns once the warning has been given. These ranks disagree on `what` in the collective with this
    /// `name`, and the arguments of one `other` may be known even if it has returned.
    pub(crate) fn give(
        &self,
        ranks: impl Iterator<Item = usize> + Clone,
        (name, what): (&str, &str),
        other: Option<(usize, String)>,
    ) {
        if !self.claim() {
            return wait_until(FOR_WARNING, || self.is_over());
        }
        let said = |rank| {
            let (places, job) = (notices::copy(self.member, rank), self.member.layout().ranks);
            let (wait, _) = notice::read(&Notice::newest(&places)?, (rank, job), coarse_millis());
            (wait.calls.first()?.agreement.as_deref() == Some(DISPUTED)).then_some((rank, wait))
        };
        wait_until(FOR_CALLS, || ranks.clone().all(|rank| said(rank).is_some()));
        let mut waits = Vec::from_iter(ranks.filter_map(said));
        symbolize(waits.iter_mut().map(|(_, wait)| (&mut wait.calls[0], std::process::id())));
        let calls = waits.iter().map(|(rank, wait)| {
            let call = &wait.calls[0];
            let place = call.place.as_deref().unwrap_or_default();
            let callers = callers_line(&call.callers).map(|line| format!("\n{line}"));
            (*rank, format!("{}  {place}{}", call.text, callers.unwrap_or_default()))
        });
        let mut calls = Vec::from_iter(calls);
        let absent = other.filter(|(other, _)| calls.iter().all(|(rank, _)| rank != other));
        let gone_on = |(rank, arguments)| (rank, format!("gave {arguments}, and has gone on"));
        calls.extend(absent.map(gone_on));
        calls.iter_mut().for_each(|(rank, _)| *rank = recorder::number_of(self.member, *rank));
        warn(format_args!(
            "ranks disagree on the {what} of {name}, so its results may be wrong\n{}\
             All members must make the same collective calls, in the same order. This is not announced again.",
            table(calls)
        ));
        self.state[0].store(OVER, Relaxed);
    }

    /// Warns that `rank` has begun a collective with this one, which is closing.
    pub(crate) fn warn_of_unread(&self, rank: usize, name: &str, arguments: &str) {
        if self.claim() {
            let arguments =
                if arguments.is_empty() { String::new() } else { format!(" ({arguments})") };
            let [rank, me] =
                [rank, self.member.rank()].map(|r| recorder::number_of(self.member, r));
            warn(format_args!(
                "rank {rank} began {name}{arguments} whose data rank {me} never took. One of them has left \
                 out a collective, or they gave it different roots"
            ));
            self.state[0].store(OVER, Relaxed);
        }
    }
}

/// A line for each different call, with the rarest first, since those are the likeliest to be at fault.
fn table(mut calls: Vec<(usize, String)>) -> String {
    calls.sort_by_cached_key(|(rank, words)| (words.clone(), *rank));
    let alike = calls.chunk_by(|a, b| a.1 == b.1);
    let rows = alike.map(|alike| (Vec::from_iter(alike.iter().map(|call| call.0)), &alike[0].1));
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|(ranks, _)| (ranks.len(), ranks[0]));
    rows.truncate(MOST_ROWS);
    let width = rows.iter().map(|(ranks, _)| list(ranks).len()).max().unwrap_or(0);
    rows.iter()
        .map(|(ranks, words)| format!("  {:width$}  {}\n", list(ranks), words.trim_end()))
        .collect()
}
