//! As much of the message layer as proves deadlocks.

#[path = "../../../src/message/address.rs"]
mod address;
pub mod engine;
