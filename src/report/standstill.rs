//! The report on a job that stands still: where every rank is, and who waits for whom.
//!
//! Nothing here is proved, since any rank that does not wait may yet go on. So it never speaks of a deadlock.

use std::collections::{BTreeMap, BTreeSet};

use super::account::Account;
use super::labels::Needs;
use super::places::in_one_line;
use super::sequences::Meeting;
use super::waits::Witness;
use super::words::{capitalized, list};
use super::{causes, rows};

/// The processes, the groups and the locks that get sentences, and the ranks of a cycle that are spelt out.
const MOST_PROCESSES: usize = 2;
const MOST_GROUPS: usize = 4;
const MOST_LOCKS: usize = 2;
const MOST_STEPS: usize = 8;

type Ranks<'a> = BTreeMap<usize, &'a Account>;

/// For each rank that waits, one rank that it waits for and that waits too.
#[derive(Default)]
struct Awaited(BTreeMap<usize, usize>);

impl Awaited {
    fn add(&mut self, all: &Ranks<'_>, waiters: &[usize], others: impl Iterator<Item = usize>) {
        let mut others =
            others.filter(|other| all.get(other).is_some_and(|other| other.waited.is_some()));
        if let Some(other) = others.next() {
            waiters.iter().for_each(|&waiter| _ = self.0.entry(waiter).or_insert(other));
        }
    }

    /// The first cycle, starting with its lowest rank.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut seen = BTreeSet::new();
        let mut cycle = self.0.keys().find_map(|&start| {
            let path = std::iter::successors(Some(start), |rank| self.0.get(rank).copied());
            let path = Vec::from_iter(path.take_while(|&rank| seen.insert(rank)));
            let next = self.0.get(path.last()?)?;
            Some(path[path.iter().position(|rank| rank == next)?..].to_vec())
        })?;
        let lowest = (0..cycle.len()).min_by_key(|&at| cycle[at])?;
        cycle.rotate_left(lowest);
        Some(cycle)
    }

    fn sentence(&self, least: usize) -> Option<String> {
        let cycle = self.cycle().filter(|cycle| cycle.len() >= least)?;
        let steps = cycle.iter().zip(cycle.iter().cycle().skip(1)).enumerate().take(MOST_STEPS);
        let steps = steps.map(|(n, (rank, next))| {
            format!("rank {rank} {}for rank {next}", if n == 0 { "waits " } else { "" })
        });
        let rest = if cycle.len() > MOST_STEPS {
            format!(", and so on through {} ranks", cycle.len())
        } else {
            String::new()
        };
        Some(format!("There is a cycle: {}{rest}.", Vec::from_iter(steps).join(", ")))
    }
}

/// The lines that follow a report's first.
pub(crate) fn whereabouts(accounts: &[Account]) -> String {
    let all = Ranks::from_iter(accounts.iter().map(|account| (account.rank, account)));
    let witnesses = |waits: bool| {
        let chosen = all.values().filter(move |account| account.waited.is_some() == waits);
        chosen.map(|account| Witness {
            rank: account.rank,
            wait: &account.wait,
            groups: &account.groups,
        })
    };
    let waiting = Vec::from_iter(witnesses(true));
    let mut lines = rows::rows(&Vec::from_iter(witnesses(false).chain(witnesses(true))), &[]);
    lines.extend(all.values().filter_map(|account| process(account)).take(MOST_PROCESSES));
    lines.extend(causes::details(&waiting));
    let mut awaited = Awaited::default();
    lines.extend(locks(&all, &mut awaited));
    let meetings = meetings(&all, &mut awaited);
    lines.extend(meetings.iter().filter_map(Meeting::absence).take(MOST_GROUPS));
    lines.extend(parting(&meetings));
    peers(&all, &mut awaited);
    lines.extend(awaited.sentence(2));
    lines.extend(causes::clues(&waiting, false));
    lines.join("\n")
}

/// Where to find a rank that does not wait. Frames that are all bare addresses would say nothing.
fn process(Account { rank, process, sleep, .. }: &Account) -> Option<String> {
    let has_lines = sleep.place.iter().chain(&sleep.callers).any(|frame| frame.contains(':'));
    let sleep = in_one_line(sleep)
        .filter(|_| has_lines)
        .map(|place| format!(", asleep in {}", place.trim_start_matches("at ")));
    Some(format!("Rank {rank} is {}{}.", process.as_ref()?, sleep.unwrap_or_default()))
}

/// What the recorders add to the report of a cycle: where its collectives parted, and its order if it is long. Each
/// line begins with a line break.
pub(crate) fn background(accounts: &[Account]) -> String {
    let all = Ranks::from_iter(accounts.iter().map(|account| (account.rank, account)));
    let mut awaited = Awaited::default();
    let parting = parting(&meetings(&all, &mut awaited));
    peers(&all, &mut awaited);
    parting.into_iter().chain(awaited.sentence(3)).flat_map(|line| ["\n".into(), line]).collect()
}

fn parting(meetings: &[Meeting<'_>]) -> Vec<String> {
    meetings.iter().map(Meeting::parting).find(|lines| !lines.is_empty()).unwrap_or_default()
}

fn needs<'a>(all: &Ranks<'a>) -> impl Iterator<Item = (&'a Account, &'a Needs)> {
    all.values().flat_map(|&account| account.needs.iter().map(move |needs| (account, needs)))
}

fn end(all: &Ranks<'_>) -> usize {
    all.last_key_value().map_or(0, |(rank, _)| rank.saturating_add(1))
}

/// Notes whom the ranks wait for that are in neither a collective nor a lock.
fn peers(all: &Ranks<'_>, awaited: &mut Awaited) {
    for account in all.values().filter(|account| account.waited.is_some()) {
        let plain = account.needs.iter().filter(|needs| needs.group.0 == 0 && needs.lock == 0);
        let own = account
            .wait
            .operation
            .and_then(|operation| operation.peer)
            .filter(|_| account.needs.is_empty());
        awaited.add(all, &[account.rank], plain.flat_map(|needs| needs.ranks(end(all))).chain(own));
    }
}

/// The groups in whose collectives ranks wait, starting with those that have the fewest waiters.
fn meetings<'a>(all: &Ranks<'a>, awaited: &mut Awaited) -> Vec<Meeting<'a>> {
    let mut meetings = BTreeMap::new();
    for (account, needs) in needs(all).filter(|(_, needs)| needs.group.0 != 0) {
        let (id, name) = (needs.group.0, &needs.group.1);
        let meeting = meetings.entry(id).or_insert_with(|| {
            let mut members = BTreeSet::from_iter(needs.ranks(end(all)));
            // The list of a large and irregular group is cut short.
            members.extend(
                all.values().filter(|other| other.history(id).is_some()).map(|other| other.rank),
            );
            let members = members.iter().filter_map(|rank| all.get(rank).copied()).collect();
            Meeting { id, name, members, waiters: BTreeMap::new() }
        });
        let latest = || account.history(id).map_or(0, |history| history.count);
        let number = if needs.number == 0 { latest() } else { needs.number };
        meeting.waiters.entry(number).or_default().push(account.rank);
    }
    let mut meetings = Vec::from_iter(meetings.into_values());
    meetings.sort_by_cached_key(|meeting| {
        let waiters = meeting.waiters.values().flatten();
        (waiters.clone().count(), waiters.min().copied())
    });
    for meeting in &meetings {
        for (&number, waiters) in &meeting.waiters {
            awaited.add(all, waiters, meeting.behind(number).into_iter());
        }
    }
    meetings
}

/// A lock's id is that of what it guards, with the lowest bit set if it is exclusive. A lock with no rank is on all.
fn locks(all: &Ranks<'_>, awaited: &mut Awaited) -> Vec<String> {
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for (account, needs) in needs(all).filter(|(_, needs)| needs.lock != 0) {
        wanted
            .entry((needs.lock, needs.ranks(usize::MAX >> 1).next()))
            .or_default()
            .push(account.rank);
    }
    let mut sentences = Vec::new();
    for ((lock, target), waiters) in wanted {
        let held = all
            .values()
            .flat_map(|account| account.locks.iter().map(move |(id, past)| (account, id, past)));
        // A runtime may grant a lock at once, and have its holder wait later.
        let held = Vec::from_iter(held.filter(|&(account, id, past)| {
            id | 1 == lock | 1
                && (id | lock) & 1 == 1
                && past.rank.zip(target).is_none_or(|(one, another)| one == another)
                && account.needs.iter().all(|needs| needs.lock | 1 != lock | 1)
        }));
        let Some(&(.., first)) = held.first() else { continue };
        let mut holders = Vec::from_iter(held.iter().map(|(account, ..)| account.rank));
        holders.dedup();
        awaited.add(all, &waiters, holders.iter().copied());
        let [holds, waits] = [("hold", &holders), ("wait", &waiters)].map(|(verb, ranks)| {
            format!("{} {verb}{}", list(ranks), if ranks.len() == 1 { "s" } else { "" })
        });
        let target =
            target.or(first.rank).map(|rank| format!(" on rank {rank}")).unwrap_or_default();
        let (call, place) = (&first.call.text, first.place());
        sentences.push(format!(
            "{} the lock{target}, from {call}{place}, and {waits} for it.",
            capitalized(holds)
        ));
    }
    sentences.truncate(MOST_LOCKS);
    sentences
}
