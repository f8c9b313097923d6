//! Counters that a rank keeps in the file instead of its heap, so that they are always true to an
//! observer, even while the rank computes or after it has died.
//!
//! Only their rank writes them. No protocol depends on them, so they need no ordering, and garbage
//! in them spoils only a report. A rank has a row for each peer, one for receives from any source,
//! and one of [`totals`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{COUNTER_WORDS, RECENT, board};
use super::memory::Word;
use super::{Member, sys};

/// The words of a peer's row.
pub(crate) mod pair {
    /// Three [gauges](super::Gauge).
    pub(crate) const RECEIVES: usize = 0;
    pub(crate) const SENDS: usize = 3;
    pub(crate) const UNEXPECTED: usize = 6;
    /// With the lane's position, these give the entries and bytes sent, at no cost to small sends.
    pub(crate) const LAPS: usize = 9;
    pub(crate) const EXTRA_SLOTS: usize = 10;
    pub(crate) const BULK_BYTES: usize = 11;
    /// Two [stalls](super::Stall).
    pub(crate) const NO_ROOM: usize = 12;
    pub(crate) const NO_CREDIT: usize = 15;
}

/// The words of a rank's last row.
pub(crate) mod totals {
    /// 1 if the rank has a message layer.
    pub(crate) const HAS_MESSAGES: usize = 0;
    pub(crate) const BUDGET: usize = 1;
    pub(crate) const MOST_FRAGMENTS: usize = 2;
    pub(crate) const SENDS: usize = 3;
    pub(crate) const MOST_SENDS: usize = 4;
    pub(crate) const MOST_UNEXPECTED: usize = 5;
    pub(crate) const PAYLOAD_BYTES: usize = 6;
    pub(crate) const QUEUE_BYTES: usize = 7;
    pub(crate) const LEAKED_REQUESTS: usize = 8;
}

/// A copy of a row.
pub(crate) type Row = [u64; COUNTER_WORDS];

/// A queue's length, its bytes, and the most bytes that it has had.
#[derive(Clone, Copy)]
pub(crate) struct Gauge {
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) most: u64,
}

impl Gauge {
    pub(crate) fn of(row: &Row, at: usize) -> Self {
        Self { count: row[at], bytes: row[at + 1], most: row[at + 2].max(row[at + 1]) }
    }
}

/// The time for which a sender has been unable to send, in milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Stall {
    /// It rises while the stall is on and falls while it is off, within `0..=MOST_PRESSURE`.
    pub(crate) pressure: u64,
    pub(crate) total: u64,
}

const MOST_PRESSURE: u64 = 1000;

impl Stall {
    /// The stall at `now`. One that is still marked on counts as such only if it is `possible`,
    /// since a sender who gave up has not seen it end.
    pub(crate) fn of(row: &Row, at: usize, now: u64, possible: bool) -> Self {
        Self::advance([row[at], row[at + 1], row[at + 2]], now, possible)
    }

    fn advance([mark, pressure, total]: [u64; 3], now: u64, possible: bool) -> Self {
        let (is_on, elapsed) = (possible && mark & 1 == 1, now.saturating_sub(mark >> 1));
        if is_on {
            let pressure = pressure.saturating_add(elapsed).min(MOST_PRESSURE);
            Self { pressure, total: total.saturating_add(elapsed) }
        } else {
            Self { pressure: pressure.saturating_sub(elapsed), total }
        }
    }
}

/// One of this rank's rows.
#[derive(Clone)]
pub(crate) struct CounterRow(pub(crate) Word<[AtomicU64; COUNTER_WORDS]>);

impl CounterRow {
    /// The row for `peer`. The one after the last peer's is for receives from any source.
    pub(crate) fn of(member: &Member, peer: usize) -> Self {
        Self(member.memory().counters(member.layout().counter_row(member.rank(), peer)))
    }

    pub(crate) fn totals(member: &Member) -> Self {
        Self::of(member, member.layout().ranks + 1)
    }

    #[inline(always)]
    fn get(&self, word: usize) -> u64 {
        self.0[word].load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, word: usize, value: u64) {
        self.0[word].store(value, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn add(&self, word: usize, amount: u64) -> u64 {
        let value = self.get(word).wrapping_add(amount);
        self.set(word, value);
        value
    }

    #[inline(always)]
    pub(crate) fn subtract(&self, word: usize, amount: u64) {
        self.add(word, amount.wrapping_neg());
    }

    /// Keeps a high-water mark.
    #[inline(always)]
    pub(crate) fn raise(&self, word: usize, value: u64) {
        if value > self.get(word) {
            std::hint::cold_path();
            self.set(word, value);
        }
    }

    /// Adds entries to a gauge.
    #[inline(always)]
    pub(crate) fn enter(&self, gauge: usize, count: u64, bytes: u64) {
        self.add(gauge, count);
        self.raise(gauge + 2, self.add(gauge + 1, bytes));
    }

    #[inline(always)]
    pub(crate) fn leave(&self, gauge: usize, count: u64, bytes: u64) {
        self.subtract(gauge, count);
        self.subtract(gauge + 1, bytes);
    }

    pub(crate) fn gauge(&self, at: usize) -> Gauge {
        Gauge::of(&std::array::from_fn(|word| self.get(word)), at)
    }

    /// Turns a stall on or off. Only a change reads the clock.
    #[inline(always)]
    pub(crate) fn stall(&self, at: usize, is_on: bool) {
        if self.get(at) & 1 != u64::from(is_on) {
            self.flip(at, is_on);
        }
    }

    #[inline(never)]
    fn flip(&self, at: usize, is_on: bool) {
        let now = sys::coarse_millis();
        let stall = Stall::advance([0, 1, 2].map(|n| self.get(at + n)), now, true);
        self.set(at, now << 1 | u64::from(is_on));
        self.set(at + 1, stall.pressure);
        self.set(at + 2, stall.total);
    }
}

/// The recent small receives, which no gauge counts, a word each. A gauge would cost them a tenth more.
pub struct RecentWords(Word<[AtomicU64; RECENT]>);

impl RecentWords {
    pub(crate) fn of(member: &Member) -> Self {
        Self(member.memory().counters(member.layout().board(member.rank()).start + board::RECENT))
    }

    /// `source` is above every rank if it is any.
    #[inline(always)]
    pub(crate) fn enter(&self, place: u8, source: u32, bytes: usize) {
        self.0[usize::from(place)].store((u64::from(source) << 32) + bytes as u64 + 1, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn leave(&self, place: u8) {
        self.0[usize::from(place)].store(0, Relaxed);
    }

    /// The source and bytes of the receive that a word stands for.
    pub(crate) fn read(word: u64) -> Option<(usize, u64)> {
        Some(((word >> 32) as usize, (word & 0xffff_ffff).checked_sub(1)?))
    }
}

/// A rank's unfinished sends, by destination and in all.
pub(crate) fn count_sends(peer: &CounterRow, all: &CounterRow, count: u64, bytes: u64) {
    peer.enter(pair::SENDS, count, bytes);
    all.raise(totals::MOST_SENDS, all.add(totals::SENDS, count));
}

pub(crate) fn uncount_sends(peer: &CounterRow, all: &CounterRow, count: u64, bytes: u64) {
    peer.leave(pair::SENDS, count, bytes);
    all.subtract(totals::SENDS, count);
}
