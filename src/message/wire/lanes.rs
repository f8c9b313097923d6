//! The writing end of a rank's lanes, as the protocols see it.

use super::format::Control;
use crate::error::Result;

/// A longer eager payload goes in chunks, so that its receiver copies while its sender does.
pub const EAGER_CHUNK: usize = 4096;

/// The size of chunk for a message of `len` bytes. Small chunks let the receiver start sooner, and
/// large ones cost less each: much less if they bypass the caches, since each then ends in a fence.
pub fn chunk_for(len: u64, bypass: bool) -> usize {
    let least = if bypass { 16 << 10 } else { EAGER_CHUNK };
    ((len / 4).min(32 << 10) as usize).next_multiple_of(4096).max(least)
}

pub trait Lanes {
    /// Writes one fragment: up to two `words`, then as many of the `bytes` as fit, which is at least
    /// 40. It returns how many that was, or `None` if the lane is full.
    fn write(
        &mut self,
        rank: usize,
        kind: u8,
        words: &[u64],
        bytes: &[u8],
        bypass: bool,
    ) -> Result<Option<usize>>;

    /// Whether a message of `len` bytes for `rank` should bypass the caches.
    fn should_bypass(&self, rank: usize, len: usize) -> bool;

    /// False if the lane is full.
    fn write_control(&mut self, rank: usize, control: Control) -> Result<bool> {
        let (kind, words) = control.encode();
        let bytes = words.map(u64::to_le_bytes);
        Ok(self.write(rank, kind, &[], bytes.as_flattened(), false)?.is_some())
    }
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
    fn write(
        &mut self,
        _: usize,
        kind: u8,
        words: &[u64],
        bytes: &[u8],
        _: bool,
    ) -> Result<Option<usize>> {
        let header = words.iter().flat_map(|word| word.to_le_bytes());
        self.0.push((kind, header.chain(bytes.iter().copied()).collect()));
        Ok(Some(bytes.len()))
    }

    fn should_bypass(&self, _: usize, _: usize) -> bool {
        false
    }
}
