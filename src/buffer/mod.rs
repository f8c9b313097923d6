//! The user's memory, while a message or a collective has it.

mod packing;
mod span;

pub use self::packing::{Sink, Source};
pub(crate) use self::span::{Allocation, Held, Lease, Span};
pub use self::span::{Buffer, BufferMut};
