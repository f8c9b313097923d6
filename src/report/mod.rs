//! The words for ranks that wait or leave things behind, which errors, warnings and observers share.
//!
//! A rank that has waited long, or has been asked, puts its [`Call`]s in its notice. Whoever reports
//! reads those notices, so a report is the same from inside the job and from outside it.
//!
//! The thread that reports may have a small stack. So sorts use `sort_by_cached_key`, whose scratch
//! space is on the heap: other stable sorts put 4 KiB on the stack.

mod causes;
mod cycle;
mod labels;
pub(crate) mod notice;
mod rows;
mod site;
mod stack;
mod statement;
#[cfg(feature = "symbols")]
mod symbols;
mod trial;
mod voice;
mod waits;
mod words;

pub(crate) use self::causes::near_miss;
pub(crate) use self::cycle::{explain, proved, symbolize, warn_of_suspected};
pub use self::labels::{Call, Label, Labels};
pub use self::site::Site;
pub(crate) use self::stack::with_stack;
pub(crate) use self::trial::Trial;
pub(crate) use self::voice::Voice;
pub(crate) use self::waits::Witness;
pub use self::waits::{Group, Queue, Waiting};
pub(crate) use self::words::{capitalized, have, list};

#[cfg(test)]
mod tests;
