//! Proving that ranks wait for each other for ever.
//!
//! A blocked rank publishes the ranks that could end its wait. Follow those from here. If every
//! rank reached is blocked with nothing left to write, no lane between one and a rank that it
//! waits for has anything in it, and none stirred while we looked, then none of them can ever go
//! on. A rank that polls, or has other threads, is never blocked, and can only be suspected.

use super::board::{Board, Words};
use crate::address::{ANY, Key};
use crate::deadlock::{Blocked, Reason};
use crate::fragment::lane_is_empty;
use crate::segment::Member;

/// One rank's wait: the reason, peer, label and length of one thing that would end it, and every
/// rank that could.
#[derive(Clone, Copy, Default)]
pub struct Record(pub Words);

/// Ranks that wait for each other, each with its wait.
pub type Cycle = [(usize, Record)];

/// Flags in a record's first word.
const CAN_LEND: u64 = 1 << 8;
const FOR_ANY: u64 = 1 << 9;

impl Record {
    pub fn of(reason: Reason, key: Key, len: u64) -> Self {
        let mut record = Self::default();
        record.await_one(reason, key, len);
        record
    }

    pub fn is_described(&self) -> bool {
        self.0[0] & 0xff != 0
    }

    fn describe(&mut self, reason: Reason, key: Key, len: u64) {
        let what = (reason as u64 + 1) | self.0[0] & FOR_ANY | u64::from(key.peer) << 32;
        self.0[..3].copy_from_slice(&[what, key.label, len]);
    }

    /// Adds one thing that the rank waits for.
    #[inline]
    pub fn await_one(&mut self, reason: Reason, key: Key, len: u64) {
        // Of several, a wait for credit is the one that a loan can end.
        if !self.is_described() || reason == Reason::Budget {
            self.describe(reason, key, len);
        }
        match key.source() {
            Some(rank) => self.add(rank),
            None => self.0[0] |= FOR_ANY,
        }
    }

    /// Whether any rank could bring one of those things. The caller must add the ranks that are left.
    pub fn is_for_any(&self) -> bool {
        self.0[0] & FOR_ANY != 0
    }

    /// A bit for each rank that has been added.
    pub fn bits(&self) -> &[u64] {
        &self.0[3..]
    }

    /// Adds the ranks of another record, and takes its description if this has none.
    pub fn merge(&mut self, other: &Self) {
        self.0[0] |= other.0[0] & FOR_ANY;
        let from = if self.is_described() { 3 } else { 0 };
        self.0.iter_mut().zip(other.0).skip(from).for_each(|(word, more)| *word |= more);
    }

    pub fn retain(&mut self, ranks: usize, keep: impl Fn(usize) -> bool) {
        for rank in self.awaited(ranks).filter(|&rank| !keep(rank)) {
            self.0[3 + rank / 64] &= !(1 << (rank % 64));
        }
    }

    pub fn offer_loans(&mut self) {
        self.0[0] |= CAN_LEND;
    }

    pub fn can_lend(&self) -> bool {
        self.0[0] & CAN_LEND != 0
    }

    pub fn add(&mut self, rank: usize) {
        self.0[3 + rank / 64] |= 1 << (rank % 64);
    }

    pub fn awaits(&self, rank: usize) -> bool {
        self.0[3 + rank / 64] >> (rank % 64) & 1 == 1
    }

    pub fn awaited(self, ranks: usize) -> impl Iterator<Item = usize> {
        let words = (3..self.0.len()).filter(move |&at| self.0[at] != 0);
        let candidates = words.flat_map(|at| (at - 3) * 64..(at - 2) * 64);
        candidates.filter(move |&rank| rank < ranks && self.awaits(rank))
    }

    pub fn blocked(&self, rank: usize) -> Option<Blocked> {
        let reason = *Reason::ALL.get(usize::from(self.0[0] as u8).checked_sub(1)?)?;
        let key = Key::labelled(self.0[1], (self.0[0] >> 32) as usize);
        let known = |value: u32| (value != ANY).then_some(value);
        Some(Blocked {
            rank,
            reason: if key.context() == ANY { Reason::Barrier } else { reason },
            peer: known(key.peer).map(|peer| peer as usize),
            context: key.context(),
            tag: known(key.tag()),
            len: self.0[2],
        })
    }

    /// The rank whose credit alone keeps this one blocked.
    pub fn creditor(&self) -> Option<usize> {
        (self.0[0] as u8 == Reason::Budget as u8 + 1).then_some((self.0[0] >> 32) as usize)
    }
}

/// The ranks that this one waits for, and so on, if `read` gives a record for each and they all wait
/// for this one in turn. This one comes first.
///
/// A rank that only waits for a cycle gets `None`: what the cycle's ranks do next may free it.
pub(super) fn gather_cycle(
    member: &Member,
    mut read: impl FnMut(usize) -> Option<Record>,
) -> Option<Vec<(usize, Record)>> {
    let (me, ranks) = (member.rank(), member.layout().ranks);
    let (mut cycle, mut seen, mut next) = (Vec::new(), Record::default(), 0);
    let mut awaited = Record::default();
    awaited.add(me);
    loop {
        awaited.0.iter_mut().zip(seen.0).for_each(|(word, seen)| *word &= !seen);
        for rank in awaited.awaited(ranks) {
            let record = read(rank)?;
            cycle.try_reserve(1).ok()?;
            seen.add(rank);
            cycle.push((rank, record));
        }
        let Some(&(_, record)) = cycle.get(next) else { break };
        (awaited, next) = (record, next + 1);
    }
    all_wait_for(me, &cycle).then_some(cycle)
}

/// The cycle through this rank, if it is proved.
pub fn find_cycle(member: &Member) -> Option<Vec<(usize, Record)>> {
    let (ranks, mut epochs) = (member.layout().ranks, Vec::new());
    // Usually a rank that we wait for is running, which takes no memory to find out.
    let own = Record(Board::of(member, member.rank()).read()?.1);
    own.awaited(ranks).try_for_each(|rank| Board::of(member, rank).read().map(drop))?;
    let cycle = gather_cycle(member, |rank| {
        let (epoch, words) = Board::of(member, rank).read()?;
        epochs.try_reserve(1).ok()?;
        epochs.push(epoch);
        Some(Record(words))
    })?;
    let is_quiet = |&(rank, record): &(usize, Record)| {
        let silent =
            |other| lane_is_empty(member, rank, other) && lane_is_empty(member, other, rank);
        record.awaited(ranks).all(silent)
    };
    let unmoved = |((rank, _), epoch): (&(usize, Record), &u64)| {
        Board::of(member, *rank).still_blocked(*epoch)
    };
    let proved = cycle.iter().all(is_quiet) && cycle.iter().zip(&epochs).all(unmoved);
    // A rank that was killed while it waited still says that it is blocked.
    let lives = |&(rank, _): &(usize, Record)| {
        member.check_lock(rank);
        member.require(rank).is_ok()
    };
    (proved && cycle.iter().all(lives)).then_some(cycle)
}

fn all_wait_for(me: usize, cycle: &[(usize, Record)]) -> bool {
    let (mut reaching, mut count) = (Record::default(), 0);
    reaching.add(me);
    loop {
        let before = std::mem::take(&mut count);
        for (rank, record) in cycle.iter().rev() {
            if record.bits().iter().zip(reaching.bits()).any(|(one, known)| one & known != 0) {
                reaching.add(*rank);
                count += 1;
            }
        }
        if count == before {
            return count == cycle.len();
        }
    }
}
