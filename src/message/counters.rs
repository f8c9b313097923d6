//! The counters of the message layer's queues, which are kept in the file.

use crate::message::accounts::Level;
use crate::segment::Member;
use crate::segment::counters::{CounterRow, count_sends, pair, totals, uncount_sends};
use crate::segment::recorder::Moves;

/// Each part that counts something has a copy, and writes counters that no other part does.
#[derive(Clone)]
pub struct Counters {
    peers: Box<[CounterRow]>,
    any_source: CounterRow,
    totals: CounterRow,
    /// Every part adds to this one.
    pub moves: Moves,
}

impl Counters {
    pub(crate) fn of(member: &Member) -> Self {
        Self::new(member.layout().ranks, |row| CounterRow::of(member, row), Moves::of(member))
    }

    fn new(ranks: usize, row: impl Fn(usize) -> CounterRow, moves: Moves) -> Self {
        Self {
            peers: (0..ranks).map(&row).collect(),
            any_source: row(ranks),
            totals: row(ranks + 1),
            moves,
        }
    }

    /// The row for `rank`, which may be the wildcard.
    #[inline(always)]
    pub(crate) fn row(&self, rank: usize) -> &CounterRow {
        self.peers.get(rank).unwrap_or_else(|| {
            std::hint::cold_path();
            &self.any_source
        })
    }

    pub fn set_total(&self, word: usize, value: u64) {
        self.totals.set(word, value);
    }

    /// Counts an unfinished operation, and the user bytes that it holds.
    #[inline(always)]
    pub fn begin(&self, rank: usize, is_receive: bool, bytes: usize) {
        match is_receive {
            true => self.row(rank).enter(pair::RECEIVES, 1, bytes as u64),
            false => count_sends(self.row(rank), &self.totals, 1, bytes as u64),
        }
    }

    #[inline(always)]
    pub fn end(&self, rank: usize, is_receive: bool, bytes: usize) {
        match is_receive {
            true => self.row(rank).leave(pair::RECEIVES, 1, bytes as u64),
            false => uncount_sends(self.row(rank), &self.totals, 1, bytes as u64),
        }
    }

    /// Counts a charge to the budget, which then holds `in_all`. It is for one message, or for none if it
    /// is for the bytes of one that has been counted.
    pub fn hold(&self, rank: usize, (messages, charge): (u64, u64), in_all: u64) {
        self.row(rank).enter(pair::UNEXPECTED, messages, charge);
        self.totals.raise(totals::MOST_UNEXPECTED, in_all);
    }

    pub fn release(&self, rank: usize, (messages, charge): (u64, u64)) {
        self.row(rank).leave(pair::UNEXPECTED, messages, charge);
    }

    /// The user bytes held by unfinished sends to `rank`, and by unfinished receives from it.
    /// The latter include `uncounted` bytes.
    pub fn buffers(&self, rank: usize, uncounted: u64) -> [Level; 2] {
        let row = self.row(rank);
        let now = row.gauge(pair::RECEIVES).bytes.saturating_add(uncounted);
        row.raise(pair::RECEIVES + 2, now);
        [Level::of(row.gauge(pair::SENDS)), Level { now, most: row.gauge(pair::RECEIVES).most }]
    }
}

#[cfg(test)]
impl Counters {
    pub fn private(ranks: usize) -> Self {
        let page = || crate::segment::memory::Region::anonymous(4096);
        Self::new(ranks, |_| CounterRow(page().counters(0)), Moves(page().counters(0)))
    }
}
