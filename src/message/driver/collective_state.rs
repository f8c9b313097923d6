//! What the engine keeps for collectives.

use crate::collective::{Collectives, Run};
use crate::message::requests::OpId;
use crate::segment::Member;
use crate::wait::Board;

/// A collective that has had to wait, with its operation and the length of its result.
type Waiting = (OpId, usize, Box<Run>);

/// The engine's collectives.
pub(super) struct CollectiveState {
    /// It is taken out while a collective advances, since that calls the engine.
    pub(super) collectives: Option<Box<Collectives>>,
    pub(super) waiting: Vec<Waiting>,
    pub(super) calls: u32,
    /// Whether one has failed, and so may have left its peers' cells unread.
    pub(super) has_failed: bool,
}

impl CollectiveState {
    pub(super) fn new(member: &Member) -> Self {
        // Ranks in different containers may see different numbers.
        let [.., cpus] = Board::of(member, 0).introduction();
        let collectives = Some(Box::new(Collectives::new(member, cpus as usize)));
        Self { collectives, waiting: Vec::new(), calls: 0, has_failed: false }
    }

    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether an operation is a send or a receive of some collective's.
    pub(super) fn has_transfer(&self, id: OpId) -> bool {
        self.waiting.iter().any(|(.., run)| run.transfers().any(|transfer| transfer == id.number()))
    }

    pub(super) fn has_group(&self, id: u32) -> bool {
        self.waiting.iter().any(|(.., run)| run.roster().id == id)
    }
}

impl Drop for CollectiveState {
    fn drop(&mut self) {
        // A peer may still be copying from or into the memory of a run that has transfers.
        let busy = self.waiting.drain(..).filter(|(.., run)| run.transfers().next().is_some());
        busy.for_each(std::mem::forget);
    }
}
