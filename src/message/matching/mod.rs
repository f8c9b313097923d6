//! Receives that wait for a message, and messages that wait for a receive. Nothing here knows of
//! credit.

mod fetches;
mod payloads;
mod posted;
mod probed_sends;
mod queues;
mod recent;
mod unexpected;

pub use self::fetches::{FetchId, Fetches, Step};
pub use self::probed_sends::ProbedSend;
pub use self::queues::Queues;
pub use self::unexpected::{Arrival, Body, ClaimId, Taken, UnexpectedId};
