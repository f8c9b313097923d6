//! The engine. It reads the lanes and the clocks, and calls the parts.
//!
//! `progress` reads what has arrived, which changes only the parts, and then writes what is queued for
//! each peer. `maintain` does all the timed work. The endpoint's lock guards everything
//! here: each method runs within one turn of one thread.

mod accounts;
mod arrivals;
mod audit;
mod collective_state;
mod collectives;
mod cycles;
mod departures;
mod direct;
mod engine;
mod fetching;
mod goals;
mod inviting;
mod loans;
mod maintain;
mod parts;
mod probing;
mod progress;
mod receiving;
mod reserve;
mod retiring;
mod sending;
#[cfg(test)]
mod tests;
mod waiting;
mod watching;
mod withdrawing;

pub use self::engine::Engine;
pub use self::goals::{Anything, Settled, Submitted};
pub use self::probing::Search;
pub use self::sending::Mode;
pub use self::withdrawing::Fate;
