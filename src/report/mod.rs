//! The words for ranks that wait or leave things behind, which errors, warnings and observers share.
//!
//! A rank that has waited long, or has been asked, puts its [`Call`]s in its notice. Whoever reports
//! reads those notices, so a report is the same from inside the job and from outside it.
//!
//! The thread that reports may have a small stack. So sorts use `sort_by_cached_key`, whose scratch
//! space is on the heap: other stable sorts put 4 KiB on the stack.

mod account;
mod causes;
mod cycle;
#[cfg(feature = "symbols")]
mod frames;
mod labels;
mod mismatch;
pub(crate) mod notice;
mod notice_text;
mod places;
mod reporter;
mod rows;
mod sequences;
mod site;
mod stack;
mod standstill;
#[cfg(feature = "symbols")]
mod symbols;
mod waits;
mod words;

pub use self::account::Account;
pub(crate) use self::account::{accounts, owes_its_call, runtime_name};
pub(crate) use self::causes::near_miss;
pub(crate) use self::cycle::{explain, proved, warn_of_suspected};
#[cfg(feature = "symbols")]
pub use self::frames::Finder;
pub use self::labels::{Call, Label, Labels, Needs};
pub(crate) use self::mismatch::MismatchWarning;
#[cfg(feature = "symbols")]
pub use self::places::locate;
pub(crate) use self::places::symbolize;
pub(crate) use self::reporter::Reporter;
pub(crate) use self::stack::with_stack;
pub(crate) use self::standstill::{background, whereabouts};
pub(crate) use self::waits::Witness;
pub use self::waits::{Group, Queue, Waiting};
pub(crate) use self::words::{capitalized, have, list};

#[cfg(test)]
mod tests;
