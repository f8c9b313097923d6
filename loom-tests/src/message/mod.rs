//! As much of the message layer as proves deadlocks, and hands a rank from thread to thread.

#[path = "../../../src/message/address.rs"]
mod address;
pub mod threads;
pub mod waits;
#[path = "../../../src/message/wire/format.rs"]
mod wire;
