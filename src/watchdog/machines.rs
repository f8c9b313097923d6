//! What the watchdogs of a job's machines ask each other, and how one answers for its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

#[cfg(feature = "json")]
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::report::{Account, accounts, owes_its_call};
use crate::segment::Member;
use crate::segment::observer::Observer;
use crate::segment::recorder::{self, IS_INSIDE, MOVES, Recorder};
use crate::wait::PATIENCE_MS;

/// What one watchdog wants of another.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub enum Question {
    /// Its [`Status`].
    Status,
    /// The same, and that it look into the job, which the asker suspects of standing still.
    Lead,
    /// Where its ranks are.
    Accounts,
}

/// The answer to a [`Question`].
#[derive(Debug)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub enum Answer {
    /// How it fares.
    Status(Status),
    /// Where its ranks are.
    Accounts(Vec<Account>),
}

/// How a machine fares. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub struct Status {
    /// For how long nothing has moved there, and the longest that a rank has waited meanwhile.
    pub(super) quiet: u64,
    pub(super) waited: u64,
    /// Whether a rank has dealings with processes outside the job.
    pub(super) sees_more: bool,
}

/// The embedder's way to the job's other machines, which it numbers alike on all.
pub trait Machines: Send + Sync {
    /// Their names, and which of them this one is.
    fn names(&self) -> (&[String], usize);

    /// Answers the others' questions for this machine, until it is dropped.
    fn serve(&mut self, machine: Arc<Machine>) -> std::io::Result<()>;

    /// Whether a connection to another machine has ever been made.
    fn is_reachable(&self, machine: usize) -> bool;

    /// The answer of another machine, unless that takes longer than `patience`.
    fn ask(&self, machine: usize, question: Question, patience: Duration) -> Option<Answer>;
}

/// This machine, as its watchdog last saw it. Each field stands alone, so none needs ordering.
pub struct Machine {
    pub(super) file: Observer,
    pub(super) recorders: Vec<Recorder>,
    /// The sum of the ranks' moves.
    moves: AtomicU64,
    quiet: AtomicU64,
    waited: AtomicU64,
    sees_more: AtomicBool,
    /// Whether another machine has asked this one to look into the job.
    pub(super) must_lead: AtomicBool,
    /// Whether another machine has taken this one's accounts for a report.
    pub(super) is_reported: AtomicBool,
}

impl Machine {
    pub(super) fn new(member: &Member) -> Result<Self> {
        let (moves, quiet, waited, sees_more, must_lead, is_reported) = Default::default();
        let recorders = (0..member.layout().ranks).map(|rank| recorder::of(member, rank)).collect();
        let file = Observer::beside(member)?;
        Ok(Self { file, recorders, moves, quiet, waited, sees_more, must_lead, is_reported })
    }

    pub(super) fn moves(&self) -> u64 {
        self.recorders.iter().map(|each| each[MOVES].load(Relaxed)).fold(0, u64::wrapping_add)
    }

    /// Keeps a status that holds until there are more than so many `moves`.
    pub(super) fn publish(&self, status: Status, moves: u64) {
        self.quiet.store(status.quiet, Relaxed);
        self.waited.store(status.waited, Relaxed);
        self.sees_more.store(status.sees_more, Relaxed);
        self.moves.store(moves, Relaxed);
    }

    /// The last look may be long ago, since the watchdog does not look while it waits for another machine.
    pub(super) fn status(&self) -> Status {
        let is_current = u64::from(self.moves() == self.moves.load(Relaxed));
        let [quiet, waited] =
            [&self.quiet, &self.waited].map(|time| time.load(Relaxed) * is_current);
        Status { quiet, waited, sees_more: self.sees_more.load(Relaxed) }
    }

    /// Ranks name their calls well before a report, unless they are short of CPU time. This waits for those while
    /// they keep coming and nothing moves.
    fn await_calls(&self) {
        let (moves, mut heard_at) = (self.moves(), Instant::now());
        let mut late = Vec::from_iter(0..self.recorders.len());
        while self.moves() == moves && heard_at.elapsed().as_millis() < PATIENCE_MS.into() {
            let before = late.len();
            late.retain(|&rank| {
                owes_its_call(&self.file, rank, self.recorders[rank][IS_INSIDE].load(Relaxed) != 0)
            });
            match late.len() {
                0 => return,
                left if left < before => heard_at = Instant::now(),
                _ => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    pub(super) fn accounts(&self) -> Vec<Account> {
        self.await_calls();
        accounts(&self.file, self.status().quiet).unwrap_or_default()
    }

    /// Answers another machine. Any thread may.
    pub fn answer(&self, question: Question) -> Answer {
        self.must_lead.fetch_or(question == Question::Lead, Relaxed);
        self.is_reported.fetch_or(question == Question::Accounts, Relaxed);
        match question {
            Question::Accounts => Answer::Accounts(self.accounts()),
            Question::Status | Question::Lead => Answer::Status(self.status()),
        }
    }
}
