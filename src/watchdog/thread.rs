//! A machine's watchdog at work: its looks at the ranks, and when it holds an inquiry. Times are in milliseconds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::inquiry::Inquiry;
use super::machines::{Machine, Machines, Status};
use super::stillness::{Sign, Stillness};
use crate::error::{complain, warn};
use crate::segment::Member;
use crate::segment::layout::WATCHDOG;
use crate::segment::memory::Word;
use crate::segment::observer::Observer;
use crate::segment::recorder::{IS_INSIDE, MOVES, SEES_MORE, WAITED_AT};
use crate::segment::sys::coarse_millis;

/// A watchdog that has not looked for this long is taken to be stopped. Another rank may start one after that,
/// and a quarter of the timeout.
const LAPSE: u64 = 5000;
/// A look that is later than this shows that the process was stopped. The time beyond does not count.
const LATE: u64 = 300;
/// A machine that another has reported leaves the job to that one for this long.
const AFTER_REPORT: u64 = 30_000;

/// The words in the file: when the machine's watchdog last looked, and the two times of [`last_look`].
/// Whoever has written the first is the watchdog. Only reports rest on them, so they need no ordering.
pub(super) type Post = Word<[AtomicU64; 3]>;

pub(super) fn post(member: &Member) -> Post {
    member.memory().counters(WATCHDOG)
}

/// Takes the post at `now`, if it is vacant.
pub(super) fn claim(post: &Post, now: u64, timeout: u64) -> bool {
    let take =
        |looked: u64| (looked == 0 || now.abs_diff(looked) > LAPSE + timeout / 4).then_some(now);
    post[0].fetch_update(Relaxed, Relaxed, take).is_ok()
}

/// For an observer of a segment that has a watchdog: how long ago that last saw a move, or the most if it never
/// has, and the longest that a rank has waited since.
pub(crate) fn last_look(file: &Observer) -> Option<(u64, u64)> {
    let words = file.words(WATCHDOG, 3).ok()?;
    (words[0] != 0 && coarse_millis().abs_diff(words[0]) <= LAPSE).then_some((words[1], words[2]))
}

pub(super) struct Duty {
    pub(super) member: Arc<Member>,
    pub(super) machine: Arc<Machine>,
    pub(super) others: Option<Box<dyn Machines>>,
    pub(super) timeout: u64,
    /// What ends the job, if a hang is to.
    pub(super) end_job: Option<Box<dyn Fn() + Send + Sync>>,
    pub(super) is_over: AtomicBool,
}

/// What the watchdog remembers between its inquiries.
#[derive(Default)]
struct Memory {
    /// The time before which it holds no inquiry, and that before which a silent machine may only have been
    /// stopped with this one.
    next_inquiry: u64,
    trusts_from: u64,
    /// How long the standstill that it has reported is known to have lasted.
    reported: Option<u64>,
    /// The longest one that it has reported and that has ended.
    survived: u64,
    has_greeted: bool,
}

impl Memory {
    fn note_quiet(&mut self, quiet: u64) {
        if let Some(lasted) = self.reported.take_if(|lasted| quiet < *lasted) {
            self.survived = self.survived.max(lasted);
        }
    }
}

impl Duty {
    /// Watches until it is told to stop, or has lost the post that was claimed at `looked`.
    pub(super) fn run(&self, mut looked: u64) {
        let (ranks, post) = (self.member.layout().ranks, post(&self.member));
        let recorders = &self.machine.recorders;
        let sign = |rank: usize| {
            let word = |at: usize| recorders[rank][at].load(Relaxed);
            let is_here = self.member.require(rank).is_ok();
            Sign {
                moves: word(MOVES),
                waited_at: word(WAITED_AT),
                is_inside: is_here && word(IS_INSIDE) != 0,
            }
        };
        let period = (self.timeout / 10).clamp(10, 1000);
        let mut stillness = Stillness::new(ranks, (self.timeout / 10).max(1000));
        let (mut memory, mut passed) = (Memory::default(), 0);
        while !self.is_over.load(Relaxed) {
            let moves = self.machine.moves();
            stillness.look(passed, (0..ranks).map(sign));
            let sees_more = recorders.iter().any(|recorder| recorder[SEES_MORE].load(Relaxed) != 0);
            self.machine.publish(
                Status { quiet: stillness.quiet(), waited: stillness.waited(), sees_more },
                moves,
            );
            let now = coarse_millis();
            if post[0].compare_exchange(looked, now, Relaxed, Relaxed).is_err() {
                return;
            }
            post[1].store(
                if stillness.has_seen_a_move() { stillness.quiet() } else { u64::MAX },
                Relaxed,
            );
            post[2].store(stillness.waited(), Relaxed);
            looked = now;
            let start = Instant::now();
            self.consider(stillness.clock, &mut memory);
            std::thread::park_timeout(Duration::from_millis(period));
            passed = (start.elapsed().as_millis() as u64).min(period + LATE);
            if start.elapsed() > self.patience() * 3 {
                memory.trusts_from = stillness.clock + (self.timeout / 10).max(3000);
            }
        }
        let _ = post[0].compare_exchange(looked, 0, Relaxed, Relaxed);
    }

    fn patience(&self) -> Duration {
        Duration::from_millis((self.timeout / 50).clamp(1500, 12_000))
    }

    /// Holds an inquiry if one is due at `clock`.
    fn consider(&self, clock: u64, memory: &mut Memory) {
        let inquiry = Inquiry {
            own: &self.machine,
            others: self.others.as_deref(),
            is_over: &self.is_over,
            patience: self.patience(),
        };
        if clock >= self.timeout / 8 && !std::mem::replace(&mut memory.has_greeted, true) {
            return inquiry.greet();
        }
        let own = self.machine.status();
        memory.note_quiet(own.quiet);
        if self.machine.is_reported.swap(false, Relaxed) {
            (memory.reported, memory.next_inquiry) = (Some(own.quiet), clock + AFTER_REPORT);
        }
        let is_suspected =
            own.waited >= self.timeout.max(1) || self.machine.must_lead.load(Relaxed);
        if !is_suspected || own.quiet < self.timeout || clock < memory.next_inquiry {
            return;
        }
        self.machine.must_lead.store(false, Relaxed);
        let (start, moves) = (Instant::now(), self.machine.moves());
        let Some(survey) = inquiry.survey() else {
            return memory.next_inquiry = clock + self.timeout / 2;
        };
        let Status { quiet, waited, .. } = survey.status;
        memory.note_quiet(quiet);
        // A job that has once gone on after a report gets the next only for a standstill twice as long.
        let left = self.timeout.max(2 * memory.survived).saturating_sub(quiet.min(waited));
        let end_job = self.end_job.as_ref().filter(|_| inquiry.doubt(&survey).is_none());
        if left > 0 || memory.reported.is_some() && end_job.is_none() {
            memory.reported = memory.reported.map(|_| quiet);
            memory.next_inquiry = clock + if memory.reported.is_some() { quiet / 8 } else { left };
            return self.machine.must_lead.store(waited > 0, Relaxed);
        }
        // A job is suspended and resumed one machine at a time.
        let longest = self.patience() * (survey.silent.len() as u32 + 1);
        let is_unsure =
            !survey.silent.is_empty() && (start.elapsed() > longest || clock < memory.trusts_from);
        let is_current = || !self.is_over.load(Relaxed) && self.machine.moves() == moves;
        let report =
            (!is_unsure && is_current()).then(|| inquiry.report(&survey, end_job.is_some()));
        let Some(report) = report.filter(|_| is_current()) else {
            return self.machine.must_lead.store(true, Relaxed);
        };
        memory.reported = Some(quiet);
        let Some(end_job) = end_job else { return warn(format_args!("{report}")) };
        complain(format_args!("{report}"));
        end_job();
    }
}
