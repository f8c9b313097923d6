//! The words for ranks that wait, which errors, warnings and observers share.
//!
//! A rank that has waited long, or has been asked, puts its [`Call`]s in its notice. Whoever reports
//! reads those notices, so a report is the same from inside the job and from outside it.
//!
//! The thread that reports may have a small stack. So sorts use `sort_by_cached_key`, whose scratch
//! space is on the heap: other stable sorts put 4 KiB on the stack.

mod causes;
mod labels;
mod rows;
mod site;
#[cfg(feature = "symbols")]
mod symbols;
mod waits;
mod words;

pub(crate) use self::causes::near_miss;
pub use self::labels::{Call, Label, Labels};
pub use self::site::Site;
pub(crate) use self::waits::{Envelope, Witness};
pub use self::waits::{Group, Queue, Waiting};
pub(crate) use self::words::{capitalized, have, list};

/// What follows a report's first line: a row for each rank's wait, the likely cause and the cure.
/// The `others` wait too, but are not in the `cycle`.
pub(crate) fn explain(cycle: &[Witness<'_>], others: &[Witness<'_>]) -> String {
    let mut lines = rows::rows(cycle, others);
    // A cycle starts at whichever rank found it, and the words must not depend on that.
    let mut by_rank = cycle.to_vec();
    by_rank.sort_by_cached_key(|witness| witness.rank);
    lines.extend(causes::sentences(&by_rank));
    lines.join("\n")
}

/// Gives the calls of these waits their functions, files and lines, with the `symbols` feature. Each
/// wait comes with the ID of a process through which its rank's files may be found.
pub(crate) fn symbolize<'a>(waits: impl Iterator<Item = (&'a mut Waiting, u32)>) {
    let calls = waits.flat_map(|(wait, pid)| wait.calls.iter_mut().map(move |call| (call, pid)));
    let places = calls.filter_map(|(call, pid)| Some((*call.site.take()?, pid, &mut call.place)));
    #[cfg(feature = "symbols")]
    symbols::fill_in(places.collect());
    #[cfg(not(feature = "symbols"))]
    places.for_each(drop);
}

#[cfg(test)]
mod tests;
