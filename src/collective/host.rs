//! What collectives need of the layer that carries messages.

use super::failure::Step;
use crate::address::Key;
use crate::buffer::Held;
use crate::error::Result;

/// What carries a rank's messages. A *transfer* is a send or a receive under way, by its number.
pub trait Host {
    /// Starts a send, and returns its transfer unless it has ended. If `is_awaited`, its receive is about
    /// to be posted, so buffering it would gain nothing.
    fn send(&mut self, to: Key, bytes: Held, is_awaited: bool) -> Result<Option<u32>>;

    fn receive(&mut self, from: Key, room: Held) -> Result<u32>;

    /// The length of a message that is known to have been sent. `asked` is the host's to keep between calls.
    fn probe(&mut self, from: Key, asked: &mut Option<u64>) -> Step<Option<usize>>;

    /// Removes a transfer that has ended, and gives its message's whole length.
    fn collect(&mut self, transfer: u32) -> Option<Result<u64>>;

    fn cancel(&mut self, transfer: u32);

    /// Whether a rank's cell with this group's id may be left from an earlier group.
    fn may_be_stale(&self, group: u32, rank: usize) -> bool;

    /// The longest message that a sender need not wait with.
    fn eager_limit(&self) -> usize;

    /// Fails if a rank has gone, and all that it sent has been read.
    fn require(&self, rank: usize) -> Step;

    /// Ends a rank's sleep, in a way that a proof of a deadlock sees.
    fn wake(&mut self, rank: usize);

    /// For how many turns `spin_once` keeps the CPU.
    fn spins(&self) -> u32;

    /// Passes a moment, for the `turn`th time in one wait. False if the host should poll instead.
    fn spin_once(&mut self, turn: u32) -> bool;

    /// Where a rank runs, as `own_place` gives it.
    fn place(&self, rank: usize) -> u64;
}
