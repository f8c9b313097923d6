//! Notices: what a rank says of itself a few times a second while it is in the library: how long it has been
//! idle, and whatever else its layer adds.
//!
//! Notices go to two places in turn, each with a checksum. A reader takes the newer whole one. So
//! neither side needs any ordering, and a rank killed while it writes leaves the notice before.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::{NOTICE_WORDS, board};
use super::memory::Word;
use super::{Member, sys};

pub(crate) const INTERVAL_MS: u64 = 200;
/// A rank that waits posts well within this, since it never sleeps as long.
pub(crate) const SILENCE_MS: u64 = 1000;
/// The checksum, the time, since when the rank has been idle, and the body's length.
const HEAD: usize = 4;
pub(crate) const MOST_BODY: usize = NOTICE_WORDS - HEAD;

fn mix(sum: u64, word: u64) -> u64 {
    (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_add(1)
}

/// One of a rank's two places.
fn place(member: &Member, rank: usize, turn: usize) -> Word<[AtomicU64; NOTICE_WORDS]> {
    let start = member.layout().board(rank).start + board::NOTICES;
    member.memory().counters(start + turn * 8 * NOTICE_WORDS)
}

/// A copy of both places of a rank that has a message layer.
pub(crate) fn copy(member: &Member, rank: usize) -> Vec<u64> {
    let places = [0, 1].map(|turn| place(member, rank, turn));
    places.iter().flat_map(|place| place.iter().map(|word| word.load(Relaxed))).collect()
}

/// Tells observers that the rank's descriptor is still armed, since the rank posts nothing meanwhile.
pub(crate) fn note_watching(member: &Member) {
    let at = member.layout().board(member.rank()).start + board::WATCHED_AT;
    member.memory().counters::<1>(at)[0].store(sys::coarse_millis(), Relaxed);
}

#[derive(Default)]
pub(crate) struct NoticeWriter {
    turn: usize,
    posted: u64,
    idle_since: u64,
    progress: u64,
}

impl NoticeWriter {
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        sys::coarse_millis() >= self.posted + INTERVAL_MS
    }

    /// `progress` is any number that changes whenever the rank gets something done. True if it has.
    pub(crate) fn post(
        &mut self,
        member: &Member,
        progress: u64,
        body: impl Iterator<Item = u64> + Clone,
    ) -> bool {
        // Readers tell the newer of two notices by its time.
        let now = sys::coarse_millis().max(self.posted + 1);
        let has_moved = progress != self.progress;
        if has_moved || now.abs_diff(self.posted) > SILENCE_MS {
            self.idle_since = now;
        }
        (self.turn, self.posted, self.progress) = (1 - self.turn, now, progress);
        let place = place(member, member.rank(), self.turn);
        let head = [now, self.idle_since, body.clone().count() as u64];
        let mut sum = 0;
        for (to, word) in place[1..].iter().zip(head.into_iter().chain(body)) {
            to.store(word, Relaxed);
            sum = mix(sum, word);
        }
        place[0].store(sum, Relaxed);
        has_moved
    }
}

/// Times are those of [`sys::coarse_millis`].
pub(crate) struct Notice<'a> {
    pub(crate) posted: u64,
    pub(crate) idle_since: u64,
    pub(crate) body: &'a [u64],
}

impl<'a> Notice<'a> {
    /// The newest whole notice in a copy of both places.
    pub(crate) fn newest(places: &'a [u64]) -> Option<Self> {
        let whole = places.chunks_exact(places.len() / 2).filter_map(|words| {
            let body = words[HEAD..].get(..usize::try_from(words[3]).ok()?)?;
            let sum = words[1..HEAD + body.len()].iter().fold(0, |sum, &word| mix(sum, word));
            (sum == words[0]).then_some(Self { posted: words[1], idle_since: words[2], body })
        });
        whole.max_by_key(|notice| notice.posted)
    }
}
