//! Where each rank of a machine is, from its notice and its recorder, for a report on a job that stands still.

use std::collections::BTreeMap;

#[cfg(feature = "json")]
use serde::{Deserialize, Serialize};

use super::labels::{Call, Needs};
use super::notice;
use super::places::{sites_in, symbolize};
use super::waits::{Group, Waiting};
use crate::error::{Error, Result};
use crate::segment::identity;
use crate::segment::layout::board;
use crate::segment::notices::{Notice, SILENCE_MS};
use crate::segment::observer::{Observer, Presence};
use crate::segment::processes::Finder;
use crate::segment::recorder::{self, Entry, IS_INSIDE, Recording, WAITED_AT};
use crate::segment::sys::coarse_millis;

/// A rank that waits posts a notice within the first of these many milliseconds, or the second if it is one of a crowd.
const NOTICE_MS: (u64, u64) = (400, 3 * SILENCE_MS / 2);

/// One rank, with everything in words and in the whole job's numbers, so that it can go to another machine. It is
/// for the C library, and may change in any release.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub struct Account {
    pub(crate) rank: usize,
    /// For how many milliseconds it has waited, if it does.
    pub(crate) waited: Option<u64>,
    /// Its calls. If it does not wait, there is one that says what it does instead.
    pub(super) wait: Waiting,
    pub(super) groups: Vec<Group>,
    pub(super) needs: Vec<Needs>,
    /// The locks that it holds, by id.
    pub(super) locks: Vec<(u64, Past)>,
    pub(super) histories: Vec<History>,
    /// If it is alive and does not wait, its process and its machine, and where it sleeps if that is known.
    pub(super) process: Option<String>,
    pub(super) sleep: Call,
}

/// A rank's collectives in one group.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub(super) struct History {
    pub(super) group: u64,
    /// How many it has begun, and the last few, starting with the latest.
    pub(super) count: u64,
    pub(super) calls: Vec<Past>,
    /// A rank whose calls are the same, in which case there are none here. That keeps a large job's report small.
    pub(super) like: Option<usize>,
}

/// A recorded call.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(Deserialize, Serialize))]
pub(super) struct Past {
    /// Its name and its place.
    pub(super) call: Call,
    pub(super) rank: Option<usize>,
    pub(super) bytes: u32,
}

/// What the ranks call the library, such as "MPI".
pub(crate) fn runtime_name(file: &Observer) -> String {
    let names = recorder::read_names(file).unwrap_or_default();
    names.into_iter().next().unwrap_or("the library".into())
}

fn last_notice(file: &Observer, rank: usize) -> Result<(Waiting, Vec<Group>)> {
    let layout = &file.layout;
    let notices = file.words(layout.board(rank).start + board::NOTICES, 2 * layout.notice_words)?;
    let read = |said| notice::read(&said, (rank, layout.ranks), coarse_millis());
    let never = || (Waiting { age_ms: u64::MAX, ..Waiting::default() }, vec![]);
    Ok(Notice::newest(&notices).map_or_else(never, read))
}

/// Whether a rank that polls, or `is_inside` a recorded call, has yet to say in a notice which call it is in.
pub(crate) fn owes_its_call(file: &Observer, rank: usize, is_inside: bool) -> bool {
    last_notice(file, rank)
        .is_ok_and(|(wait, _)| wait.calls.is_empty() && (is_inside || wait.age_ms < SILENCE_MS))
}

/// The accounts of all the ranks of a segment in which nothing has moved for `quiet_ms`.
pub(crate) fn accounts(file: &Observer, quiet_ms: u64) -> Result<Vec<Account>> {
    let (layout, names, runtime) = (&file.layout, recorder::read_names(file)?, runtime_name(file));
    let metadata = file.file.metadata().map_err(|cause| Error::os("read the segment", cause))?;
    let mut finder = Finder::new(identity(&metadata));
    let recordings: Vec<_> =
        (0..layout.ranks).map(|rank| Recording::read(file, rank)).collect::<Result<_>>()?;
    let machine =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or("this machine".into());
    let mut all = Vec::new();
    for (rank, recording) in recordings.iter().enumerate() {
        let (start, presence) = (layout.board(rank).start, file.presence(rank)?);
        let ((mut wait, mut groups), now) = (last_notice(file, rank)?, coarse_millis());
        wait.renumber(&mut groups, |rank| recordings[rank].number(rank));
        let process = finder
            .find(file.word32(start + board::PID)?)
            .filter(|_| presence == Presence::Attached);
        let pid = process.as_ref().map(|process| process.pid);
        let mut account =
            Account { rank: recording.number(rank), wait, groups, ..Account::default() };
        let recent = (quiet_ms / 3 * 2).clamp(NOTICE_MS.0, NOTICE_MS.1);
        let watched_at = file.words(start + board::WATCHED_AT, 1)?[0];
        if account.wait.age_ms >= recent && now.saturating_sub(watched_at) < SILENCE_MS {
            // It posts no notice while it sleeps on its descriptor.
            account.wait = Waiting { for_ms: quiet_ms, ..Waiting::default() };
        }
        let is_away = account.wait.age_ms >= recent && recording.0[IS_INSIDE] == 0;
        let last = account.add_past(recording, &names, pid, is_away);
        account.process =
            pid.filter(|_| is_away).map(|pid| format!("process {pid} on {}", machine.trim()));
        let end = match presence {
            Presence::Absent => Some("has not attached"),
            Presence::Closed => Some("has closed"),
            Presence::Dead => Some("has died"),
            Presence::Attached => process
                .filter(|process| process.is_stopped())
                .map(|_| "is stopped by a signal or a debugger"),
        };
        match end {
            Some(text) => {
                account.sleep = Call::default();
                account.wait.calls = vec![Call { text: text.into(), ..Call::default() }];
            }
            None => account.settle(recording, last, &runtime, (now, quiet_ms, recent)),
        }
        all.push((account, pid.unwrap_or(0)));
    }
    symbolize(
        all.iter_mut().flat_map(|(account, pid)| account.calls_mut().map(|call| (call, *pid))),
    );
    let mut firsts = BTreeMap::new();
    for (Account { rank, histories, .. }, _) in &mut all {
        for own in histories {
            let (first, calls) =
                firsts.entry((own.group, own.count)).or_insert_with(|| (*rank, own.calls.clone()));
            if first != rank && *calls == own.calls {
                (own.like, own.calls) = (Some(*first), Vec::new());
            }
        }
    }
    Ok(all.into_iter().map(|(account, _)| account.or_asleep_in(&runtime, quiet_ms)).collect())
}

impl Account {
    /// Adds the rank's locks and histories and, if it `is_away`, where it sleeps. It returns its last recorded call.
    fn add_past(
        &mut self,
        recording: &Recording,
        names: &[String],
        pid: Option<u32>,
        is_away: bool,
    ) -> Option<Call> {
        let collectives = recording.histories().flat_map(|(.., calls)| calls);
        let entries =
            recording.locks().map(|(_, entry)| entry).chain(collectives).chain(recording.last());
        let addresses = Vec::from_iter(entries.map(|entry| entry.pc));
        let found = pid
            .filter(|_| is_away || !addresses.is_empty())
            .map(|pid| sites_in(pid, &addresses, is_away));
        let sites;
        (sites, self.sleep.sites) = found.unwrap_or_default();
        let past = |Entry { name, rank, bytes, pc }| {
            let text = names.get(usize::from(name)).cloned().unwrap_or("a call".into());
            let site = addresses.iter().zip(&sites).find(|(address, _)| **address == pc);
            let sites = Vec::from_iter(site.and_then(|(_, site)| site.clone()));
            Past { call: Call { text, sites, ..Call::default() }, rank, bytes }
        };
        self.locks = recording.locks().map(|(id, entry)| (id, past(entry))).collect();
        let history = |(group, count, calls): (_, _, Vec<_>)| History {
            group,
            count,
            calls: calls.into_iter().map(past).collect(),
            like: None,
        };
        self.histories = recording.histories().map(history).collect();
        recording.last().map(|entry| past(entry).call)
    }

    /// Decides where a running rank is, given its `last` recorded call.
    fn settle(
        &mut self,
        recording: &Recording,
        last: Option<Call>,
        runtime: &str,
        (now, quiet_ms, recent): (u64, u64, u64),
    ) {
        let wait = &mut self.wait;
        let is_inside = recording.0[IS_INSIDE] != 0;
        // What it said before the last message moved may be of an earlier call.
        if wait.age_ms > quiet_ms.max(recent) {
            *wait = Waiting { age_ms: wait.age_ms, ..Waiting::default() };
        }
        let is_polling = wait.age_ms < recent;
        let computes = now.saturating_sub(recording.0[WAITED_AT]) >= recent.max(SILENCE_MS)
            && !wait.calls.is_empty();
        let reword = |call: &mut Call, start: &str| call.text = format!("{start} {}", call.text);
        if is_inside || is_polling && !computes {
            self.waited = Some(if is_polling { wait.for_ms } else { quiet_ms });
            if wait.calls.is_empty() {
                // A runtime's users would make nothing of the library's own contexts and tags.
                wait.operation = wait.operation.filter(|_| last.is_none());
                wait.calls.extend(last.filter(|_| is_inside));
            }
            self.needs = wait.calls.iter_mut().filter_map(|call| call.needs.take()).collect();
        } else if is_polling {
            wait.calls.iter_mut().for_each(|call| reword(call, "works, and polls with"));
        } else {
            let is_last = !wait.calls.is_empty() || !recording.has_moved_since();
            let (outside, call) =
                (format!("has been outside {runtime}"), wait.calls.pop().or(last));
            let mut call =
                call.map_or(Call { text: outside.clone(), ..Call::default() }, |mut call| {
                    reword(
                        &mut call,
                        &(outside
                            + if is_last { " since" } else { " since a message that followed" }),
                    );
                    call
                });
            (call.detail, call.is_last) = (None, false);
            wait.calls = vec![call];
        }
    }

    /// A rank that seems to be outside the runtime may be asleep in it, as when a file does not answer. The
    /// runtime's functions are known by their names, such as `MPI_File_write` or `PMPI_File_write`.
    fn or_asleep_in(mut self, runtime: &str, quiet_ms: u64) -> Self {
        let frames =
            Vec::from_iter(self.sleep.place.iter().chain(&self.sleep.callers).map(String::as_str));
        let function = |frame: &str| {
            let name = frame.split(' ').next()?;
            Some(name.strip_prefix('P').unwrap_or(name).to_owned())
                .filter(|name| name.starts_with(&format!("{runtime}_")))
        };
        if let Some((at, name)) =
            frames.iter().enumerate().rev().find_map(|(at, frame)| Some((at, function(frame)?)))
        {
            let mut outer = frames[at + 1..].iter().map(|frame| frame.to_string());
            let (text, place) = (format!("{name}(asleep in the kernel)"), outer.next());
            self.wait.calls =
                vec![Call { text, place, callers: outer.collect(), ..Call::default() }];
            (self.waited, self.sleep) = (Some(quiet_ms), Call::default());
        }
        self
    }

    fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let collectives = self.histories.iter_mut().flat_map(|history| &mut history.calls);
        let past = self.locks.iter_mut().map(|(_, past)| past).chain(collectives);
        self.wait.calls.iter_mut().chain([&mut self.sleep]).chain(past.map(|past| &mut past.call))
    }

    pub(super) fn history(&self, group: u64) -> Option<&History> {
        self.histories.iter().find(|history| history.group == group)
    }
}

impl Past {
    /// Such as "MPI_Bcast(root 0, 8 bytes) in step at grid.c:7".
    pub(super) fn words(&self) -> String {
        let bytes = (self.bytes > 0).then(|| {
            format!("{}{} bytes", self.bytes, if self.bytes == u32::MAX { " or more" } else { "" })
        });
        let arguments = Vec::from_iter(
            self.rank.map(|rank| format!("root at rank {rank}")).into_iter().chain(bytes),
        );
        let arguments = if arguments.is_empty() {
            String::new()
        } else {
            format!("({})", arguments.join(", "))
        };
        format!("{}{arguments}{}", self.call.text, self.place())
    }

    /// Such as " in step at grid.c:7".
    pub(super) fn place(&self) -> String {
        match self.call.place.as_deref() {
            Some(place) if place.starts_with("at ") => format!(" {place}"),
            Some(place) => format!(" in {place}"),
            None => String::new(),
        }
    }
}
