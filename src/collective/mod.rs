//! Collective operations in shared memory.
//!
//! A collective is a few *steps*. In each, a member may publish some bytes for others, and reads what
//! others have published. The bytes go in a [cell](cells) if one is free, and otherwise in messages.
//!
//! | File | Job |
//! |---|---|
//! | `call`, `numbers` | What a member asks for, and how items are combined |
//! | `broadcast`, `scatter`, `reducing`, `hierarchical` | The algorithms, as `async` functions of steps |
//! | `short` | A quicker way through those that have one step |
//! | `steps` | Publishing and reading one step, and checking that the members agree |
//! | `cells`, `cell_table` | The protocol in shared memory, and which collective has each cell |
//! | `roster`, `tree`, `place` | A group's members, and their clusters in a large machine |
//! | `runs` | A rank's collectives from start to end |
//!
//! Nothing here knows of matching or credit: a [`Host`] carries the messages.

mod broadcast;
mod call;
mod cell_table;
mod cells;
mod failure;
mod head;
mod hierarchical;
mod host;
mod numbers;
mod place;
mod reducing;
mod roster;
mod runs;
mod scatter;
mod short;
mod steps;
#[cfg(test)]
mod tests;
mod tree;

pub use self::call::{Blocks, Call, Fold, Kind};
pub(crate) use self::failure::{Failure, Step};
pub(crate) use self::head::Difference;
pub(crate) use self::host::Host;
pub use self::numbers::{Number, Operator};
pub(crate) use self::place::{machine_cpus, own_place};
pub(crate) use self::roster::Roster;
pub(crate) use self::runs::{Collectives, Manner, Run};
