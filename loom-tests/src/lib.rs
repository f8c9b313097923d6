//! shmfifo's own fragment layer, cells, lock and deadlock proof, compiled over loom's atomics and cells.
//!
//! Only the storage and the system calls are replaced. The models are in `tests/models`, and the
//! script `weaken` checks that each ordering in the source matters to one of them.

#![allow(dead_code, unused_imports, reason = "the layers above use more of the source than this")]
#![allow(clippy::arc_with_non_send_sync, reason = "loom runs every thread on one of the system's")]

#[path = "../../src/address.rs"]
mod address;
#[path = "../../src/collective/cells.rs"]
#[allow(missing_docs, reason = "it is private in the crate")]
pub mod cells;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../src/copy.rs"]
mod copy;
#[path = "../../src/deadlock.rs"]
mod deadlock;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/fragment/mod.rs"]
pub mod fragment;
#[path = "../../src/memcheck.rs"]
mod memcheck;
mod segment;
#[path = "../../src/units.rs"]
mod units;
mod wait;

pub use config::{Config, WaitPolicy};
pub use error::{Error, Result};
pub use segment::Segment;
pub use segment::event::Descriptor;
pub use segment::sys::{FENCES_PER_HEAVY_FENCE, Process};
pub use wait::proofs::{block, prove, unblock};
pub use wait::threads::Threads;

/// Watches as the message layer does: `look` runs between the two halves of the watch, and says
/// whether it found work.
pub fn watch_around(
    endpoint: &mut fragment::Endpoint,
    look: impl FnOnce(&mut fragment::Endpoint) -> bool,
) -> Result<Descriptor> {
    endpoint.begin_watch(fragment::Audience::Descriptor)?;
    let found_work = look(endpoint);
    Ok(Descriptor::of(endpoint.end_watch(found_work)))
}

/// The same, for async tasks.
pub fn watch_for_tasks_around(
    endpoint: &mut fragment::Endpoint,
    look: impl FnOnce(&mut fragment::Endpoint) -> bool,
) -> Result<()> {
    endpoint.begin_watch(fragment::Audience::Tasks)?;
    let found_work = look(endpoint);
    endpoint.end_watch_for_tasks(found_work);
    Ok(())
}

/// The wakers of an endpoint's async tasks.
pub struct Tasks(std::sync::Arc<fragment::Tasks>);

impl Tasks {
    /// Those of this endpoint.
    pub fn of(endpoint: &fragment::Endpoint) -> Self {
        Self(endpoint.tasks.clone())
    }

    /// Keeps a waker.
    pub fn add(&self, id: u32, waker: std::task::Waker) {
        self.0.add(id, waker);
    }

    /// Removes a waker.
    pub fn take(&self, id: u32) -> Option<std::task::Waker> {
        self.0.take(id)
    }

    /// Whether a task that polls must watch.
    pub fn needs_answer(&self) -> bool {
        self.0.needs_answer()
    }
}

/// Sends as the message layer does, and says whether that was in a reply buffer. There must be room.
pub fn send_in_room(
    endpoint: &mut fragment::Endpoint,
    dest: usize,
    tag: u8,
    bytes: &[u8],
) -> Result<bool> {
    let room = endpoint.outbox.find_room(dest, bytes.len(), 0)?.expect("the lane has room");
    assert_eq!(room.len, bytes.len());
    endpoint.outbox.fill(room, tag, bytes.len(), |to| to.copy_from_slice(bytes));
    Ok(room.is_reply_buffer())
}

/// Drops the reply buffers that this rank keeps, and frees those that peers have dropped.
pub fn recall_reply_buffers(endpoint: &mut fragment::Endpoint) {
    endpoint.recall_reply_buffers();
}

/// The cells of each rank of a new segment. Only the first cell, and the first two blocks, have memory.
pub fn cells<const N: usize>() -> [cells::Cells; N] {
    let segment = Segment::with_cells(N);
    std::array::from_fn(|rank| cells::Cells::of(&segment::Member::claim(&segment, rank).unwrap()))
}
