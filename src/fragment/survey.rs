//! What a lane holds, as an outsider reads it.

use super::slot::{Header, Position, span};
use crate::error::Result;
use crate::segment::layout::{SLOT, lane};

/// The entries between a lane's cursor and its writer.
pub(crate) struct Survey {
    pub(crate) entries: u64,
    pub(crate) fragments: u64,
    end: Position,
    limit: u32,
}

impl Survey {
    /// `read` copies from the lane at an offset, and `counts` says by their tags which entries count.
    /// A busy lane may be undercounted.
    pub(crate) fn of(
        limit: usize,
        counts: impl Fn(u8) -> bool,
        read: impl Fn(usize, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let word = |bytes: &[u8]| u64::from_ne_bytes(bytes.as_chunks().0[0]);
        // Most lanes of a large job were never used, which one read shows.
        let mut start = [0; lane::SLOTS + 8];
        read(0, &mut start)?;
        let cursor =
            Position::from_cursor(u32::from_ne_bytes(start[lane::CURSOR..].as_chunks().0[0]));
        let mut survey = Self { entries: 0, fragments: 0, end: cursor, limit: limit as u32 };
        if cursor.index() >= survey.limit {
            return Ok(survey);
        }
        let first = &mut start[lane::SLOTS..];
        if cursor.index() > 0 {
            read(lane::SLOTS + cursor.offset(), first)?;
        }
        if Header(word(first)).lap() == cursor.lap() {
            let mut slots = vec![0; limit * SLOT];
            read(lane::SLOTS, &mut slots)?;
            survey.walk(counts, |position| Header(word(&slots[position.offset()..])));
        }
        Ok(survey)
    }

    fn walk(&mut self, counts: impl Fn(u8) -> bool, header_at: impl Fn(Position) -> Header) {
        let mut covered = 0;
        while covered < self.limit && header_at(self.end).lap() == self.end.lap() {
            let header = header_at(self.end);
            let is_fragment = header.kind().is_in_pool();
            let slots =
                self.end.slots(if is_fragment { 1 } else { span(header.len()) }, self.limit);
            self.entries += u64::from(counts(header.tag()));
            self.fragments += u64::from(is_fragment);
            self.end = self.end.after(slots, self.limit);
            covered += slots;
        }
    }

    /// The slots ever written, given the writer's count of laps at about the same time.
    pub(crate) fn slots_written(&self, laps: u64) -> u64 {
        let lap = self.end.lap().wrapping_sub(Position::START.lap());
        let laps = laps.saturating_add_signed(lap.wrapping_sub(laps as u16).cast_signed().into());
        laps.saturating_mul(self.limit.into()).saturating_add(self.end.index().into())
    }
}
