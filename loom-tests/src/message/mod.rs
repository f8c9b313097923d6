//! As much of the message layer as proves deadlocks.

#[path = "../../../src/message/address.rs"]
mod address;
#[path = "../../../src/message/transfer/kernel.rs"]
mod transfer;
pub mod waits;
