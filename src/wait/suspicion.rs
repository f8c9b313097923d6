//! The weaker evidence of a deadlock: ranks that have waited or polled for each other in vain.
//!
//! Each idle rank shows on its board whom it waits for, since when, and until when that holds. A
//! reader may see these words stale or torn. They need no ordering, because all that rests on them
//! is a loan or a warning.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::board::Board;
use super::proof::{Record, gather_cycle};
use crate::fragment::lane_is_empty;
use crate::segment::Member;
use crate::segment::layout::board;
use crate::segment::memory::{AtomicU64, Word};

/// Numbers of words. The record follows them.
const SINCE: usize = 0;
const LOOKED: usize = 1;
const UNTIL: usize = 2;
const IS_STUCK: usize = 3;
const RECORD: usize = 4;
const WORDS: usize = RECORD + size_of::<Record>() / 8;

/// How long each rank of a cycle must have been idle, in milliseconds.
const LEAST_IDLE: u64 = 5;
/// How long a rank may be late with its next look, as when it has lost its CPU.
const GRACE: u64 = 20;
/// The longest pause between two polls that is taken for a sign of the next.
const LONGEST_PAUSE: u64 = 1000;
/// A rank computes if it uses more than this much CPU time for each poll, and a tenth of a CPU.
const CPU_FOR_A_POLL: Duration = Duration::from_micros(20);

type Shown = Word<[AtomicU64; WORDS]>;

fn shown_by(member: &Member, rank: usize) -> Shown {
    member.memory().counters(member.layout().board(rank).start + board::SUSPICION)
}

/// What a rank had used at some time in milliseconds.
#[derive(Clone, Copy)]
pub struct Effort {
    pub at: u64,
    pub polls: u64,
    pub cpu: Duration,
}

impl Effort {
    /// Whether the rank has done more than poll since `before`. It may use a tenth of a CPU, up to `most`
    /// for each poll, on its timed work.
    pub fn has_computed_since(self, before: Self, most: Duration) -> bool {
        let polls = u32::try_from(self.polls - before.polls).unwrap_or(u32::MAX);
        let idling = Duration::from_millis(self.at - before.at) / 10;
        self.cpu.saturating_sub(before.cpu)
            > idling.min(most.saturating_mul(polls.max(1))) + CPU_FOR_A_POLL * polls
    }
}

/// One stretch of time in which a rank has got nothing done.
#[derive(Clone, Copy, Default)]
struct Stretch {
    since: u64,
    last_look: u64,
    /// The start of the current half of the stall timeout, and whether the last was spent only waiting.
    effort: Option<Effort>,
    only_waits: bool,
    /// The same for the last few milliseconds.
    recent_effort: Option<Effort>,
    only_polls: bool,
    has_warned: bool,
}

pub struct Suspicion {
    shown: Shown,
    is_shown: bool,
    /// A number that changes whenever the rank gets something done.
    activity: u64,
    stretch: Option<Stretch>,
    /// What its operations wait for, once that has been worked out in this stretch.
    pub operations: Option<Record>,
}

impl Suspicion {
    pub(crate) fn of(member: &Member) -> Self {
        Self::new(shown_by(member, member.rank()))
    }

    fn new(shown: Shown) -> Self {
        Self { shown, is_shown: false, activity: 0, stretch: None, operations: None }
    }

    #[inline(always)]
    pub fn is_shown(&self) -> bool {
        self.is_shown
    }

    /// Ends the stretch if the rank has got something done. True if it has.
    pub fn review(&mut self, activity: u64) -> bool {
        let has_moved = std::mem::replace(&mut self.activity, activity) != activity;
        if has_moved {
            (self.stretch, self.operations) = (None, None);
            if std::mem::take(&mut self.is_shown) {
                self.shown[UNTIL].store(0, Relaxed);
            }
        }
        has_moved
    }

    /// When the current stretch began.
    #[inline(always)]
    pub fn since(&self) -> Option<u64> {
        self.stretch.as_ref().map(|stretch| stretch.since)
    }

    /// Notes a look in vain, and says whether the rank has been idle long enough to be suspected.
    pub fn is_ripe(&mut self, now: u64) -> bool {
        self.idle(now) >= LEAST_IDLE
    }

    /// Notes a look in vain, and returns the milliseconds since the first of this stretch.
    pub fn idle(&mut self, now: u64) -> u64 {
        let fresh = Stretch { since: now, last_look: now, ..Stretch::default() };
        now.saturating_sub(self.stretch.get_or_insert(fresh).since)
    }

    /// Whether the rank has computed in the last few milliseconds, or has not been watched for so long.
    pub fn may_compute(&mut self, now: u64, effort: impl FnOnce() -> Effort) -> bool {
        let Some(stretch) = &mut self.stretch else { return true };
        if stretch.recent_effort.is_none_or(|before| now.saturating_sub(before.at) >= LEAST_IDLE) {
            let after = effort();
            // A rank that has had no CPU at all has shown nothing.
            let has_polled = |before: &Effort| after.polls > before.polls + 1;
            if let Some(before) = stretch.recent_effort.filter(has_polled) {
                // In so short a time, a rank that computes may have had less than a tenth of a CPU.
                stretch.only_polls = !after.has_computed_since(before, 3 * CPU_FOR_A_POLL);
            }
            stretch.recent_effort =
                stretch.recent_effort.filter(|before| !has_polled(before)).or(Some(after));
        }
        !stretch.only_polls
    }

    /// Shows whom the rank waits for. It will look again after a `sleep`, or a pause like its last.
    ///
    /// It is *stuck* once it has been idle for `timeout`, has not computed in the second half, and the
    /// record can say what it waits for, if each thread that has called the library `is_blocked`.
    pub fn show(
        &mut self,
        record: &Record,
        (now, sleep): (u64, u64),
        timeout: u64,
        effort: impl FnOnce() -> Effort,
        is_blocked: impl FnOnce() -> bool,
    ) {
        let Some(stretch) = &mut self.stretch else { return };
        let pause = now.saturating_sub(std::mem::replace(&mut stretch.last_look, now));
        let is_due = |since: u64| now.saturating_sub(since) >= timeout / 2;
        if is_due(stretch.effort.map_or(stretch.since, |effort| effort.at)) {
            let after = effort();
            stretch.only_waits = stretch
                .effort
                .replace(after)
                .is_some_and(|before| !after.has_computed_since(before, Duration::MAX));
        }
        // Another thread may have begun a longer sleep.
        let until = (now + GRACE + sleep.max(2 * pause.min(LONGEST_PAUSE)))
            .max(self.shown[UNTIL].load(Relaxed));
        let is_stuck = stretch.only_waits && record.is_described() && is_blocked();
        let head = [stretch.since, now, until, is_stuck.into()];
        for (to, &word) in self.shown.iter().zip(head.iter().chain(&record.0)) {
            to.store(word, Relaxed);
        }
        self.is_shown = true;
    }

    /// True once in each stretch.
    pub fn should_warn(&mut self) -> bool {
        self.stretch.as_mut().is_some_and(|own| !std::mem::replace(&mut own.has_warned, true))
    }
}

/// A rank's record and whether it is stuck, if it is suspected at `now`.
fn read(shown: &Shown, now: u64) -> Option<(Record, bool)> {
    let [since, until, is_stuck] = [SINCE, UNTIL, IS_STUCK].map(|at| shown[at].load(Relaxed));
    let record = || Record(std::array::from_fn(|n| shown[RECORD + n].load(Relaxed)));
    (since.saturating_add(LEAST_IDLE)..=until).contains(&now).then(|| (record(), is_stuck == 1))
}

/// Ranks that seem to wait for each other.
pub struct Suspected {
    /// This rank comes first.
    pub cycle: Vec<(usize, Record)>,
    pub are_all_stuck: bool,
}

pub(crate) fn suspect_cycle(member: &Member, now: u64) -> Option<Suspected> {
    let (mut are_all_stuck, mut last_move) = (true, 0);
    let cycle = gather_cycle(member, |rank| {
        let shown = shown_by(member, rank);
        let (record, is_stuck) = read(&shown, now)?;
        are_all_stuck &= is_stuck;
        last_move = last_move.max(shown[SINCE].load(Relaxed));
        Some(record)
    })?;
    // A rank that has only lost its CPU may not have seen what the others did last.
    let has_seen_all = |&(rank, record): &(usize, Record)| {
        let mut awaited = record.awaited(member.layout().ranks);
        shown_by(member, rank)[LOOKED].load(Relaxed) > last_move
            || Board::of(member, rank).read().is_some()
                && awaited.all(|other| lane_is_empty(member, other, rank))
    };
    cycle.iter().all(has_seen_all).then_some(Suspected { cycle, are_all_stuck })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Key;
    use crate::deadlock::Reason;
    use crate::segment::memory::Region;

    /// A rank that has looked each millisecond from 100 to 1200, at this cost for each.
    fn idle_rank(polls: u64, cpu_micros: u64) -> Suspicion {
        let mut rank = Suspicion::new(Region::anonymous(4096).counters(0));
        let mut record = Record::default();
        record.await_one(Reason::Receive, Key::new(0, 0, 1), 0);
        for at in 100..=1200 {
            let cpu = Duration::from_micros(at * cpu_micros);
            assert_eq!(rank.is_ripe(at), at >= 100 + LEAST_IDLE);
            rank.show(&record, (at, 0), 1000, || Effort { at, polls: at * polls, cpu }, || true);
            rank.may_compute(at, || Effort { at, polls: at * polls, cpu });
        }
        rank
    }

    #[test]
    fn a_rank_is_suspected_until_it_moves_or_stops_looking() {
        let mut rank = idle_rank(1, 0);
        assert!(read(&rank.shown, 1210).is_some() && read(&rank.shown, 1300).is_none());
        assert!(!rank.review(0) && rank.review(1));
        assert!(read(&rank.shown, 1210).is_none() && !rank.is_ripe(1210));
    }

    #[test]
    fn a_rank_warns_once_until_it_has_moved() {
        let mut rank = idle_rank(1, 0);
        assert!(rank.should_warn() && !rank.should_warn());
        assert!(rank.review(1) && !rank.should_warn());
        rank.idle(1300);
        assert!(rank.should_warn());
    }

    #[test]
    fn a_rank_that_spins_or_sleeps_is_stuck_and_one_that_computes_between_polls_is_not() {
        let is_stuck = |polls, cpu| read(&idle_rank(polls, cpu).shown, 1200).unwrap().1;
        assert_eq!([is_stuck(5000, 1000), is_stuck(1, 10), is_stuck(1, 1000)], [true, true, false]);
        let computes = |polls, cpu| idle_rank(polls, cpu).may_compute(1200, || unreachable!());
        assert_eq!(
            [computes(5000, 1000), computes(1, 10), computes(1, 1000)],
            [false, false, true]
        );
    }
}
