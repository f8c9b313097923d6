//! A rank's flight recorder: whether it gets anything done, its last collectives, and the locks that it holds.
//!
//! It is in the file, so that it can be read while its rank computes or is stopped. Only that rank writes it: the
//! library the first two words, and the embedder any, through `shmfifo_recorder` in the C header, which repeats this
//! layout. Nothing is ordered, since a word that is stale or torn spoils only a report.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{NAMES, NAMES_WORDS, RECORDER_WORDS};
use super::member::Member;
use super::memory::Word;
use super::observer::Observer;
use crate::error::Result;

/// A count that grows whenever the rank sends or receives a message, begins a collective or ends a recorded call.
pub(crate) const MOVES: usize = 0;
/// The time when the rank last found that it had done nothing but wait.
pub(crate) const WAITED_AT: usize = 1;
/// One more than the rank's number in the whole job, and in the high half how many ranks that has. It is zero if
/// the embedder has not said.
pub(crate) const NUMBER: usize = 2;
/// Whether the rank has dealings with processes that no watchdog of this job sees.
pub(crate) const SEES_MORE: usize = 3;
/// Whether the rank is in the last recorded call, the moves when it left that, and the call.
pub(crate) const IS_INSIDE: usize = 4;
const LEFT_AT: usize = 5;
const LAST: usize = 6;
/// Each lock has its id and the call that took it.
const LOCKS: std::ops::Range<usize> = 8..32;
/// Each history has its group's id, the count of collectives begun, and a ring of the last ones.
const HISTORIES: usize = 32;
const REMEMBERED: usize = 8;

pub(crate) type Recorder = Word<[AtomicU64; RECORDER_WORDS]>;

pub(crate) fn of(member: &Member, rank: usize) -> Recorder {
    member
        .memory()
        .counters(member.layout().recorder(rank).expect("ranks attach only to such files"))
}

fn number(word: u64, rank: usize) -> usize {
    (word as u32).checked_sub(1).map_or(rank, |number| number as usize)
}

/// A rank's number in the whole job.
pub(crate) fn number_of(member: &Member, rank: usize) -> usize {
    number(of(member, rank)[NUMBER].load(Relaxed), rank)
}

/// Keeps the embedder's name and those of its calls, one in each line. False if they do not fit.
pub(crate) fn write_names(member: &Member, names: &str) -> bool {
    let words = member.memory().counters::<NAMES_WORDS>(NAMES);
    for (word, bytes) in words.iter().zip(names.as_bytes().chunks(8)) {
        word.store(
            u64::from_ne_bytes(std::array::from_fn(|n| *bytes.get(n).unwrap_or(&0))),
            Relaxed,
        );
    }
    names.len() <= 8 * NAMES_WORDS
}

pub(crate) fn read_names(file: &Observer) -> Result<Vec<String>> {
    let mut bytes = vec![0; 8 * NAMES_WORDS];
    file.read(NAMES, &mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text
        .trim_end_matches('\0')
        .lines()
        .map(|name| name.replace(char::is_control, " "))
        .collect())
}

/// This rank's count of moves.
#[derive(Clone)]
pub struct Moves(pub(crate) Word<[AtomicU64; 1]>);

impl Moves {
    pub(crate) fn of(member: &Member) -> Self {
        Self(
            member
                .memory()
                .counters(member.layout().recorder(member.rank()).expect("it has attached")),
        )
    }

    #[inline(always)]
    pub fn add(&self) {
        self.0[MOVES].store(self.0[MOVES].load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// A recorded call.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The line of its name. The first line names the embedder, so zero stands for no call.
    pub(crate) name: u8,
    /// Its root or target, in the whole job's numbers.
    pub(crate) rank: Option<usize>,
    pub(crate) bytes: u32,
    /// The address that it returns to in the program, or zero.
    pub(crate) pc: u64,
}

impl Entry {
    fn read(words: &[u64]) -> Option<Self> {
        let rank = ((words[0] as u32) >> 8).checked_sub(1).map(|rank| rank as usize);
        let entry =
            Self { name: words[0] as u8, rank, bytes: (words[0] >> 32) as u32, pc: words[1] };
        (entry.name != 0).then_some(entry)
    }
}

/// A copy of a recorder.
pub(crate) struct Recording(pub(crate) Vec<u64>);

impl Recording {
    /// It is blank in a file that has none.
    pub(crate) fn read(file: &Observer, rank: usize) -> Result<Self> {
        let words = file.layout.recorder(rank).map(|at| file.words(at, RECORDER_WORDS));
        Ok(Self(words.unwrap_or_else(|| Ok(vec![0; RECORDER_WORDS]))?))
    }

    pub(crate) fn number(&self, rank: usize) -> usize {
        number(self.0[NUMBER], rank)
    }

    /// It is zero if the embedder has not said.
    pub(crate) fn ranks_in_job(&self) -> usize {
        (self.0[NUMBER] >> 32) as usize
    }

    pub(crate) fn last(&self) -> Option<Entry> {
        Entry::read(&self.0[LAST..])
    }

    /// Whether the rank has sent or received since it left its last recorded call.
    pub(crate) fn has_moved_since(&self) -> bool {
        self.0[MOVES] != self.0[LEFT_AT]
    }

    pub(crate) fn locks(&self) -> impl Iterator<Item = (u64, Entry)> {
        let held = self.0[LOCKS].chunks(3).filter(|lock| lock[0] != 0);
        held.filter_map(|lock| Some((lock[0], Entry::read(&lock[1..])?)))
    }

    /// Each group's id, how many collectives the rank has begun in it, and the last few, starting with the latest.
    pub(crate) fn histories(&self) -> impl Iterator<Item = (u64, u64, Vec<Entry>)> {
        self.0[HISTORIES..].chunks(2 + 2 * REMEMBERED).filter(|words| words[0] != 0).map(|words| {
            let entry = |count| Entry::read(&words[2 + 2 * (count as usize % REMEMBERED)..]);
            (words[0], words[1], (1..=words[1]).rev().take(REMEMBERED).map_while(entry).collect())
        })
    }
}
