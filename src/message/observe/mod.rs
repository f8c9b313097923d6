//! What a rank shows to observers. No protocol depends on any of it.

pub(crate) mod notice;
mod tallies;

pub use self::tallies::Tallies;
