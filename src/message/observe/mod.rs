//! What a rank shows to observers. No protocol depends on any of it.

pub(crate) mod notice;
mod statement;
mod tallies;

pub use self::statement::Statement;
pub use self::tallies::Tallies;
