//! Address space that is set aside for a call that cannot return until a peer has answered.
//!
//! The answer may be behind messages in the lane, which must be stored first. If ranks that have all
//! run out of memory waited like that for each other, none could ever report it.

use memmap2::MmapMut;

use crate::error::{Error, Result, warn};

/// The budget bounds what the messages need, and with a larger budget the lanes and pools do.
const MOST_FOR_MESSAGES: usize = 8 << 20;
/// Room for the tables to grow by a step, and for blocks of payloads that are partly empty.
const SLACK: usize = 1 << 20;

pub(super) struct Reserve {
    /// Whether the caller is *committed*: it must go on waiting whatever it is told.
    pub(super) is_committed: bool,
    has_warned: bool,
    len: usize,
    /// It is never touched, and so takes no memory.
    mapping: Option<MmapMut>,
}

impl Reserve {
    pub(super) fn new(budget: usize) -> Result<Self> {
        let len = budget.min(MOST_FOR_MESSAGES) + SLACK;
        let mut reserve = Self { is_committed: false, has_warned: false, len, mapping: None };
        reserve.restore();
        let what = "the reserve that a rank keeps for when it runs out";
        if reserve.mapping.is_some() { Ok(reserve) } else { Err(Error::OutOfMemory { what }) }
    }

    /// Deals with an error that a committed caller cannot return. A lack of memory spends the reserve.
    /// Otherwise the user is told, once.
    pub(super) fn endure(&mut self, rank: usize, error: &Error) {
        let is_cured = matches!(error, Error::OutOfMemory { .. }) && self.mapping.take().is_some();
        if !is_cured && !std::mem::replace(&mut self.has_warned, true) {
            warn(format_args!(
                "rank {rank} cannot return until a peer is done with a borrowed buffer: {error}"
            ));
        }
    }

    /// Sets the room aside again, if it has been spent, is no longer needed and can be had.
    pub(super) fn restore(&mut self) {
        if self.mapping.is_none() && !self.is_committed {
            self.mapping = MmapMut::map_anon(self.len).ok();
        }
    }
}
