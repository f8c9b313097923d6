//! Starting a job's processes, and seeing them all to their end.
//!
//! Only [`launch`] is for users. The rest is public for the `shmfifo` command, and may change in any
//! release.

mod blame;
mod children;
mod copies;
mod supervise;

pub use self::children::{Host, Parent};
pub use self::copies::{be_rank, create_segment, launch};
pub use self::supervise::supervise;
