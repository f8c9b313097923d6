//! The writing end of a rank's lanes, as the protocols see it.

use std::ops::Range;

use super::format::Control;
use crate::buffer::Held;
use crate::error::Result;

/// A longer eager payload goes in chunks, so that its receiver copies while its sender does.
pub const EAGER_CHUNK: usize = 8192;

pub trait Lanes {
    type Room;

    /// Finds room for a fragment of `len` bytes or fewer, and says how many. That is at least 56, unless
    /// fewer were asked for. It gives `None` if the lane is full.
    fn find_room(&mut self, rank: usize, len: usize) -> Result<Option<(Self::Room, usize)>>;

    /// Sends what `fill` writes to the first `len` bytes of the room that was just found.
    fn fill(&mut self, room: Self::Room, kind: u8, len: usize, fill: impl FnOnce(&mut [u8]));

    /// Whether the pool can give `rank` this many more fragments of `len` bytes.
    fn has_fragments(&mut self, rank: usize, count: usize, len: usize) -> Result<bool>;

    fn is_shuttle(room: &Self::Room) -> bool;

    /// Whether a message of `len` bytes for `rank` should bypass the caches.
    fn should_bypass(&self, rank: usize, len: usize) -> bool;

    fn expects_shuttle(&self, rank: usize) -> bool;

    /// Whether fragments are too scarce to be sent part empty.
    fn is_pool_shared(&self) -> bool;

    /// The size of chunk for a message of `len` bytes. Small chunks let the receiver start sooner, and
    /// large ones cost less each: much less if they bypass the caches, since each then ends in a fence.
    fn chunk_for(&self, rank: usize, len: u64, bypass: bool) -> usize {
        if self.is_pool_shared() {
            return 32 << 10;
        }
        let least = if bypass && !self.expects_shuttle(rank) { 16 << 10 } else { EAGER_CHUNK };
        ((len / 4).min(32 << 10) as usize).next_multiple_of(4096).max(least)
    }

    /// Sends `words`, and then a stretch of a send's bytes. They `bypass` the caches only if the room is
    /// no shuttle.
    #[inline(always)]
    fn fill_chunk(
        &mut self,
        room: Self::Room,
        (kind, words): (u8, &[u64]),
        (buffer, stretch): (&mut Held, Range<usize>),
        bypass: bool,
    ) {
        let bypass = bypass && !Self::is_shuttle(&room);
        self.fill(room, kind, 8 * words.len() + stretch.len(), |to| {
            let (header, chunk) = to.split_at_mut(8 * words.len());
            buffer.read(stretch.start, chunk, bypass);
            put_words(header, words);
        });
    }

    /// Whether the next `write_control` will succeed.
    fn has_room_for_control(&mut self, rank: usize) -> Result<bool> {
        Ok(self.find_room(rank, size_of::<[u64; 5]>())?.is_some())
    }

    /// False if the lane is full.
    fn write_control(&mut self, rank: usize, control: Control) -> Result<bool> {
        let (kind, words) = control.encode();
        let Some((room, len)) = self.find_room(rank, size_of_val(&words))? else {
            return Ok(false);
        };
        self.fill(room, kind, len, |to| put_words(to, &words));
        Ok(true)
    }
}

#[inline(always)]
fn put_words(to: &mut [u8], words: &[u64]) {
    to.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, word)| *to = word.to_le_bytes());
}

#[cfg(test)]
/// Lanes that only record the kind and bytes of each fragment, and are never full.
#[derive(Default)]
pub struct Tape(pub Vec<(u8, Vec<u8>)>);

#[cfg(test)]
impl Tape {
    /// Empties the tape, and returns the control messages that were on it.
    pub fn controls(&mut self) -> Vec<Control> {
        self.0.drain(..).filter_map(|(kind, bytes)| Control::decode(kind, &bytes)).collect()
    }
}

#[cfg(test)]
impl Lanes for Tape {
    type Room = ();

    fn find_room(&mut self, _: usize, len: usize) -> Result<Option<((), usize)>> {
        Ok(Some(((), len)))
    }

    fn fill(&mut self, (): (), kind: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        self.0.push((kind, bytes));
    }

    fn has_fragments(&mut self, _: usize, _: usize, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn is_shuttle((): &()) -> bool {
        false
    }

    fn expects_shuttle(&self, _: usize) -> bool {
        false
    }

    fn is_pool_shared(&self) -> bool {
        false
    }

    fn should_bypass(&self, _: usize, _: usize) -> bool {
        false
    }
}
