//! The writing end of a rank's lanes, as the protocols see it.

use std::ops::Range;

use super::format::Control;
use crate::buffer::Held;
use crate::copy::gather_long;
use crate::error::Result;

/// A longer message goes in chunks of this length, so that its receiver copies while its sender does. Shorter
/// chunks would let the receiver start sooner, but cost more in all.
pub const CHUNK: usize = 32 << 10;

pub trait Lanes {
    type Room;

    /// Finds room for `len` bytes or fewer of a message of `whole`, and says how many. That is at least 56,
    /// unless fewer were asked for. It gives `None` if the lane is full.
    fn find_room(
        &mut self,
        rank: usize,
        len: usize,
        whole: usize,
    ) -> Result<Option<(Self::Room, usize)>>;

    /// Sends what `fill` writes to the first `len` bytes of the room that was just found.
    fn fill(&mut self, room: Self::Room, kind: u8, len: usize, fill: impl FnOnce(&mut [u8]));

    /// Whether the pool can give `rank` this many more fragments of `len` bytes.
    fn has_fragments(&mut self, rank: usize, count: usize, len: usize) -> Result<bool>;

    /// Whether the stores to some room should be non-temporal.
    fn is_non_temporal(room: &Self::Room) -> bool;

    /// Counts a message that has room to start.
    fn begin_send(&mut self, rank: usize, len: usize);

    /// Counts bytes that are to come from `rank`.
    fn expect(&mut self, rank: usize, len: usize);

    /// Whether `rank` seems to share no cache with this one.
    fn is_far(&self, rank: usize) -> bool;

    /// Sends `words`, and then a stretch of a send's bytes.
    #[inline(always)]
    fn fill_chunk(
        &mut self,
        room: Self::Room,
        (kind, words): (u8, &[u64]),
        (buffer, stretch): (&mut Held, Range<usize>),
    ) {
        let non_temporal = Self::is_non_temporal(&room);
        self.fill(room, kind, 8 * words.len() + stretch.len(), |to| {
            let header = &mut [0; 24][..8 * words.len()];
            put_words(header, words);
            if buffer.packs() {
                let (start, chunk) = to.split_at_mut(header.len());
                buffer.read(stretch.start, &mut chunk[..stretch.len()], non_temporal);
                return start.copy_from_slice(header);
            }
            gather_long(to, header, buffer.part(stretch), non_temporal);
        });
    }

    /// Whether the next `write_control` will succeed.
    fn has_room_for_control(&mut self, rank: usize) -> Result<bool> {
        Ok(self.find_room(rank, size_of::<[u64; 5]>(), 0)?.is_some())
    }

    /// False if the lane is full.
    fn write_control(&mut self, rank: usize, control: Control) -> Result<bool> {
        let (kind, words) = control.encode();
        let Some((room, len)) = self.find_room(rank, size_of_val(&words), 0)? else {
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

    fn find_room(&mut self, _: usize, len: usize, _: usize) -> Result<Option<((), usize)>> {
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

    fn is_non_temporal((): &()) -> bool {
        false
    }

    fn begin_send(&mut self, _: usize, _: usize) {}

    fn expect(&mut self, _: usize, _: usize) {}

    fn is_far(&self, _: usize) -> bool {
        false
    }
}
