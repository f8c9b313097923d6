//! Address space that is set aside for a call that cannot return until a peer has answered.
//!
//! The answer may be behind messages in the lane, which must be stored first. If ranks that have all
//! run out of memory waited like that for each other, none could ever report it.

use memmap2::MmapMut;

use crate::error::{Error, Result};

/// The budget bounds what the messages need, and with a larger budget the lanes and pools do.
const MOST_FOR_MESSAGES: usize = 8 << 20;
/// Room for the tables to grow by a step, and for blocks of payloads that are partly empty.
const SLACK: usize = 1 << 20;

/// A mapping that is never touched, and so takes no memory.
pub(super) struct Reserve {
    len: usize,
    mapping: Option<MmapMut>,
}

impl Reserve {
    pub(super) fn new(budget: usize) -> Result<Self> {
        let mut reserve = Self { len: budget.min(MOST_FOR_MESSAGES) + SLACK, mapping: None };
        reserve.restore();
        let what = "the reserve that a rank keeps for when it runs out";
        if reserve.mapping.is_some() { Ok(reserve) } else { Err(Error::OutOfMemory { what }) }
    }

    /// Lets allocations have the room. False if they have had it already.
    pub(super) fn spend(&mut self) -> bool {
        self.mapping.take().is_some()
    }

    /// Sets the room aside again, if it has been spent and can be had.
    pub(super) fn restore(&mut self) {
        self.mapping = self.mapping.take().or_else(|| MmapMut::map_anon(self.len).ok());
    }
}
