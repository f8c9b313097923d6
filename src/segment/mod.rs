//! The file that ranks share: its layout, how it is made and found, and who is attached.

pub(crate) mod counters;
mod create;
mod file;
mod handle;
mod header;
mod launch;
pub(crate) mod layout;
mod leftovers;
mod lock;
mod member;
pub(crate) mod memory;
pub(crate) mod notices;
pub(crate) mod observer;
mod pages;
pub(crate) mod plan;
pub(crate) mod processes;
pub(crate) mod recorder;
pub(crate) mod sys;
mod tracer;

pub(crate) use self::file::identity;
pub use self::handle::Segment;
pub(crate) use self::member::Member;
