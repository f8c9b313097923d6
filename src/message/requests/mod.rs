//! The operations: sends and receives that could not finish at once, from their start to their end.

mod completions;
mod op;
mod outcome;
mod records;
mod table;

pub use self::op::{Cancel, Kind, NO_SCOPE, Op, OpId, ScopeId, Stage, Started};
pub use self::outcome::{End, Outcome};
pub use self::records::{Lent, Record};
pub use self::table::Requests;
