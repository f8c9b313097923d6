//! Deciding whether the whole job stands still, and wording the report. Times are in milliseconds.
//!
//! A machine that has stood still hands the matter to the lowest machine that answers. That one *leads*: it asks
//! all the others, so that a job gets one report and no machine is needed for it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::machines::{Answer, Machine, Machines, Question, Status};
use crate::error::Named;
use crate::report::{Account, list, runtime_name, whereabouts};
use crate::segment::recorder::Recording;
use crate::units::{counted, time};

/// The machines that are asked at once, and the silent ones that are named.
const MOST_ASKED: usize = 16;
const MOST_NAMED: usize = 4;
/// A machine that has answered gets this long for its accounts, since it must read debug information.
const FOR_ACCOUNTS: Duration = Duration::from_secs(30);

pub(super) struct Inquiry<'a> {
    pub(super) own: &'a Machine,
    pub(super) others: Option<&'a dyn Machines>,
    pub(super) is_over: &'a AtomicBool,
    /// How long a machine may take to answer.
    pub(super) patience: Duration,
}

/// How the job fares, as far as its machines answer.
pub(super) struct Survey {
    pub(super) status: Status,
    answering: Vec<usize>,
    pub(super) silent: Vec<usize>,
}

impl Inquiry<'_> {
    fn names(&self) -> (&[String], usize) {
        self.others.map_or((&[], 0), Machines::names)
    }

    /// A machine that refuses may have just finished, so even that one gets all its time.
    fn ask(&self, machine: usize, question: Question) -> Option<Answer> {
        let (others, start) = (self.others?, Instant::now());
        while !self.is_over.load(Relaxed) {
            let left = self.patience.checked_sub(start.elapsed())?;
            match others.ask(
                machine,
                question,
                if question == Question::Accounts { FOR_ACCOUNTS } else { left },
            ) {
                None => std::thread::sleep(left.min(self.patience / 8)),
                answer => return answer,
            }
        }
        None
    }

    /// The answers of those machines that give one.
    fn ask_all(&self, machines: &[usize], question: Question) -> Vec<(usize, Answer)> {
        let next = AtomicUsize::new(0);
        let work = || {
            let machines = std::iter::from_fn(|| machines.get(next.fetch_add(1, Relaxed)).copied());
            Vec::from_iter(
                machines.filter_map(|machine| Some((machine, self.ask(machine, question)?))),
            )
        };
        std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers = Vec::from_iter((1..machines.len().min(MOST_ASKED)).map_while(spawn));
            let own = work();
            helpers
                .into_iter()
                .flat_map(|helper| helper.join().unwrap_or_default())
                .chain(own)
                .collect()
        })
    }

    /// Has the first machine and each other one find out whether they can reach each other.
    pub(super) fn greet(&self) {
        let (names, own) = self.names();
        self.ask_all(
            &Vec::from_iter(if own == 0 { 1..names.len() } else { 0..1 }),
            Question::Status,
        );
    }

    /// Asks the lowest machine that answers to lead. If that is this one, it surveys the job.
    pub(super) fn survey(&self) -> Option<Survey> {
        let (names, own) = self.names();
        let lower = Vec::from_iter(0..own);
        let (first, rest) = lower.split_at(own.min(1));
        if std::iter::once(first)
            .chain(rest.chunks(MOST_ASKED))
            .any(|some| !self.ask_all(some, Question::Lead).is_empty())
        {
            return None;
        }
        let (mut status, mut answering) = (self.own.status(), Vec::new());
        for (machine, answer) in
            self.ask_all(&Vec::from_iter(own + 1..names.len()), Question::Status)
        {
            let Answer::Status(theirs) = answer else { continue };
            status.quiet = status.quiet.min(theirs.quiet);
            status.waited = status.waited.max(theirs.waited);
            status.sees_more |= theirs.sees_more;
            answering.push(machine);
        }
        answering.sort_unstable();
        let silent = (0..names.len())
            .filter(|machine| *machine != own && answering.binary_search(machine).is_err());
        Some(Survey { status, silent: silent.collect(), answering })
    }

    /// Why the job might be moving where no watchdog sees it, in which case it must not be ended.
    pub(super) fn doubt(&self, survey: &Survey) -> Option<&'static str> {
        if survey.status.sees_more {
            Some("it is connected to another job, which may be at work")
        } else if self
            .others
            .is_some_and(|others| survey.silent.iter().any(|&each| !others.is_reachable(each)))
        {
            Some("a machine has never been reached, as when a firewall is in the way")
        } else {
            None
        }
    }

    /// The report, which ends by saying whether the job `is_ending`.
    pub(super) fn report(&self, survey: &Survey, is_ending: bool) -> String {
        let mut accounts = self.own.accounts();
        let mut silent =
            BTreeSet::from_iter(survey.silent.iter().chain(&survey.answering).copied());
        for (machine, answer) in self.ask_all(&survey.answering, Question::Accounts) {
            let Answer::Accounts(theirs) = answer else { continue };
            accounts.extend(theirs);
            silent.remove(&machine);
        }
        let ranks = Recording::read(&self.own.file, 0)
            .map_or(0, |first| first.ranks_in_job().min(1 << 24))
            .max(accounts.len());
        let waiting = accounts.iter().filter(|account| account.waited.is_some()).count();
        let (after, runtime) = (time(survey.status.quiet), runtime_name(&self.own.file));
        let (all, waits) =
            (counted(ranks as u64, "rank"), if waiting == 1 { "waits" } else { "wait" });
        let mut lines = vec![format!(
            "no progress for {after}: no message has moved, and {waiting} of {all} {waits} in {runtime}"
        )];
        lines.push(whereabouts(&accounts));
        lines.extend(self.silence(&silent, &accounts, ranks));
        let [on_hang, timeout] = ["on_hang", "hang_timeout"].map(Named);
        lines.push(match self.doubt(survey) {
            _ if is_ending => format!("The job ends, since {on_hang} is abort. If it was only slow, raise {timeout}."),
            Some(doubt) => format!("The job goes on waiting, since {doubt}."),
            None => format!("The job goes on waiting. If it is only slow, raise {timeout}. To end such jobs, set {on_hang} to abort."),
        });
        lines.join("\n")
    }

    fn silence(
        &self,
        silent: &BTreeSet<usize>,
        accounts: &[Account],
        ranks: usize,
    ) -> Option<String> {
        let known = BTreeSet::from_iter(accounts.iter().map(|account| account.rank));
        let unknown = list(&Vec::from_iter((0..ranks).filter(|rank| !known.contains(rank))));
        let names = Vec::from_iter(
            silent.iter().take(MOST_NAMED).map(|&machine| &*self.names().0[machine]),
        )
        .join(", ");
        let who = match silent.len() {
            0 => return None,
            1 => format!("The machine {names} does"),
            count if count <= MOST_NAMED => format!("The machines {names} do"),
            count => format!("The machines {names} and {} more do", count - MOST_NAMED),
        };
        Some(format!("{who} not answer, so nothing is known of {unknown}."))
    }
}
