//! Why a collective has failed. It fits a register, as `Error` does not, since every step returns one.

use super::head::Difference;
use crate::error::Error;

/// Each has the rank that is the cause, if one is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    Closed(u16),
    /// It also has the process ID.
    Died(u16, u32),
    Corrupt(u16),
    /// It also says whether some of the result is missing.
    Mismatch(u16, Difference, bool),
    Cancelled,
    OutOfMemory,
}

pub type Step<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            Error::PeerClosed { rank } => Self::Closed(rank as u16),
            Error::PeerDied { rank, pid } => Self::Died(rank as u16, pid),
            Error::Corrupt { rank, .. } => Self::Corrupt(rank as u16),
            Error::OutOfMemory { .. } => Self::OutOfMemory,
            // A host's sends and receives have no other way to fail.
            _ => Self::Cancelled,
        }
    }
}

impl From<std::collections::TryReserveError> for Failure {
    fn from(_: std::collections::TryReserveError) -> Self {
        Self::OutOfMemory
    }
}
