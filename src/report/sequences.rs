//! What the members' histories show of a collective in which ranks wait: who has not reached it, and
//! where the members' sequences of collectives parted.

use std::collections::BTreeMap;

use super::account::{Account, Past};
use super::words::{capitalized, have, list};

/// The different calls that are spelt out.
const MOST_VARIANTS: usize = 3;

pub(super) struct Meeting<'a> {
    pub(super) id: u64,
    pub(super) name: &'a str,
    /// Those of which something is known, in order.
    pub(super) members: Vec<&'a Account>,
    /// The ranks that wait in a collective of this group, by its number.
    pub(super) waiters: BTreeMap<u64, Vec<usize>>,
}

impl Meeting<'_> {
    /// How many collectives a member has begun. One that has none in its recorder is taken to be behind.
    fn count(&self, member: &Account) -> u64 {
        member.history(self.id).map_or(0, |history| history.count)
    }

    /// The members that have not begun the collective with this number.
    pub(super) fn behind(&self, number: u64) -> Vec<usize> {
        self.members
            .iter()
            .filter(|member| self.count(member) < number)
            .map(|member| member.rank)
            .collect()
    }

    /// Who has not reached the earliest collective that lacks a member.
    pub(super) fn absence(&self) -> Option<String> {
        let mut numbers =
            self.waiters.iter().map(|(&number, ranks)| (number, ranks, self.behind(number)));
        let (number, ranks, behind) = numbers.find(|(.., behind)| !behind.is_empty())?;
        let (who, waits) =
            (capitalized(list(ranks)), if ranks.len() == 1 { "waits" } else { "wait" });
        let (name, absent, have) = (self.name, list(&behind), have(&behind));
        Some(format!(
            "{who} {waits} in collective number {number} of {name}, which {absent} {have} not begun."
        ))
    }

    /// The members' calls with this number, where those that have the same `key` are put together, rarest first.
    fn variants<K: Ord>(&self, number: u64, key: impl Fn(&Past) -> K) -> Vec<(Vec<usize>, &Past)> {
        let mut variants = BTreeMap::new();
        for member in &self.members {
            let like = |rank| self.members.binary_search_by_key(&rank, |member| member.rank).ok();
            let history = member.history(self.id);
            let history = history.and_then(|own| {
                own.like.map_or(Some(own), |rank| self.members[like(rank)?].history(self.id))
            });
            let past = history.and_then(|own| {
                own.calls.get(usize::try_from(own.count.checked_sub(number)?).ok()?)
            });
            if let Some(past) = past {
                variants.entry(key(past)).or_insert((Vec::new(), past)).0.push(member.rank);
            }
        }
        let mut variants = Vec::from_iter(variants.into_values());
        variants.sort_by_cached_key(|(ranks, _)| (ranks.len(), ranks[0]));
        variants
    }

    /// The first remembered collective on which members disagree or, failing that, the first from which they have
    /// kept to different lines. A root often has a line of its own, so that alone says nothing.
    pub(super) fn parting(&self) -> Vec<String> {
        let histories = self.members.iter().filter_map(|member| member.history(self.id));
        let numbers = histories
            .flat_map(|own| (0..own.calls.len() as u64).map(|back| own.count.wrapping_sub(back)));
        let numbers = std::collections::BTreeSet::from_iter(numbers);
        let calls = |&number| {
            (number, self.variants(number, |past| (past.call.text.clone(), past.rank, past.bytes)))
        };
        let lines = |&number| (number, self.variants(number, |past| past.call.place.clone()));
        let is_shared = |(_, variants): &(u64, Vec<(Vec<usize>, &Past)>)| {
            variants.iter().map(|(ranks, _)| ranks.len()).sum::<usize>() > 1
                && variants[0].1.rank.is_none()
        };
        let by_call = numbers.iter().map(calls).find(|(_, variants)| variants.len() > 1);
        let by_line = || {
            numbers
                .iter()
                .rev()
                .map(lines)
                .filter(is_shared)
                .take_while(|(_, variants)| variants.len() > 1)
                .last()
        };
        let Some((how, (number, variants))) = by_call
            .map(|found| ("have differed", found))
            .or_else(|| Some(("have come from different lines", by_line()?)))
        else {
            return Vec::new();
        };
        let is_oldest = numbers.first() == Some(&number) && number > 1;
        let title = format!(
            "The collectives of {} {how} since number {number}{}:",
            self.name,
            if is_oldest { " or earlier" } else { "" }
        );
        let rows = variants
            .iter()
            .take(MOST_VARIANTS)
            .map(|(ranks, past)| format!("  {} called {}", list(ranks), past.words()));
        std::iter::once(title).chain(rows).collect()
    }
}
