//! The engine, for one thread at a time. It reads the lanes and the clocks, and calls the parts.
//!
//! [`Engine::progress`] reads what has arrived, which changes only the parts, and then *pumps* each
//! peer for which there is something to write. [`Engine::maintain`] does all the timed work.

mod accounts;
mod arrivals;
mod audit;
mod cycles;
mod departures;
mod direct;
mod engine;
mod fetching;
mod goal;
mod leaks;
mod loans;
mod maintain;
mod parts;
mod probing;
mod progress;
mod receiving;
mod reports;
mod reserve;
mod sending;
mod speaking;
mod voice;
mod waiting;
mod watching;
mod withdrawing;

pub use self::engine::{Crossing, Engine};
pub use self::goal::{Anything, Goal, Report, Settled};
pub use self::probing::Search;
pub use self::sending::Mode;
pub use self::voice::Caller;
pub use self::waiting::Rest;
pub use self::withdrawing::Fate;
