//! The containers that the other parts keep their state in. None of them aborts when memory is short.

mod queue;
mod slab;

pub use self::queue::{EntryId, Queue};
pub use self::slab::{Id, List, Slab};
