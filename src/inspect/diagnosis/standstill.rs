//! A job that stands still, told as its watchdog tells it.

use super::waits::{LONG_MS, long_wait};
use crate::error::Result;
use crate::inspect::snapshot::{Fault, Finding, Rank, Snapshot, State};
use crate::report::{accounts, background, list, whereabouts};
use crate::segment::layout::board;
use crate::segment::notices::Notice;
use crate::segment::observer::Observer;
use crate::segment::recorder::Recording;
use crate::segment::sys::coarse_millis;
use crate::units::time;
use crate::watchdog;

pub(in crate::inspect) struct Standstill {
    pub(super) finding: Finding,
    /// What the recorders add to the finding of a cycle.
    pub(super) background: String,
    /// Whether the job has ranks on other machines, of which the segment knows nothing.
    pub(super) is_partial: bool,
}

impl Standstill {
    /// That of a job in which a rank has waited long, and no message has moved meanwhile.
    pub(in crate::inspect) fn find(job: &Snapshot, file: &Observer) -> Result<Option<Self>> {
        // Notices miss the quickest calls, which the watchdog sees if there is one.
        let (quiet, waited) = watchdog::last_look(file).unwrap_or((u64::MAX, 0));
        let still_for = |rank: &Rank| {
            let at = file.layout.board(rank.rank).start + board::NOTICES;
            let notices = file.words(at, 2 * file.layout.notice_words).ok()?;
            Some(coarse_millis().saturating_sub(Notice::newest(&notices)?.idle_since))
        };
        let present = job.ranks.iter().filter(|rank| rank.state != State::Closed);
        let quiet = present.filter_map(still_for).fold(quiet, u64::min);
        let quiet = if quiet == u64::MAX { waited } else { quiet };
        if quiet < LONG_MS
            || waited < LONG_MS && job.ranks.iter().all(|rank| long_wait(rank).is_none())
        {
            return Ok(None);
        }
        let accounts = accounts(file, quiet)?;
        let ranks = 0..accounts.len();
        let (waiting, others): (Vec<_>, _) =
            ranks.partition(|&rank| accounts[rank].waited.is_some());
        let is_partial = Recording::read(file, 0)?.ranks_in_job() > accounts.len();
        let numbers = list(&Vec::from_iter(accounts.iter().map(|account| account.rank)));
        let scope = match is_partial {
            true => format!(
                " on this machine, which has the job's {numbers}. Its other machines may be at work"
            ),
            false => String::new(),
        };
        let mut text = format!(
            "no progress for {}: no message has moved{scope}.\n{}",
            time(quiet),
            whereabouts(&accounts)
        );
        if job.ranks.iter().all(|rank| rank.messages.is_none()) {
            text += "\nThis file's fragment layer cannot know what the ranks wait for, or whether they move by other \
                     means. Under Open MPI, `--mca pml shmfifo` or the site mode's other file shows their calls.";
        }
        let has_waiter = !waiting.is_empty();
        let finding = match others.is_empty() {
            true => Finding::new(Fault::Standstill, waiting, others, text),
            false => Finding::new(Fault::Standstill, others, waiting, text),
        };
        Ok(has_waiter.then_some(Self { finding, background: background(&accounts), is_partial }))
    }
}
