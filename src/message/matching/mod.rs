//! Receives that wait for a message, and messages that wait for a receive. Nothing here knows of
//! credit.

mod fetches;
mod payloads;
mod posted;
mod recent;
mod sightings;
mod unexpected;

pub use self::fetches::{FetchId, Fetches, Step};
pub use self::payloads::Payloads;
pub use self::posted::Posted;
pub use self::recent::Recent;
pub use self::sightings::{Sighting, Sightings};
pub use self::unexpected::{Arrival, Body, ClaimId, Taken, Unexpected, UnexpectedId};
